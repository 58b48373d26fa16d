//! The queries that a database must answer, and the questions about entries that are built on them.

use std::cmp::Reverse;
use std::error::Error;

use rustc_hash::FxHashSet;

use super::entry::{EntryFilter, EntryKind, HistoryEntry, HistoryQuery};
use super::excerpt::Piece;
use crate::job::RunId;

#[derive(Debug)]
pub enum HistoryError {
    UnknownJob { name: String, known: Vec<String> },
    UnknownRun { job: String, run: RunId },
    NeverRan { job: String },
    Database(Box<dyn Error + Send + Sync>),
}

pub type HistoryResult<T> = Result<T, HistoryError>;

/// A point in what a job has written. Ids grow in the order of writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub piece: i64,
    pub entry: i64,
}

/// What one run, or all runs of a job, wrote after one position and through another.
#[derive(Clone, Copy)]
pub struct LogRange<'a> {
    pub job: &'a str,
    pub run: Option<RunId>,
    pub after: LogPosition,
    pub through: LogPosition,
}

pub struct StoredPiece {
    pub id: i64,
    pub run: RunId,
    pub attempt: u32,
    pub piece: Piece,
}

pub struct StoredEntry {
    pub entry: HistoryEntry,
    /// The attempt printed no piece with a higher id before it ended.
    pub last_piece: i64,
    /// The length of the attempt's output, if retention has deleted it.
    pub pruned_bytes: Option<u64>,
}

/// Reading a history. Each query may see a later state of the database than the one before.
pub trait History {
    /// Fails with [`HistoryError::UnknownJob`] if the name can only be a mistake.
    fn check_job(&self, job: &str) -> HistoryResult<()>;

    /// The attempts that are waiting or running, in any order.
    fn unfinished(&self, job: Option<&str>) -> HistoryResult<Vec<HistoryEntry>>;

    /// Up to `limit` of the entries that are over and match `query`, newest first.
    fn past(&self, query: &HistoryQuery, limit: u32) -> HistoryResult<Vec<HistoryEntry>>;

    /// The last entry of a run or, with none named, of the job's last finished attempt.
    fn last_entry(&self, job: &str, run: Option<RunId>) -> HistoryResult<Option<HistoryEntry>>;

    /// The job that a run of the past was of.
    fn job_of(&self, run: RunId) -> HistoryResult<Option<String>>;

    /// All that is written for the job from now on lies beyond this.
    fn log_end(&self, job: &str) -> HistoryResult<LogPosition>;

    /// The entries of runs, in the order of their ids.
    fn run_entries(&self, range: LogRange) -> HistoryResult<Vec<StoredEntry>>;

    /// The first page of output, in the order of its ids; empty only if there is none.
    fn pieces(&self, range: LogRange) -> HistoryResult<Vec<StoredPiece>>;

    /// Newest first, with the attempts that are not over in front.
    fn entries(&self, query: &HistoryQuery) -> HistoryResult<Vec<HistoryEntry>> {
        query.job.iter().try_for_each(|job| self.check_job(job))?;
        let limit = query.limit.min(HistoryQuery::MAX_LIMIT);
        let mut entries = match query.only {
            EntryFilter::All => self.unfinished(query.job.as_deref())?,
            EntryFilter::Finished | EntryFilter::Failed => Vec::new(),
        };
        let past = self.past(query, limit)?;
        if !entries.is_empty() {
            // An attempt that ended between the two queries is in both answers. A skip has no
            // attempt number, and can only end a run's first.
            let key = |kind: &EntryKind| (kind.run(), kind.attempt().map_or(1, |it| it.number));
            let ended: FxHashSet<_> = past.iter().map(|entry| key(&entry.kind)).collect();
            entries.retain(|entry| !ended.contains(&key(&entry.kind)));
            entries.sort_by_key(|entry| Reverse(entry.kind.run()));
        }
        Ok(entries.into_iter().chain(past).take(limit as usize).collect())
    }

    fn is_going(&self, job: &str, run: RunId) -> HistoryResult<bool> {
        Ok(self.unfinished(Some(job))?.iter().any(|entry| entry.kind.run() == Some(run)))
    }

    /// The run's last entry, once it is over.
    fn end_of(&self, job: &str, run: RunId) -> HistoryResult<Option<HistoryEntry>> {
        if self.is_going(job, run)? { Ok(None) } else { self.last_entry(job, Some(run)) }
    }
}
