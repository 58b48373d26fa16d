//! Answering questions about the whole cluster: status, history and output.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::config::ClusterConfig;
use super::connection::{Connection, Statement};
use super::error::ClusterError;
use super::membership::{ALL_STATES, PEERS, Peer, named_state};
use super::retention::attempt_id;
use super::{alerts, lock};
use crate::cluster::rows::PoolRow;
use crate::history::{EntryFilter, History, HistoryEntry, HistoryError, HistoryQuery};
use crate::history::{HistoryResult, LogPosition, LogRange, Piece, StoredEntry, StoredPiece};
use crate::job::{RunId, Stream};
use crate::policy::JobState;

const BUSY_STATES: &str = "
    SELECT name, state FROM taskpool_jobs
    WHERE cluster = $1 AND ($2 IS NULL OR name = $2) AND json_array_length(state -> 'runs') > 0";

const PAST: &str = "
    SELECT entry FROM taskpool_history
    WHERE cluster = $1 AND ($2 IS NULL OR job = $2) AND ($3 IS NULL OR time >= $3)
      AND ($4 OR outcome IS NOT NULL) AND ($5 OR failed)
    ORDER BY time DESC, number DESC LIMIT $6";

const LAST_ENTRY: &str = "
    SELECT entry FROM taskpool_history
    WHERE cluster = $1 AND job = $2 AND (run = $3 OR ($3 IS NULL AND outcome IS NOT NULL))
    ORDER BY number DESC LIMIT 1";

/// A job's entries and output share one series of numbers.
const LAST_NUMBER: &str = "SELECT numbered FROM taskpool_jobs WHERE cluster = $1 AND name = $2";

const RUN_ENTRIES: &str = "
    SELECT entry, number, pruned_bytes FROM taskpool_history
    WHERE cluster = $1 AND job = $2 AND (run = $3 OR ($3 IS NULL AND run IS NOT NULL))
      AND number > $4 AND number <= $5
    ORDER BY number";

const PIECES: &str = "
    SELECT run, attempt, number, position, time, is_stderr, bytes FROM taskpool_output
    WHERE cluster = $1 AND job = $2 AND ($3 IS NULL OR run = $3) AND number > $4 AND number <= $5
    ORDER BY number LIMIT 64";

/// Its connection is made at the first question, and never holds up a claim.
pub struct ClusterReader(Mutex<Connection>);

/// The cluster as `status` shows it.
pub struct ClusterSnapshot {
    pub jobs: FxHashMap<String, JobState>,
    pub pools: Vec<PoolRow>,
    pub nodes: Vec<Peer>,
    pub undelivered_alerts: u64,
}

impl ClusterReader {
    pub fn new(config: &ClusterConfig) -> Self {
        Self(Mutex::new(Connection::new(config)))
    }

    pub fn snapshot(&self) -> Result<ClusterSnapshot, ClusterError> {
        let pools = "SELECT * FROM taskpool_pools WHERE cluster = $1";
        let [jobs, pools, nodes, alerts] =
            self.read(|db| [ALL_STATES, pools, PEERS, alerts::COUNT].map(|sql| db.statement(sql)))?;
        Ok(ClusterSnapshot {
            jobs: jobs.iter().map(named_state).collect::<Result<_, _>>()?,
            pools: pools.iter().map(lock::pool).collect::<Result<_, _>>()?,
            undelivered_alerts: alerts[0].try_get::<_, i64>(0)?.cast_unsigned(),
            nodes: nodes.iter().map(Peer::read).collect::<Result<_, _>>()?,
        })
    }

    /// Whether any node's file has, or had, this cluster job.
    pub fn knows(&self, job: &str) -> Result<bool, ClusterError> {
        let [rows] = self.read(|db| [db.statement(LAST_NUMBER).bind(job.replace('\0', ""))])?;
        Ok(!rows.is_empty() && !job.contains('\0'))
    }

    /// Asks twice if need be, since a connection that has lain idle may have been closed.
    fn read<const N: usize>(
        &self,
        statements: impl Fn(&Connection) -> [Statement; N],
    ) -> Result<[Vec<Row>; N], ClusterError> {
        let mut connection = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ask = || {
            let statements = statements(&connection);
            connection.transact(statements)
        };
        match ask() {
            Err(ClusterError::Statement(_)) => ask(),
            answer => answer,
        }
    }

