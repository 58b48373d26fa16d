//! A daemon's status as others see it: the JSON of `status --json`.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::event::{run_state_name, workload_name};
use crate::job::{Job, Outcome, RunId};
use crate::policy::{BackfillProgress, JobState, Run, WaitReason};
use crate::schedule::{Schedule, Time, format_duration};
use crate::scheduler::{JobStatus, PoolStatus, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusReport {
    pub time: Time,
    /// `RUNNING`, `SHUTDOWN` or `STOP`.
    pub state: String,
    pub pid: u32,
    pub started: Time,
    pub pool: MainPoolReport,
    /// The named pools.
    pub pools: Vec<PoolStatus>,
    /// What is failing, one sentence for each part.
    pub degraded: Vec<String>,
    /// Webhook and mail alerts that are still being tried.
    #[serde(default)]
    pub undelivered_alerts: u64,
    /// In a cluster, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeStatus>,
    pub jobs: Vec<JobReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MainPoolReport {
    /// `cpu` or `io`.
    pub workload: String,
    pub workers: u32,
    pub max_workers: u32,
    pub busy: u32,
    pub waiting: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobReport {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// In words.
    pub schedule: String,
    pub enabled: bool,
    /// `None` for the main pool.
    pub pool: Option<String>,
    pub next_due: Option<Time>,
    /// Whether one of `runs` has a process.
    pub running: bool,
    pub runs: Vec<ActiveRun>,
    /// Due instants that wait behind `runs`.
    pub queued: u32,
    pub paused: bool,
    pub paused_until: Option<Time>,
    pub last_outcome: Option<Outcome>,
    /// The outcomes of the latest runs, oldest first.
    pub recent: Vec<Outcome>,
    pub last_success_at: Option<Time>,
    /// Failed runs since the last success.
    pub failures: u32,
    /// No run has succeeded within `expect_success_every`.
    #[serde(default)]
    pub overdue: bool,
    pub mean_duration_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitingFor>,
    /// Those that are not over, in the order of their turns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backfills: Vec<BackfillProgress>,
}

/// What holds a job back. Of several leaders that do, one is named.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum WaitingFor {
    LeaderFailed {
        leader: String,
    },
    /// Its watermark has yet to reach `due`.
    LeaderBehind {
        leader: String,
        due: Time,
    },
    LeaderRunning {
        leader: String,
        due: Time,
    },
    /// None of these is alive.
    Node {
        nodes: Vec<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveRun {
    pub run: RunId,
    pub due: Time,
    pub attempt: u32,
    pub phase: RunPhase,
    /// When the current attempt got its worker.
    pub started: Option<Time>,
    pub worker: Option<u32>,
    /// The host that has it, in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunPhase {
    /// For a claim, an earlier run or a worker.
    Waiting,
    Running,
    Stopping,
    /// Between attempts.
    Retrying,
    /// Its node is not heard from, and it still holds its slot.
    Lost,
}

/// A node as others see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    pub state: NodeState,
    pub started: Time,
    /// When it last renewed its lease.
    pub seen: Time,
    /// A digest of its job file.
    pub file: String,
    /// How far its clock is ahead of the database's.
    pub clock_offset_ms: i64,
}

impl NodeStatus {
    /// Its name and tags, for as long as it takes work.
    pub fn takes_work_as(&self) -> impl Iterator<Item = &String> {
        self.tags.iter().chain([&self.name]).filter(|_| self.state == NodeState::Up)
    }

    /// In words, if it is more than a second.
    pub fn clock_error(&self) -> Option<String> {
        let error = Duration::from_millis(self.clock_offset_ms.unsigned_abs());
        let side = if self.clock_offset_ms > 0 { "ahead of" } else { "behind" };
        (error > Duration::from_secs(1))
            .then(|| format!("a clock {} {side} the database's", format_duration(error)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeState {
    Up,
    /// It finishes its runs, and takes no more.
    Draining,
    /// Its lease has run out.
    Lost,
}

impl StatusReport {
    pub fn runs_on(&self, node: &NodeStatus) -> u64 {
        let runs = self.jobs.iter().flat_map(|job| &job.runs);
        runs.filter(|run| run.node.as_ref() == Some(&node.name)).count() as u64
    }

    /// Whether the cluster's nodes have more than one job file among them.
    pub fn files_differ(&self) -> bool {
        self.nodes.iter().any(|node| node.file != self.nodes[0].file)
    }
}

impl From<Status> for StatusReport {
    fn from(status: Status) -> Self {
        let mut pools = status.pools.into_iter();
        let (busy, waiting) = pools.next().map_or((0, 0), |main| (main.busy, main.waiting));
        // Jobs with equal schedules share one value, so each is put into words once.
        let mut in_words: FxHashMap<*const Schedule, String> = FxHashMap::default();
        let jobs = status.jobs.into_iter().map(|state| {
            let job = status.set.job(state.index);
            let words = in_words.entry(job.schedule()).or_insert_with(|| job.schedule().describe());
            JobReport::new(&job, words.clone(), state, status.time)
        });
        Self {
            time: status.time,
            state: run_state_name(status.state).to_owned(),
            pid: std::process::id(),
            started: status.started,
            pool: MainPoolReport {
                workload: workload_name(status.size.workload).to_owned(),
                workers: status.size.workers,
                max_workers: status.size.max_workers,
                busy,
                waiting,
            },
            pools: pools.collect(),
            degraded: Vec::new(),
            undelivered_alerts: 0,
            nodes: Vec::new(),
            jobs: jobs.collect(),
        }
    }
}

impl JobReport {
    fn new(job: &Job, schedule: String, status: JobStatus, now: Time) -> Self {
        let idle = JobState::default();
        let state = status.state.as_deref().unwrap_or(&idle);
        let at_once = state.runs_at_once(job);
        let is_active = |&(at, run): &(usize, &Run)| at < at_once || run.holder().is_some();
        let runs =
            Vec::from_iter(state.runs.iter().enumerate().filter(is_active).map(|it| it.1.into()));
        let has_process =
            |run: &ActiveRun| matches!(run.phase, RunPhase::Running | RunPhase::Stopping);
        Self {
            name: job.name().to_owned(),
            description: job.settings().description.clone(),
            schedule,
            enabled: job.settings().enabled,
            pool: job.pool().map(str::to_owned),
            next_due: status.next_due,
            running: runs.iter().any(has_process),
            queued: (state.runs.len() - runs.len() + state.upstream.owed.len()) as u32,
            runs,
            paused: state.pause.is_some(),
            paused_until: state.pause.and_then(|pause| pause.until),
            last_outcome: state.health.recent.last().copied(),
            recent: state.health.recent.clone(),
            last_success_at: state.health.last_success_at,
            failures: state.health.failures,
            overdue: state.health.overdue,
            mean_duration_ms: state.usage.mean_duration().map(|mean| mean.as_millis() as u64),
            watermark: state.watermark.at(now),
            waiting_for: state.upstream.waiting.clone().map(|wait| match wait.reason {
                WaitReason::Failed => WaitingFor::LeaderFailed { leader: wait.leader },
                WaitReason::Behind(due) => WaitingFor::LeaderBehind { leader: wait.leader, due },
                WaitReason::Working(due) => WaitingFor::LeaderRunning { leader: wait.leader, due },
            }),
            backfills: state
                .backfills
                .iter()
                .map(|it| it.progress)
                .filter(|it| !it.is_over())
                .collect(),
        }
    }
}

impl From<&Run> for ActiveRun {
    fn from(run: &Run) -> Self {
        let holder = run.holder();
        Self {
            run: run.id,
            due: run.due,
            attempt: run.attempt,
            phase: match holder {
                Some(holder) if holder.is_away => RunPhase::Lost,
                Some(holder) if holder.stop.is_some() => RunPhase::Stopping,
                Some(_) => RunPhase::Running,
                None if run.attempt > 1 && !run.is_ready() => RunPhase::Retrying,
                None => RunPhase::Waiting,
            },
            started: holder.map(|holder| holder.since),
            worker: holder.and_then(|holder| holder.worker),
            node: holder.and_then(|holder| holder.node_name.clone()),
        }
    }
}
