//! The rules for one job, as a state machine: [`apply`] changes a [`JobState`] by a [`Command`].
//!
//! Nothing here does I/O, reads a clock or knows of workers. One host keeps the states in memory; a
//! cluster keeps them in rows, which it locks for each change. Both call [`apply`], act on its
//! [`Output`]s, and come back with [`Command::Tick`] at [`wake_time`].

mod actions;
mod admission;
mod backfill;
mod catch_up;
mod chain;
mod command;
mod definition;
mod ending;
mod followers;
mod health;
mod jitter;
mod repair;
mod rounds;
mod served;
mod state;
mod timing;
mod transition;
mod upstream;
mod usage;
mod version_1;
mod watermark;

pub use backfill::{Backfill, BackfillProgress};
pub use catch_up::TICK;
pub use command::{Action, AttemptEnd, Command, Context, Output, Presence, Reply, Rerun, StartUp};
pub use followers::Followers;
pub use state::{Holder, JobState, NodeId, Phase, Run, StopCause, Upcoming};
pub use upstream::{LeaderUpdate, Progress, WaitReason};

pub use transition::{apply, wake_time};
pub use usage::Usage;
pub use version_1::StateV1;
