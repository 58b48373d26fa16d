//! The queries of retention.

use tokio_postgres::Row;

use super::connection::{Connection, Statement};
use super::error::ClusterError;
use crate::history::{
    AttemptId, COUNT_STEP, EntryClass, EntryKey, OldEntry, Piece, Protected, Prunable,
};
use crate::job::{JobSet, RunId};
use crate::schedule::Time;

type Result<T, E = ClusterError> = std::result::Result<T, E>;

/// Two nodes that measured the same excess of output would each delete that much.
const TRY_LOCK: &str =
    "SELECT pg_try_advisory_xact_lock(hashtext('taskpool pruning'), hashtext($1)), now()";

const EXCESS: &str = "
    SELECT number FROM (
        SELECT number FROM taskpool_history
        WHERE cluster = (SELECT $1) AND job = $2 AND (outcome IS NOT NULL) = $3
        ORDER BY number DESC OFFSET $4) AS excess
    ORDER BY number LIMIT $5";

const OLDER_THAN: &str = "
    SELECT job, number, time FROM taskpool_history
    WHERE cluster = (SELECT $1) AND time < $2
      AND ($3 IS NULL OR (time >= $3 AND (time, job, number) > ($3, $4, $5)))
    ORDER BY time, job, number LIMIT $6";

const IN_A_FILE: &str = "
    SELECT FROM taskpool_jobs WHERE cluster = (SELECT $1) AND name = $2 AND files <> '{}'";

const LAST_RESULTS: &str = "
    (SELECT run, attempt, number FROM taskpool_history
     WHERE cluster = (SELECT $1) AND job = $2 AND outcome = 'success' ORDER BY number DESC LIMIT 1)
    UNION ALL
    (SELECT run, attempt, number FROM taskpool_history
     WHERE cluster = (SELECT $1) AND job = $2 AND failed ORDER BY number DESC LIMIT 1)";

const LATEST_ATTEMPTS: &str = "
    SELECT run, attempt, number FROM taskpool_history
    WHERE cluster = (SELECT $1) AND job = $2 AND outcome IS NOT NULL ORDER BY number DESC LIMIT $3";

const LATEST_OUTPUT: &str = "
    SELECT run, attempt FROM taskpool_output
    WHERE cluster = (SELECT $1) AND job = $2 ORDER BY number DESC LIMIT 1";

const DELETE_ENTRIES: &str = "
    WITH deleted AS (
        DELETE FROM taskpool_history WHERE cluster = (SELECT $1) AND job = $2 AND number = ANY ($3)
        RETURNING run, attempt)
    DELETE FROM taskpool_output
    WHERE cluster = (SELECT $1) AND job = $2 AND run = ANY (ARRAY(SELECT run FROM deleted))
      AND (run, attempt) IN (TABLE deleted)";

const OUTPUT_SIZES: &str = "
    SELECT sum(length(bytes) + $2)::bigint, job FROM taskpool_output WHERE cluster = $1
    GROUP BY job";

const OUTPUT_AFTER: &str = "
    SELECT run, attempt, sum(length(bytes) + $5)::bigint FROM taskpool_output
    WHERE cluster = (SELECT $1) AND job = $2 AND (run, attempt) > ($3, $4)
    GROUP BY run, attempt ORDER BY run, attempt LIMIT $6";

const DELETE_OUTPUT: &str = "
    WITH deleted AS (
        DELETE FROM taskpool_output
        WHERE cluster = (SELECT $1) AND job = $2 AND run = ANY ($3)
          AND (run, attempt) IN (SELECT * FROM unnest($3, $4))
        RETURNING run, attempt, position + length(bytes) AS length)
    UPDATE taskpool_history AS entry SET pruned_bytes = pruned.length
    FROM (SELECT run, attempt, max(length) AS length FROM deleted GROUP BY run, attempt) AS pruned
    WHERE cluster = (SELECT $1) AND job = $2
      AND (entry.run, entry.attempt) = (pruned.run, pruned.attempt)";

pub(super) struct PruningTransaction<'a> {
    connection: &'a mut Connection,
    /// This node's file. To the database, a disabled job looks like one that has been removed.
    jobs: &'a JobSet,
}

impl<'a> PruningTransaction<'a> {
    /// Also returns the database's time. `None` while another node is pruning.
    pub fn begin(connection: &'a mut Connection, jobs: &'a JobSet) -> Result<Option<(Self, Time)>> {
        let answer = &connection.begin(vec![connection.statement(TRY_LOCK)])?[0][0];
        if !answer.try_get(0)? {
            return connection.run_script("ROLLBACK").map(|()| None);
        }
        Ok(Some((Self { connection, jobs }, answer.try_get(1)?)))
    }

