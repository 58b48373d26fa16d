//! The one entry point for requests, whether they came over the socket or over HTTP.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{Datelike, TimeDelta, Utc};

use super::protocol::{Refusal, Reloaded, Restarted, RunEnd, Triggered};
use super::report::StatusReport;
use crate::history::{HistoryEntry, HistoryQuery, LogQuery, LogReader};
use crate::job::{JobSet, RunId};
use crate::policy::{Action, Reply};
use crate::schedule::Time;

/// What a daemon does on request. Every call blocks the calling thread, and no other.
pub trait Service: Send + Sync {
    fn status(&self) -> Result<StatusReport, Refusal>;

    /// Returns once the scheduler has answered. It waits for no database.
    fn jobs(&self) -> Result<Arc<JobSet>, Refusal>;

    /// The last entry of a run that is over.
    fn past_run(&self, run: RunId) -> Result<HistoryEntry, Refusal>;

    fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal>;

    /// Returns when there is no more to read, `reader` breaks, or the daemon ends.
    fn logs(&self, query: &LogQuery, reader: LogReader<'_>) -> Result<(), Refusal>;

    /// Returns once the action will hold. The methods at the end are simpler to call.
    fn act(&self, job: &str, action: Action) -> Result<Reply, Refusal>;

    /// Waits for a triggered run to end, retries included. `None` if `timeout` ran out first.
    fn wait(&self, run: &Triggered, timeout: Duration) -> Result<Option<RunEnd>, Refusal>;

    /// The link that signs in to the dashboard.
    fn dashboard(&self) -> Result<String, Refusal>;

    fn reload(&self) -> Result<Reloaded, Refusal>;

    /// Returns once the new program has passed its check, and the daemon has begun to make way.
    fn restart(&self) -> Result<(), Refusal>;

    /// `None` from a daemon that is yet to be replaced.
    fn restart_outcome(&self) -> Result<Option<Restarted>, Refusal>;

    /// Begins SHUTDOWN, or STOP if `now`, and does not wait for the end.
    fn stop(&self, now: bool) -> Result<(), Refusal>;

    fn health_check(&self) -> Result<(), Refusal> {
        self.jobs().map(drop)
    }

    fn trigger(&self, job: &str, params: BTreeMap<String, String>) -> Result<Triggered, Refusal> {
        if let Some((name, _)) = params.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Refusal::Invalid(format!("the value of {name} cannot hold a NUL byte")));
        }
        self.start(job, Action::Trigger(params))
    }

    /// For the actions that make one run.
    fn start(&self, job: &str, action: Action) -> Result<Triggered, Refusal> {
        match self.act(job, action)? {
            Reply::Triggered { run, due } => Ok(Triggered { job: job.to_owned(), due, run }),
            other => Err(refusal(job, &other)),
        }
    }

    /// Says which runs, going or waiting, were ended.
    fn cancel(&self, job: &str) -> Result<Vec<RunId>, Refusal> {
        match self.act(job, Action::Cancel)? {
            Reply::Cancelled(runs) => Ok(runs),
            other => Err(refusal(job, &other)),
        }
    }

    /// Returns when the pause will end, if it is for a `duration`.
    fn pause(&self, job: &str, duration: Option<Duration>) -> Result<Option<Time>, Refusal> {
        let end = |duration| Utc::now().checked_add_signed(TimeDelta::from_std(duration).ok()?);
        if duration.is_some_and(|duration| end(duration).is_none_or(|end| end.year() > 9999)) {
            return Err(Refusal::Failed("that pause is too long; give it no end instead".into()));
        }
        match self.act(job, Action::Pause(duration))? {
            Reply::Paused { until } => Ok(until),
            other => Err(refusal(job, &other)),
        }
    }

    /// Returns whether the job was paused.
    fn resume(&self, job: &str) -> Result<bool, Refusal> {
        Ok(self.act(job, Action::Resume)? == Reply::Resumed { was_paused: true })
    }
}

pub(super) fn refusal(job: &str, reply: &Reply) -> Refusal {
    match *reply {
        Reply::Skipped(reason) => Refusal::Skipped { job: job.to_owned(), reason },
        Reply::Disabled => Refusal::Disabled { job: job.to_owned() },
        Reply::UnknownParam { ref name, ref known } => Refusal::Invalid(match &known[..] {
            [] => format!("`{job}` declares no `params`, so it cannot be given `{name}`"),
            _ => format!("`{job}` has no parameter `{name}`; it has {}", known.join(", ")),
        }),
        _ => Refusal::ShuttingDown,
    }
}
