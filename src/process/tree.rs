//! Finding and signalling everything that a run started.
//!
//! A process group is not enough: `timeout` and interactive shells leave theirs. The tree is the
//! leader's session and all descendants of its members. What escapes is a process that has both
//! started its own session and lost its parent, as a daemon does on purpose.
//!
//! A leader that shares our terminal has no session of its own. Its tree is its descendants, and
//! those of them that we have adopted as orphans.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open, pidfd_send_signal,
};

use crate::sys::procfs::{self, Stat};

/// The process at the root of a run.
#[derive(Clone, Copy)]
pub enum Leader {
    /// Ours and not yet reaped, so its id is safe to signal.
    Child(Pid),
    /// Left by an earlier daemon. Its id may be reused at any moment.
    Adopted { pid: Pid, start_ticks: u64 },
}

impl Leader {
    pub fn pid(self) -> Pid {
        let (Self::Child(pid) | Self::Adopted { pid, .. }) = self;
        pid
    }
}

pub struct Tree {
    leader: Leader,
    /// Remembered between scans: once its parent is gone, nothing else ties a process to the run.
    members: FxHashMap<i32, Stat>,
    /// The last scan did not show even our own child: there is no `/proc`, or no descriptor for it.
    is_unobservable: bool,
}

impl Tree {
    pub fn new(leader: Leader) -> Self {
        Self { leader, members: FxHashMap::default(), is_unobservable: false }
    }

    /// Collects first and signals afterwards, since a signal breaks the links that are followed.
    pub fn signal(&mut self, signal: Signal) {
        self.collect();
        self.send(signal);
        if signal != Signal::KILL {
            // A stopped process would not act on it.
            self.send(Signal::CONT);
        }
    }

    /// Forgets members that have ended, and says whether any is left.
    pub fn has_known_members(&mut self) -> bool {
        self.members.retain(|&pid, known| is_running(pid, known.start_ticks));
        !self.members.is_empty()
    }

    pub fn is_unobservable(&self) -> bool {
        self.is_unobservable
    }

    fn collect(&mut self) {
        let table = process_table();
        let leader = self.leader.pid().as_raw_pid();
        let seen = table.iter().find(|&&(pid, _)| pid == leader).map(|&(_, stat)| stat);
        self.is_unobservable = seen.is_none() && matches!(self.leader, Leader::Child(_));
        let id_was_reused = matches!(self.leader, Leader::Adopted { start_ticks, .. }
            if seen.is_some_and(|seen| seen.start_ticks != start_ticks));
        let is_leader_or_orphan = |stat: &Stat| {
            seen.is_some_and(|leader| {
                (stat.parent, stat.session) == (leader.parent, leader.session)
                    && stat.start_ticks >= leader.start_ticks
            })
        };
        let known = std::mem::take(&mut self.members);
        let is_root = |pid: i32, stat: &Stat| {
            known.get(&pid).is_some_and(|known| known.start_ticks == stat.start_ticks)
                || (!id_was_reused && (stat.session == leader || is_leader_or_orphan(stat)))
        };
        let mut found: Vec<_> = table.iter().filter(|(pid, stat)| is_root(*pid, stat)).collect();
        while let Some(&(pid, stat)) = found.pop() {
            if self.members.insert(pid, stat).is_none() {
                let first_child = table.partition_point(|(_, other)| other.parent < pid);
                found.extend(table[first_child..].iter().take_while(|(_, it)| it.parent == pid));
            }
        }
    }

    fn send(&self, signal: Signal) {
        let mut reached: fn(i32, i32, &Stat) -> bool = |_, _, _| false;
        if let Leader::Child(leader) = self.leader {
            // A group signal also reaches a process forked this instant, and needs no `/proc`.
            // There is no such group when the leader shares our terminal.
            if kill_process_group(leader, signal).is_ok() {
                reached = |leader, _, stat| stat.group == leader;
            } else if kill_process(leader, signal).is_ok() {
                reached = |leader, pid, _| pid == leader;
            }
        }
        let leader = self.leader.pid().as_raw_pid();
        for (&pid, stat) in self.members.iter().filter(|&(&pid, stat)| !reached(leader, pid, stat))
        {
            signal_if_same(pid, stat.start_ticks, signal);
        }
    }
}

pub fn is_running(pid: i32, start_ticks: u64) -> bool {
    procfs::stat(pid).is_some_and(|stat| stat.start_ticks == start_ticks && !stat.is_zombie)
}

/// The descriptor is opened before the check, so the signal cannot reach a later owner of the id.
/// Failures are not reported: the process has ended, or is no longer ours to signal.
fn signal_if_same(raw_pid: i32, start_ticks: u64, signal: Signal) {
    let Some(pid) = Pid::from_raw(raw_pid) else { return };
    let handle = pidfd_open(pid, PidfdFlags::empty());
    if is_running(raw_pid, start_ticks) {
        let _ = match handle {
            Ok(handle) => pidfd_send_signal(handle, signal),
            Err(Errno::SRCH) => Ok(()),
            Err(_) => kill_process(pid, signal),
        };
    }
}

/// All processes, sorted by parent. Runs that are stopped together share one pass over `/proc`.
fn process_table() -> Arc<[(i32, Stat)]> {
    type Pass = (Instant, Arc<[(i32, Stat)]>);
    static LATEST: Mutex<Option<Pass>> = Mutex::new(None);

    let asked = Instant::now();
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    let (_, table) = match latest.take().filter(|(began, _)| *began >= asked) {
        Some(fresh) => latest.insert(fresh),
        None => {
            let began = Instant::now();
            let mut table = procfs::processes();
            table.sort_unstable_by_key(|(_, stat)| stat.parent);
            latest.insert((began, table.into()))
        }
    };
    Arc::clone(table)
}
