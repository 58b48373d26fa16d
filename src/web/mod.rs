//! What `--listen` serves: a health check, metrics, a JSON API and the dashboard.

mod address;
mod api;
mod error;
mod exposition;
mod guard;
mod logs;
mod overview;
mod page;
mod probes;
mod server;
mod state;
mod token;

pub use address::ListenAddress;
pub use server::{ListenError, Listener};
pub use token::{Token, TokenError};
