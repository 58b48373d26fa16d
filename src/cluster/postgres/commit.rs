//! The second half of a scheduling transaction: writing what has changed, all in one round trip.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::alerts;
use super::connection::Statement;
use super::database::Database;
use super::error::ClusterError;
use super::insert::HistoryInsert;
use super::lock::LockedRows;
use super::membership::{PEERS, Peer};
use crate::cluster::rows::JobRow;
use crate::event::{AlertChange, Notification};
use crate::history::{NewOutput, Written};
use crate::job::JobSet;
use crate::policy::NodeId;
use crate::schedule::Time;

/// Every row exists. Unlike a join, an upsert finds it by its key whatever the planner thinks.
const UPDATE_JOBS: &str = "
    INSERT INTO taskpool_jobs (cluster, schedule, rules, files,
        name, state, holders, due_at, ready_at, lane, position, numbered)
    SELECT $1, 0, 0, '{}',
        name, state, holders::bigint[], due_at, ready_at, lane, position, numbered
    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)
        AS new (name, state, holders, due_at, ready_at, lane, position, numbered)
    ON CONFLICT (cluster, name) DO UPDATE
    SET state = excluded.state, holders = excluded.holders, due_at = excluded.due_at,
        ready_at = excluded.ready_at, lane = excluded.lane, position = excluded.position,
        numbered = excluded.numbered";

const UPDATE_POOL: &str = "
    UPDATE taskpool_pools SET workers = $3, places = $4, next_jobs = $5
    WHERE cluster = $1 AND name = $2";

/// A node that has renewed its lease in the meantime is not gone after all.
const MARK_GONE: &str = "
    UPDATE taskpool_nodes SET is_gone = true
    WHERE cluster = $1 AND id = ANY ($2) AND expires <= clock_timestamp()";

const NEXT_WORK: &str = "
    SELECT due_at,
        (SELECT ready_at FROM taskpool_jobs
         WHERE cluster = (SELECT $1) AND ready_at IS NOT NULL
           AND $2 = ANY (files) AND lane <> ALL ($3)
         ORDER BY ready_at LIMIT 1) AS ready_at,
        ARRAY(SELECT unnest(next_jobs) FROM taskpool_pools WHERE cluster = $1) AS next_in_pools
    FROM (SELECT (
        SELECT due_at FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND due_at IS NOT NULL
          AND ($2 = ANY (files) OR files = '{}' AND due_at < now() + interval '2 seconds')
        ORDER BY due_at LIMIT 1)) AS next (due_at)";

/// A run that waits in a pool's line has neither a holder nor a time to wake.
const FUTURE: &str = "
    SELECT FROM taskpool_jobs
    WHERE cluster = $1 AND files <> '{}'
      AND (due_at IS NOT NULL OR json_array_length(state -> 'runs') > 0)
    LIMIT 1";

/// What a transaction writes besides its rows.
pub struct CommitRequest<'a> {
    /// Of locked jobs.
    pub output: &'a [NewOutput],
    /// Nodes whose runs the transaction has recorded as lost.
    pub gone: &'a [NodeId],
    /// This node's file, for its `[retention]`.
    pub jobs: &'a Arc<JobSet>,
    /// Renew the lease even if nothing has changed, and list the nodes.
    pub lists_nodes: bool,
    pub closed_lanes: &'a [String],
    pub alerts: &'a [AlertChange],
    /// Claim undelivered alerts, apart from those with these keys.
    pub alert_claim: Option<&'a FxHashSet<String>>,
}

/// What lies ahead for this node after a transaction.
#[derive(Default)]
pub struct CommitResult {
    /// The transaction changed a job or a pool.
    pub made_progress: bool,
    pub due_at: Option<Time>,
    /// Outside the closed lanes.
    pub ready_at: Option<Time>,
    /// Jobs for which a named pool has a worker.
    pub next_in_pools: Vec<String>,
    /// Empty unless `lists_nodes` was set.
    pub peers: Vec<Peer>,
    pub claimed_alerts: Vec<Notification>,
}

