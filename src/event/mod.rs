//! What happened: plain data that every sink reads.
//!
//! The serialised form of [`Event`] is the public JSON of `run --json`. Nothing here may hold a
//! command, an environment value or a URL.

mod notification;

use std::sync::Arc;
use std::time::Duration;

pub use notification::{AlertChange, Channel, Notification, Occasion, Replaced, RunFacts, Topic};
use serde::{Deserialize, Serialize, Serializer};
use taskpool::{RunState, Workload};

use crate::history::{EntryKind, HistoryEntry, PastAttempt, PastEnding};
use crate::job::{
    Attempt, Ending, Job, JobSet, MissReason, Outcome, RunId, SkipReason, milliseconds,
};
use crate::schedule::Time;

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub time: Time,
    #[serde(flatten)]
    pub kind: EventKind,
}

impl Event {
    /// What it adds to the history.
    pub fn entry(&self) -> Option<HistoryEntry> {
        let finished = |attempt: &Attempt, outcome, ending: &Ending| {
            let end = PastEnding::new(attempt.job.settings(), outcome, ending);
            let kind = EntryKind::Finished { attempt: PastAttempt::new(attempt), end };
            HistoryEntry::new(attempt.job.name(), self.time, attempt.due, kind)
        };
        Some(match self.kind {
            EventKind::Finished { ref attempt, outcome, ref ending, .. } => {
                finished(attempt, outcome, ending)
            }
            // Any other dropped retry leaves the last attempt's entry as the end of its run.
            EventKind::RetryDropped { ref attempt, outcome: Outcome::Cancelled, .. } => {
                let retry = Attempt { number: attempt.number + 1, ..attempt.clone() };
                finished(&retry, Outcome::Cancelled, &Ending::default())
            }
            EventKind::Skipped { ref job, due, reason, run } => {
                HistoryEntry::new(job.name(), self.time, due, EntryKind::Skipped { reason, run })
            }
            EventKind::Missed { ref job, reason, count, at_least, first, last } => {
                let kind = EntryKind::Missed { reason, count, at_least, first };
                HistoryEntry::new(job.name(), self.time, last, kind)
            }
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    Ready {
        #[serde(serialize_with = "job_count")]
        jobs: Arc<JobSet>,
        #[serde(flatten)]
        size: PoolSize,
        #[serde(skip_serializing_if = "Option::is_none")]
        listen: Option<String>,
    },
    Started {
        #[serde(flatten)]
        attempt: Attempt,
        pid: i32,
        #[serde(rename = "late_ms", serialize_with = "milliseconds")]
        late: Duration,
        /// The lowest free place in the job's pool, from 0: a row of the timeline.
        worker: u32,
    },
    /// An attempt ended. One that could not start has no `Started` before it.
    Finished {
        #[serde(flatten)]
        attempt: Attempt,
        outcome: Outcome,
        #[serde(flatten)]
        ending: Ending,
        /// Set when the run goes on with another attempt.
        #[serde(rename = "retry_in_ms", serialize_with = "optional_milliseconds")]
        #[serde(skip_serializing_if = "Option::is_none")]
        retry_in: Option<Duration>,
    },
    /// A due instant will not run.
    Skipped {
        job: Job,
        due: Time,
        reason: SkipReason,
        /// Set when it had become a run, which never started.
        #[serde(skip_serializing_if = "Option::is_none")]
        run: Option<RunId>,
    },
    /// Due instants passed while nobody could run them.
    Missed {
        job: Job,
        reason: MissReason,
        count: u64,
        /// Counting is bounded; when this is set there were more than `count`.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        at_least: bool,
        first: Time,
        last: Time,
    },
    /// A run has waited over a second for a worker.
    Delayed {
        #[serde(flatten)]
        attempt: Attempt,
        held_by: Vec<Job>,
    },
    /// A run that was waiting for a retry ends without it.
    #[serde(rename = "dropped")]
    RetryDropped {
        #[serde(flatten)]
        attempt: Attempt,
        reason: SkipReason,
        /// That of the whole run: `cancelled` if that is why, or else its last attempt's.
        outcome: Outcome,
        #[serde(skip)]
        ending: Ending,
    },
    /// A bounded queue was full.
    Dropped {
        what: &'static str,
        count: u64,
    },
    /// A job's health changed, or it failed again. Only for jobs that have alert settings.
    Alert {
        job: Job,
        alert: AlertKind,
        /// Failed runs in a row; for a recovery, how many there were.
        failures: u32,
        #[serde(skip)]
        run: Option<(Attempt, Outcome, Ending)>,
        /// A cluster's transaction has saved its webhook and mail notifications.
        #[serde(skip)]
        is_saved: bool,
    },
    Paused {
        job: Job,
        until: Option<Time>,
    },
    Resumed {
        job: Job,
    },
    Reloaded {
        #[serde(serialize_with = "job_count")]
        jobs: Arc<JobSet>,
        added: usize,
        removed: usize,
        changed: usize,
    },
    /// `error` gives places and causes, never the file's text.
    ReloadFailed {
        error: String,
    },
    Resized {
        #[serde(flatten)]
        size: PoolSize,
        reason: ResizeReason,
    },
    /// A part of the daemon is failing; scheduling goes on.
    Degraded {
        part: &'static str,
        reason: String,
    },
    /// A part that was degraded works again.
    Recovered {
        part: &'static str,
    },
    /// Something that the operator should know, which is no fault.
    Note {
        message: String,
    },
    State {
        #[serde(serialize_with = "run_state")]
        state: RunState,
    },
}

/// The size of the main pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PoolSize {
    #[serde(serialize_with = "workload")]
    pub workload: Workload,
    pub workers: u32,
    pub max_workers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    Failure,
    Recovery,
    /// No success within `expect_success_every`.
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResizeReason {
    /// Finished runs showed another workload.
    Measured,
    /// Runs waited behind workers that did not come free.
    Waiting,
    /// The extra workers are no longer needed.
    Idle,
    Reload,
}

/// `cpu` or `io`, as the job file spells it.
pub fn workload_name(workload: Workload) -> &'static str {
    match workload {
        Workload::CpuBound => "cpu",
        Workload::IoBound => "io",
    }
}

pub fn run_state_name(state: RunState) -> &'static str {
    match state {
        RunState::Running => "RUNNING",
        RunState::Shutdown => "SHUTDOWN",
        RunState::Stop => "STOP",
        RunState::Tidying => "TIDYING",
        RunState::Terminated => "TERMINATED",
    }
}

fn workload<S: Serializer>(workload: &Workload, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(workload_name(*workload))
}

fn run_state<S: Serializer>(state: &RunState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(run_state_name(*state))
}

fn job_count<S: Serializer>(jobs: &Arc<JobSet>, serializer: S) -> Result<S::Ok, S::Error> {
    jobs.len().serialize(serializer)
}

fn optional_milliseconds<S: Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match duration {
        Some(duration) => milliseconds(duration, serializer),
        None => serializer.serialize_none(),
    }
}
