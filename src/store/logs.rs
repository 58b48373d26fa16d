//! Reading output a page at a time, and picking up what is added.
//!
//! No transaction stays open between pages: a reader that stalls would make the log file grow.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use rustc_hash::FxHashMap;

use super::column::{Bits, Micros, Word};
use super::{Reader, StoreError, entry};
use crate::history::{EntryKind, LogChunk, LogItem, LogQuery};
use crate::job::RunId;

/// A page ends with the piece that takes it past this many bytes.
const PAGE: usize = 256 << 10;

/// The attempt and position before all of a run's output.
const START: (u32, u64) = (0, 0);

/// A place in a job's output.
pub struct LogCursor {
    db: Connection,
    job: String,
    /// The run to begin with.
    run: Option<RunId>,
    /// Whether to go on with other runs' output as it is added.
    spans_runs: bool,
    /// The highest id in `output` at the start. What is above it comes in the order of arrival.
    old_output: i64,
    /// The attempt and position that the first run's old output goes on from; `None` at its end.
    backlog: Option<(u32, u64)>,
    /// The highest ids that have been looked at.
    output_seen: i64,
    history_seen: i64,
    /// Where each attempt's next piece should start. One that starts later shows a gap.
    expected: FxHashMap<(RunId, u32), u64>,
    is_run_over: bool,
}

impl Reader {
    /// `None` if there is no such run. With `follow` and no run named, there need be none yet.
    pub fn logs(self, query: &LogQuery) -> Result<Option<LogCursor>, StoreError> {
        let snapshot = self.db.unchecked_transaction()?;
        let run = match query.run {
            Some(run) => has_run(&snapshot, &query.job, run)?.then_some(run),
            None => latest_run(&snapshot, &query.job)?,
        };
        let spans_runs = query.follow && query.run.is_none();
        let (old_output, history_seen) = highest_ids(&snapshot)?;
        drop(snapshot);
        Ok((run.is_some() || spans_runs).then(|| LogCursor {
            db: self.db,
            job: query.job.clone(),
            run,
            spans_runs,
            old_output,
            backlog: Some(START),
            output_seen: old_output,
            history_seen,
            expected: FxHashMap::default(),
            is_run_over: false,
        }))
    }
}

impl LogCursor {
    /// The next page of what was stored when the cursor was made; `None` after the last.
    pub fn next_stored(&mut self) -> Result<Option<Vec<LogItem>>, StoreError> {
        let Some((attempt, position)) = self.backlog.take() else { return Ok(None) };
        let mut page = Page { items: Vec::new(), bytes: 0, expected: &mut self.expected };
        if let Some(run) = self.run.filter(|_| (attempt, position) == START) {
            page.add_pruned(&self.db, run)?;
        }
        let mut select = self.db.prepare_cached(
            "SELECT * FROM output
             WHERE job = ? AND run = ? AND (attempt, position) >= (?, ?) AND id <= ?
             ORDER BY attempt, position",
        )?;
        let mut rows =
            select.query(params![self.job, self.run, attempt, Bits(position), self.old_output])?;
        while let Some(row) = rows.next()? {
            if page.is_full() {
                self.backlog = Some((row.get("attempt")?, row.get::<_, Bits>("position")?.0));
                return Ok(Some(page.items));
            }
            // Output that the disk had no room for may be missing from the very start.
            page.expected.entry((row.get("run")?, row.get("attempt")?)).or_insert(0);
            page.add(row)?;
        }
        let mut ended = self.db.prepare_cached(
            "SELECT * FROM history INDEXED BY history_by_run
             WHERE run = ? AND id <= ? ORDER BY id DESC LIMIT 1",
        )?;
        let ended = ended.query_row(params![self.run, self.history_seen], entry::read_past);
        page.items.extend(ended.optional()?.map(|entry| LogItem::Ended(Box::new(entry))));
        Ok(Some(page.items))
    }

