//! Answering questions about the whole cluster: status, history and output.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::link::{Link, Statement};
use super::membership::{PEERS, named_state};
use super::{ClusterConfig, ClusterError, Peer, lock};
use crate::event::{PoolRow, SharedJob, SharedRun};
use crate::history::{
    EntryFilter, EntryKind, HistoryEntry, HistoryQuery, LogChunk, LogItem, LogQuery,
};
use crate::job::{RunId, Stream};

const ALL_STATES: &str = "SELECT name, state FROM taskpool_jobs WHERE cluster = $1";

const BUSY_STATES: &str = "
    SELECT name, state FROM taskpool_jobs
    WHERE cluster = $1 AND ($2 IS NULL OR name = $2) AND json_array_length(state -> 'runs') > 0";

const HISTORY: &str = "
    SELECT entry FROM taskpool_history
    WHERE cluster = $1 AND ($2 IS NULL OR job = $2) AND ($3 IS NULL OR time >= $3)
      AND ($4 OR outcome IS NOT NULL) AND ($5 OR failed)
    ORDER BY time DESC, number DESC LIMIT $6";

/// The last entry of a run, or with none named, of any attempt.
const LAST_ENTRY: &str = "
    SELECT entry FROM taskpool_history
    WHERE cluster = $1 AND job = $2 AND (run = $3 OR ($3 IS NULL AND outcome IS NOT NULL))
    ORDER BY number DESC LIMIT 1";

const NUMBERED: &str =
    "SELECT name, state, numbered FROM taskpool_jobs WHERE cluster = $1 AND name = $2";

/// What is numbered in `($3, $4]`, of one run or of all.
const PAGE: &str = "
    (SELECT number, run, attempt, position, time, is_stderr, bytes, NULL::json AS entry
     FROM taskpool_output
     WHERE cluster = $1 AND job = $2 AND number > $3 AND number <= $4 AND ($5 IS NULL OR run = $5)
     ORDER BY number LIMIT $6)
    UNION ALL
    (SELECT number, run, attempt, NULL, time, NULL, NULL, entry FROM taskpool_history
     WHERE cluster = $1 AND job = $2 AND number > $3 AND number <= $4 AND run = coalesce($5, run)
     ORDER BY number LIMIT $6)
    ORDER BY number LIMIT $6";
const PAGE_ROWS: usize = 64;

/// Its connection is made at the first question, and never holds up a claim.
pub struct Archive(Mutex<Link>);

pub struct Overview {
    pub jobs: FxHashMap<String, SharedJob>,
    pub pools: Vec<PoolRow>,
    pub nodes: Vec<Peer>,
}

impl Archive {
    pub fn new(config: &ClusterConfig) -> Self {
        Self(Mutex::new(Link::new(config)))
    }

    pub fn overview(&self) -> Result<Overview, ClusterError> {
        let pools = "SELECT * FROM taskpool_pools WHERE cluster = $1";
        let [jobs, pools, nodes] =
            self.read(|link| [ALL_STATES, pools, PEERS].map(|sql| link.statement(sql)))?;
        Ok(Overview {
            jobs: jobs.iter().map(named_state).collect::<Result<_, _>>()?,
            pools: pools.iter().map(lock::pool).collect::<Result<_, _>>()?,
            nodes: nodes.iter().map(Peer::read).collect::<Result<_, _>>()?,
        })
    }

