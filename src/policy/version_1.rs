//! A job's state as the first version of both databases has it, for their migrations.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::catch_up::Backlog;
use super::health::Health;
use super::state::{
    Holder, JobState, Loss, NodeId, Pause, Phase, PreviousAttempt, Run, StopCause, Upcoming,
};
use super::upstream::Success;
use super::usage::Usage;
use crate::job::{Cause, Ending, Outcome, RunId};
use crate::schedule::Time;

/// For this long before its cursor, a job that has run is taken to have served its instants.
const SERVED_BEFORE_CURSOR: Duration = Duration::from_secs(48 * 3600);

/// PostgreSQL has all of it. SQLite has the first two as columns, and `memory`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateV1 {
    schedule: Option<u64>,
    cursor: Option<Time>,
    next_due: Option<Time>,
    backlog: Option<Box<Backlog>>,
    memory: MemoryV1,
    runs: Vec<RunV1>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MemoryV1 {
    last_success_due: Option<Time>,
    #[serde(flatten)]
    health: Health,
    pause: Option<Pause>,
    upstream: BTreeMap<String, Time>,
    usage: Usage,
}

#[derive(Deserialize)]
struct RunV1 {
    run: RunId,
    due: Time,
    attempt: u32,
    cause: Cause,
    release: Time,
    last_success_due: Option<Time>,
    pool: Option<String>,
    holder: Option<HolderV1>,
}

#[derive(Deserialize)]
struct HolderV1 {
    node: NodeId,
    name: String,
    since: Time,
    worker: Option<u32>,
    deadline: Option<Time>,
    is_cancelled: bool,
    is_away: bool,
    was_lost: bool,
}

impl StateV1 {
    pub fn of_host(schedule: Option<u64>, cursor: Option<Time>, memory: MemoryV1) -> Self {
        Self { schedule, cursor, memory, ..Self::default() }
    }
}

impl From<StateV1> for JobState {
    fn from(StateV1 { schedule, cursor, next_due, backlog, memory, runs }: StateV1) -> Self {
        let MemoryV1 { last_success_due, health, pause, upstream, usage } = memory;
        // A calendar's next instant is worked out again, with its jitter.
        let next = next_due.filter(|_| cursor.is_none()).map(|due| Upcoming { due, release: due });
        let runs = runs.into_iter().map(Run::from).collect();
        let mut state =
            Self { schedule, cursor, next, backlog, health, pause, usage, runs, ..Self::default() };
        upstream
            .into_values()
            .for_each(|due| state.upstream.add(Success::new(due, None, None), usize::MAX));
        last_success_due.into_iter().for_each(|due| state.watermark.raise(due, due));
        let served = state.backlog.as_ref().map(|backlog| backlog.after).or(cursor);
        if let Some(last) = served.filter(|_| !state.health.recent.is_empty()) {
            [last - SERVED_BEFORE_CURSOR, last].into_iter().for_each(|due| state.served.add(due));
        }
        state
    }
}

impl From<RunV1> for Run {
    fn from(run: RunV1) -> Self {
        let RunV1 { run: id, due, attempt, cause, release, last_success_due, pool, holder } = run;
        let holder = holder.map(|it| Holder {
            node: Some(it.node),
            node_name: Some(it.name),
            since: it.since,
            worker: it.worker,
            deadline: it.deadline,
            stop: it.is_cancelled.then_some(StopCause::Cancelled),
            is_away: it.is_away,
            loss: it.was_lost.then_some(Loss { retry_at: None }),
        });
        let phase = holder.map_or(Phase::Queued, |holder| Phase::Assigned(Box::new(holder)));
        let failed = PreviousAttempt { outcome: Outcome::Failed, ending: Ending::default() };
        let previous = (attempt > 1).then(|| Box::new(failed));
        Self {
            id,
            due,
            cause,
            attempt,
            release,
            last_success_due,
            pool,
            phase,
            previous,
            has_alerts: false,
            was_held_up: false,
            details: Default::default(),
        }
    }
}
