//! A daemon's status as others see it: the JSON of `status --json`.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::event::{
    ActiveRun, JobStatus, NodeStatus, PoolStatus, RunPhase, Status, run_state_name, workload_name,
};
use crate::job::{Job, Outcome};
use crate::schedule::{Schedule, Time};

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
            JobReport::new(&job, words.clone(), state)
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
            nodes: Vec::new(),
            jobs: jobs.collect(),
        }
    }
}

impl JobReport {
    pub fn new(job: &Job, schedule: String, state: JobStatus) -> Self {
        let blank = Default::default();
        let memory = state.memory.as_deref().unwrap_or(&blank);
        let has_process =
            |run: &ActiveRun| matches!(run.phase, RunPhase::Running | RunPhase::Stopping);
        Self {
            name: job.name().to_owned(),
            description: job.settings().description.clone(),
            schedule,
            enabled: job.settings().enabled,
            pool: job.pool().map(str::to_owned),
            next_due: state.next_due,
            running: state.runs.iter().any(has_process),
            runs: state.runs,
            queued: state.queued,
            paused: memory.pause.is_some(),
            paused_until: memory.pause.and_then(|pause| pause.until),
            last_outcome: memory.recent.last().copied(),
            recent: memory.recent.clone(),
            last_success_at: memory.last_success_at,
            failures: memory.failures,
            overdue: memory.overdue,
            mean_duration_ms: memory.usage.mean_duration().map(|mean| mean.as_millis() as u64),
        }
    }
}