impl Database {
    /// After an error, only [`Self::resolve_commit`] can say whether it took place.
    pub fn commit(
        &mut self,
        locked: &LockedRows,
        request: &CommitRequest,
    ) -> Result<CommitResult, ClusterError> {
        let (mut statements, written) = self.job_writes(locked, request);
        for (pool, _) in locked.pools.iter().zip(&locked.stored_pools).filter(|(a, b)| a != b) {
            let next_jobs: Vec<String> = pool.next_in_line().map(|it| it.job.clone()).collect();
            let update = self.connection.statement(UPDATE_POOL).bind(pool.name.clone());
            let update = update.bind(i64::from(pool.workers)).bind(Json(pool.places.clone()));
            statements.push(update.bind(next_jobs));
        }
        let made_progress = !statements.is_empty();
        statements.extend(self.alert_writes(request.alerts));
        let writes = !statements.is_empty()
            || request.lists_nodes
            || request.alert_claim.is_some()
            || !request.gone.is_empty();
        if writes {
            self.commits += 1;
            self.unconfirmed = Some(locked.rows.iter().map(|row| row.name.clone()).collect());
            statements.push(self.renewal());
        }
        if !request.gone.is_empty() {
            statements
                .push(self.connection.statement(MARK_GONE).column(request.gone, |node| node.0));
        }
        let before_claim = statements.len();
        statements.extend(request.alert_claim.map(|known| self.alert_claim(known)));
        let first_question = statements.len();
        let result = self.connection.statement(NEXT_WORK).bind(self.heartbeat.file.cast_signed());
        statements.push(result.bind(request.closed_lanes.to_vec()));
        statements.extend(request.lists_nodes.then(|| self.connection.statement(PEERS)));
        // Locks alone would make a commit wait for the disk.
        statements.push(Statement::new(if writes { "COMMIT" } else { "ROLLBACK" }));

        let answers = self.connection.run(statements)?;
        let (next, peers): (&Row, _) = (&answers[first_question][0], &answers[first_question + 1]);
        let result = CommitResult {
            made_progress,
            due_at: next.try_get("due_at")?,
            ready_at: next.try_get("ready_at")?,
            next_in_pools: next.try_get("next_in_pools")?,
            peers: peers.iter().map(Peer::read).collect::<Result<_, _>>()?,
            claimed_alerts: alerts::read(&answers[before_claim..first_question].concat())?,
        };
        self.unconfirmed = None;
        self.pruning.note(written, request.jobs);
        Ok(result)
    }

    /// Whether any job of any node's file has a run, or will have.
    pub fn has_future(&mut self) -> Result<bool, ClusterError> {
        self.connection.transact([self.connection.statement(FUTURE)]).map(|[rows]| !rows.is_empty())
    }

    fn job_writes(
        &self,
        locked: &LockedRows,
        request: &CommitRequest,
    ) -> (Vec<Statement>, Written) {
        let (mut jobs, mut history) = (Vec::new(), HistoryInsert::default());
        let retention = request.jobs.file().retention;
        for (row, stored) in locked.rows.iter().zip(&locked.stored) {
            history.replace_lost(&row.name, &row.found);
            let numbered =
                history.add(&row.name, stored.numbered, request.output, &row.entries, retention);
            if numbered > stored.numbered || row.state != stored.state || row.wake != stored.wake {
                jobs.push((row, numbered));
            }
        }
        let (mut statements, written) =
            history.finish(&self.connection, self.heartbeat.clock_offset);
        statements.extend((!jobs.is_empty()).then(|| self.job_update(&jobs)));
        (statements, written)
    }

    fn job_update(&self, jobs: &[(&JobRow, i64)]) -> Statement {
        // An array of arrays must be rectangular, so each travels as text.
        let holders = |row: &JobRow| {
            let holders = row.state.runs.iter().filter_map(|run| run.holder()?.node);
            format!("{{{}}}", Vec::from_iter(holders.map(|it| it.0.to_string())).join(","))
        };
        (self.connection.statement(UPDATE_JOBS).column(jobs, |(row, ..)| row.name.clone()))
            .column(jobs, |(row, ..)| Json(row.state.clone()))
            .column(jobs, |(row, ..)| holders(row))
            .column(jobs, |(row, ..)| row.wake.due_at)
            .column(jobs, |(row, ..)| row.wake.ready_at)
            .column(jobs, |(row, ..)| row.wake.lane.clone())
            .column(jobs, |(row, ..)| i64::from(row.wake.position))
            .column(jobs, |&(_, numbered)| numbered)
    }
}