    /// Runs a query whose `$2` is a job. `bind` adds its other parameters.
    fn select<T>(
        &self,
        sql: &'static str,
        job: Option<&str>,
        bind: impl Fn(Statement) -> Statement,
        read: impl Fn(&Row) -> Result<T, ClusterError>,
    ) -> HistoryResult<Vec<T>> {
        let [rows] = self.read(|db| [bind(db.statement(sql).bind(job.map(str::to_owned)))])?;
        Ok(rows.iter().map(read).collect::<Result<_, _>>()?)
    }
}

impl From<ClusterError> for HistoryError {
    fn from(error: ClusterError) -> Self {
        Self::Database(error.into())
    }
}

impl History for ClusterReader {
    /// A cluster job that was never enabled has no row, so only the job file can tell.
    fn check_job(&self, _: &str) -> HistoryResult<()> {
        Ok(())
    }

    fn unfinished(&self, job: Option<&str>) -> HistoryResult<Vec<HistoryEntry>> {
        let jobs = self.select(BUSY_STATES, job, |it| it, named_state)?;
        Ok(jobs.iter().flat_map(|(job, state)| state.live_entries(job)).collect())
    }

    fn past(&self, query: &HistoryQuery, limit: u32) -> HistoryResult<Vec<HistoryEntry>> {
        let bind = |it: Statement| {
            let it = it.bind(query.since).bind(query.only == EntryFilter::All);
            it.bind(query.only != EntryFilter::Failed).bind(i64::from(limit))
        };
        self.select(PAST, query.job.as_deref(), bind, entry)
    }

    fn last_entry(&self, job: &str, run: Option<RunId>) -> HistoryResult<Option<HistoryEntry>> {
        Ok(self.select(LAST_ENTRY, Some(job), |it| it.bind(run_number(run)), entry)?.pop())
    }

    fn job_of(&self, run: RunId) -> HistoryResult<Option<String>> {
        let sql = "SELECT job FROM taskpool_history WHERE cluster = $1 AND $2 IS NULL AND run = $3
                   ORDER BY time DESC LIMIT 1";
        let bind = |it: Statement| it.bind(run.0.cast_signed());
        Ok(self.select(sql, None, bind, |row| Ok(row.try_get(0)?))?.pop())
    }

    fn log_end(&self, job: &str) -> HistoryResult<LogPosition> {
        let mut rows = self.select(LAST_NUMBER, Some(job), |it| it, |row| Ok(row.try_get(0)?))?;
        let number = rows.pop().unwrap_or(0);
        Ok(LogPosition { piece: number, entry: number })
    }

    fn run_entries(&self, range: LogRange) -> HistoryResult<Vec<StoredEntry>> {
        let LogRange { job, run, after, through } = range;
        let bind = |it: Statement| it.bind(run_number(run)).bind(after.entry).bind(through.entry);
        self.select(RUN_ENTRIES, Some(job), bind, |row| {
            let pruned_bytes = row.try_get::<_, Option<i64>>(2)?.map(i64::cast_unsigned);
            Ok(StoredEntry { entry: entry(row)?, last_piece: row.try_get(1)?, pruned_bytes })
        })
    }

    fn pieces(&self, range: LogRange) -> HistoryResult<Vec<StoredPiece>> {
        let LogRange { job, run, after, through } = range;
        let bind = |it: Statement| it.bind(run_number(run)).bind(after.piece).bind(through.piece);
        self.select(PIECES, Some(job), bind, |row| {
            let (run, attempt) = attempt_id(row)?;
            let piece = Piece {
                position: row.try_get::<_, i64>("position")?.cast_unsigned(),
                time: row.try_get("time")?,
                stream: if row.try_get("is_stderr")? { Stream::Stderr } else { Stream::Stdout },
                bytes: row.try_get("bytes")?,
            };
            Ok(StoredPiece { id: row.try_get("number")?, run, attempt, piece })
        })
    }
}

fn run_number(run: Option<RunId>) -> Option<i64> {
    run.map(|run| run.0.cast_signed())
}

fn entry(row: &Row) -> Result<HistoryEntry, ClusterError> {
    Ok(row.try_get::<_, Json<_>>("entry")?.0)
}
