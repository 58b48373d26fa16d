//! A run, its attempts and how they end.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Job, Outcome, Scope};
use crate::schedule::{Time, format_time};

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
    /// `None` until it has a process.
    #[serde(skip)]
    pub start: Option<AttemptStart>,
    #[serde(flatten)]
    pub details: Arc<RunDetails>,
}

/// What sets a run apart from a plain one of its job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunDetails {
    /// The leaders' runs that started it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<RunId>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<RunId>,
    /// The id of the backfill, or of the leader's rerun, that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<RunId>,
    #[serde(skip_serializing_if = "Role::is_usual")]
    pub role: Role,
}

/// What a run's outcome means for its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It is the job's latest run, and its success moves the watermark.
    #[default]
    Usual,
    /// A rerun of an instant before the latest. It can still move the watermark.
    Older,
    /// It does an instant again, and moves no watermark.
    Backfill,
    /// It has other parameters than the defaults, so it does not do the job's usual work.
    Custom,
    /// A follower was triggered while a leader had no watermark, so it moves none either.
    Unbounded,
}

impl Role {
    /// Whether it counts as the job's latest run: for streaks, pings and followers.
    pub fn is_latest(self) -> bool {
        matches!(self, Self::Usual | Self::Unbounded)
    }

    fn is_usual(&self) -> bool {
        *self == Self::Usual
    }
}

#[derive(Clone, Copy, Debug)]
pub struct AttemptStart {
    pub time: Time,
    /// Its number in the pool.
    pub worker: Option<u32>,
}

impl Attempt {
    /// The variables that tell its command what to do.
    pub fn variables(&self) -> Vec<(String, String)> {
        let own = [
            ("TASKPOOL_JOB", self.job.name().to_owned()),
            ("TASKPOOL_RUN_ID", self.run.to_string()),
            ("TASKPOOL_ATTEMPT", self.number.to_string()),
            ("TASKPOOL_DUE", format_time(self.due)),
            (
                "TASKPOOL_DUE_DATE",
                self.job.settings().zone.local(self.due).date_naive().to_string(),
            ),
        ];
        let last_success =
            self.last_success_due.map(|it| ("TASKPOOL_LAST_SUCCESS_DUE", format_time(it)));
        let own = own.into_iter().chain(last_success).map(|(name, value)| (name.to_owned(), value));
        self.details.params.clone().into_iter().chain(own).collect()
    }

    /// In a cluster, whether the run's state is in the database rather than on this host.
    pub fn is_from_the_cluster(&self) -> bool {
        self.job.settings().scope == Scope::Cluster && self.run.is_from_the_cluster()
    }

    /// The wait before the next attempt, if this one's end calls for one.
    pub fn retry_delay(&self, outcome: Outcome, ending: &Ending) -> Option<Duration> {
        let settings = self.job.settings();
        let is_wanted =
            settings.is_failure(outcome) && settings.retry.on.includes(outcome, ending.exit_code);
        let delay = settings.retry.delay_after(self.number).filter(|_| is_wanted)?;
        // An interruption is no trouble of the job's, so there is nothing to wait out.
        Some(if outcome == Outcome::Interrupted { Duration::ZERO } else { delay })
    }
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
    Rerun,
    Backfill,
}

impl Cause {
    /// Such a run waits for its turn, and is never skipped.
    pub fn is_repair(self) -> bool {
        matches!(self, Self::Rerun | Self::Backfill)
    }
}

/// What the system says about an attempt that is over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// As a shell reports it: 128+N for signal N, and 126 or 127 when nothing could be started.
    /// `None` when it is not known.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    #[serde(deserialize_with = "from_milliseconds")]
    pub duration: Duration,
    #[serde(rename = "cpu_ms", serialize_with = "milliseconds")]
    #[serde(deserialize_with = "from_milliseconds")]
    pub cpu: Duration,
    pub max_rss_kb: u64,
    /// How often the run had to give up a CPU that it still wanted.
    #[serde(skip)]
    pub preemptions: u64,
    /// Why nothing was started, or why the system killed it. Either makes the attempt a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The end of the output, credentials masked. Kept only for jobs that have alert settings.
    #[serde(skip)]
    pub tail: Option<Arc<[u8]>>,
}

impl Ending {
    /// The [`Self::error`] of an attempt that never ran.
    pub fn start_error(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| self.duration.is_zero())
    }

    /// The [`Self::error`] of one that did, such as "killed for exceeding its `memory_limit`".
    pub fn kill_cause(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| !self.duration.is_zero())
    }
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
    /// A follower was busy or paused, and a later run has its window too.
    Merged,
    Paused,
    Cancelled,
    Shutdown,
    /// A reload took away the job, or this instant of it.
    Removed,
    /// It waited through more than a day of downtime.
    Expired,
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
    /// The state could not be saved, so they were not replayed, or may have run without a record.
    Unclaimed,
}

/// Serialises a duration as fractional milliseconds.
pub fn milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1000.0)
}

fn from_milliseconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Ok(Duration::from_micros((f64::deserialize(deserializer)? * 1000.0).round() as u64))
}
