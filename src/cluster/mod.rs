//! Several hosts that share one job file, through PostgreSQL.
//!
//! Each daemon has one thread, the [`node`], between its scheduler and the database. In a
//! transaction it locks the rows of some jobs, runs a [`pass`] over them, and commits.

mod alerts;
mod file;
mod handle;
mod identity;
mod leaders;
mod node;
mod pass;
mod peers;
mod pending;
mod placement;
mod poll_timer;
mod postgres;
mod rows;
#[cfg(test)]
mod tests;

pub use handle::Cluster;
pub use postgres::{ClusterConfig, ClusterError, ClusterReader};
