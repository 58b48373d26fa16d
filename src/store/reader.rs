//! Answering questions from the database, with or without a daemon.
//!
//! With no daemon nothing migrates the file, so these queries must work on every version of it.

use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::column::{Bits, Micros, Text};
use super::error::StoreError;
use super::folder::StateFolder;
use super::{database, entry, jobs};
use crate::history::{EntryFilter, History, HistoryEntry, HistoryError, HistoryQuery};
use crate::history::{HistoryResult, LogPosition, LogRange, Piece, StoredEntry, StoredPiece};
use crate::job::{JobIndex, JobSet, RunId};
use crate::policy::JobState;

/// A page of output ends with the piece that takes it past this many bytes.
const PAGE_BYTES: usize = 256 << 10;

/// A connection that only reads. It never holds up the daemon.
pub struct Reader {
    pub(super) db: Connection,
}

/// How much of an attempt is in the database.
#[derive(Default)]
pub struct SavedAttempt {
    pub output_bytes: u64,
    pub has_ended: bool,
}

impl Reader {
    pub fn open(folder: &StateFolder) -> Result<Self, StoreError> {
        let db = database::open_for_reading(folder)?;
        // Nothing is read twice.
        db.execute_batch("PRAGMA cache_size = 64")?;
        Ok(Self { db })
    }

    /// The states of those of the `wanted` jobs that are not idle.
    pub fn states(
        &self,
        jobs: &JobSet,
        wanted: impl IntoIterator<Item = JobIndex>,
    ) -> Result<Vec<(JobIndex, JobState)>, StoreError> {
        let snapshot = self.db.unchecked_transaction()?;
        let version = jobs::version(&snapshot)?;
        let mut select = snapshot.prepare("SELECT * FROM jobs WHERE name = ?")?;
        let load = |job| {
            let state = select.query_row([jobs.name(job)], |row| jobs::read_state(row, version));
            state.optional().map(|state| Some((job, state??))).transpose()
        };
        Ok(wanted.into_iter().filter_map(load).collect::<Result<_, _>>()?)
    }

    pub fn saved(&self, job: &str, run: RunId, attempt: u32) -> Result<SavedAttempt, StoreError> {
        let mut select = self.db.prepare_cached(
            "SELECT ifnull((SELECT position + length(bytes) FROM output
                            WHERE job = ?1 AND run = ?2 AND attempt = ?3
                            ORDER BY position DESC LIMIT 1), 0),
                    EXISTS (SELECT 1 FROM history INDEXED BY history_by_run
                            WHERE job = ?1 AND run = ?2 AND attempt = ?3 AND event = 'finished')",
        )?;
        let (Bits(output_bytes), has_ended) =
            select.query_row((job, run, attempt), |row| row.try_into())?;
        Ok(SavedAttempt { output_bytes, has_ended })
    }

    /// Reads rows for as long as they are `wanted`.
    fn select<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> HistoryResult<Vec<T>> {
        let mut select = self.db.prepare_cached(sql)?;
        let rows = select.query_map(parameters, read)?;
        Ok(rows
            .take_while(|row| row.as_ref().map_or(true, &mut wanted))
            .collect::<Result<_, _>>()?)
    }
}

impl From<rusqlite::Error> for HistoryError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(StoreError::from(error).into())
    }
}

impl History for Reader {
    /// A job is known if it is in the file, or has left history behind.
    fn check_job(&self, job: &str) -> HistoryResult<()> {
        if self.db.prepare("SELECT 1 FROM jobs WHERE name = ?")?.exists([job])? {
            return Ok(());
        }
        let known = self.select("SELECT name FROM jobs", [], |row| row.get(0), |_| true)?;
        Err(HistoryError::UnknownJob { name: job.to_owned(), known })
    }

    fn unfinished(&self, job: Option<&str>) -> HistoryResult<Vec<HistoryEntry>> {
        let sql = "SELECT * FROM active WHERE ?1 IS NULL OR job = ?1";
        self.select(sql, [job], entry::read_active, |_| true)
    }

