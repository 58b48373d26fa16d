//! Answering `history` and `logs` from the database: in the daemon, or in a client if none is up.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::control::{LogReader, Refusal};
use crate::history::{HistoryEntry, HistoryQuery, LogQuery};
use crate::store::{LogCursor, Reader, StoreError, Watch};

/// How often a follower is asked whether it is still there.
const HEARTBEAT: Duration = Duration::from_secs(1);

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn history(database: &Reader, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal> {
    query.job.iter().try_for_each(|job| check_name(database, job))?;
    Ok(database.history(query)?)
}

/// Reads what is stored, and then follows for as long as there is something to `watch`.
pub fn logs(
    database: Reader,
    query: &LogQuery,
    watch: Option<Watch>,
    reader: LogReader<'_>,
) -> Result<(), Refusal> {
    check_name(&database, &query.job)?;
    let mut cursor = database.logs(query)?.ok_or_else(|| Refusal::no_output(query))?;
    while let Some(page) = cursor.next_stored()? {
        if reader(page).is_break() {
            return Ok(());
        }
    }
    watch.map_or(Ok(()), |watch| follow(cursor, watch, reader))
}

fn follow(mut cursor: LogCursor, mut watch: Watch, reader: LogReader<'_>) -> Result<(), Refusal> {
    let mut is_open = true;
    loop {
        let page = cursor.next_added()?;
        let is_drained = page.is_empty();
        if reader(page) == ControlFlow::Break(()) || cursor.is_at_end() || (is_drained && !is_open)
        {
            return Ok(());
        }
        if is_drained {
            is_open = watch.wait(HEARTBEAT);
        }
    }
}

fn check_name(database: &Reader, job: &str) -> Result<(), Refusal> {
    if database.knows(job)? {
        return Ok(());
    }
    Err(Refusal::unknown_job(job, database.job_names()?.iter().map(String::as_str)))
}
