//! Questions about the past and their answers, whichever database holds it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{
    Attempt, Cause, Ending, MissReason, Outcome, RunDetails, RunId, Settings, SkipReason, Stream,
};
use crate::schedule::Time;

/// Which entries are wanted. They come newest first, so those still going lead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryQuery {
    pub job: Option<String>,
    /// Only what ended at or after this time, or is still going.
    pub since: Option<Time>,
    pub only: EntryFilter,
    pub limit: u32,
}

impl HistoryQuery {
    /// An answer is held in memory whole, so a larger `limit` counts as this.
    pub const MAX_LIMIT: u32 = 100_000;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryFilter {
    #[default]
    All,
    /// Attempts that are over.
    Finished,
    /// Attempts whose outcome [is a failure](Settings::is_failure).
    Failed,
}

/// An attempt, or due instants that had none. Its JSON is that of `history --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// When it ended; for an attempt that has not, when it last changed.
    pub time: Time,
    pub job: String,
    /// For missed instants, the last of them.
    pub due: Time,
    /// The host that it happened on, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(flatten)]
    pub kind: EntryKind,
}

impl HistoryEntry {
    pub fn new(job: &str, time: Time, due: Time, kind: EntryKind) -> Self {
        Self { time, job: job.to_owned(), due, node: None, kind }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EntryKind {
    /// For a worker, an earlier run or the end of a retry delay.
    Waiting(PastAttempt),
    Running(PastAttempt),
    Finished {
        #[serde(flatten)]
        attempt: PastAttempt,
        #[serde(flatten)]
        end: PastEnding,
    },
    Skipped {
        reason: SkipReason,
        /// Set when it had become a run, which never started.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<RunId>,
    },
    Missed {
        reason: MissReason,
        count: u64,
        /// There were more than `count`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        at_least: bool,
        first: Time,
    },
}

impl EntryKind {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Finished { end, .. } if end.is_failure)
    }

    pub fn attempt(&self) -> Option<&PastAttempt> {
        match self {
            Self::Waiting(attempt) | Self::Running(attempt) | Self::Finished { attempt, .. } => {
                Some(attempt)
            }
            Self::Skipped { .. } | Self::Missed { .. } => None,
        }
    }

    pub fn run(&self) -> Option<RunId> {
        match self {
            Self::Skipped { run, .. } => *run,
            _ => self.attempt().map(|attempt| attempt.run),
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Finished { end, .. } => Some(end.outcome),
            _ => None,
        }
    }
}

/// Which attempt an entry is about, and where it ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastAttempt {
    pub run: RunId,
    /// From 1.
    #[serde(rename = "attempt")]
    pub number: u32,
    pub cause: Cause,
    /// `None` for the main pool.
    pub pool: Option<String>,
    /// `None`, like `worker`, if no process was started.
    pub started: Option<Time>,
    pub worker: Option<u32>,
    /// The start of its window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_success_due: Option<Time>,
    #[serde(flatten)]
    pub details: RunDetails,
}

impl PastAttempt {
    pub fn new(attempt: &Attempt) -> Self {
        Self {
            run: attempt.run,
            number: attempt.number,
            cause: attempt.cause,
            pool: attempt.job.pool().map(str::to_owned),
            started: attempt.start.map(|start| start.time),
            worker: attempt.start.and_then(|start| start.worker),
            last_success_due: attempt.last_success_due,
            details: RunDetails::clone(&attempt.details),
        }
    }
}

/// How an attempt ended, with the fields of the `finished` event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastEnding {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub duration_ms: f64,
    pub cpu_ms: f64,
    pub max_rss_kb: u64,
    /// Why nothing was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// See [`Settings::is_failure`]. Each database has a column for it.
    #[serde(skip)]
    pub is_failure: bool,
}

impl PastEnding {
    pub fn new(settings: &Settings, outcome: Outcome, ending: &Ending) -> Self {
        let milliseconds = |duration: Duration| duration.as_micros() as f64 / 1000.0;
        Self {
            outcome,
            exit_code: ending.exit_code,
            signal: ending.signal,
            duration_ms: milliseconds(ending.duration),
            cpu_ms: milliseconds(ending.cpu),
            max_rss_kb: ending.max_rss_kb,
            error: ending.error.clone(),
            is_failure: settings.is_failure(outcome),
        }
    }
}

/// Whose output is wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogQuery {
    pub job: String,
    /// `None` is the job's latest run that started.
    pub run: Option<RunId>,
    /// Go on with new output: until the named run ends, or else through all the job's later runs.
    pub follow: bool,
}

/// A part of a run's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogItem {
    Output(LogChunk),
    /// Output that was not kept stood here.
    Omitted {
        run: RunId,
        attempt: u32,
        bytes: u64,
    },
    /// An attempt is over; its output came before.
    Ended(Box<HistoryEntry>),
}

/// Whole lines of one stream, printed at about one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogChunk {
    pub run: RunId,
    pub attempt: u32,
    pub time: Time,
    pub stream: Stream,
    pub text: LogText,
}

/// What a job printed. JSON has no strings of bytes, so what is not UTF-8 travels as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LogText {
    Utf8(String),
    Bytes(Vec<u8>),
}

impl LogText {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Utf8(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl From<Vec<u8>> for LogText {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Utf8)
    }
}