    fn past(&self, query: &HistoryQuery, limit: u32) -> HistoryResult<Vec<HistoryEntry>> {
        let sql = match (&query.job, query.only) {
            (None, EntryFilter::Failed) => {
                "SELECT * FROM history INDEXED BY failures
                 WHERE failed AND ?1 IS NULL AND ?2 ORDER BY id DESC LIMIT ?3"
            }
            (Some(_), EntryFilter::Failed) => {
                "SELECT * FROM history INDEXED BY failures_by_job
                 WHERE failed AND job = ?1 AND ?2 ORDER BY id DESC LIMIT ?3"
            }
            (None, _) => {
                "SELECT * FROM history
                 WHERE ?1 IS NULL AND (NOT ?2 OR event = 'finished') ORDER BY id DESC LIMIT ?3"
            }
            (Some(_), _) => {
                "SELECT * FROM history
                 WHERE job = ?1 AND (NOT ?2 OR event = 'finished') ORDER BY id DESC LIMIT ?3"
            }
        };
        let parameters = params![query.job, query.only != EntryFilter::All, limit];
        let is_recent = |entry: &HistoryEntry| query.since.is_none_or(|since| entry.time >= since);
        self.select(sql, parameters, entry::read_past, is_recent)
    }

    fn last_entry(&self, job: &str, run: Option<RunId>) -> HistoryResult<Option<HistoryEntry>> {
        let sql = match run {
            Some(_) => {
                "SELECT * FROM history INDEXED BY history_by_run
                 WHERE job = ? AND run = ? ORDER BY id DESC LIMIT 1"
            }
            None => {
                "SELECT * FROM history
                 WHERE job = ? AND ? IS NULL AND event = 'finished' ORDER BY id DESC LIMIT 1"
            }
        };
        Ok(self.select(sql, params![job, run], entry::read_past, |_| true)?.pop())
    }

    fn job_of(&self, run: RunId) -> HistoryResult<Option<String>> {
        let sql = "SELECT job FROM history INDEXED BY history_by_run WHERE run = ?1
                   UNION ALL SELECT job FROM active WHERE run = ?1 LIMIT 1";
        Ok(self.select(sql, [run], |row| row.get(0), |_| true)?.pop())
    }

    fn log_end(&self, _: &str) -> HistoryResult<LogPosition> {
        let mut select = self.db.prepare_cached(
            "SELECT ifnull((SELECT max(id) FROM output), 0),
                    ifnull((SELECT max(id) FROM history), 0)",
        )?;
        let (piece, entry) = select.query_row([], |row| row.try_into())?;
        Ok(LogPosition { piece, entry })
    }

    fn run_entries(&self, range: LogRange) -> HistoryResult<Vec<StoredEntry>> {
        let of_runs = match range.run {
            Some(_) => "INDEXED BY history_by_run WHERE run = ?2",
            None => "WHERE ?2 IS NULL AND run NOT NULL",
        };
        let sql = format!(
            "SELECT *, (SELECT ifnull(max(id), 0) FROM output
                        WHERE job = ?1 AND run = history.run AND attempt = history.attempt)
                 AS last_piece
             FROM history {of_runs} AND job = ?1 AND id > ?3 AND id <= ?4 ORDER BY id"
        );
        let read = |row: &Row| {
            let pruned_bytes = row.get::<_, Option<Bits>>("count")?.map(|bytes| bytes.0);
            let (entry, last_piece) = (entry::read_past(row)?, row.get("last_piece")?);
            Ok(StoredEntry { entry, last_piece, pruned_bytes })
        };
        self.select(
            &sql,
            (range.job, range.run, range.after.entry, range.through.entry),
            read,
            |_| true,
        )
    }

    fn pieces(&self, range: LogRange) -> HistoryResult<Vec<StoredPiece>> {
        let sql = match range.run {
            // The inner query reads only the index, so that no output has to be sorted.
            Some(_) => {
                "SELECT id, run, attempt, position, time, stream, bytes FROM output WHERE id IN (
                     SELECT id FROM output INDEXED BY output_by_attempt
                     WHERE job = ? AND run = ? AND id > ? AND id <= ?)
                 ORDER BY id"
            }
            None => {
                "SELECT id, run, attempt, position, time, stream, bytes FROM output NOT INDEXED
                 WHERE job = ? AND ? IS NULL AND id > ? AND id <= ? ORDER BY id"
            }
        };
        let read = |row: &Row| {
            let (id, run, attempt, Bits(position), Micros(time), Text(stream), bytes) =
                row.try_into()?;
            Ok(StoredPiece { id, run, attempt, piece: Piece { position, time, stream, bytes } })
        };
        let mut size = 0;
        self.select(
            sql,
            (range.job, range.run, range.after.piece, range.through.piece),
            read,
            |stored| {
                let has_room = size < PAGE_BYTES;
                size += stored.piece.bytes.len() + Piece::OVERHEAD;
                has_room
            },
        )
    }
}
