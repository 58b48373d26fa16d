//! Validated jobs and their runs: plain data that every layer above can trust.

mod command;
mod env;
mod outcome;
mod run;
mod set;
mod settings;
mod signal;

pub use command::Command;
pub use env::Env;
pub use outcome::Outcome;
pub use run::{
    Attempt, AttemptStart, Cause, Ending, MissReason, Role, RunDetails, RunId, SkipReason, Stream,
    milliseconds,
};
pub use set::{Job, JobIndex, JobSet, JobSetBuilder};
pub use settings::{
    Alerts, Backoff, CatchUp, Dir, FileSettings, Hook, Launch, Log, MailOn, OnShutdown, Overlap,
    PoolIndex, PoolSpec, Retention, Retry, RetryOn, Scope, Settings, Stopping, WebhookFormat,
    Workers,
};
pub use signal::StopSignal;
