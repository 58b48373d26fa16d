//! The rules for one job, as a state machine: [`apply`] changes a [`JobState`] by a [`Command`].
//!
//! Nothing here does I/O, reads a clock or knows of workers. One host keeps the states in memory; a
//! cluster keeps them in rows, which it locks for each change. Both call [`apply`], act on its
//! [`Output`]s, and come back with [`Command::Tick`] at [`wake_time`].

mod admission;
mod catch_up;
mod chain;
mod command;
mod definition;
mod ending;
mod health;
mod jitter;
mod served;
mod state;
mod timing;
mod transition;
mod usage;
mod version_1;
mod watermark;

pub use catch_up::TICK;
pub use chain::Followers;
pub use command::{Action, AttemptEnd, Command, Context, Output, Presence, Reply, StartUp};
pub use state::{Holder, JobState, NodeId, Phase, Run, StopCause, Upcoming};

pub use transition::{apply, wake_time};
pub use usage::Usage;
pub use version_1::StateV1;
