//! A snapshot of a running daemon.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use taskpool::RunState;

use super::{JobMemory, PoolSize};
use crate::job::{JobIndex, JobSet, RunId};
use crate::schedule::Time;

/// Cheap to take, since the deciding thread takes it; turning it into text is the reader's work.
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
    pub runs: Vec<ActiveRun>,
    /// Due instants behind those runs, under `overlap = "queue"` or `"replace"`.
    pub queued: u32,
    /// `None` until there is something to remember.
    pub memory: Option<Arc<JobMemory>>,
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
