//! Answering questions from the database, with or without a daemon.

use rusqlite::{Connection, OptionalExtension, params};

use super::{StateFolder, StoreError, database, entry};
use crate::event::JobMemory;
use crate::history::{EntryFilter, HistoryEntry, HistoryQuery};
use crate::job::{JobIndex, JobSet};

/// A connection that only reads. It never holds up the daemon.
pub struct Reader {
    pub(super) db: Connection,
}

impl Reader {
    pub fn open(folder: &StateFolder) -> Result<Self, StoreError> {
        let db = database::open_for_reading(folder)?;
        // Nothing is read twice.
        db.execute_batch("PRAGMA cache_size = 64")?;
        Ok(Self { db })
    }

    /// Whether the job is in the file, or has left history behind.
    pub fn knows(&self, job: &str) -> Result<bool, StoreError> {
        Ok(self.db.prepare("SELECT 1 FROM jobs WHERE name = ?")?.exists([job])?)
    }

    pub fn job_names(&self) -> Result<Vec<String>, StoreError> {
        let mut select = self.db.prepare("SELECT name FROM jobs")?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// What is remembered of those of the `wanted` jobs that have run or been paused.
    pub fn memories(
        &self,
        jobs: &JobSet,
        wanted: impl IntoIterator<Item = JobIndex>,
    ) -> Result<Vec<(JobIndex, JobMemory)>, StoreError> {
        let snapshot = self.db.unchecked_transaction()?;
        let mut select =
            snapshot.prepare("SELECT memory FROM jobs WHERE name = ? AND memory NOT NULL")?;
        let recall = |job| {
            select.query_row([jobs.name(job)], |row| Ok((job, row.get(0)?))).optional().transpose()
        };
        Ok(wanted.into_iter().filter_map(recall).collect::<Result<_, _>>()?)
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, StoreError> {
        let limit = query.limit.min(HistoryQuery::MAX_LIMIT) as usize;
        // In one snapshot, a run that is just ending is in exactly one of the two tables.
        let snapshot = self.db.unchecked_transaction()?;
        let mut entries = Vec::new();
        if query.only == EntryFilter::All {
            let mut active = snapshot
                .prepare("SELECT * FROM active WHERE ?1 IS NULL OR job = ?1 ORDER BY run DESC")?;
            for entry in active.query_map([&query.job], entry::read_active)?.take(limit) {
                entries.push(entry?);
            }
        }
        let mut past = snapshot.prepare(match (&query.job, query.only) {
            (None, EntryFilter::Failed) => {
                "SELECT * FROM history INDEXED BY failures
                 WHERE failed AND ?1 IS NULL AND ?2 ORDER BY id DESC"
            }
            (Some(_), EntryFilter::Failed) => {
                "SELECT * FROM history INDEXED BY failures_by_job
                 WHERE failed AND job = ?1 AND ?2 ORDER BY id DESC"
            }
            (None, _) => {
                "SELECT * FROM history
                 WHERE ?1 IS NULL AND (NOT ?2 OR event = 'finished') ORDER BY id DESC"
            }
            (Some(_), _) => {
                "SELECT * FROM history
                 WHERE job = ?1 AND (NOT ?2 OR event = 'finished') ORDER BY id DESC"
            }
        })?;
        let only_attempts = query.only != EntryFilter::All;
        let rows = past.query_map(params![query.job, only_attempts], entry::read_past)?;
        for entry in rows.take(limit - entries.len()) {
            match entry? {
                entry if query.since.is_some_and(|since| entry.time < since) => break,
                entry => entries.push(entry),
            }
        }
        Ok(entries)
    }
}
