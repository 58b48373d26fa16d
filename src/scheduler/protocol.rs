//! What passes between the scheduler and whoever drives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::grants::{ClusterInput, ClusterOutput};
use super::sizing::Sizing;
use super::status::PoolStatus;
use super::timers::{Moment, Timer, Timers};
use crate::event::{Event, EventKind};
use crate::history::HistoryEntry;
use crate::job::{Attempt, Ending, Job, JobIndex, Outcome, RunId, StopSignal};
use crate::policy::JobState;
use crate::schedule::Time;

/// What the command line adds to the job file.
#[derive(Clone, Debug)]
pub struct Options {
    pub sizing: Sizing,
    /// How long SHUTDOWN may last before it becomes STOP.
    pub grace: Option<Duration>,
    /// Names this host, so that its jitter differs from others'.
    pub jitter_seed: String,
    /// There is a store, which keeps job states for the next daemon and answers [`Effect::Claim`].
    pub has_store: bool,
    /// Keep running when no job can come due, since somebody may yet reload or trigger.
    pub stay: bool,
    /// Jobs of cluster scope are left to a cluster, which sends [`Input::Cluster`].
    pub cluster: bool,
}

/// What a daemon finds in its store as it starts.
#[derive(Debug, Default)]
pub struct RecoveredState {
    /// By job index, for idle jobs whose schedule is unchanged. It may be too short.
    pub cursors: Vec<Option<Time>>,
    pub states: Vec<(JobIndex, JobState)>,
    /// Jobs that have left the file, and still have runs or a place in their schedule.
    pub absent: BTreeMap<String, JobState>,
    /// The last daemon saved everything before it ended.
    pub clean_stop: bool,
    /// It may have started any instant or owed run up to this time, even one that needs a claim.
    pub uncertain_until: Option<Time>,
    /// This daemon takes over from the last without a break: schedules that count from start-up go on.
    pub is_continuation: bool,
    /// Above every id that was handed out.
    pub next_run: u64,
    /// The attempts that the history has as waiting or running.
    pub unfinished: Vec<HistoryEntry>,
    pub survivors: Vec<Survivor>,
    /// The database is as the last daemon left it, and was not replaced.
    pub is_intact: bool,
    /// An attempt that is not among the survivors, and is not saved as ended, never started.
    pub has_all_survivors: bool,
}

/// An attempt that an earlier daemon started, as its keeper knows it.
#[derive(Clone, Debug)]
pub struct Survivor {
    pub attempt: Attempt,
    pub status: SurvivorStatus,
}

#[derive(Clone, Debug)]
pub enum SurvivorStatus {
    Running {
        pid: i32,
    },
    Ended {
        at: Time,
        ending: Ending,
        stopped_as: Option<Outcome>,
        /// This host's history has it, so it can be news only to a cluster.
        is_saved: bool,
    },
}

pub enum Input {
    Timer(Timer),
    /// The process for an [`Effect::Start`] exists, since `at`.
    Started {
        run: RunId,
        pid: i32,
        at: Time,
    },
    /// The attempt waited this long for a slow reader of its output.
    HeldUp {
        run: RunId,
        by: Duration,
    },
    /// The attempt is over, or could not start. Its worker is free.
    Exited {
        run: RunId,
        ending: Ending,
        /// `None` if it ended by itself, so that its exit code decides.
        stopped_as: Option<Outcome>,
    },
    Claimed {
        run: RunId,
        synced: bool,
    },
    /// The wall clock was set, or the machine woke up.
    ClockChanged,
    Cluster(ClusterInput),
    /// Go to SHUTDOWN, if not there yet.
    Shutdown,
    /// Go to STOP; if already there, kill what is left.
    Stop,
    /// `Shutdown` the first time, and `Stop` after that.
    Escalate,
}

#[derive(Debug)]
pub enum Effect {
    /// Run this on a worker of its pool. One [`Input::Exited`] must follow.
    Start(Attempt),
    /// Follow a running survivor. One [`Input::Exited`] must follow.
    Adopt(RunId),
    Stop {
        run: RunId,
        signal: StopSignal,
        outcome: Outcome,
    },
    Kill(RunId),
    /// These are the pools from now on, the main one first.
    SizePools(Vec<PoolStatus>),
    /// No further attempt will start.
    ShutDownPools,
    /// The same, in STOP.
    StopPools,
    /// Sync all records so far to disk, and answer with [`Input::Claimed`].
    Claim(RunId),
    Cluster(Box<ClusterOutput>),
    Record(Record),
}

/// One change to the stored state. The records of one decision must be stored all or not at all.
#[derive(Clone, Debug)]
pub enum Record {
    Event(Event),
    /// A due instant became a run, or the cluster gave this host an attempt.
    Accepted(Attempt),
    /// The cluster has taken back an attempt that this host never started.
    Withdrawn(RunId),
    State(Job, Arc<JobState>),
}

/// What every part of the scheduler needs while it deals with one input.
pub(super) struct Decision {
    pub now: Moment,
    pub timers: Timers,
    pub effects: Vec<Effect>,
}

impl Decision {
    pub fn emit(&mut self, kind: EventKind) {
        self.record(Record::Event(Event { time: self.now.wall, kind }));
    }

    pub fn record(&mut self, record: Record) {
        self.effects.push(Effect::Record(record));
    }

    pub fn tell_cluster(&mut self, output: ClusterOutput) {
        self.effects.push(Effect::Cluster(Box::new(output)));
    }

    pub fn set_timer(&self, delay: Duration, timer: Timer) -> taskpool::TaskKey {
        self.timers.set(self.now.elapsed + delay, timer)
    }
}
