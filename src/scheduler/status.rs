//! A snapshot of a running scheduler.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taskpool::RunState;

use crate::event::PoolSize;
use crate::job::{JobIndex, JobSet};
use crate::policy::JobState;
use crate::schedule::Time;

/// Cheap to take, since the scheduler's thread takes it; turning it into text is the reader's work.
#[derive(Clone, Debug)]
pub struct Status {
    pub time: Time,
    pub started: Time,
    pub state: RunState,
    pub size: PoolSize,
    /// The main pool first.
    pub pools: Vec<PoolStatus>,
    pub set: Arc<JobSet>,
    pub jobs: Vec<JobStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    /// `None` for the main pool.
    pub name: Option<String>,
    pub workers: u32,
    pub max_workers: u32,
    pub busy: u32,
    pub waiting: u32,
}

#[derive(Clone, Debug)]
pub struct JobStatus {
    pub index: JobIndex,
    pub next_due: Option<Time>,
    /// `None` for a job that nothing has happened to.
    pub state: Option<Arc<JobState>>,
}
