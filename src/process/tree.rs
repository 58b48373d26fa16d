//! Finding and signalling everything that an attempt started.
//!
//! A process can leave its group and its session, and can lose its parent. But the process that
//! started the leader is a subreaper, so whatever the leader starts stays a descendant of it.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, kill_process, kill_process_group, pidfd_open,
    pidfd_send_signal,
};
use serde::{Deserialize, Serialize};

use crate::sys::children;
use crate::sys::procfs::{self, Stat};

type Members = FxHashMap<i32, Stat>;

pub struct Tree {
    /// What the last scan found.
    members: Members,
    /// Descendants from before this attempt: an earlier attempt of `once` may have left some.
    spared: Members,
    /// The leader has a session of its own, so no process in ours is part of the tree.
    is_in_new_session: bool,
    /// The last scan did not show even the leader: there is no `/proc`, or no descriptor for it.
    is_unobservable: bool,
}

impl Tree {
    /// Call it before the leader starts.
    pub fn new(is_in_new_session: bool) -> Self {
        let us = getpid().as_raw_pid();
        let spared = match children::reap_ended(drop) {
            true => descendants(procfs::processes(|_| true), |_, stat| stat.parent == us),
            false => Members::default(),
        };
        Self { members: Members::default(), spared, is_in_new_session, is_unobservable: false }
    }

    /// `leader` is given while it is unreaped, and so safe to signal by its id.
    pub fn signal(&mut self, leader: Option<Pid>, signal: Signal) {
        self.scan(leader);
        self.send(leader, signal);
        if signal != Signal::KILL {
            // A stopped process would not act on it.
            self.send(leader, Signal::CONT);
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

    /// Whether every child of ours is part of the tree, and can be found.
    pub fn owns_all_children(&self) -> bool {
        self.spared.is_empty() && !self.is_unobservable
    }

    fn scan(&mut self, leader: Option<Pid>) {
        let (us, leader) = (getpid().as_raw_pid(), leader.map(Pid::as_raw_pid));
        let our_session = procfs::stat(us).map(|stat| stat.session);
        // Asking for the session is far cheaper than reading `/proc`, and rules out all keepers.
        let is_candidate = |pid| {
            !self.is_in_new_session
                || children::session_of(pid).is_some_and(|it| it != 0 && Some(it) != our_session)
        };
        let is_spared = |pid: i32, stat: &Stat| {
            self.spared.iter().any(|(&old, known)| {
                (old, known.start_ticks) == (pid, stat.start_ticks)
                    || (known.session == stat.session && Some(stat.session) != our_session)
            })
        };
        let is_root = |pid, stat: &Stat| {
            self.members.get(&pid).is_some_and(|known| known.start_ticks == stat.start_ticks)
                || Some(stat.session) == leader
                || (stat.parent == us && !is_spared(pid, stat))
        };
        self.members = descendants(procfs::processes(is_candidate), is_root);
        if let Some(leader) = leader {
            self.is_unobservable = !self.members.contains_key(&leader);
        }
    }

    fn send(&self, leader: Option<Pid>, signal: Signal) {
        // A group signal also reaches a process forked this instant, and needs no `/proc`.
        // There is no such group when the leader shares our terminal.
        let group = leader.filter(|&leader| kill_process_group(leader, signal).is_ok());
        let alone = leader.filter(|&it| group.is_none() && kill_process(it, signal).is_ok());
        let (group, alone) = (group.map(Pid::as_raw_pid), alone.map(Pid::as_raw_pid));
        for (&pid, stat) in &self.members {
            if Some(stat.group) != group && Some(pid) != alone {
                signal_if_same(pid, stat.start_ticks, signal);
            }
        }
    }
}

/// Names a leader for a whole boot, also to a process that is not its parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderId {
    pub pid: i32,
    /// It started within these clock ticks from boot.
    pub start_ticks: RangeInclusive<u64>,
}

impl LeaderId {
    /// Kills what can still be found of an attempt whose keeper has died. Nothing would read its
    /// output or enforce its timeout, and the job's next run would overlap it.
    pub fn kill_tree(&self) {
        if self.stat().is_some() {
            let tree = descendants(procfs::processes(|_| true), |_, it| it.session == self.pid);
            tree.iter().for_each(|(&pid, it)| signal_if_same(pid, it.start_ticks, Signal::KILL));
        }
    }

    /// `STOP` is the one signal besides `KILL` that a keeper cannot ignore.
    pub fn resume_keeper(&self) {
        self.stat()
            .and_then(|it| Pid::from_raw(it.parent))
            .map(|it| kill_process(it, Signal::CONT));
    }

    fn stat(&self) -> Option<Stat> {
        let is_same =
            |it: &Stat| it.session == self.pid && self.start_ticks.contains(&it.start_ticks);
        procfs::stat(self.pid).filter(is_same)
    }
}

/// The roots, and all that descends from them.
fn descendants(mut table: Vec<(i32, Stat)>, is_root: impl Fn(i32, &Stat) -> bool) -> Members {
    table.sort_unstable_by_key(|(_, stat)| stat.parent);
    let mut members = Members::default();
    let mut found: Vec<_> = table.iter().filter(|(pid, stat)| is_root(*pid, stat)).collect();
    while let Some(&(pid, stat)) = found.pop() {
        if members.insert(pid, stat).is_none() {
            let first_child = table.partition_point(|(_, other)| other.parent < pid);
            found.extend(table[first_child..].iter().take_while(|(_, it)| it.parent == pid));
        }
    }
    members
}

fn is_running(pid: i32, start_ticks: u64) -> bool {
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