    /// Newest first, those still going in front.
    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, ClusterError> {
        let (limit, wants_all) =
            (query.limit.min(HistoryQuery::MAX_LIMIT), query.only == EntryFilter::All);
        let [busy, past] = self.read(|link| {
            let past = link.statement(HISTORY).bind(query.job.clone()).bind(query.since);
            let past = past.bind(wants_all).bind(query.only != EntryFilter::Failed);
            [link.statement(BUSY_STATES).bind(query.job.clone()), past.bind(i64::from(limit))]
        })?;
        let past = past.iter().map(entry).collect::<Result<Vec<_>, _>>()?;
        let mut entries = Vec::new();
        for row in busy.iter().filter(|_| wants_all) {
            let (job, state) = named_state(row)?;
            entries.extend(state.runs.iter().filter(|run| !run.is_away()).map(|it| live(&job, it)));
        }
        // An attempt that ended between the two statements is in both answers.
        let key = |entry: &HistoryEntry| entry.kind.attempt().map(|it| (it.run, it.number));
        let ended: rustc_hash::FxHashSet<_> = past.iter().filter_map(key).collect();
        entries.retain(|entry| key(entry).is_none_or(|key| !ended.contains(&key)));
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.time));
        Ok(entries.into_iter().chain(past).take(limit as usize).collect())
    }

    /// Whether any node's file has, or had, this cluster job.
    pub fn knows(&self, job: &str) -> Result<bool, ClusterError> {
        let [rows] = self.read(|link| [link.statement(NUMBERED).bind(job.replace('\0', ""))])?;
        Ok(!rows.is_empty() && !job.contains('\0'))
    }

    /// The run's last entry, once it is over.
    pub fn end_of(&self, job: &str, run: RunId) -> Result<Option<HistoryEntry>, ClusterError> {
        let (_, state, last) = self.position(job, Some(run))?;
        Ok(last.filter(|_| !is_going(&state, run)))
    }

    /// `None` if there is no such run. With `follow` and no run named, there need be none yet.
    pub fn logs(&self, query: &LogQuery) -> Result<Option<LogCursor>, ClusterError> {
        let (numbered, state, last) = self.position(&query.job, query.run)?;
        let run = match query.run {
            Some(run) => (last.is_some() || is_going(&state, run)).then_some(run),
            None => {
                let started =
                    state.runs.iter().rfind(|run| run.holder.is_some() || run.attempt > 1);
                let ended = last.as_ref().and_then(|entry| entry.kind.attempt());
                started.map(|run| run.run).or(ended.map(|attempt| attempt.run))
            }
        };
        let spans_runs = query.follow && query.run.is_none();
        Ok((run.is_some() || spans_runs).then(|| LogCursor {
            query: query.clone(),
            run,
            seen: if run.is_some() { 0 } else { numbered },
            through: numbered,
            is_last_stretch: !query.follow,
            expected: FxHashMap::default(),
        }))
    }

    /// The next page; empty if nothing has been added yet, and `None` at the end.
    pub fn next_page(&self, cursor: &mut LogCursor) -> Result<Option<Vec<LogItem>>, ClusterError> {
        if cursor.seen >= cursor.through {
            if cursor.is_last_stretch {
                return Ok(None);
            }
            let (numbered, state, _) = self.position(&cursor.query.job, None)?;
            (cursor.through, cursor.run) = (numbered, cursor.query.run);
            cursor.is_last_stretch = cursor.run.is_some_and(|run| !is_going(&state, run));
        }
        let [rows] = self.read(|link| {
            let page = link.statement(PAGE).bind(cursor.query.job.clone()).bind(cursor.seen);
            let run = cursor.run.map(|run| run.0.cast_signed());
            [page.bind(cursor.through).bind(run).bind(PAGE_ROWS as i64)]
        })?;
        let mut items = Vec::new();
        rows.iter().try_for_each(|row| cursor.add(row, &mut items))?;
        if rows.len() < PAGE_ROWS {
            cursor.seen = cursor.through;
        }
        Ok(Some(items))
    }

    /// A job's highest number, its state, and then the [`LAST_ENTRY`].
    fn position(
        &self,
        job: &str,
        run: Option<RunId>,
    ) -> Result<(i64, SharedJob, Option<HistoryEntry>), ClusterError> {
        let [rows, last] = self.read(|link| {
            let [state, last] =
                [NUMBERED, LAST_ENTRY].map(|it| link.statement(it).bind(job.to_owned()));
            [state, last.bind(run.map(|run| run.0.cast_signed()))]
        })?;
        let Some(row) = rows.first() else { return Ok(Default::default()) };
        Ok((row.try_get("numbered")?, named_state(row)?.1, last.first().map(entry).transpose()?))
    }

    /// Asks twice if need be, since a connection that has lain idle may have been closed.
    fn read<const N: usize>(
        &self,
        statements: impl Fn(&Link) -> [Statement; N],
    ) -> Result<[Vec<Row>; N], ClusterError> {
        let mut link = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ask = || {
            let statements = statements(&link);
            link.transact(statements)
        };
        match ask() {
            Err(ClusterError::Statement(_)) => ask(),
            answer => answer,
        }
    }
}

/// A place in a job's output.
pub struct LogCursor {
    query: LogQuery,
    /// The stretch in hand is what is numbered in `(seen, through]`, of this run or of all.
    run: Option<RunId>,
    seen: i64,
    through: i64,
    is_last_stretch: bool,
    /// Where each attempt's next piece should start. One that starts later shows a gap.
    expected: FxHashMap<(RunId, u32), u64>,
}

impl LogCursor {
    fn add(&mut self, row: &Row, items: &mut Vec<LogItem>) -> Result<(), ClusterError> {
        self.seen = row.try_get("number")?;
        let run = RunId(row.try_get::<_, i64>("run")?.cast_unsigned());
        let attempt = row.try_get::<_, Option<i64>>("attempt")?.unwrap_or(0) as u32;
        let Some(bytes) = row.try_get::<_, Option<Vec<u8>>>("bytes")? else {
            self.expected.remove(&(run, attempt));
            items.push(LogItem::Ended(Box::new(entry(row)?)));
            return Ok(());
        };
        let position = row.try_get::<_, i64>("position")?.cast_unsigned();
        let expected = self.expected.insert((run, attempt), position + bytes.len() as u64);
        if let Some(expected) = expected.filter(|&expected| expected < position) {
            items.push(LogItem::Omitted { run, attempt, bytes: position - expected });
        }
        let stream = if row.try_get("is_stderr")? { Stream::Stderr } else { Stream::Stdout };
        let (time, text) = (row.try_get("time")?, bytes.into());
        items.push(LogItem::Output(LogChunk { run, attempt, time, stream, text }));
        Ok(())
    }
}

fn is_going(job: &SharedJob, run: RunId) -> bool {
    job.runs.iter().any(|it| it.run == run && !it.is_away())
}

fn entry(row: &Row) -> Result<HistoryEntry, ClusterError> {
    Ok(row.try_get::<_, Json<_>>("entry")?.0)
}

fn live(job: &str, run: &SharedRun) -> HistoryEntry {
    let (time, kind) = match &run.holder {
        Some(holder) => (holder.since, EntryKind::Running(run.as_past())),
        None => (run.due, EntryKind::Waiting(run.as_past())),
    };
    let node = run.holder.as_ref().map(|holder| holder.name.clone());
    HistoryEntry { node, ..HistoryEntry::new(job, time, run.due, kind) }
}
