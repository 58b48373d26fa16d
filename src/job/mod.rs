//! Validated jobs and their runs: plain data that every layer above can trust.

mod env;
mod run;
mod set;
mod settings;
mod signal;

pub use env::Env;
pub use run::{
    Attempt, AttemptStart, Cause, Ending, MissReason, Outcome, Role, RunDetails, RunId, SkipReason,
    Stream, milliseconds,
};
pub use set::{Command, Job, JobIndex, JobSet, JobSetBuilder};
pub use settings::{
    Alerts, Backoff, CatchUp, Dir, FileSettings, Hook, Launch, Log, OnShutdown, Overlap, PoolIndex,
    PoolSpec, Retention, Retry, RetryOn, Scope, Settings, Stopping, WebhookFormat, Workers,
};
pub use signal::StopSignal;
