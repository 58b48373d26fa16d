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
use crate::sys::descriptors::{self, Doorbell};
use crate::sys::spawn;

/// How often to look at processes that cannot be waited on: the rest of a stopped tree, or a
/// leader on a kernel without `pidfd_open`.
const RECHECK: Duration = Duration::from_millis(10);

/// A process that not even `KILL` ends (stuck on a dead disk, or now another user's) must not
/// hold its job for ever.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(5);

/// A started process.
pub struct Running<'a> {
    leader: Leader,
    /// Readable once the leader has exited.
    exit_notice: Option<OwnedFd>,
    leader_has_exited: bool,
    began: Instant,
    control: &'a ProcessControl,
    doorbell: Arc<Doorbell>,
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
    /// An order to stop reached it; it did not just happen to end at that moment.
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
        doorbell: Arc<Doorbell>,
        capture: Capture,
    ) -> Self {
        Self::new(Leader::Child(pid), began, control, doorbell, capture)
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
        doorbell: Arc<Doorbell>,
        capture: Capture,
    ) -> Self {
        let exit_notice = pidfd_open(leader.pid(), PidfdFlags::empty());
        Self {
            leader,
            exit_notice: exit_notice.ok().map(descriptors::move_aside),
            leader_has_exited: false,
            began,
            control,
            doorbell,
            capture,
            tree: Tree::new(leader),
            stop: None,
        }
    }

    pub fn pid(&self) -> i32 {
        self.leader.pid().as_raw_pid()
    }

    /// Passes on output and obeys orders until the leader exits or, after a stop, the whole tree.
    pub fn supervise(mut self, sink: &mut dyn OutputSink) -> Exit {
        let mut is_held_up = false;
        while !self.is_over() {
            self.obey();
            let has_blind_spot = self.leader_has_exited || self.exit_notice.is_none();
            let timeout = match (is_held_up, has_blind_spot) {
                (true, _) => Some(Duration::ZERO),
                (false, true) => Some(RECHECK),
                (false, false) => None,
            };
            let ready = self.wait(timeout);
            is_held_up = false;
            for (stream, is_at_end) in ready.streams {
                if is_at_end {
                    self.capture.close(stream, sink);
                } else if sink.has_room(stream) {
                    self.capture.read(stream, sink);
                } else {
                    is_held_up = true;
                }
            }
            self.leader_has_exited |=
                ready.leader_exited || (self.exit_notice.is_none() && self.probe_leader());
        }
        let duration = self.began.elapsed();
        self.read_what_is_left(sink);
        let ending = Ending { duration, ..self.reap() };
        Exit { ending, was_stopped: self.stop.is_some(), capture: self.capture }
    }

    fn wait(&self, timeout: Option<Duration>) -> Ready {
        let notice = self.exit_notice.as_ref().filter(|_| !self.leader_has_exited);
        let mut watched: Vec<PollFd> = Vec::with_capacity(4);
        watched.extend(
            self.capture
                .readers()
                .map(|(_, reader)| PollFd::from_borrowed_fd(reader, PollFlags::IN)),
        );
        watched.push(PollFd::new(&self.doorbell, PollFlags::IN));
        watched.extend(notice.map(|notice| PollFd::new(notice, PollFlags::IN)));
        descriptors::poll(&mut watched, timeout);

        let streams = self.capture.readers().zip(&watched);
        Ready {
            streams: streams
                .filter(|(_, polled)| !polled.revents().is_empty())
                .map(|((stream, _), polled)| (stream, !polled.revents().contains(PollFlags::IN)))
                .collect(),
            leader_exited: notice.and(watched.last()).is_some_and(|it| !it.revents().is_empty()),
        }
    }

    fn obey(&mut self) {
        let named = |number| Signal::from_named_raw(number).unwrap_or(Signal::TERM);
        for order in self.control.take_orders() {
            match order {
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
        let ended_by_itself = self.stop.is_none() && self.probe_leader();
        if !ended_by_itself {
            self.stop = Some(Stop { signal, since: Instant::now() });
            self.tree.signal(signal);
        }
    }

    /// Whether the leader has exited. It stays unreaped, so its id and session stay ours.
    fn probe_leader(&self) -> bool {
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
        if stop.signal == Signal::KILL && stop.since.elapsed() > PATIENCE_AFTER_KILL {
            return true;
        }
        if !self.tree.has_known_members() {
            // Whatever a second look finds was started in the meantime, and has not been told.
            self.tree.signal(stop.signal);
            if self.tree.is_blind() {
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
        let mut is_hurried = self.stop.is_some();
        for (stream, mut bytes) in backlog {
            while bytes > 0 {
                is_hurried |= !self.control.take_orders().is_empty();
                if is_hurried || sink.has_room(stream) {
                    bytes = bytes.saturating_sub(self.capture.read(stream, sink).max(1) as u64);
                }
            }
            self.capture.finish_line(stream, sink);
        }
        if self.capture.is_open() {
            let ready = self.wait(Some(Duration::ZERO));
            for (stream, _) in ready.streams.into_iter().filter(|&(_, is_at_end)| is_at_end) {
                self.capture.close(stream, sink);
            }
        }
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
