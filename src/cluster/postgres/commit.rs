//! The second half of a turn: writing what has changed, all in one round trip.

use std::ops::Range;

use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::link::{Bytes, Statement};
use super::membership::PEERS;
use super::{ClusterError, Database, Locked, Peer, retention};
use crate::event::{JobRow, NodeId};
use crate::history::{EntryKind, HistoryEntry, Piece};
use crate::job::{Outcome, Retention, RunId, Stream};
use crate::schedule::Time;

/// Every row exists. Unlike a join, an upsert finds it by its key whatever the planner thinks.
const UPDATE_JOBS: &str = "
    INSERT INTO taskpool_jobs (cluster, schedule, rules, files,
        name, state, holders, due_at, ready_at, lane, position, numbered, pruned_at)
    SELECT $1, 0, 0, '{}',
        name, state, holders::bigint[], due_at, ready_at, lane, position, numbered, pruned_at
    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10)
        AS new (name, state, holders, due_at, ready_at, lane, position, numbered, pruned_at)
    ON CONFLICT (cluster, name) DO UPDATE
    SET state = excluded.state, holders = excluded.holders, due_at = excluded.due_at,
        ready_at = excluded.ready_at, lane = excluded.lane, position = excluded.position,
        numbered = excluded.numbered, pruned_at = excluded.pruned_at";

const UPDATE_POOL: &str = "
    UPDATE taskpool_pools SET workers = $3, places = $4, next_jobs = $5
    WHERE cluster = $1 AND name = $2";

const ADD_HISTORY: &str = "
    INSERT INTO taskpool_history (cluster, job, number, time, run, attempt, outcome, failed, entry)
    SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)";

const DROP_LOST: &str = "
    DELETE FROM taskpool_history
    WHERE cluster = (SELECT $1) AND job = $2 AND run = ANY ($3) AND outcome = 'lost'";

const ADD_OUTPUT: &str = "
    INSERT INTO taskpool_output
        (cluster, job, number, run, attempt, position, time, is_stderr, bytes)
    SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)";

const DROP_MIDDLE: &str = "
    DELETE FROM taskpool_output
    WHERE cluster = $1 AND run = $2 AND attempt = $3
      AND position >= $4 AND position + length(bytes) <= $5";

/// A node that has renewed its lease in the meantime is not gone after all.
const MARK_GONE: &str = "
    UPDATE taskpool_nodes SET is_gone = true
    WHERE cluster = $1 AND id = ANY ($2) AND expires <= clock_timestamp()";

const OUTLOOK: &str = "
    SELECT due_at,
        (SELECT ready_at FROM taskpool_jobs
         WHERE cluster = (SELECT $1) AND ready_at IS NOT NULL
           AND $2 = ANY (files) AND lane <> ALL ($3)
         ORDER BY ready_at LIMIT 1) AS ready_at,
        ARRAY(SELECT unnest(next_jobs) FROM taskpool_pools WHERE cluster = $1) AS called
    FROM (SELECT (
        SELECT due_at FROM taskpool_jobs
        WHERE cluster = (SELECT $1) AND due_at IS NOT NULL
          AND ($2 = ANY (files) OR files = '{}')
        ORDER BY due_at LIMIT 1)) AS next (due_at)";

/// A run that waits in a pool's line has neither a holder nor a time to wake.
const FUTURE: &str = "
    SELECT FROM taskpool_jobs
    WHERE cluster = $1 AND files <> '{}'
      AND (due_at IS NOT NULL OR json_array_length(state -> 'runs') > 0)
    LIMIT 1";

/// New output of one attempt.
pub struct Output {
    pub job: String,
    pub run: RunId,
    pub attempt: u32,
    pub pieces: Vec<Piece>,
    /// Output at these positions is no longer wanted.
    pub middle: Range<u64>,
}

