//! The dashboard's summary of all jobs and one page of them: small, however many there are.

use std::sync::Arc;

use axum::extract::State;
use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::answer;
use super::error::{ApiResult, Parameters};
use super::state::AppState;
use crate::control::{ActiveRun, JobReport, NodeStatus, RunPhase, StatusReport};
use crate::schedule::Time;

const JOBS_PER_PAGE: usize = 50;
const EXAMPLES_PER_GROUP: usize = 3;
const MAX_ACTIVE_RUNS: usize = 1000;

/// The wait for a worker at which the daemon reports a run as `delayed`.
const LATE_AFTER: TimeDelta = TimeDelta::seconds(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    show: Group,
    search: String,
    page: usize,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Group {
    #[default]
    All,
    Failing,
    Running,
    Late,
    Next,
    Paused,
}

impl Group {
    fn includes(self, job: &JobReport, now: Time) -> bool {
        let is_late =
            |run: &ActiveRun| run.phase == RunPhase::Waiting && now - run.due > LATE_AFTER;
        match self {
            Self::All => true,
            Self::Failing => job.failures > 0,
            Self::Running => job.running,
            Self::Late => job.overdue || job.runs.iter().any(is_late),
            Self::Next => job.next_due.is_some() && !job.paused,
            Self::Paused => job.paused,
        }
    }

    /// In the file's order where possible, so that rows do not move under the pointer.
    fn members(self, status: &StatusReport) -> Vec<&JobReport> {
        let mut jobs =
            Vec::from_iter(status.jobs.iter().filter(|it| self.includes(it, status.time)));
        match self {
            Self::Next => jobs.sort_by_key(|job| job.next_due),
            _ => jobs.sort_by_key(|job| job.failures == 0 && !job.overdue),
        }
        jobs
    }

    fn summary(self, status: &StatusReport) -> Value {
        let jobs = self.members(status);
        json!({ "count": jobs.len(), "jobs": jobs[..jobs.len().min(EXAMPLES_PER_GROUP)] })
    }
}

pub async fn overview(
    State(app): State<Arc<AppState>>,
    Parameters(selection): Parameters<Selection>,
) -> ApiResult {
    answer(&app, move |service| Ok(summarise(&service.status()?, &selection))).await
}

fn summarise(status: &StatusReport, selection: &Selection) -> Value {
    let active = status.jobs.iter().flat_map(|job| {
        let started = job.runs.iter().filter(|run| run.worker.is_some());
        started.map(|run| json!({ "job": job.name, "pool": job.pool, "run": run }))
    });
    json!({
        "time": status.time,
        "host": crate::sys::host_name(),
        "state": status.state,
        "started": status.started,
        "pool": status.pool,
        "pools": status.pools,
        "degraded": status.degraded,
        "undelivered_alerts": status.undelivered_alerts,
        "nodes": Vec::from_iter(status.nodes.iter().map(|it| node(it, status))),
        "total": status.jobs.len(),
        "groups": {
            "failing": Group::Failing.summary(status),
            "running": Group::Running.summary(status),
            "late": Group::Late.summary(status),
            "next": Group::Next.summary(status),
            "paused": Group::Paused.summary(status),
        },
        "active": Vec::from_iter(active.take(MAX_ACTIVE_RUNS)),
        "page": page(status, selection),
    })
}

fn node(node: &NodeStatus, status: &StatusReport) -> Value {
    json!({
        "name": node.name,
        "state": node.state,
        "seen": node.seen,
        "runs": status.runs_on(node),
        "file": status.files_differ().then(|| format!("{:.8}", node.file)),
        "clock": node.clock_error(),
    })
}

fn page(status: &StatusReport, selection: &Selection) -> Value {
    let mut jobs = selection.show.members(status);
    let wanted = selection.search.trim().to_lowercase();
    if !wanted.is_empty() {
        let matches = |text: &str| text.to_lowercase().contains(&wanted);
        jobs.retain(|job| matches(&job.name) || job.description.as_deref().is_some_and(matches));
    }
    let number = selection.page.min(jobs.len().saturating_sub(1) / JOBS_PER_PAGE);
    let shown = jobs.chunks(JOBS_PER_PAGE).nth(number).unwrap_or_default();
    json!({ "number": number, "size": JOBS_PER_PAGE, "matching": jobs.len(), "jobs": shown })
}
