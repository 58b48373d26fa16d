//! A run, its attempts and how they end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::Job;
use crate::schedule::Time;

/// Names one run. Ids grow, also across restarts when there is state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

impl RunId {
    /// In a cluster, the database hands out the even ids, and each host has the odd ones for itself.
    pub fn is_from_the_cluster(self) -> bool {
        self.0.is_multiple_of(2)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One try at serving a due instant.
#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub job: Job,
    pub run: RunId,
    /// The nominal instant, before jitter.
    pub due: Time,
    /// From 1.
    #[serde(rename = "attempt")]
    pub number: u32,
    pub cause: Cause,
    /// The due instant of the job's last success before this run began.
    #[serde(skip)]
    pub last_success_due: Option<Time>,
}

/// Why a run exists.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Schedule,
    /// `run_at_start`.
    Startup,
    CatchUp,
    After,
    Trigger,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Success,
    Failed,
    Timeout,
    /// Stopped by `cancel`, or by a newer run under `overlap = "replace"`.
    Cancelled,
    /// Stopped because the daemon was ending.
    Interrupted,
    /// Its daemon died, so nobody knows how it ended.
    Lost,
}

impl Outcome {
    /// Whether it counts towards an alert: nobody asked for it to end this way.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Timeout | Self::Lost)
    }
}

/// What the system says about an attempt that is over.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Ending {
    /// As a shell reports it: 128+N for signal N, and 126 or 127 when nothing could be started.
    /// `None` when it is not known.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,
    #[serde(rename = "cpu_ms", serialize_with = "milliseconds")]
    pub cpu: Duration,
    pub max_rss_kb: u64,
    /// How often the run had to give up a CPU that it still wanted.
    #[serde(skip)]
    pub preemptions: u64,
    /// Why nothing was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The end of the output, secrets masked. Kept only for jobs that have alert settings.
    #[serde(skip)]
    pub tail: Option<Arc<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SkipReason {
    /// The previous run is still going.
    Overlap,
    MaxQueued,
    MaxInstances,
    /// A newer instant took its place under `overlap = "replace"`.
    Replaced,
    Paused,
    Cancelled,
    Shutdown,
    /// A reload took away the job, or this instant of it.
    Removed,
    /// A replay's claim could not be written down.
    Unclaimed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MissReason {
    /// No daemon was running.
    Downtime,
    /// The daemon was frozen, the machine slept, or the clock stepped forward.
    Stall,
    /// They waited behind a replay until `catch_up` no longer wanted them.
    Behind,
    /// They were to be replayed, but the job was paused.
    Paused,
    /// They were to be replayed, but claims could not be written down.
    Unclaimed,
}

/// Serialises a duration as fractional milliseconds.
pub fn milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}
