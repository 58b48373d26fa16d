//! Reading a job's output a page at a time, and following what is added.
//!
//! No transaction stays open between pages, so a client that stalls holds up no database.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::entry::{LogChunk, LogItem, LogQuery};
use super::reading::{History, HistoryError, LogPosition, StoredEntry, StoredPiece};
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
) -> Result<(), HistoryError> {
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

/// Goes through a job's output in spans: first what was stored, then each addition.
struct LogCursor<'a, H> {
    history: &'a H,
    query: &'a LogQuery,
    span: Span,
    /// Where each attempt's next piece should start. One that starts later shows a gap.
    expected: FxHashMap<(RunId, u32), u64>,
}

/// What was written up to `end`, for one run or for all.
struct Span {
    run: Option<RunId>,
    end: LogPosition,
    /// The id of the last piece that has been read.
    piece: i64,
    /// Entries wait here until their attempts' output has been read.
    entries: VecDeque<StoredEntry>,
    is_first: bool,
    is_last: bool,
}

impl<'a, H: History> LogCursor<'a, H> {
    fn open(history: &'a H, query: &'a LogQuery) -> Result<Self, HistoryError> {
        history.check_job(&query.job)?;
        // Before the run is chosen, so that a follower misses none that starts in between.
        let (end, is_last) = next_end(history, query)?;
        let run = first_run(history, query)?;
        let start = if run.is_some() { LogPosition::default() } else { end };
        let entries = entries_between(history, query, run, start, end)?;
        let span = Span { run, end, piece: start.piece, entries, is_first: true, is_last };
        Ok(Self { history, query, span, expected: FxHashMap::default() })
    }

    /// Empty if nothing has been added yet, and `None` at the end.
    fn next_page(&mut self) -> Result<Option<Vec<LogItem>>, HistoryError> {
        let mut page = self.page_of_span()?;
        if page.is_empty() && !self.span.is_last {
            let (start, run) = (self.span.end, self.query.run);
            let (end, is_last) = next_end(self.history, self.query)?;
            let entries = entries_between(self.history, self.query, run, start, end)?;
            self.span = Span { run, end, piece: start.piece, entries, is_first: false, is_last };
            page = self.page_of_span()?;
        }
        Ok(Some(page).filter(|page| !page.is_empty() || !self.span.is_last))
    }

    fn page_of_span(&mut self) -> Result<Vec<LogItem>, HistoryError> {
        let Span { run, end, piece, .. } = self.span;
        let pieces = match piece < end.piece {
            true => self.history.pieces(&self.query.job, run, piece, end.piece)?,
            false => Vec::new(),
        };
        self.span.piece = pieces.last().map_or(end.piece, |last| last.id);
        let mut page = Vec::new();
        for piece in pieces {
            self.add_entries_before(piece.id, &mut page);
            self.add_piece(piece, &mut page);
        }
        if self.span.piece == end.piece {
            self.add_entries_before(i64::MAX, &mut page);
        }
        Ok(page)
    }

    fn add_piece(&mut self, stored: StoredPiece, page: &mut Vec<LogItem>) {
        let StoredPiece { run, attempt, piece, .. } = stored;
        // A full disk can cost an attempt its very first lines. But a follower may also meet the
        // background processes of an attempt whose output it never asked for, and that is no gap.
        let unknown = if self.span.is_first { 0 } else { piece.position };
        let expected = self.expected.insert((run, attempt), piece.end()).unwrap_or(unknown);
        page.extend(gap(run, attempt, expected, piece.position));
        let (time, stream, text) = (piece.time, piece.stream, piece.bytes.into());
        page.push(LogItem::Output(LogChunk { run, attempt, time, stream, text }));
    }

    fn add_entries_before(&mut self, piece: i64, page: &mut Vec<LogItem>) {
        while let Some(stored) = self.span.entries.pop_front_if(|it| it.last_piece < piece) {
            if let Some(attempt) = stored.entry.kind.attempt() {
                let key = (attempt.run, attempt.number);
                let read = self.expected.remove(&key).unwrap_or(0);
                let length = read.max(stored.pruned_bytes.unwrap_or(0));
                page.extend(gap(attempt.run, attempt.number, read, length));
                if self.span.is_first {
                    // What its background processes printed later goes on from here.
                    self.expected.insert(key, length);
                }
            }
            page.push(LogItem::Ended(Box::new(stored.entry)));
        }
    }
}

/// Where the next span ends, and whether it is the last.
fn next_end(history: &impl History, query: &LogQuery) -> Result<(LogPosition, bool), HistoryError> {
    // Asked before the end is, so that a run which is over has nothing beyond the span.
    let is_last = match query.run {
        Some(run) if query.follow => !history.is_going(&query.job, run)?,
        _ => !query.follow,
    };
    Ok((history.log_end(&query.job)?, is_last))
}

fn entries_between(
    history: &impl History,
    query: &LogQuery,
    run: Option<RunId>,
    start: LogPosition,
    end: LogPosition,
) -> Result<VecDeque<StoredEntry>, HistoryError> {
    if start.entry >= end.entry {
        return Ok(VecDeque::new());
    }
    Ok(history.run_entries(&query.job, run, start.entry, end.entry)?.into())
}

/// The run that is named, or else the newest that has started. A follower may come before any has.
fn first_run(history: &impl History, query: &LogQuery) -> Result<Option<RunId>, HistoryError> {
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
