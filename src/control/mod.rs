//! Controlling a running daemon: the requests that it takes, and the Unix socket that carries them.

mod client;
mod handler;
pub mod protocol;
mod registry;
pub mod repair;
mod report;
mod server;
mod service;
mod socket;

pub use client::{Client, ClientError};
pub use protocol::{Refusal, Reloaded, Restarted, RunEnd, Triggered};
pub use registry::{RegistryEntry, RunningDaemon};
pub use report::{ActiveRun, JobReport, NodeState, NodeStatus, RunPhase, StatusReport, WaitingFor};
pub use server::Server;
pub use service::Service;