    /// The next page of what has been added since; empty if there is nothing yet.
    pub fn next_added(&mut self) -> Result<Vec<LogItem>, StoreError> {
        let snapshot = self.db.unchecked_transaction()?;
        let only_run = self.run.filter(|_| !self.spans_runs);
        let mut page = Page { items: Vec::new(), bytes: 0, expected: &mut self.expected };
        let mut select = snapshot.prepare_cached(
            "SELECT * FROM output NOT INDEXED
             WHERE id > ?1 AND job = ?2 AND (?3 IS NULL OR run = ?3) ORDER BY id",
        )?;
        let mut rows = select.query(params![self.output_seen, self.job, only_run])?;
        while let Some(row) = rows.next()? {
            self.output_seen = row.get("id")?;
            page.add(row)?;
            if page.is_full() {
                return Ok(page.items);
            }
        }
        let mut ended = snapshot.prepare_cached(
            "SELECT * FROM history
             WHERE job = ?2 AND id > ?1 AND run NOT NULL AND (?3 IS NULL OR +run = ?3) ORDER BY id",
        )?;
        for entry in
            ended.query_map(params![self.history_seen, self.job, only_run], entry::read_past)?
        {
            let entry = entry?;
            if let EntryKind::Finished { attempt, .. } = &entry.kind {
                page.expected.remove(&(attempt.run, attempt.number));
            }
            page.items.push(LogItem::Ended(Box::new(entry)));
        }
        (self.output_seen, self.history_seen) = highest_ids(&snapshot)?;
        if let Some(run) = only_run {
            let mut active = snapshot.prepare_cached("SELECT 1 FROM active WHERE run = ?")?;
            self.is_run_over = !active.exists([run])?;
        }
        Ok(page.items)
    }

    /// Whether the one run that was asked for has ended, and all its output has been read.
    pub fn is_at_end(&self) -> bool {
        self.is_run_over
    }
}

struct Page<'a> {
    items: Vec<LogItem>,
    bytes: usize,
    expected: &'a mut FxHashMap<(RunId, u32), u64>,
}

impl Page<'_> {
    fn is_full(&self) -> bool {
        self.bytes >= PAGE
    }

    /// Adds a gap for each of the run's attempts whose output was pruned.
    fn add_pruned(&mut self, db: &Connection, run: RunId) -> Result<()> {
        let mut select = db.prepare_cached(
            "SELECT attempt, count FROM history INDEXED BY history_by_run
             WHERE run = ? AND count NOT NULL ORDER BY id",
        )?;
        for row in select.query_map([run], |row| row.try_into())? {
            let (attempt, Bits(bytes)) = row?;
            self.expected.insert((run, attempt), bytes);
            self.items.push(LogItem::Omitted { run, attempt, bytes });
        }
        Ok(())
    }

    /// Adds a row of `SELECT * FROM output`.
    fn add(&mut self, row: &Row) -> Result<()> {
        let (_, _, run, attempt, Bits(position), Micros(time), Word(stream), bytes): Piece =
            row.try_into()?;
        let end = position + bytes.len() as u64;
        // A job's stragglers can print after their attempt has ended; that is no gap.
        let expected = self.expected.insert((run, attempt), end).unwrap_or(position);
        if position > expected {
            self.items.push(LogItem::Omitted { run, attempt, bytes: position - expected });
        }
        self.bytes += bytes.len() + size_of::<LogItem>();
        self.items.push(LogItem::Output(LogChunk {
            run,
            attempt,
            time,
            stream,
            text: bytes.into(),
        }));
        Ok(())
    }
}

type Piece = (i64, String, RunId, u32, Bits, Micros, Word<crate::job::Stream>, Vec<u8>);

fn has_run(db: &Connection, job: &str, run: RunId) -> Result<bool> {
    db.prepare(
        "SELECT 1 FROM active WHERE run = ?2 AND job = ?1
         UNION ALL SELECT 1 FROM history INDEXED BY history_by_run WHERE run = ?2 AND job = ?1",
    )?
    .exists(params![job, run])
}

/// The newest run that has a process or is between attempts, or else the last that ended.
fn latest_run(db: &Connection, job: &str) -> Result<Option<RunId>> {
    db.query_row(
        "SELECT ifnull(
             (SELECT max(run) FROM active WHERE job = ?1 AND (started NOT NULL OR attempt > 1)),
             (SELECT run FROM history WHERE job = ?1 AND event = 'finished'
              ORDER BY id DESC LIMIT 1))",
        [job],
        |row| row.get(0),
    )
}

fn highest_ids(db: &Connection) -> Result<(i64, i64)> {
    db.prepare_cached(
        "SELECT ifnull((SELECT max(id) FROM output), 0), ifnull((SELECT max(id) FROM history), 0)",
    )?
    .query_row([], |row| row.try_into())
}
