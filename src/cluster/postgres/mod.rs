//! What the nodes of a cluster share, in PostgreSQL: jobs' rows, leases, history and output.
//!
//! Nothing here decides. A [`Database`] locks rows and writes back what the caller has made of
//! them; an [`Archive`] answers questions on a connection of its own. No statement leaves state in
//! its session, so a pooler may give each transaction another one.

mod archive;
mod commit;
mod error;
mod link;
mod lock;
mod membership;
mod retention;
mod schema;
mod tls;
mod url;

use std::time::Duration;

pub use archive::{Archive, Overview};
pub use commit::{Changes, Outlook, Output};
pub use error::ClusterError;
use link::Link;
pub use lock::{Locked, Search};
pub use membership::{Peer, Presence};
pub use retention::sweep;
pub use url::ClusterUrl;

use crate::event::NodeId;

/// Which cluster to join, and as whom.
#[derive(Clone)]
pub struct ClusterConfig {
    pub url: ClusterUrl,
    pub name: String,
    pub node: String,
    pub lease: Duration,
}

/// A node's connection for claims and leases. After any error, the next call connects anew.
pub struct Database {
    config: ClusterConfig,
    link: Link,
    node: NodeId,
    /// Tells this process from any other, so that its successor can see that it has died.
    process: String,
    /// What this node tells others of itself, with each renewal of its lease.
    pub presence: Presence,
    /// How many writing transactions it has tried to commit.
    commits: i64,
    /// The jobs that were locked by a commit whose answer never came.
    doubt: Option<Vec<String>>,
}

impl Database {
    pub fn node(&self) -> NodeId {
        self.node
    }
}
