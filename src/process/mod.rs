//! Running one command: start it, read its output, stop its whole tree when told, reap it.
//!
//! Nothing here decides or keeps time limits; orders come through a [`ProcessControl`].

mod capture;
mod control;
mod env_file;
mod environment;
mod launch;
mod mask;
mod plan;
pub mod prepare;
mod shell;
mod stragglers;
mod supervise;
mod tree;

pub use capture::{Capture, OutputSink};
pub use control::{ProcessControl, SignalRequest};
pub use launch::{Attach, LaunchError, LaunchRequest, Launcher, Program};
pub use stragglers::Stragglers;
pub use supervise::Running;
