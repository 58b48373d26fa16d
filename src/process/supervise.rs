//! Watching a started process until its run is over.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, pidfd_open, waitid,
};

use super::tree::{self, Leader, Tree};
use super::{Capture, OutputSink, ProcessControl, SignalRequest};
use crate::job::{Ending, Stream};
use crate::sys::descriptors::{self, Wakeup};
use crate::sys::spawn;

/// How often to look at processes that cannot be waited on: the rest of a stopped tree, or a
/// leader on a kernel without `pidfd_open`.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A process that not even `KILL` ends (stuck on a dead disk, or now another user's) must not
/// hold its job for ever.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// A started process.
pub struct Running<'a> {
    leader: Leader,
    /// Readable once the leader has exited.
    pidfd: Option<OwnedFd>,
    leader_has_exited: bool,
    began: Instant,
    control: &'a ProcessControl,
    wakeup: Arc<Wakeup>,
    capture: Capture,
    tree: Tree,
    stop: Option<Stop>,
}

#[derive(Clone, Copy)]
struct Stop {
    signal: Signal,
    since: Instant,
}

pub struct Exit {
    pub ending: Ending,
    /// A request to stop reached it; it did not just happen to end at that moment.
    pub was_stopped: bool,
    /// Still open if the run left something in the background.
    pub capture: Capture,
}

/// What a wait found.
struct Ready {
    /// Streams to read, each with whether it is known to be at its end.
    streams: Vec<(Stream, bool)>,
    leader_exited: bool,
}

impl<'a> Running<'a> {
    pub(super) fn child(
        pid: Pid,
        began: Instant,
        control: &'a ProcessControl,
        wakeup: Arc<Wakeup>,
        capture: Capture,
    ) -> Self {
        Self::new(Leader::Child(pid), began, control, wakeup, capture)
    }

    /// Takes charge of a process that an earlier daemon started, if it is still that process.
    pub fn adopt(
        raw_pid: i32,
        start_ticks: u64,
        control: &'a ProcessControl,
    ) -> io::Result<Option<Self>> {
        let Some(pid) = Pid::from_raw(raw_pid.max(0)) else { return Ok(None) };
        let leader = Leader::Adopted { pid, start_ticks };
        // Opened before the check, so that what is watched is what was checked.
        let running =
            Self::new(leader, Instant::now(), control, control.attach()?, Capture::none());
        Ok(tree::is_running(raw_pid, start_ticks).then_some(running))
    }

    fn new(
        leader: Leader,
        began: Instant,
        control: &'a ProcessControl,
        wakeup: Arc<Wakeup>,
        capture: Capture,
    ) -> Self {
        let pidfd = pidfd_open(leader.pid(), PidfdFlags::empty());
        Self {
            leader,
            pidfd: pidfd.ok().map(descriptors::move_above_limit),
            leader_has_exited: false,
            began,
            control,
            wakeup,
            capture,
            tree: Tree::new(leader),
            stop: None,
        }
    }

    pub fn pid(&self) -> i32 {
        self.leader.pid().as_raw_pid()
    }

    /// Passes on output and requested signals until the leader exits or, after a stop, the whole tree.
    pub fn supervise(mut self, sink: &mut dyn OutputSink) -> Exit {
        let mut is_sink_full = false;
        while !self.is_over() {
            self.send_requested_signals();
            let must_poll = self.leader_has_exited || self.pidfd.is_none();
            let timeout = match (is_sink_full, must_poll) {
                (true, _) => Some(Duration::ZERO),
                (false, true) => Some(POLL_INTERVAL),
                (false, false) => None,
            };
            let ready = self.wait(timeout);
            is_sink_full = false;
            for (stream, is_at_end) in ready.streams {
                if is_at_end {
                    self.capture.close(stream, sink);
                } else if sink.has_room(stream) {
                    self.capture.read(stream, sink);
                } else {
                    is_sink_full = true;
                }
            }
            self.leader_has_exited |=
                ready.leader_exited || (self.pidfd.is_none() && self.leader_is_dead());
        }
        let duration = self.began.elapsed();
        self.read_what_is_left(sink);
        let ending = Ending { duration, ..self.reap() };
        Exit { ending, was_stopped: self.stop.is_some(), capture: self.capture }
    }

