//! A node's connection for claims and leases. Its methods are in the files beside this one.

use chrono::TimeDelta;

use super::config::ClusterConfig;
use super::connection::Connection;
use super::error::ClusterError;
use super::pruning::PruningThread;
use crate::policy::NodeId;
use crate::schedule::Time;

/// After any error, the next call connects anew.
pub struct Database {
    pub(super) config: ClusterConfig,
    pub(super) connection: Connection,
    pub(super) node: NodeId,
    /// Tells this process from any other, so that its successor can see that it has died.
    pub(super) process: String,
    /// Whether it has taken its name.
    pub has_joined: bool,
    /// When the node that has the name had last renewed its lease, as first seen.
    pub(super) namesake_seen: Option<Time>,
    pub heartbeat: Heartbeat,
    /// How many writing transactions it has tried to commit.
    pub(super) commits: i64,
    /// The jobs that were locked by a commit whose answer never came.
    pub(super) unconfirmed: Option<Vec<String>>,
    pub(super) pruning: PruningThread,
}

/// What a node tells others of itself, with each renewal of its lease.
#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    pub file: u64,
    pub is_draining: bool,
    /// How far the node's clock is ahead of the database's.
    pub clock_offset: TimeDelta,
}

impl Database {
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Why pruning has failed since the last call, if it has. Later writes try it again.
    pub fn take_pruning_error(&self) -> Option<ClusterError> {
        self.pruning.take_error()
    }
}
