//! Reading a job's output a page at a time, and following what is added.
//!
//! No transaction stays open between pages, so a client that stalls holds up no database.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::entry::{LogChunk, LogItem, LogQuery};
use super::reading::{
    History, HistoryError, HistoryResult, LogPosition, LogRange, StoredEntry, StoredPiece,
};
use crate::job::RunId;

/// Takes output as it is read, and breaks when it wants no more. While a followed job is silent it
/// gets an empty batch at least once a second, so that it can notice that its client has gone.
pub type LogReader<'a> = &'a mut dyn FnMut(Vec<LogItem>) -> ControlFlow<()>;

/// Passes what is stored to `reader`, and then what is added if the query follows.
///
/// `wait` returns when there may be more, within a second, and says whether more can still come.
pub fn read_logs(
    history: &impl History,
    query: &LogQuery,
    mut wait: impl FnMut() -> bool,
    reader: LogReader<'_>,
) -> HistoryResult<()> {
    let mut cursor = LogCursor::open(history, query)?;
    let mut is_open = true;
    while let Some(page) = cursor.next_page()? {
        let is_drained = page.is_empty();
        if reader(page).is_break() || (is_drained && !is_open) {
            break;
        }
        if is_drained {
            is_open = wait();
        }
    }
    Ok(())
}

/// Goes through a job's output a range at a time: first what was stored, then each addition.
struct LogCursor<'a, H> {
    history: &'a H,
    query: &'a LogQuery,
    /// What is left of the range in hand.
    range: LogRange<'a>,
    is_first_range: bool,
    is_last_range: bool,
    /// The range's entries wait here until their attempts' output has been read.
    entries: VecDeque<StoredEntry>,
    /// Where each attempt's next piece should start. One that starts later shows a gap.
    expected: FxHashMap<(RunId, u32), u64>,
}

impl<'a, H: History> LogCursor<'a, H> {
    fn open(history: &'a H, query: &'a LogQuery) -> HistoryResult<Self> {
        history.check_job(&query.job)?;
        // Before the run is chosen, so that a follower misses none that starts in between.
        let (through, is_last_range) = next_end(history, query)?;
        let run = first_run(history, query)?;
        let after = if run.is_some() { LogPosition::default() } else { through };
        let range = LogRange { job: &query.job, run, after, through };
        let (entries, expected) = Default::default();
        Ok(Self { history, query, range, is_first_range: true, is_last_range, entries, expected })
    }

    /// Empty if nothing has been added yet, and `None` at the end.
    fn next_page(&mut self) -> HistoryResult<Option<Vec<LogItem>>> {
        let mut page = self.page_of_range()?;
        if page.is_empty() && !self.is_last_range {
            (self.range.through, self.is_last_range) = next_end(self.history, self.query)?;
            (self.range.run, self.is_first_range) = (self.query.run, false);
            page = self.page_of_range()?;
        }
        Ok(Some(page).filter(|page| !page.is_empty() || !self.is_last_range))
    }

    fn page_of_range(&mut self) -> HistoryResult<Vec<LogItem>> {
        let (range, mut page) = (self.range, Vec::new());
        if range.after.entry < range.through.entry {
            self.entries = self.history.run_entries(range)?.into();
        }
        self.range.after = range.through;
        if range.after.piece < range.through.piece {
            for piece in self.history.pieces(range)? {
                self.range.after.piece = piece.id;
                self.add_entries_before(piece.id, &mut page);
                self.add_piece(piece, &mut page);
            }
        }
        if self.range.after == range.through {
            self.add_entries_before(i64::MAX, &mut page);
        }
        Ok(page)
    }

    fn add_piece(&mut self, stored: StoredPiece, page: &mut Vec<LogItem>) {
        let StoredPiece { run, attempt, piece, .. } = stored;
        // A full disk can cost an attempt its very first lines. But a follower may also meet the
        // background processes of an attempt whose output it never asked for, and that is no gap.
        let unknown = if self.is_first_range { 0 } else { piece.position };
        let expected = self.expected.insert((run, attempt), piece.end()).unwrap_or(unknown);
        page.extend(gap(run, attempt, expected, piece.position));
        let (time, stream, text) = (piece.time, piece.stream, piece.bytes.into());
        page.push(LogItem::Output(LogChunk { run, attempt, time, stream, text }));
    }

    fn add_entries_before(&mut self, piece: i64, page: &mut Vec<LogItem>) {
        while let Some(stored) = self.entries.pop_front_if(|it| it.last_piece < piece) {
            if let Some(attempt) = stored.entry.kind.attempt() {
                let key = (attempt.run, attempt.number);
                let read = self.expected.remove(&key).unwrap_or(0);
                let length = read.max(stored.pruned_bytes.unwrap_or(0));
                page.extend(gap(attempt.run, attempt.number, read, length));
                if self.is_first_range {
                    // What its background processes printed later goes on from here.
                    self.expected.insert(key, length);
                }
            }
            page.push(LogItem::Ended(Box::new(stored.entry)));
        }
    }
}

/// Where the next range ends, and whether it is the last.
fn next_end(history: &impl History, query: &LogQuery) -> HistoryResult<(LogPosition, bool)> {
    // Asked before the end is, so that a run which is over has nothing beyond the range.
    let is_last = match query.run {
        Some(run) if query.follow => !history.is_going(&query.job, run)?,
        _ => !query.follow,
    };
    Ok((history.log_end(&query.job)?, is_last))
}

/// The run that is named, or else the newest that has started. A follower may come before any has.
fn first_run(history: &impl History, query: &LogQuery) -> HistoryResult<Option<RunId>> {
    let job = query.job.clone();
    if let Some(run) = query.run {
        let exists = history.is_going(&job, run)? || history.last_entry(&job, Some(run))?.is_some();
        return if exists { Ok(Some(run)) } else { Err(HistoryError::UnknownRun { job, run }) };
    }
    let unfinished = history.unfinished(Some(&job))?;
    let attempts = unfinished.iter().filter_map(|entry| entry.kind.attempt());
    let run =
        match attempts.filter(|it| it.started.is_some() || it.number > 1).map(|it| it.run).max() {
            None => history.last_entry(&job, None)?.and_then(|entry| entry.kind.run()),
            going => going,
        };
    if run.is_none() && !query.follow { Err(HistoryError::NeverRan { job }) } else { Ok(run) }
}

fn gap(run: RunId, attempt: u32, from: u64, to: u64) -> Option<LogItem> {
    (from < to).then(|| LogItem::Omitted { run, attempt, bytes: to - from })
}
