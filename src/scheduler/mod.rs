//! One host's scheduler: an input and the time go in, effects come out.
//!
//! What becomes of each job is decided by [`crate::policy`]. This module adds what belongs to a
//! host: timers, workers, and the way to its end. It does no I/O, reads no clock and never waits, so
//! the daemon, `once`, `simulate` and the tests all drive this same code. Whatever must happen later
//! is a [`Timer`] on the `DelayedWorkQueue`, which the driver feeds back when it is due.

mod attempts;
mod coordinator;
mod grants;
mod inbox;
mod jobs;
mod lifecycle;
mod main_pool;
mod member;
mod pools;
mod protocol;
mod recovery;
mod reload;
mod sizing;
mod status;
#[cfg(test)]
pub mod tests;
mod timers;
mod workload;

pub use coordinator::Scheduler;
pub use grants::{ClusterInput, ClusterOutput, FreeWorkers, GRANT_LIFE, Grant, lane};
pub use inbox::{Inbox, InboxReceiver, Message, Responder, Successor};
pub use lifecycle::Verdict;
pub use main_pool::KEEP_ALIVE;
pub use pools::NAMED_HOLDERS;
pub use protocol::{Effect, Input, Options, Record, RecoveredState, Survivor, SurvivorStatus};
pub use reload::Reload;
pub use sizing::Sizing;
pub use status::{JobStatus, PoolStatus, Status};
pub use timers::{Moment, TimerQueue};
pub use workload::{Basis, Evidence, WorkloadStats};
