//! The one entry point for requests, whether they came over the socket or over HTTP.

use std::time::Duration;

use super::protocol::{Refusal, Reloaded, RunEnd, Triggered};
use super::report::StatusReport;
use crate::history::{HistoryEntry, HistoryQuery, LogQuery, LogReader};
use crate::job::RunId;
use crate::schedule::Time;

/// What a daemon does on request. Every call blocks the calling thread, and no other.
pub trait Service: Send + Sync {
    fn status(&self) -> Result<StatusReport, Refusal>;

    /// Returns once the deciding thread has answered. It waits for no database.
    fn health_check(&self) -> Result<(), Refusal>;

    fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal>;

    /// Returns when there is no more to read, `reader` breaks, or the daemon ends.
    fn logs(&self, query: &LogQuery, reader: LogReader<'_>) -> Result<(), Refusal>;

    /// Makes the job due now. Its `overlap` and pool apply.
    fn trigger(&self, job: &str) -> Result<Triggered, Refusal>;

    /// Waits for a triggered run to end, retries included. `None` if `timeout` ran out first.
    fn wait(&self, run: &Triggered, timeout: Duration) -> Result<Option<RunEnd>, Refusal>;

    /// Stops the job's runs, going or waiting, and says which they are.
    fn cancel(&self, job: &str) -> Result<Vec<RunId>, Refusal>;

    /// Returns when the pause will end, if it is for a `duration`.
    fn pause(&self, job: &str, duration: Option<Duration>) -> Result<Option<Time>, Refusal>;

    /// Returns whether the job was paused.
    fn resume(&self, job: &str) -> Result<bool, Refusal>;

    /// The link that signs in to the dashboard.
    fn dashboard(&self) -> Result<String, Refusal>;

    fn reload(&self) -> Result<Reloaded, Refusal>;

    /// Begins SHUTDOWN, or STOP if `now`, and does not wait for the end.
    fn stop(&self, now: bool) -> Result<(), Refusal>;
}
