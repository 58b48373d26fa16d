//! A started process, from the side of its parent: signalling it, and telling when it is over.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, kill_process};

use super::cgroup::AttemptCgroup;
use super::tree::Tree;
use super::{ProcessControl, SignalRequest};
use crate::job::{Ending, Outcome};
use crate::sys::children::{self, Reaped, Subreaper};
use crate::sys::descriptors::{self, Wakeup};

/// How often to look at the rest of a stopped tree, which need not be our children.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A process that not even `KILL` ends (stuck on a dead disk, or now another user's) must not
/// hold its job for ever.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// A started process. Its owner is a [`Subreaper`], and has only one at a time.
pub struct Running {
    leader: Pid,
    reaped: Option<Reaped>,
    began: Instant,
    tree: Tree,
    stop: Option<Stop>,
    cgroup: Option<AttemptCgroup>,
}

#[derive(Clone, Copy)]
struct Stop {
    signal: Signal,
    since: Instant,
    outcome: Outcome,
}

pub struct Exit {
    pub ending: Ending,
    /// Set if a request to stop reached it, and it did not just happen to end at that moment.
    pub stopped_as: Option<Outcome>,
    /// Some process that it started lives on.
    pub has_descendants: bool,
}

impl Running {
    pub(super) fn new(
        leader: Pid,
        began: Instant,
        tree: Tree,
        cgroup: Option<AttemptCgroup>,
    ) -> Self {
        Self { leader, reaped: None, began, tree, stop: None, cgroup }
    }

    pub fn pid(&self) -> i32 {
        self.leader.as_raw_pid()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub fn signal(&mut self, request: SignalRequest) {
        let named = |number| Signal::from_named_raw(number).unwrap_or(Signal::TERM);
        match request {
            SignalRequest::SignalLeader(number) => {
                // It may have exited already, which the next check will show.
                let _ = self.unreaped_leader().map(|leader| kill_process(leader, named(number)));
            }
            SignalRequest::SignalTree(number) => self.signal_tree(named(number)),
            // The daemon and the keeper may both find that the time is up.
            SignalRequest::Stop(..) if self.is_stopping() => {}
            SignalRequest::Stop(number, outcome) => self.stop_with(named(number), outcome),
            SignalRequest::Kill => self.stop_with(Signal::KILL, Outcome::Cancelled),
        }
    }

    /// How soon to call [`Self::try_finish`] again, even if no child ends.
    pub fn poll_interval(&self) -> Option<Duration> {
        self.reaped.is_some().then_some(POLL_INTERVAL)
    }

    /// Reaps what has ended. The run is over with its leader or, after a stop, its whole tree.
    pub fn try_finish(&mut self) -> Option<Exit> {
        if self.is_stopping() && self.tree.is_unobservable() && self.reaped.is_none() {
            if !children::has_ended(self.leader) {
                return None;
            }
            // What cannot be seen must not be left behind, and once the leader is reaped its
            // group can no longer be named safely.
            self.signal_tree(Signal::KILL);
        }
        let has_descendants = children::reap_ended(|reaped| {
            if reaped.pid == self.pid() {
                self.reaped.get_or_insert(reaped);
            }
        });
        self.reaped.as_ref()?;
        let memory_kill = self.cgroup.as_ref().and_then(AttemptCgroup::memory_kill);
        if memory_kill.is_some() && has_descendants {
            // The kernel is killing the rest, which the next attempt must not meet.
            let (signal, outcome) = (Signal::KILL, Outcome::Failed);
            self.stop.get_or_insert(Stop { signal, outcome, since: Instant::now() });
        }
        if has_descendants && self.stop.is_some_and(|stop| self.awaits_descendants(stop)) {
            return None;
        }
        let Reaped { status, cpu, max_rss_kb, preemptions, .. } = self.reaped.take()?;
        let ending = Ending {
            exit_code: status.code().or(status.signal().map(|signal| 128 + signal)),
            signal: status.signal(),
            duration: self.began.elapsed(),
            cpu,
            max_rss_kb,
            preemptions,
            error: memory_kill.map(String::from),
            ..Ending::default()
        };
        Some(Exit { ending, stopped_as: self.stop.map(|stop| stop.outcome), has_descendants })
    }

    /// Sends the signals that `control` asks for until the run is over. `wakeup` is attached to it.
    pub fn wait(mut self, control: &ProcessControl, wakeup: &Wakeup, reaper: &Subreaper) -> Exit {
        loop {
            control.take_requests().into_iter().for_each(|request| self.signal(request));
            let mut watched =
                [PollFd::new(wakeup, PollFlags::IN), PollFd::new(reaper, PollFlags::IN)];
            descriptors::poll(&mut watched, self.poll_interval());
            wakeup.reset();
            reaper.reset();
            if let Some(exit) = self.try_finish() {
                return exit;
            }
        }
    }

    fn stop_with(&mut self, signal: Signal, outcome: Outcome) {
        let ended_by_itself = !self.is_stopping() && children::has_ended(self.leader);
        let is_repeat = self.stop.is_some_and(|stop| stop.signal == signal);
        if !ended_by_itself {
            if !is_repeat {
                let outcome = self.stop.map_or(outcome, |first| first.outcome);
                self.stop = Some(Stop { signal, since: Instant::now(), outcome });
            }
            self.signal_tree(signal);
        }
    }

    fn awaits_descendants(&mut self, stop: Stop) -> bool {
        if stop.signal == Signal::KILL && stop.since.elapsed() > KILL_TIMEOUT {
            return false;
        }
        if !self.tree.has_known_members() {
            // Whatever a second scan finds was started in the meantime, and has had no signal.
            self.signal_tree(stop.signal);
        }
        // A scan can miss a process that forks and exits, but it cannot leave us without a child.
        self.tree.has_known_members() || self.tree.owns_all_children()
    }

    fn signal_tree(&mut self, signal: Signal) {
        self.tree.signal(self.unreaped_leader(), signal);
    }

    fn unreaped_leader(&self) -> Option<Pid> {
        self.reaped.is_none().then_some(self.leader)
    }
}