    pub fn commit(self) -> Result<()> {
        self.connection.run_script("COMMIT")
    }

    fn of_job(&self, sql: &'static str, job: &str) -> Statement {
        self.connection.statement(sql).bind(job.to_owned())
    }

    fn query<T>(
        &mut self,
        statement: Statement,
        read: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.run(vec![statement])?[0].iter().map(read).collect::<Result<_, _>>()?)
    }
}

impl Prunable for PruningTransaction<'_> {
    type Error = ClusterError;

    /// Large, since measuring reads the whole table.
    const OUTPUT_SLACK: i64 = 64 << 20;

    fn excess(&mut self, job: &str, class: EntryClass, kept: u32) -> Result<Vec<i64>> {
        let excess = self.of_job(EXCESS, job).bind(class == EntryClass::Attempts);
        self.query(excess.bind(i64::from(kept)).bind(i64::from(COUNT_STEP)), |row| row.try_get(0))
    }

    fn older_than(
        &mut self,
        cutoff: Time,
        after: Option<&OldEntry>,
        limit: u32,
    ) -> Result<Vec<OldEntry>> {
        let old = (self.connection.statement(OLDER_THAN).bind(cutoff))
            .bind(after.map(|it| it.time))
            .bind(after.map(|it| it.job.clone()))
            .bind(after.map(|it| it.id));
        self.query(old.bind(i64::from(limit)), |row| {
            Ok(OldEntry { job: row.try_get(0)?, id: row.try_get(1)?, time: row.try_get(2)? })
        })
    }

    fn protected(&mut self, job: &str, latest: u32) -> Result<Option<Protected>> {
        let [in_a_file, results, attempts, output] =
            [IN_A_FILE, LAST_RESULTS, LATEST_ATTEMPTS, LATEST_OUTPUT]
                .map(|it| self.of_job(it, job));
        let attempts = attempts.bind(i64::from(latest));
        let answers = self.connection.run(vec![in_a_file, results, attempts, output])?;
        let may_be_ours = self.jobs.index_of(job).is_some() || self.jobs.file().is_partial;
        if answers[0].is_empty() && !may_be_ours {
            return Ok(None);
        }
        let key = |row: &Row| Ok(EntryKey { attempt: attempt_id(row)?, id: row.try_get(2)? });
        let keys = |rows: &[Row]| rows.iter().map(key).collect::<Result<_>>();
        Ok(Some(Protected {
            last_results: keys(&answers[1])?,
            latest: keys(&answers[2])?,
            latest_output: answers[3].first().map(attempt_id).transpose()?,
        }))
    }

    fn delete_entries(&mut self, job: &str, ids: &[i64]) -> Result<()> {
        self.connection.run(vec![self.of_job(DELETE_ENTRIES, job).bind(ids.to_vec())]).map(drop)
    }

    fn output_sizes(&mut self) -> Result<Vec<(i64, String)>> {
        let sizes = self.connection.statement(OUTPUT_SIZES).bind(Piece::OVERHEAD as i64);
        self.query(sizes, |row| Ok((row.try_get(0)?, row.try_get(1)?)))
    }

    fn output_after(
        &mut self,
        job: &str,
        (run, attempt): AttemptId,
        limit: u32,
    ) -> Result<Vec<(AttemptId, i64)>> {
        let next =
            self.of_job(OUTPUT_AFTER, job).bind(run.0.cast_signed()).bind(i64::from(attempt));
        let next = next.bind(Piece::OVERHEAD as i64).bind(i64::from(limit));
        self.query(next, |row| Ok((attempt_id(row)?, row.try_get(2)?)))
    }

    fn delete_output(&mut self, job: &str, attempts: &[AttemptId]) -> Result<()> {
        // A few at a time, so that no statement comes near its time limit whatever its plan.
        attempts.chunks(500).try_for_each(|attempts| {
            let delete = (self.of_job(DELETE_OUTPUT, job))
                .column(attempts, |(run, _)| run.0.cast_signed())
                .column(attempts, |&(_, attempt)| i64::from(attempt));
            self.connection.run(vec![delete]).map(drop)
        })
    }
}

/// Reads a row that begins with `run, attempt`.
pub(super) fn attempt_id(row: &Row) -> Result<AttemptId, tokio_postgres::Error> {
    Ok((RunId(row.try_get::<_, i64>(0)?.cast_unsigned()), row.try_get::<_, i64>(1)? as u32))
}
