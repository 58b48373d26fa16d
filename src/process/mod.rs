//! Running one command: start it, read its output, stop its whole tree when told, reap it.
//!
//! Nothing here decides or keeps time limits; signal requests come through a [`ProcessControl`].

mod capture;
mod cgroup;
mod control;
mod credentials;
mod env_file;
mod environment;
mod error;
mod launch;
mod mask;
mod shell;
mod spawner;
mod supervise;
mod tail;
mod tree;

pub use capture::{Capture, OutputSink};
pub use cgroup::{CgroupError, DelegatedCgroup};
pub use control::{ProcessControl, SignalRequest};
pub use credentials::CredentialMask;
pub use error::LaunchError;
pub use launch::{Attach, LaunchRequest, Launcher};
pub use spawner::Program;
pub use supervise::Running;
pub use tail::Tail;
pub use tree::LeaderId;
