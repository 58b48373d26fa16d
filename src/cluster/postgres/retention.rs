//! Keeping history and output within the job file's limits, as they are written.

use chrono::TimeDelta;

use super::link::{Link, Statement};
use super::lock::Stored;
use super::{ClusterConfig, ClusterError};
use crate::history::Piece;
use crate::job::Retention;
use crate::schedule::Time;

/// Attempts and gaps are counted apart. The last entry of each outcome stays.
const PRUNE_JOB: &str = "
    WITH ranked AS (
        SELECT number, time,
            row_number() OVER (PARTITION BY outcome IS NULL ORDER BY number DESC) AS age,
            row_number() OVER (PARTITION BY outcome ORDER BY number DESC) AS age_in_outcome
        FROM taskpool_history WHERE cluster = (SELECT $1) AND job = $2),
    pruned AS (
        DELETE FROM taskpool_history
        WHERE cluster = (SELECT $1) AND job = $2 AND number = ANY (ARRAY(
            SELECT number FROM ranked
            WHERE age_in_outcome > 1 AND (age > $3 OR extract(epoch FROM now() - time) > $4)))
        RETURNING run, attempt)
    DELETE FROM taskpool_output
    WHERE run = ANY (ARRAY(SELECT run FROM pruned)) AND (run, attempt) IN (TABLE pruned)";

/// Every job keeps its latest run's output, then its second latest, and so on while there is room:
/// a chatty job cannot push out a quiet one's.
const PRUNE_OUTPUT: &str = "
    WITH runs AS (
        SELECT run, sum(length(bytes) + $3) AS size,
            row_number() OVER (PARTITION BY job ORDER BY max(number) DESC) AS age
        FROM taskpool_output WHERE cluster = $1 GROUP BY job, run),
    totals AS (SELECT run, age, sum(size) OVER (ORDER BY age, run DESC) AS total FROM runs)
    DELETE FROM taskpool_output WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM taskpool_output
        WHERE run = ANY (ARRAY(SELECT run FROM totals WHERE age > 1 AND total > $2))
        FOR UPDATE SKIP LOCKED))";

/// No write will come to prune a job that has left every file.
const PRUNE_RETIRED: &str = "
    WITH retired AS (SELECT name FROM taskpool_jobs WHERE cluster = $1 AND files = '{}'),
    history AS (
        DELETE FROM taskpool_history
        WHERE cluster = $1 AND job IN (TABLE retired) AND extract(epoch FROM now() - time) > $2)
    DELETE FROM taskpool_output
    WHERE cluster = $1 AND job IN (TABLE retired) AND extract(epoch FROM now() - time) > $2";

/// Pruning reads all of a job's history, so it waits until a tenth more has been written, or a day
/// has passed. Jobs that run in step prune out of step.
pub(super) fn is_time(stored: &Stored, numbered: i64, retention: Retention, now: Time) -> bool {
    let step = i64::from(retention.runs_per_job / 10).max(1);
    let round = |number| (number + i64::from(stored.wake.position)) / step;
    numbered > stored.numbered
        && (round(numbered) > round(stored.numbered) || now - stored.pruned_at > TimeDelta::days(1))
}

pub(super) fn job(link: &Link, job: &str, retention: Retention) -> Statement {
    (link.statement(PRUNE_JOB).bind(job.to_owned()))
        .bind(i64::from(retention.runs_per_job))
        .bind(retention.max_age.as_secs_f64())
}

/// Applies the limits that span jobs. It can take seconds, so it has a connection of its own.
pub fn sweep(config: &ClusterConfig, retention: Retention) -> Result<(), ClusterError> {
    let mut link = Link::new(config);
    let limit = i64::try_from(retention.output_bytes).unwrap_or(i64::MAX);
    let output = link.statement(PRUNE_OUTPUT).bind(limit).bind(Piece::OVERHEAD as i64);
    let retired = link.statement(PRUNE_RETIRED).bind(retention.max_age.as_secs_f64());
    link.transact([output, retired]).map(drop)
}