    fn wait(&self, timeout: Option<Duration>) -> Ready {
        let pidfd = self.pidfd.as_ref().filter(|_| !self.leader_has_exited);
        let mut watched: Vec<PollFd> = Vec::with_capacity(4);
        watched.extend(
            self.capture
                .readers()
                .map(|(_, reader)| PollFd::from_borrowed_fd(reader, PollFlags::IN)),
        );
        watched.push(PollFd::new(&self.wakeup, PollFlags::IN));
        watched.extend(pidfd.map(|pidfd| PollFd::new(pidfd, PollFlags::IN)));
        descriptors::poll(&mut watched, timeout);

        let streams = self.capture.readers().zip(&watched);
        Ready {
            streams: streams
                .filter(|(_, polled)| !polled.revents().is_empty())
                .map(|((stream, _), polled)| (stream, !polled.revents().contains(PollFlags::IN)))
                .collect(),
            leader_exited: pidfd.and(watched.last()).is_some_and(|it| !it.revents().is_empty()),
        }
    }

    fn send_requested_signals(&mut self) {
        let named = |number| Signal::from_named_raw(number).unwrap_or(Signal::TERM);
        for request in self.control.take_requests() {
            match request {
                SignalRequest::SignalLeader(number) => {
                    if let Leader::Child(pid) = self.leader {
                        // It may have exited already, which the next wait will show.
                        let _ = kill_process(pid, named(number));
                    }
                }
                SignalRequest::SignalTree(number) => self.tree.signal(named(number)),
                SignalRequest::Stop(number) => self.stop_with(named(number)),
                SignalRequest::Kill => self.stop_with(Signal::KILL),
            }
        }
    }

    fn stop_with(&mut self, signal: Signal) {
        let ended_by_itself = self.stop.is_none() && self.leader_is_dead();
        if !ended_by_itself {
            self.stop = Some(Stop { signal, since: Instant::now() });
            self.tree.signal(signal);
        }
    }

    /// Whether the leader has exited. It stays unreaped, so its id and session stay ours.
    fn leader_is_dead(&self) -> bool {
        match self.leader {
            Leader::Child(pid) => {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                !matches!(waitid(WaitId::Pid(pid), options), Ok(None))
            }
            Leader::Adopted { pid, start_ticks } => {
                !tree::is_running(pid.as_raw_pid(), start_ticks)
            }
        }
    }

    fn is_over(&mut self) -> bool {
        let Some(stop) = self.stop.filter(|_| self.leader_has_exited) else {
            return self.leader_has_exited;
        };
        if stop.signal == Signal::KILL && stop.since.elapsed() > KILL_TIMEOUT {
            return true;
        }
        if !self.tree.has_known_members() {
            // Whatever a second look finds was started in the meantime, and has had no signal.
            self.tree.signal(stop.signal);
            if self.tree.is_unobservable() {
                // What cannot be seen cannot be waited for, and must not be left behind.
                self.tree.signal(Signal::KILL);
            }
        }
        !self.tree.has_known_members()
    }

    /// Reads what the pipes hold now, and no more: a background process may write for ever.
    fn read_what_is_left(&mut self, sink: &mut dyn OutputSink) {
        let unread = |(stream, reader)| (stream, rustix::io::ioctl_fionread(reader).unwrap_or(0));
        let backlog: Vec<(Stream, u64)> = self.capture.readers().map(unread).collect();
        // A stop does not wait for a slow reader; one pipe's worth may exceed the sink's room.
        let mut skips_waiting = self.stop.is_some();
        for (stream, mut bytes) in backlog {
            while bytes > 0 {
                skips_waiting |= !self.control.take_requests().is_empty();
                if skips_waiting || sink.has_room(stream) {
                    bytes = bytes.saturating_sub(self.capture.read(stream, sink).max(1) as u64);
                }
            }
        }
        if self.capture.is_open() {
            let ready = self.wait(Some(Duration::ZERO));
            for (stream, _) in ready.streams.into_iter().filter(|&(_, is_at_end)| is_at_end) {
                self.capture.close(stream, sink);
            }
        }
        self.capture.finish_lines(sink);
    }

    fn reap(&self) -> Ending {
        let Leader::Child(pid) = self.leader else { return Ending::default() };
        match spawn::reap(pid) {
            Ok(reaped) => Ending {
                exit_code: reaped.status.code().or(reaped.status.signal().map(|it| 128 + it)),
                signal: reaped.status.signal(),
                cpu: reaped.cpu,
                max_rss_kb: reaped.max_rss_kb,
                preemptions: reaped.preemptions,
                ..Ending::default()
            },
            Err(error) => Ending {
                error: Some(format!("cannot get the exit status: {error}")),
                ..Ending::default()
            },
        }
    }
}
