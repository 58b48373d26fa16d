//! The first half of a scheduling transaction: finding the jobs that need a node, and locking their rows.
//!
//! No two transactions can wait for each other: each waits for named jobs in the order of their names,
//! then takes only what is free, then waits for pools in the order of theirs.
//!
//! The planner's statistics trail these tables, and know nothing of a new cluster. So named rows
//! are looked up one by one, and `(SELECT $1)` keeps it from taking the cluster for an empty one.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::connection::Statement;
use super::database::Database;
use super::error::ClusterError;
use super::membership::named_state;
use crate::cluster::pass::Lookups;
use crate::cluster::rows::{JobRow, Owner, PoolRow, Wake};
use crate::job::RunId;
use crate::policy::JobState;
use crate::schedule::Time;

/// The jobs `$2`, and whatever runs after the jobs `$3` by any node's file.
const NAMED: &str = "
    SELECT job.*, follows, nextval('taskpool_run_ids') AS fresh_run
    FROM (SELECT name, array_remove(array_agg(leader), NULL) AS follows
          FROM (SELECT unnest($2) COLLATE \"C\", NULL
                UNION ALL
                SELECT link.* FROM unnest($3) AS wanted, LATERAL (
                    SELECT follower, leader FROM taskpool_followers
                    WHERE cluster = $1 AND leader = wanted OFFSET 0) AS link) AS job (name, leader)
          GROUP BY name ORDER BY name) AS wanted, LATERAL (
        SELECT * FROM taskpool_jobs WHERE cluster = $1 AND name = wanted.name FOR UPDATE) AS job";

/// Runs that are ready, and instants that are due, for the lanes in which the node has a worker.
const STARTABLE: &str = "
    WITH ready AS (
        SELECT * FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND ready_at <= statement_timestamp()
          AND $2 = ANY (files) AND lane <> ALL ($3)
        ORDER BY ready_at, position LIMIT $4 FOR UPDATE SKIP LOCKED),
    due AS (
        SELECT * FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND due_at <= statement_timestamp()
          AND $2 = ANY (files) AND lane <> ALL ($3)
        ORDER BY due_at, position LIMIT $4 FOR UPDATE SKIP LOCKED)
    SELECT *, nextval('taskpool_run_ids') AS fresh_run
    FROM (TABLE ready UNION ALL TABLE due LIMIT $4) AS job";

/// During a burst: the most frequent of the jobs that are due or ready, and the last to come due.
const PUNCTUAL: &str = "
    WITH frequent AS (
        SELECT job.* FROM unnest($4) AS wanted, LATERAL (
            SELECT * FROM taskpool_jobs
            WHERE cluster = $1 AND name = wanted AND least(due_at, ready_at) <= statement_timestamp()
              AND $2 = ANY (files) AND lane <> ALL ($3)
            FOR UPDATE SKIP LOCKED) AS job
        LIMIT 4),
    latest AS (
        SELECT * FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND due_at <= statement_timestamp()
          AND $2 = ANY (files) AND lane <> ALL ($3)
        ORDER BY due_at DESC, position DESC LIMIT 1 FOR UPDATE SKIP LOCKED)
    SELECT *, nextval('taskpool_run_ids') AS fresh_run
    FROM (TABLE frequent UNION ALL TABLE latest) AS job";

/// A job that was never enabled has no row, and can still be paused.
const ADD_MISSING: &str = "
    INSERT INTO taskpool_jobs (cluster, name, schedule, rules, files)
    SELECT $1, name, 0, 0, '{}' FROM unnest($2) AS name ORDER BY name ON CONFLICT DO NOTHING";

/// Instants that no node has had a worker for: they become waiting runs, or skips.
const OVERDUE: &str = "
    SELECT *, nextval('taskpool_run_ids') AS fresh_run FROM (
        SELECT * FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND due_at <= statement_timestamp() - $3 * interval '1 second'
          AND ($2 = ANY (files) OR files = '{}')
        ORDER BY due_at, position LIMIT 200 FOR UPDATE SKIP LOCKED) AS job";

const STATES: &str = "
    SELECT job.* FROM unnest($2) AS wanted, LATERAL (
        SELECT name, state FROM taskpool_jobs WHERE cluster = $1 AND name = wanted LIMIT 1) AS job";

/// The empty update is what locks a row that exists.
const POOLS: &str = "
    INSERT INTO taskpool_pools AS pool (cluster, name) SELECT $1, unnest($2)
    ON CONFLICT (cluster, name) DO UPDATE SET workers = pool.workers
    RETURNING name, workers, places";

