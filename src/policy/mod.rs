//! Every decision, as a state machine: an input and the time go in, effects come out.
//!
//! Nothing here does I/O, reads a clock or waits. The daemon, `once`, `simulate` and the tests
//! drive this same code. Whatever must happen later is an [`Alarm`] on the `DelayedWorkQueue`,
//! which the driver feeds back as [`Input::Alarm`] when it is due.

mod admission;
mod agenda;
mod catch_up;
mod chain;
mod dispatch;
mod health;
mod jitter;
mod member;
mod pause;
mod pool;
mod rehearsal;
mod reload;
mod run;
pub mod shared;
mod shutdown;
mod sizing;
mod start_up;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod timing;
mod workload;

use std::sync::Arc;
use std::time::Duration;

pub use admission::{TriggerError, runs_at_once};
pub use agenda::{Alarm, AlarmQueue, Moment};
pub use dispatch::KEEP_ALIVE;
pub use member::{Report, Vacancies, Word};
pub use rehearsal::{Act, Cast, Rehearsal};
pub use reload::Reload;
use rustc_hash::FxHashMap;
pub use shutdown::Verdict;
pub use sizing::Sizing;
use taskpool::{RunState, ScheduledFutureTask};
pub use workload::{Basis, Census, Evidence};

use self::agenda::Agenda;
use self::member::Membership;
use self::pool::Pools;
use self::run::Run;
use self::state::{JobState, Upcoming};
use crate::event::{Event, EventKind, PoolSize, Record};
use crate::job::{Attempt, Ending, JobIndex, JobSet, RunId, StopSignal};
use crate::schedule::Time;

/// What the command line adds to the job file.
#[derive(Clone, Debug)]
pub struct Options {
    pub sizing: Sizing,
    /// How long SHUTDOWN may last before it becomes STOP.
    pub grace: Option<Duration>,
    /// Names this host or cluster, so that its jitter differs from others'.
    pub jitter_seed: String,
    /// There is a store to answer [`Effect::Claim`].
    pub claims: bool,
    /// Keep running when no job can come due, since somebody may yet reload or trigger.
    pub stay: bool,
    /// Jobs of cluster scope are left to a cluster, which sends [`Input::Cluster`].
    pub cluster: bool,
}

pub enum Input {
    Alarm(ScheduledFutureTask<Alarm>),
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
        was_stopped: bool,
    },
    Claimed {
        run: RunId,
        synced: bool,
    },
    /// The wall clock was set, or the machine woke up.
    ClockChanged,
    Reload(Box<Reload>),
    Cluster(Word),
    /// Go to SHUTDOWN, if not there yet.
    Shutdown,
    /// Go to STOP; if already there, kill what is left.
    Stop,
}

#[derive(Debug)]
pub enum Effect {
    /// Run this on a worker. One [`Input::Exited`] must follow.
    Start(Attempt),
    /// Watch an earlier daemon's process on a worker. One [`Input::Exited`] must follow.
    Adopt {
        run: RunId,
        pid: i32,
        start_ticks: u64,
    },
    Stop {
        run: RunId,
        signal: StopSignal,
    },
    Kill(RunId),
    /// Sync all records so far to disk, and answer with [`Input::Claimed`].
    Claim(RunId),
    /// Pass this on to the cluster.
    Tell(Box<Report>),
    Record(Record),
}

pub struct Policy {
    options: Options,
    state: RunState,
    membership: Membership,
    /// The time of the input in hand.
    now: Moment,
    /// The one start-up instant that all jobs share.
    started: Moment,
    agenda: Agenda,
    jobs: Arc<JobSet>,
    /// By job index. Kept small, since every job has one.
    upcoming: Vec<Option<Upcoming>>,
    /// How many of those are set.
    armed: usize,
    /// Only for jobs that something has happened to.
    states: FxHashMap<JobIndex, JobState>,
    /// For each job that others run `after`, those others.
    followers: FxHashMap<JobIndex, Vec<JobIndex>>,
    has_manual_job: bool,
    runs: FxHashMap<RunId, Run>,
    next_run: u64,
    /// Jobs whose runs changed during the input in hand, and may now have one that can go on.
    unsettled: Vec<JobIndex>,
    /// Runs that joined a line during the input in hand.
    newly_waiting: Vec<RunId>,
    pools: Pools,
    census: Census,
    /// The main pool's core size and bounds.
    size: PoolSize,
    /// The largest size reported since the main pool was last within its core.
    grown_to: Option<u32>,
    verdict: Verdict,
    effects: Vec<Effect>,
}

impl Policy {
    pub fn handle(&mut self, input: Input, now: Moment) {
        self.decide(now, |policy| match input {
            Input::Alarm(task) => policy.ring(&task),
            Input::Started { run, pid, at } => policy.started(run, pid, at),
            Input::HeldUp { run, by } => policy.held_up(run, by),
            Input::Exited { run, ending, was_stopped } => policy.exited(run, ending, was_stopped),
            Input::Claimed { run, synced } => policy.claimed(run, synced),
            Input::ClockChanged => policy.clock_changed(),
            Input::Reload(reload) => policy.reload(*reload),
            Input::Cluster(word) => policy.hear(word),
            Input::Shutdown => policy.shut_down(),
            Input::Stop => policy.stop(),
        });
    }

    /// What the inputs so far call for, in order.
    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    pub fn state(&self) -> RunState {
        self.state
    }

    pub fn jobs(&self) -> &Arc<JobSet> {
        &self.jobs
    }

    /// The frame of every decision: make the change, then let whatever it freed go on.
    fn decide<T>(&mut self, now: Moment, change: impl FnOnce(&mut Self) -> T) -> T {
        self.now = now;
        let result = change(self);
        let mut next = 0;
        while let Some(&job) = self.unsettled.get(next) {
            self.settle(job);
            next += 1;
        }
        self.unsettled.clear();
        self.dispatch();
        result
    }

    fn ring(&mut self, task: &ScheduledFutureTask<Alarm>) {
        match *task.work() {
            Alarm::Due(job) => self.due(job, task),
            Alarm::PauseOver(job) => {
                self.end_pause(job);
            }
            Alarm::Overdue(job) => self.check_overdue(job),
            Alarm::Run(run) => self.run_alarm(run),
            Alarm::Shrink => self.report_shrinking(),
            Alarm::Grow => self.pools.growth_alarm = None,
            Alarm::Lingering => self.report_lingering(),
            Alarm::GraceOver if self.state == RunState::Shutdown => self.stop(),
            Alarm::GraceOver => {}
        }
    }

    fn emit(&mut self, kind: EventKind) {
        self.record(Record::Event(Event { time: self.now.wall, kind }));
    }

    fn record(&mut self, record: Record) {
        self.effects.push(Effect::Record(record));
    }
}
