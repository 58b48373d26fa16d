//! What the nodes of a cluster share, in PostgreSQL: jobs' rows, leases, history and output.
//!
//! Nothing here decides. A [`Database`] locks rows and writes back what the caller has made of
//! them; a [`ClusterReader`] answers questions on a connection of its own. No statement leaves
//! state in its session, so a pooler may give each transaction another one.

mod alerts;
mod certificate_v1;
mod commit;
mod config;
mod connect;
mod connection;
mod database;
mod error;
mod insert;
mod lock;
mod membership;
mod pruning;
mod reader;
mod retention;
mod schema;
mod tls;
mod url;

pub use commit::{CommitRequest, CommitResult};
pub use config::ClusterConfig;
pub use database::{Database, Heartbeat};
pub use error::ClusterError;
pub use lock::{LockRequest, OpenTransaction};
pub use membership::Peer;
pub use reader::{ClusterReader, ClusterSnapshot};