/// What a transaction is to lock and read.
#[derive(Default)]
pub struct LockRequest {
    /// Jobs that it must have.
    pub named: Vec<String>,
    /// Those of them that an operator acts on.
    pub acted_on: Vec<String>,
    /// Those of them whose followers it must have too.
    pub leaders: Vec<String>,
    /// For how many jobs the node has a worker.
    pub free_workers: u32,
    pub closed_lanes: Vec<String>,
    /// During a burst, the most frequent jobs.
    pub punctual: Option<Vec<String>>,
    /// Also take what has been due for this long.
    pub overdue_by: Option<Duration>,
    /// Jobs that are only read.
    pub watched: Vec<String>,
}

/// An open transaction, which [`Database::commit`] must end.
pub struct LockedRows {
    /// By the database's clock, once all the rows were locked.
    pub now: Time,
    /// Sorted by name.
    pub rows: Vec<JobRow>,
    pub pools: Vec<PoolRow>,
    pub watched: Vec<(String, JobState)>,
    /// Unused ids, from the highest.
    pub run_ids: Vec<RunId>,
    /// For each of `rows`.
    pub(super) stored: Vec<StoredJob>,
    pub(super) stored_pools: Vec<PoolRow>,
}

/// A job's row as it was found.
pub(super) struct StoredJob {
    pub state: JobState,
    pub wake: Wake,
    pub numbered: i64,
}

impl Database {
    /// `pools_for` names, in order, the pools that go with the jobs that were found.
    pub fn lock(
        &mut self,
        request: &LockRequest,
        pools_for: impl FnOnce(&[JobRow]) -> Vec<String>,
    ) -> Result<LockedRows, ClusterError> {
        let locked = self.lock_jobs(request).and_then(|mut locked| {
            locked.pools = self.lock_pools(pools_for(&locked.rows))?;
            locked.stored_pools = locked.pools.clone();
            Ok(locked)
        });
        locked.inspect_err(|_| self.connection.close())
    }

    fn lock_jobs(&mut self, request: &LockRequest) -> Result<LockedRows, ClusterError> {
        let (connection, file) = (&self.connection, self.heartbeat.file.cast_signed());
        let mut statements = Vec::new();
        if !request.acted_on.is_empty() {
            statements.push(connection.statement(ADD_MISSING).bind(request.acted_on.clone()));
        }
        if !request.named.is_empty() {
            let named = connection.statement(NAMED).bind(request.named.clone());
            statements.push(named.bind(request.leaders.clone()));
        }
        if let Some(frequent) = request.punctual.clone() {
            let punctual = connection.statement(PUNCTUAL).bind(file);
            statements.push(punctual.bind(request.closed_lanes.clone()).bind(frequent));
        }
        if request.free_workers > 0 {
            let startable =
                connection.statement(STARTABLE).bind(file).bind(request.closed_lanes.clone());
            statements.push(startable.bind(i64::from(request.free_workers)));
        }
        if let Some(time) = request.overdue_by {
            statements.push(connection.statement(OVERDUE).bind(file).bind(time.as_secs_f64()));
        }
        let locking = statements.len();
        statements.push(Statement::new("SELECT clock_timestamp()"));
        if !request.watched.is_empty() {
            statements.push(connection.statement(STATES).bind(request.watched.clone()));
        }

        let sent = Utc::now();
        let answers = self.connection.begin(statements)?;
        let now: Time = answers[locking][0].try_get(0)?;
        // The database read its clock at some moment in between. Only what that cannot explain counts.
        self.heartbeat.clock_offset = (sent - now).max(TimeDelta::zero().min(Utc::now() - now));

        let jobs = answers[..locking].iter().flatten().map(|row| read_job(row, file));
        let mut jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        let run_ids =
            answers[..locking].iter().flatten().rev().map(run_id).collect::<Result<_, _>>()?;
        // Of a row that was found twice, the first stays, which says whom it follows.
        jobs.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        jobs.dedup_by(|(a, _), (b, _)| a.name == b.name);
        let (rows, stored) = jobs.into_iter().unzip();
        let watched = answers[locking + 1..].iter().flatten().map(named_state);
        let watched = watched.collect::<Result<_, _>>()?;
        Ok(LockedRows {
            now,
            rows,
            stored,
            watched,
            run_ids,
            pools: Vec::new(),
            stored_pools: Vec::new(),
        })
    }

