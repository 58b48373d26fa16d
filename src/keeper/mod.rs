//! Keepers: the small processes that run attempts, so that attempts outlive the daemon.
//!
//! A keeper is the parent of one attempt at a time. It reads the output, enforces the time limit,
//! and holds each attempt's record until a daemon has saved it. `protocol.md` has the whole story.
//!
//! | Runs in | Files |
//! |---|---|
//! | The daemon | `pool`, `connection`, `recovery` |
//! | A keeper | `serve`, `active`, `records`, `listener` |
//! | Both | `protocol`, `frame`, `label`, `request`, `fork_server` |

mod active;
mod connection;
pub mod fork_server;
mod frame;
mod label;
mod listener;
mod pool;
mod protocol;
mod records;
mod recovery;
mod request;
mod serve;

pub use connection::{ChunkSink, Followed, KeptAttempt, Receipt};
pub use label::AttemptLabel;
pub use pool::{Keepers, NotStarted};
pub use protocol::Ended;
pub use recovery::FoundAttempt;
pub use request::StartRequest;
