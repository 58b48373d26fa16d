//! What the nodes of a cluster share about each job and pool.
//!
//! All times are the database's. It is stored as JSON, so fields keep their names.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backlog, JobMemory};
use crate::history::{HistoryEntry, PastAttempt};
use crate::job::{Cause, RunId};
use crate::schedule::{Time, format_duration};

/// One life of a node: a daemon that starts again under the same name gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId(pub i64);

/// A node as others see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedJob {
    /// The fingerprint of the schedule that the next three belong to.
    pub schedule: Option<u64>,
    /// Every due instant up to here is accounted for, or in the backlog.
    pub cursor: Option<Time>,
    pub next_due: Option<Time>,
    pub backlog: Option<Backlog>,
    pub memory: JobMemory,
    /// Runs that are not over, oldest first, and lost ones that still hold their slot.
    pub runs: Vec<SharedRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedRun {
    pub run: RunId,
    pub due: Time,
    /// The one that is going, or the next.
    pub attempt: u32,
    pub cause: Cause,
    /// When the attempt was, or is, meant to start.
    pub release: Time,
    pub last_success_due: Option<Time>,
    pub pool: Option<String>,
    /// Its wait for a worker has been reported.
    pub is_delayed: bool,
    /// `None` while it waits, for any node.
    pub holder: Option<RunHolder>,
}

/// The node that has taken an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunHolder {
    pub node: NodeId,
    pub name: String,
    /// When the attempt started or, until that is known, was taken.
    pub since: Time,
    pub worker: Option<u32>,
    /// By when the attempt's `timeout` and `kill_after` have passed.
    pub deadline: Option<Time>,
    /// The node is to stop it.
    pub is_cancelled: bool,
    /// Nothing is heard of the node, so the slot is held only up to the deadline.
    pub is_away: bool,
    /// The run has been recorded as lost, though the node may have come back since.
    pub was_lost: bool,
}

impl SharedRun {
    pub fn is_held_by(&self, node: NodeId) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.node == node)
    }

    pub fn as_past(&self) -> PastAttempt {
        PastAttempt {
            run: self.run,
            number: self.attempt,
            cause: self.cause,
            pool: self.pool.clone(),
            started: self.holder.as_ref().map(|holder| holder.since),
            worker: self.holder.as_ref().and_then(|holder| holder.worker),
        }
    }

    pub fn is_away(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.is_away)
    }
}

/// A job's row, for as long as a transaction has it locked.
#[derive(Clone, Debug)]
pub struct JobRow {
    pub name: String,
    pub owner: Owner,
    pub state: SharedJob,
    pub wake: Wake,
    /// An unused id. A job gets at most one new run in a transaction.
    pub fresh_run: Option<RunId>,
    /// To be added to the history.
    pub entries: Vec<HistoryEntry>,
    /// Runs whose `lost` entry is to go, since their real end is now known.
    pub found: Vec<RunId>,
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

/// A named pool's row, for as long as a transaction has it locked.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolRow {
    pub name: String,
    pub workers: u32,
    /// In the order in which waiting runs get a worker.
    pub places: Vec<PoolPlace>,
}

/// A run that has one of a pool's workers, or lacks nothing else to start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolPlace {
    pub due: Time,
    pub position: u32,
    pub run: RunId,
    pub job: String,
    pub is_seated: bool,
}

impl PoolRow {
    pub fn seated(&self) -> impl Iterator<Item = &PoolPlace> {
        self.places.iter().filter(|place| place.is_seated)
    }

    /// The waiting runs that there is a worker for.
    pub fn next_in_line(&self) -> impl Iterator<Item = &PoolPlace> {
        let free = (self.workers as usize).saturating_sub(self.seated().count());
        self.places.iter().filter(|place| !place.is_seated).take(free)
    }
}