    fn lock_pools(&mut self, names: Vec<String>) -> Result<Vec<PoolRow>, ClusterError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        self.connection.run(vec![self.connection.statement(POOLS).bind(names)])?[0]
            .iter()
            .map(pool)
            .collect()
    }

    /// Reads jobs outside a transaction.
    pub fn states(&mut self, jobs: Vec<String>) -> Result<Vec<(String, JobState)>, ClusterError> {
        let [rows] = self.connection.transact([self.connection.statement(STATES).bind(jobs)])?;
        rows.iter().map(named_state).collect()
    }

    /// Says whether the commit whose answer never came took place; `false` if there was none.
    pub fn resolve_commit(&mut self) -> Result<bool, ClusterError> {
        let Some(jobs) = self.unconfirmed.clone() else { return Ok(false) };
        // Its transaction may still be open. Once its locks can be had, it has ended either way.
        let wait = self.connection.statement(NAMED).bind(jobs).bind(Vec::<String>::new());
        let sql = "SELECT FROM taskpool_nodes WHERE cluster = $1 AND id = $2 AND commits >= $3";
        let check = self.connection.statement(sql).bind(self.node.0).bind(self.commits);
        let [_, found] = self.connection.transact([wait, check])?;
        self.unconfirmed = None;
        Ok(!found.is_empty())
    }
}

/// A transaction between its two halves. Once a query has failed it must not be committed, so the
/// answers that it gives from then on do not matter.
pub struct OpenTransaction<'a> {
    database: RefCell<&'a mut Database>,
    run_ids: RefCell<Vec<RunId>>,
    error: Cell<Option<ClusterError>>,
}

impl<'a> OpenTransaction<'a> {
    pub fn new(database: &'a mut Database, run_ids: Vec<RunId>) -> Self {
        Self { database: database.into(), run_ids: run_ids.into(), error: Cell::new(None) }
    }

    pub fn check(self) -> Result<(), ClusterError> {
        self.error
            .take()
            .map_or(Ok(()), Err)
            .inspect_err(|_| self.database.borrow_mut().connection.close())
    }

    fn query<T>(&self, statement: Statement, read: fn(&Row) -> Result<T, ClusterError>) -> Vec<T> {
        let run = || {
            self.database.borrow_mut().connection.run(vec![statement])?[0]
                .iter()
                .map(read)
                .collect()
        };
        self.error.take().map_or_else(run, Err).unwrap_or_else(|error| {
            self.error.set(Some(error));
            Vec::new()
        })
    }
}

impl Lookups for OpenTransaction<'_> {
    /// Each locked row brings one id. A job that needs more in one transaction costs a round trip.
    fn new_run_id(&self) -> RunId {
        let next = || Statement::new("SELECT nextval('taskpool_run_ids') AS fresh_run");
        let known = self.run_ids.borrow_mut().pop();
        known.or_else(|| self.query(next(), run_id).pop()).unwrap_or(RunId(0))
    }

    fn states(&self, jobs: Vec<String>) -> Vec<(String, JobState)> {
        if jobs.is_empty() {
            return Vec::new();
        }
        let statement = self.database.borrow().connection.statement(STATES).bind(jobs);
        self.query(statement, named_state)
    }
}

fn run_id(row: &Row) -> Result<RunId, ClusterError> {
    Ok(RunId(row.try_get::<_, i64>("fresh_run")?.cast_unsigned()))
}

pub(super) fn pool(row: &Row) -> Result<PoolRow, ClusterError> {
    Ok(PoolRow {
        name: row.try_get("name")?,
        workers: row.try_get::<_, i64>("workers")? as u32,
        places: row.try_get::<_, Json<_>>("places")?.0,
    })
}

fn read_job(row: &Row, file: i64) -> Result<(JobRow, StoredJob), ClusterError> {
    let (name, state) = named_state(row)?;
    let owner = match row.try_get::<_, Vec<i64>>("files")? {
        files if files.contains(&file) => Owner::ThisNode,
        files if files.is_empty() => Owner::Nobody,
        _ => Owner::OtherNodes,
    };
    let wake = Wake {
        due_at: row.try_get("due_at")?,
        ready_at: row.try_get("ready_at")?,
        lane: row.try_get("lane")?,
        position: row.try_get::<_, i64>("position")? as u32,
    };
    let stored =
        StoredJob { state: state.clone(), wake: wake.clone(), numbered: row.try_get("numbered")? };
    let is_named = row.columns().iter().any(|column| column.name() == "follows");
    let follows = if is_named { row.try_get("follows")? } else { Vec::new() };
    let (entries, found) = (Vec::new(), Vec::new());
    Ok((JobRow { name, owner, state, follows, wake, entries, found }, stored))
}
