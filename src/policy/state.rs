//! Everything that is known of one job. Both databases store it as JSON, so fields keep their names.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::backfill::Backfill;
use super::catch_up::Backlog;
use super::health::Health;
use super::jitter;
use super::served::ServedInstants;
use super::upstream::{Progress, Upstream};
use super::usage::Usage;
use super::watermark::Watermark;
use crate::history::{EntryKind, HistoryEntry, PastAttempt};
use crate::job::{Attempt, AttemptStart, Cause, Ending, Job, Outcome, RunDetails, RunId};
use crate::schedule::Time;

/// A longer wait for a worker is reported.
const REPORTED_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobState {
    /// The fingerprint of the schedule that the next three belong to.
    pub schedule: Option<u64>,
    /// Every due instant up to here is accounted for, or in the backlog.
    pub cursor: Option<Time>,
    pub next: Option<Upcoming>,
    pub backlog: Option<Box<Backlog>>,
    pub served: ServedInstants,
    pub pause: Option<Pause>,
    pub health: Health,
    pub watermark: Watermark,
    pub upstream: Upstream,
    pub backfills: Vec<Backfill>,
    pub usage: Usage,
    /// Runs that are not over, oldest first, and lost ones that still hold their slot.
    pub runs: Vec<Run>,
    /// While runs wait: when a scheduler last had them, to within an hour. It dates an outage.
    pub attended: Option<Time>,
    /// Since when the job has been out of the file, until its schedule and pause are forgotten.
    pub absent_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upcoming {
    pub due: Time,
    /// When it may start: the due instant, plus jitter.
    pub release: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub due: Time,
    pub cause: Cause,
    /// The one that is going, or the next.
    pub attempt: u32,
    /// When that attempt was, or is, meant to start.
    pub release: Time,
    /// The start of its window: for a live run, the job's watermark as the first attempt started.
    pub last_success_due: Option<Time>,
    /// `None` for the main pool.
    pub pool: Option<String>,
    pub phase: Phase,
    pub previous: Option<Box<PreviousAttempt>>,
    /// The job had somebody to alert, which is all that is known of that once it has left the file.
    pub has_alerts: bool,
    /// A rerun or a backfill has made it late, which must not cost the job its next instant.
    pub was_held_up: bool,
    pub details: Arc<RunDetails>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Behind earlier runs of its job, or before its retry.
    Queued,
    /// It lacks only a worker.
    Ready {
        since: Time,
        is_delayed: bool,
    },
    Assigned(Box<Holder>),
}

/// How the attempt before a retry ended, which is how the run ends if the retry is dropped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousAttempt {
    pub outcome: Outcome,
    pub ending: Ending,
}

/// One life of a node: a daemon that starts again under the same name gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId(pub i64);

/// The worker that has an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// `None` outside a cluster, like `node_name`.
    pub node: Option<NodeId>,
    pub node_name: Option<String>,
    /// When the attempt started or, until that is known, was assigned.
    pub since: Time,
    pub worker: Option<u32>,
    /// By when the attempt's `timeout` and `kill_after` have passed.
    pub deadline: Option<Time>,
    pub stop: Option<StopCause>,
    /// Nothing is heard of the node, so the slot is held only up to the deadline.
    pub is_away: bool,
    /// Set once the attempt has been recorded as lost, though the node may have come back since.
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// `None` if the loss ended the run, and has counted as its failure.
    pub retry_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    Timeout,
    Cancelled,
    Interrupted,
}

impl JobState {
    /// The state of a job that nothing has happened to but the passing of time.
    pub fn idle(schedule: u64, cursor: Time) -> Self {
        Self { schedule: Some(schedule), cursor: Some(cursor), ..Self::default() }
    }

    /// Whether it holds only a place in a schedule, so that it need not be kept whole.
    pub fn is_idle(&self) -> bool {
        let (schedule, cursor, next) = (self.schedule, self.cursor, self.next);
        schedule.is_some() == cursor.is_some()
            && self.runs.is_empty()
            && *self == Self { schedule, cursor, next, ..Self::default() }
    }

    /// Whether a scheduler still needs it when its job is not in the file.
    pub fn is_worth_keeping_absent(&self) -> bool {
        self.schedule.is_some() || self.pause.is_some() || !self.runs.is_empty()
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }

    /// Those that are no rerun and no part of a backfill.
    pub(super) fn live_runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.iter().filter(|run| !run.cause.is_repair())
    }

    /// How many runs, from the oldest, may go at the same time.
    pub fn runs_at_once(&self, job: &Job) -> usize {
        // Only as many of a backfill's runs exist as may go together.
        let backfilling = self.runs.iter().take_while(|run| run.cause == Cause::Backfill).count();
        job.settings().overlap.runs_at_once().max(backfilling)
    }

    pub(super) fn backfill_mut(&mut self, id: RunId) -> Option<&mut Backfill> {
        self.backfills.iter_mut().find(|backfill| backfill.progress.id == id)
    }

    pub fn progress(&self, now: Time) -> Progress {
        let working = self.runs.iter().filter(|run| run.details.role.is_latest() && !run.is_away());
        Progress {
            watermark: self.watermark.at(now),
            last_success_at: self.health.last_success_at,
            is_failed: self.health.failures > 0,
            working_on: working.map(|run| run.due).min(),
        }
    }

    /// The runs that have no worker.
    pub fn waiting(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.holder().is_none())
    }

    pub fn ready(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_ready())
    }

    pub(super) fn is_paused(&self, now: Time) -> bool {
        self.pause.is_some_and(|pause| pause.until.is_none_or(|until| until > now))
    }

    /// The history's rows for the runs that are not over.
    pub fn live_entries(&self, job: &str) -> impl Iterator<Item = HistoryEntry> {
        self.runs.iter().filter(|run| !run.is_away()).map(|run| run.entry(job))
    }
}

impl Upcoming {
    pub fn new(job: &Job, jitter_seed: &str, due: Time) -> Self {
        Self { due, release: due + jitter::delay(job, jitter_seed, due) }
    }
}

impl Run {
    /// A run whose attempt is already going.
    pub fn assigned(attempt: &Attempt, holder: Holder) -> Self {
        let (details, was_held_up) = (Arc::clone(&attempt.details), false);
        let has_alerts = attempt.job.settings().alerts.is_some();
        let pool = attempt.job.pool().map(str::to_owned);
        let &Attempt { run: id, due, cause, number: attempt, last_success_due, .. } = attempt;
        let (release, phase) = (holder.since, Phase::Assigned(Box::new(holder)));
        Self {
            id,
            due,
            cause,
            attempt,
            release,
            last_success_due,
            pool,
            phase,
            previous: None,
            has_alerts,
            was_held_up,
            details,
        }
    }

    pub fn holder(&self) -> Option<&Holder> {
        if let Phase::Assigned(holder) = &self.phase { Some(holder) } else { None }
    }

    pub(super) fn holder_mut(&mut self) -> Option<&mut Holder> {
        if let Phase::Assigned(holder) = &mut self.phase { Some(holder) } else { None }
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready { .. })
    }

    pub fn is_away(&self) -> bool {
        self.holder().is_some_and(|holder| holder.is_away)
    }

    pub fn is_held_by(&self, node: NodeId) -> bool {
        self.holder().is_some_and(|holder| holder.node == Some(node))
    }

    /// When its wait for a worker is to be reported.
    pub fn delay_report_time(&self) -> Option<Time> {
        match self.phase {
            Phase::Ready { since, is_delayed: false } => Some(since + REPORTED_WAIT),
            _ => None,
        }
    }

    /// When a lost run gives up its slot. One with no timeout holds none.
    pub(super) fn slot_expiry(&self) -> Option<Time> {
        self.holder().filter(|holder| holder.is_away).map(|it| it.deadline.unwrap_or(it.since))
    }

    /// The present attempt, as an attempt at `job`.
    pub fn attempt_at(&self, job: &Job) -> Attempt {
        let &Self { id: run, due, attempt: number, cause, last_success_due, .. } = self;
        let start = self.holder().map(|it| AttemptStart { time: it.since, worker: it.worker });
        Attempt {
            job: job.clone(),
            run,
            due,
            number,
            cause,
            last_success_due,
            start,
            details: Arc::clone(&self.details),
        }
    }

    fn entry(&self, job: &str) -> HistoryEntry {
        let holder = self.holder();
        let attempt = PastAttempt {
            run: self.id,
            number: self.attempt,
            cause: self.cause,
            pool: self.pool.clone(),
            last_success_due: self.last_success_due,
            details: RunDetails::clone(&self.details),
            started: holder.map(|holder| holder.since),
            worker: holder.and_then(|holder| holder.worker),
        };
        let time = attempt.started.unwrap_or(self.due);
        let kind = if holder.is_some() { EntryKind::Running } else { EntryKind::Waiting };
        let node = holder.and_then(|holder| holder.node_name.clone());
        HistoryEntry { node, ..HistoryEntry::new(job, time, self.due, kind(attempt)) }
    }
}

impl Holder {
    /// A worker of this host.
    pub fn new(job: &Job, start: AttemptStart) -> Self {
        let stopping = job.settings().stopping;
        Self {
            node: None,
            node_name: None,
            since: start.time,
            worker: start.worker,
            deadline: stopping.timeout.map(|timeout| start.time + timeout + stopping.kill_after),
            stop: None,
            is_away: false,
            loss: None,
        }
    }
}
