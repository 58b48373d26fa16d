//! What passes between this host's scheduler and its cluster.
//!
//! The host lends its workers, one attempt at a time. The state of a cluster's job is changed by
//! whichever node has its row, so the host sends its commands there.

use std::sync::Arc;
use std::time::Duration;

use taskpool::RunState;

use super::pools::is_cpu_bound;
use super::timers::Moment;
use crate::job::{Attempt, Job, JobSet, RunId};
use crate::policy::{Command, JobState, Progress};
use crate::schedule::Time;

/// A grant that is older than this is handed back. Others count on that when they work out how
/// long a lost run can last.
pub const GRANT_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Membership {
    Alone,
    Member {
        /// The cluster is to hear when a worker comes free.
        awaits_worker: bool,
        has_waiting_runs: bool,
    },
}

/// An attempt that the cluster has given to this node.
#[derive(Clone, Debug)]
pub struct Grant {
    pub attempt: Attempt,
    pub release: Time,
}

pub enum ClusterInput {
    Granted {
        grants: Vec<Grant>,
        /// A moment before the transaction began.
        asked: Moment,
    },
    Cancel(RunId),
    /// A cluster job that host jobs run after has moved on, on any node.
    Progress {
        leader: String,
        progress: Progress,
    },
    /// How far the cluster has got with its jobs, in case this host goes on alone.
    HandBack(Vec<(String, JobState)>),
    /// Nothing more will be granted, and nothing more can be reported.
    Left,
}

#[derive(Clone, Debug)]
pub enum ClusterOutput {
    /// Its times are by this host's clock.
    Command(Job, Command),
    WorkerFreed,
}

/// The workers that could start an attempt at once.
#[derive(Clone, Debug)]
pub struct FreeWorkers {
    pub jobs: Arc<JobSet>,
    pub state: RunState,
    pub now: Moment,
    /// By the file's pool index.
    pub in_pool: Vec<u32>,
    /// How many of the main pool's may go to jobs declared `cpu`.
    pub cpu_bound: u32,
    /// The main pool is full, but grows if its runs go on.
    pub may_grow: bool,
    /// No size is named for it, so a punctual job may pass a burst.
    pub is_fair: bool,
    /// The host's own jobs give the daemon no reason to stay.
    pub is_done: bool,
}

const MAIN_LANE: &str = "main";
const CPU_LANE: &str = "cpu";

/// Names the kind of worker that a job needs.
pub fn lane(job: &Job) -> String {
    match job.pool() {
        Some(pool) => pool_lane(pool),
        None => if is_cpu_bound(job) { CPU_LANE } else { MAIN_LANE }.to_owned(),
    }
}

fn pool_lane(pool: &str) -> String {
    format!("pool {pool}")
}

impl FreeWorkers {
    /// Whether the node takes new work at all.
    pub fn is_open(&self) -> bool {
        self.state == RunState::Running
    }

    pub fn total(&self) -> u32 {
        self.in_pool.iter().sum()
    }

    pub fn closed_lanes(&self) -> Vec<String> {
        let main = [(MAIN_LANE, self.in_pool[0]), (CPU_LANE, self.in_pool[0].min(self.cpu_bound))];
        let named = self.jobs.file().pools.iter().zip(&self.in_pool[1..]);
        (main.into_iter().map(|(lane, free)| (lane.to_owned(), free)))
            .chain(named.map(|(pool, &free)| (pool_lane(&pool.name), free)))
            .filter_map(|(lane, free)| (free == 0).then_some(lane))
            .collect()
    }

    pub fn fits(&self, job: &Job) -> bool {
        self.in_pool[usize::from(job.settings().pool.0)] > 0
            && (self.cpu_bound > 0 || !is_cpu_bound(job))
    }

    /// Uses up a worker for a job that [fits](Self::fits).
    pub fn fill(&mut self, job: &Job) {
        self.in_pool[usize::from(job.settings().pool.0)] -= 1;
        self.cpu_bound -= u32::from(is_cpu_bound(job));
    }
}
