//! What goes into the state machine, and what comes out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;

use super::backfill::{Backfill, BackfillProgress};
use super::state::{Holder, JobState, NodeId, StopCause};
use super::upstream::{LeaderUpdate, Progress};
use crate::event::EventKind;
use crate::job::{Attempt, Ending, Job, Outcome, RunDetails, RunId, SkipReason};
use crate::schedule::Time;

#[derive(Clone, Debug)]
pub enum Command {
    /// Only time has passed.
    Tick,
    /// The job's definition, or the rules of its time zone, may have changed.
    Load,
    /// The state is the one that an earlier daemon on this host saved.
    StartUp(StartUp),
    /// The wall clock moved by this much more than the time that passed.
    ClockStepped(TimeDelta),
    Act(Action),
    /// A ready run gets a worker.
    Assign(RunId, Box<Holder>),
    /// The attempt has a process, which the state may not know: it was given up as lost, or a crash
    /// came before it was saved.
    Running(Attempt, Box<Holder>),
    Stopping(RunId, StopCause),
    /// It was assigned, but not started.
    Declined(Attempt),
    Ended(Box<AttemptEnd>),
    /// Nobody knows what has become of a run that this node has.
    Lose(RunId, NodeId),
    /// A ready run is left for the next daemon.
    Requeue(RunId),
    /// Drops a run that has no worker.
    Drop(RunId, SkipReason),
    /// From the leader of this name.
    Leader(String, Arc<LeaderUpdate>),
    /// Gives out again an update that the job's followers were not there to hear.
    Announce(Box<LeaderUpdate>),
    /// A host's own state, for a cluster that may have no record of the job.
    Inherit(Arc<JobState>),
    /// A cluster's state, for a host that leaves it and may go on alone.
    HandBack(Arc<JobState>),
}

#[derive(Clone, Copy, Debug)]
pub struct StartUp {
    /// The last daemon may have started instants up to this time without saving that.
    pub uncertain_until: Option<Time>,
    /// It is known to have gone on without saving up to this time. Otherwise it died between saves.
    pub unsaved_until: Option<Time>,
    /// Schedules that count from start-up begin again, and `run_at_start` applies.
    pub starts_over: bool,
}

/// What an operator asks of a job.
#[derive(Clone, Debug)]
pub enum Action {
    /// Makes the job due now. It obeys `overlap` and its pool, but runs even while paused.
    /// It holds the parameters that are not to have their defaults.
    Trigger(BTreeMap<String, String>),
    Rerun(Rerun),
    Backfill(Backfill),
    /// Asks how far the backfill, or what follows from the rerun, of this id has got.
    ShowBackfill(RunId),
    /// Asks for the watermark, after setting it if a time is given.
    Watermark(Option<Time>),
    /// Ends every run that is not over, and every backfill.
    Cancel,
    /// Runs that are already going, or waiting to, are left alone.
    Pause(Option<Duration>),
    Resume,
}

/// A run of the past, to be done again.
#[derive(Clone, Debug)]
pub struct Rerun {
    pub run: RunId,
    /// Its `last_success_due`, and its due instant.
    pub window: (Option<Time>, Time),
    pub details: RunDetails,
}

/// The answer to an [`Action`].
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Triggered {
        run: RunId,
        due: Time,
    },
    Skipped(SkipReason),
    /// `None` if the job knows of no such backfill.
    Backfill(Option<BackfillProgress>),
    Watermark(Option<Time>),
    UnknownParam {
        name: String,
        known: Vec<String>,
    },
    Disabled,
    ShuttingDown,
    Cancelled(Vec<RunId>),
    Paused {
        until: Option<Time>,
    },
    Resumed {
        was_paused: bool,
    },
}

#[derive(Clone, Debug)]
pub struct AttemptEnd {
    pub attempt: Attempt,
    pub at: Time,
    pub outcome: Outcome,
    pub ending: Ending,
    pub retry_in: Option<Duration>,
    /// The CPU seconds that an even split among its host's runs would have given it.
    pub fair_time: f64,
}

impl AttemptEnd {
    pub fn event(&self) -> EventKind {
        let Self { attempt, outcome, ending, retry_in, .. } = self.clone();
        EventKind::Finished { attempt, outcome, ending, retry_in }
    }
}

/// What a change of state calls for.
#[derive(Debug)]
pub enum Output {
    Event(EventKind),
    Reply(Reply),
    /// A due instant became a run.
    Accepted(Attempt),
    /// A run may have a worker.
    Ready {
        run: RunId,
        /// Its start must be on disk first, or a crash could repeat it.
        needs_claim: bool,
    },
    /// A run that was ready no longer is.
    Withdrawn(RunId),
    /// A ready run has waited for over a second.
    Delayed(Attempt),
    /// A run's worker is to stop it.
    Stop(RunId),
    ToFollowers(Box<LeaderUpdate>),
    /// An attempt counts as lost, with the name of its node.
    Lost(Box<AttemptEnd>, Option<String>),
    /// What became of an attempt that counted as lost is now known.
    Found(Attempt),
}

/// How a job stands in the file of the scheduler that has its state in hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Enabled,
    /// Switched off, or moved between a host and its cluster.
    Disabled,
    /// It has left the file, perhaps by mistake and only for a moment.
    Removed,
    /// No living node has it. Those that had it may only be down.
    Orphaned,
    /// Other nodes give it its schedule.
    Elsewhere,
    /// Its file may be one that has had an error since start-up. All that is known of it is kept.
    HeldOut,
}

/// The circumstances of one change.
pub struct Context<'a> {
    /// For a job that is not in the file, its last definition or a blank one.
    pub job: &'a Job,
    pub presence: Presence,
    pub now: Time,
    /// Since when the scheduler has been at work without a break.
    pub watching_since: Time,
    /// It is not shutting down, so instants come due and queued runs move up.
    pub is_open: bool,
    pub is_cluster: bool,
    /// Names the host or the cluster, so that its jitter differs from others'.
    pub jitter_seed: &'a str,
    pub new_run_id: &'a mut dyn FnMut() -> RunId,
    /// Finds how far the named jobs have got. `None` is one whose state is kept somewhere else.
    pub leaders: &'a mut dyn FnMut(&[String]) -> Vec<Option<Progress>>,
    pub outputs: &'a mut Vec<Output>,
}

impl Context<'_> {
    pub(super) fn emit(&mut self, event: impl FnOnce(Job) -> EventKind) {
        self.outputs.push(Output::Event(event(self.job.clone())));
    }

    /// Whether an instant that has been served stays so when the clock goes back.
    pub(super) fn never_repeats(&self) -> bool {
        let is_fixed_time = self.job.schedule().calendar().is_some_and(|it| it.is_fixed_time());
        self.is_cluster || is_fixed_time || self.job.is_replayable()
    }
}