/// What a turn writes besides its rows.
pub struct Changes<'a> {
    /// Of locked jobs.
    pub output: &'a [Output],
    /// Nodes whose runs the turn has recorded as lost.
    pub gone: &'a [NodeId],
    pub retention: Retention,
    /// Renew the lease even if nothing has changed, and list the nodes.
    pub calls_roll: bool,
    pub closed_lanes: &'a [String],
}

/// What lies ahead for this node after a turn.
#[derive(Default)]
pub struct Outlook {
    /// The turn changed a job or a pool.
    pub made_progress: bool,
    pub due_at: Option<Time>,
    /// Outside the closed lanes.
    pub ready_at: Option<Time>,
    /// Jobs for which a named pool has a worker.
    pub called: Vec<String>,
    /// Empty unless the roll was called.
    pub peers: Vec<Peer>,
}

impl Database {
    /// After an error, only [`Self::settle`] can say whether it took place.
    pub fn commit(&mut self, locked: &Locked, changes: &Changes) -> Result<Outlook, ClusterError> {
        let mut statements = self.job_writes(locked, changes);
        for (pool, _) in locked.pools.iter().zip(&locked.stored_pools).filter(|(a, b)| a != b) {
            let next_jobs: Vec<String> = pool.next_in_line().map(|it| it.job.clone()).collect();
            let update = self.link.statement(UPDATE_POOL).bind(pool.name.clone());
            let update = update.bind(i64::from(pool.workers)).bind(Json(pool.places.clone()));
            statements.push(update.bind(next_jobs));
        }
        let made_progress = !statements.is_empty();
        let writes = made_progress || changes.calls_roll || !changes.gone.is_empty();
        if writes {
            self.commits += 1;
            self.doubt = Some(locked.rows.iter().map(|row| row.name.clone()).collect());
            statements.push(self.renewal());
        }
        if !changes.gone.is_empty() {
            statements.push(self.link.statement(MARK_GONE).column(changes.gone, |node| node.0));
        }
        let first_question = statements.len();
        let outlook = self.link.statement(OUTLOOK).bind(self.presence.file.cast_signed());
        statements.push(outlook.bind(changes.closed_lanes.to_vec()));
        statements.extend(changes.calls_roll.then(|| self.link.statement(PEERS)));
        // Locks alone would make a commit wait for the disk.
        statements.push(Statement::new(if writes { "COMMIT" } else { "ROLLBACK" }));

        let answers = self.link.run(statements)?;
        let (next, peers): (&Row, _) = (&answers[first_question][0], &answers[first_question + 1]);
        let outlook = Outlook {
            made_progress,
            due_at: next.try_get("due_at")?,
            ready_at: next.try_get("ready_at")?,
            called: next.try_get("called")?,
            peers: peers.iter().map(Peer::read).collect::<Result<_, _>>()?,
        };
        self.doubt = None;
        Ok(outlook)
    }

    /// Whether any job of any node's file has a run, or will have.
    pub fn has_future(&mut self) -> Result<bool, ClusterError> {
        self.link.transact([self.link.statement(FUTURE)]).map(|[rows]| !rows.is_empty())
    }

