//! The rows of jobs and pools, for as long as a transaction has them locked.
//!
//! All times are the database's.

use serde::{Deserialize, Serialize};

use crate::history::HistoryEntry;
use crate::job::RunId;
use crate::policy::JobState;
use crate::schedule::Time;

#[derive(Clone, Debug)]
pub struct JobRow {
    pub name: String,
    pub owner: Owner,
    pub state: JobState,
    /// Those of the transaction's named jobs that it runs after.
    pub follows: Vec<String>,
    pub wake: Wake,
    /// To be added to the history.
    pub entries: Vec<HistoryEntry>,
    /// Attempts whose `lost` entry is to go, since their real end is now known.
    pub found: Vec<(RunId, u32)>,
}

/// Whose file gives a job its schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    ThisNode,
    OtherNodes,
    Nobody,
}

/// When a job next needs a node, which is how nodes find their work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wake {
    /// Any node: an instant is due, or a time limit passes.
    pub due_at: Option<Time>,
    /// One with a free worker: a run can start.
    pub ready_at: Option<Time>,
    /// Names the kind of worker that the job needs.
    pub lane: String,
    /// Its place in the file, which orders equal times.
    pub position: u32,
}

/// A named pool.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolRow {
    pub name: String,
    pub workers: u32,
    /// In the order in which waiting runs get a worker.
    pub places: Vec<PoolPlace>,
}

/// A run that has one of a pool's workers, or lacks nothing else to start. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolPlace {
    pub due: Time,
    pub position: u32,
    pub run: RunId,
    pub job: String,
    #[serde(rename = "is_seated")]
    pub has_worker: bool,
}

impl PoolRow {
    pub fn holders(&self) -> impl Iterator<Item = &PoolPlace> {
        self.places.iter().filter(|place| place.has_worker)
    }

    /// The waiting runs that there is a worker for.
    pub fn next_in_line(&self) -> impl Iterator<Item = &PoolPlace> {
        let free = (self.workers as usize).saturating_sub(self.holders().count());
        self.places.iter().filter(|place| !place.has_worker).take(free)
    }
}
