//! What travels over the control socket.
//!
//! A client connects, writes one [`Request`] as a line of JSON, and reads lines that each hold a
//! `Result<Response, Refusal>` up to [`Response::Done`] or a refusal.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::repair::{BackfillPlan, BackfillRequest, RepairProgress};
use super::report::StatusReport;
use crate::history::{EntryKind, HistoryEntry, HistoryError, HistoryQuery, LogItem, LogQuery};
use crate::job::{JobSet, Outcome, RunId, SkipReason};
use crate::schedule::{Time, nearest};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    History(HistoryQuery),
    Logs(LogQuery),
    Trigger {
        job: String,
        wait: bool,
    },
    /// Apart from `Trigger`, since a daemon that knows no parameters must not run the job without.
    TriggerWith {
        job: String,
        params: BTreeMap<String, String>,
        wait: bool,
    },
    Rerun {
        run: RunId,
        wait: bool,
    },
    Backfill(BackfillRequest),
    /// Of a backfill, or of what followers do again after a rerun.
    Progress {
        job: String,
        id: RunId,
    },
    Watermark {
        job: String,
        set: Option<String>,
    },
    Cancel {
        job: String,
    },
    Pause {
        job: String,
        duration: Option<Duration>,
    },
    Resume {
        job: String,
    },
    Dashboard,
    Reload,
    Restart,
    /// Asked after a `Restart`, until the new daemon answers.
    RestartOutcome,
    Stop {
        now: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Status(Box<StatusReport>),
    History(Vec<HistoryEntry>),
    /// Any number of these answer one request.
    Logs(Vec<LogItem>),
    Triggered(Triggered),
    /// Follows `Triggered` for a client that waits.
    Ended(RunEnd),
    Backfill(BackfillPlan),
    Progress(RepairProgress),
    Watermark(Option<Time>),
    Cancelled {
        runs: Vec<RunId>,
    },
    Paused {
        until: Option<Time>,
    },
    Resumed {
        was_paused: bool,
    },
    Dashboard {
        link: String,
    },
    Reloaded(Reloaded),
    Restarting,
    Restarted(Restarted),
    Stopping,
    /// The answer is complete, which the end of the connection alone would not tell.
    Done,
}

/// Why a request was not carried out. The text is for the person who asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("no job is named `{name}`{}", suggestion(nearest.as_deref()))]
    UnknownJob { name: String, nearest: Option<String> },
    #[error("`{job}` has no run {run}; old runs are pruned")]
    UnknownRun { job: String, run: RunId },
    #[error("run {0} never started, so it cannot be repeated; use `backfill` or `trigger`")]
    NeverStarted(RunId),
    #[error("the history has no run {0}")]
    NoSuchRun(RunId),
    #[error("run {0} is not over yet")]
    NotOver(RunId),
    #[error("`{job}` has not run yet")]
    NeverRan { job: String },
    #[error("`{job}` was skipped ({reason})")]
    Skipped { job: String, reason: SkipReason },
    #[error("`{job}` has `enabled = false` in the job file")]
    Disabled { job: String },
    #[error("the daemon keeps no state, so it has no history or logs")]
    NoState,
    #[error("the daemon has no dashboard; start it with `--listen PORT`")]
    NoDashboard,
    #[error("the daemon is shutting down")]
    ShuttingDown,
    /// The job file has errors, so the old jobs go on.
    #[error("{0}")]
    BadJobFile(String),
    /// The request itself is mistaken.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}

impl Refusal {
    pub fn not_in(jobs: &JobSet, name: &str) -> Self {
        Self::unknown_job(name, jobs.indices().map(|job| jobs.name(job)))
    }

    /// Refuses `name`, suggesting the most similar of `known` if any is close.
    pub fn unknown_job<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let nearest = nearest(name, known).map(str::to_owned);
        Self::UnknownJob { name: name.to_owned(), nearest }
    }
}

impl From<HistoryError> for Refusal {
    fn from(error: HistoryError) -> Self {
        match error {
            HistoryError::UnknownJob { name, known } => {
                Self::unknown_job(&name, known.iter().map(String::as_str))
            }
            HistoryError::UnknownRun { job, run } => Self::UnknownRun { job, run },
            HistoryError::NeverRan { job } => Self::NeverRan { job },
            HistoryError::Database(error) => Self::Failed(error.to_string()),
        }
    }
}

fn suggestion(nearest: Option<&str>) -> String {
    nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// A run made by `trigger` or `rerun`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Triggered {
    pub job: String,
    pub due: Time,
    pub run: RunId,
}

/// What became of a triggered run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RunEnd {
    /// Its last attempt.
    Finished {
        run: RunId,
        attempt: u32,
        outcome: Outcome,
        exit_code: Option<i32>,
        duration_ms: u64,
        /// Why nothing was started.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    Skipped {
        reason: SkipReason,
    },
}

impl RunEnd {
    /// From the run's last entry in the history.
    pub fn of(entry: HistoryEntry) -> Option<Self> {
        match entry.kind {
            EntryKind::Skipped { reason, .. } => Some(Self::Skipped { reason }),
            EntryKind::Finished { attempt, end } => Some(Self::Finished {
                run: attempt.run,
                attempt: attempt.number,
                outcome: end.outcome,
                exit_code: end.exit_code,
                duration_ms: end.duration_ms as u64,
                error: end.error,
            }),
            _ => None,
        }
    }
}

/// What a reload changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloaded {
    pub jobs: usize,
    pub added: usize,
    pub removed: usize,
    pub changed: usize,
}

/// The daemon that a restart has made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restarted {
    pub pid: u32,
    pub version: String,
}