    fn job_writes(&self, locked: &Locked, changes: &Changes) -> Vec<Statement> {
        let (mut jobs, mut entries, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for (row, stored) in locked.rows.iter().zip(&locked.stored) {
            let mut numbers = stored.numbered + 1..;
            for output in changes.output.iter().filter(|output| output.job == row.name) {
                pieces.extend(output.pieces.iter().zip(&mut numbers).map(|it| (output, it)));
                after.extend((!output.middle.is_empty()).then(|| self.middle_removal(output)));
            }
            entries.extend(row.entries.iter().zip(&mut numbers));
            if !row.found.is_empty() {
                let removal = self.link.statement(DROP_LOST).bind(row.name.clone());
                before.push(removal.column(&row.found, |run| run.0.cast_signed()));
            }
            let numbered = numbers.start - 1;
            let prunes = retention::is_time(stored, numbered, changes.retention, locked.now);
            after.extend(prunes.then(|| retention::job(&self.link, &row.name, changes.retention)));
            if numbered > stored.numbered || row.state != stored.state || row.wake != stored.wake {
                jobs.push((row, numbered, if prunes { locked.now } else { stored.pruned_at }));
            }
        }
        before.extend((!jobs.is_empty()).then(|| self.job_update(&jobs)));
        before.extend((!entries.is_empty()).then(|| self.history_insertion(&entries)));
        before.extend((!pieces.is_empty()).then(|| self.output_insertion(&pieces)));
        before.extend(after);
        before
    }

    fn job_update(&self, jobs: &[(&JobRow, i64, Time)]) -> Statement {
        // An array of arrays must be rectangular, so each travels as text.
        let holders = |row: &JobRow| {
            let holders = row.state.runs.iter().filter_map(|run| run.holder.as_ref());
            format!("{{{}}}", Vec::from_iter(holders.map(|it| it.node.0.to_string())).join(","))
        };
        (self.link.statement(UPDATE_JOBS).column(jobs, |(row, ..)| row.name.clone()))
            .column(jobs, |(row, ..)| Json(row.state.clone()))
            .column(jobs, |(row, ..)| holders(row))
            .column(jobs, |(row, ..)| row.wake.due_at)
            .column(jobs, |(row, ..)| row.wake.ready_at)
            .column(jobs, |(row, ..)| row.wake.lane.clone())
            .column(jobs, |(row, ..)| i64::from(row.wake.position))
            .column(jobs, |&(_, numbered, _)| numbered)
            .column(jobs, |&(.., pruned_at)| pruned_at)
    }

    fn history_insertion(&self, entries: &[(&HistoryEntry, i64)]) -> Statement {
        let run = |entry: &HistoryEntry| match entry.kind {
            EntryKind::Skipped { run, .. } => run,
            _ => entry.kind.attempt().map(|attempt| attempt.run),
        };
        let outcome = |entry: &HistoryEntry| match &entry.kind {
            EntryKind::Finished { end, .. } => Some(end.outcome),
            _ => None,
        };
        (self.link.statement(ADD_HISTORY).column(entries, |(entry, _)| entry.job.clone()))
            .column(entries, |&(_, number)| number)
            .column(entries, |(entry, _)| entry.time)
            .column(entries, |(entry, _)| run(entry).map(|run| run.0.cast_signed()))
            .column(entries, |(entry, _)| entry.kind.attempt().map(|it| i64::from(it.number)))
            .column(entries, |(entry, _)| outcome(entry).map(|it| it.to_string()))
            .column(entries, |(entry, _)| outcome(entry).is_some_and(Outcome::is_failure))
            .column(entries, |&(entry, _)| Json(entry.clone()))
    }

    fn output_insertion(&self, pieces: &[(&Output, (&Piece, i64))]) -> Statement {
        (self.link.statement(ADD_OUTPUT).column(pieces, |(output, _)| output.job.clone()))
            .column(pieces, |&(_, (_, number))| number)
            .column(pieces, |(output, _)| output.run.0.cast_signed())
            .column(pieces, |(output, _)| i64::from(output.attempt))
            .column(pieces, |(_, (piece, _))| piece.position.cast_signed())
            .column(pieces, |(_, (piece, _))| piece.time - self.presence.clock_offset)
            .column(pieces, |(_, (piece, _))| piece.stream == Stream::Stderr)
            .column(pieces, |(_, (piece, _))| Bytes::from(piece.bytes.clone()))
    }

    fn middle_removal(&self, output: &Output) -> Statement {
        (self.link.statement(DROP_MIDDLE).bind(output.run.0.cast_signed()))
            .bind(i64::from(output.attempt))
            .bind(output.middle.start.cast_signed())
            .bind(output.middle.end.cast_signed())
    }
}
