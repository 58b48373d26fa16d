//! Retention: deleting what is too many, too old or too large. All of it happens as part of a write.
//!
//! While a job is in the file, its latest runs, last success and last failure are never deleted.

use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension, Params, Result, Statement, params};

use super::column::Micros;
use crate::history::Piece;
use crate::job::{Retention, RunId};
use crate::schedule::Time;

/// How many of a job's latest attempts stay, however old they are.
const LATEST: u32 = 10;
/// How many entries one write looks at, so that a long backlog never holds up a record.
const STEP: u32 = 500;

/// How many entries a job has in the history, and which of them are to be kept.
#[derive(Default)]
pub(super) struct Tally {
    pub attempts: u32,
    /// Skips and misses. They are counted apart, so that they cannot push runs out.
    pub gaps: u32,
    pub last_success: Option<i64>,
    pub last_failure: Option<i64>,
}

impl Tally {
    fn of(db: &Connection, job: &str) -> Result<Self> {
        db.prepare_cached(
            "SELECT attempts, gaps, last_success, last_failure FROM jobs WHERE name = ?",
        )?
        .query_row([job], |row| {
            let (attempts, gaps, last_success, last_failure) = row.try_into()?;
            Ok(Self { attempts, gaps, last_success, last_failure })
        })
    }

    fn keeps(&self, id: i64) -> bool {
        [self.last_success, self.last_failure].contains(&Some(id))
    }
}

/// Deletes a job's entries beyond its latest `limit` attempts, and as many skips and misses.
pub(super) fn by_count(db: &Connection, job: &str, limit: u32) -> Result<()> {
    let tally = Tally::of(db, job)?;
    for (are_attempts, count) in [(true, tally.attempts), (false, tally.gaps)] {
        let excess = count.saturating_sub(limit.max(1));
        if excess == 0 {
            continue;
        }
        let oldest: Vec<i64> = db
            .prepare_cached(
                "SELECT id FROM history WHERE job = ? AND (event = 'finished') = ? ORDER BY id",
            )?
            .query_map(params![job, are_attempts], |row| row.get(0))?
            .take(excess.min(4 * STEP) as usize)
            .collect::<Result<_>>()?;
        oldest.into_iter().filter(|&id| !tally.keeps(id)).try_for_each(|id| delete(db, job, id))?;
    }
    Ok(())
}

/// Where the pruning that spans all jobs has got to.
#[derive(Default)]
pub(super) struct Pruner {
    /// The sweep for old entries goes on after this id.
    swept: i64,
    /// When the next sweep may begin; `None` for at once.
    next_sweep: Option<Instant>,
    /// No less than the size of all output; `None` if it has to be looked up.
    output_bound: Option<i64>,
    /// The size that was left when nothing more could be deleted.
    output_floor: i64,
}

impl Pruner {
    pub fn by_age(&mut self, db: &Connection, retention: &Retention, now: Time) -> Result<()> {
        if self.next_sweep.is_some_and(|next| Instant::now() < next) {
            return Ok(());
        }
        let age = chrono::TimeDelta::from_std(retention.max_age).ok();
        let cutoff = age.and_then(|age| now.checked_sub_signed(age)).unwrap_or(Time::MIN_UTC);
        let old: Vec<(i64, String, Micros)> = db
            .prepare_cached("SELECT id, job, time FROM history WHERE id > ? ORDER BY id")?
            .query_map([self.swept], |row| row.try_into())?
            // An entry from the future was written under a wrong clock, and must not end the sweep.
            .take_while(|row| !matches!(row, Ok((_, _, Micros(at))) if (cutoff..=now).contains(at)))
            .take(STEP as usize)
            .collect::<Result<_>>()?;
        for (id, job, Micros(time)) in &old {
            if *time < cutoff && !is_kept(db, job, *id)? {
                delete(db, job, *id)?;
                forget_if_gone(db, job)?;
            }
        }
        if let Some((last, ..)) = old.get(STEP as usize - 1) {
            self.swept = *last;
        } else {
            let pause = (retention.max_age / 10).min(Duration::from_secs(3600));
            (self.swept, self.next_sweep) = (0, Some(Instant::now() + pause));
        }
        Ok(())
    }

    /// Keeps all output within `limit` by taking from whichever job has the most, oldest first, so
    /// that a chatty job costs the quiet ones nothing.
    pub fn by_size(&mut self, db: &Connection, limit: u64, growth: i64) -> Result<()> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        // Deleting a little more than needed spares the next writes the search.
        let slack = (limit / 16).min(4 << 20);
        self.output_bound = self.output_bound.map(|bound| bound + growth);
        if self.output_bound.is_some_and(|bound| bound <= limit.max(self.output_floor + slack)) {
            return Ok(());
        }
        let mut sizes: BinaryHeap<(i64, String)> = db
            .prepare_cached("SELECT bytes, job FROM output_sizes")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_>>()?;
        let mut total: i64 = sizes.iter().map(|(bytes, _)| bytes).sum();
        let goal = if total > limit { limit - slack } else { total };
        // After the limit was lowered there may be much to do; later writes will go on with it.
        let goal = goal.max(total - growth.max(0) - 4 * (4 << 20));
        while total > goal
            && let Some((bytes, job)) = sizes.pop()
        {
            if let Some((run, attempt)) = oldest_spare_output(db, &job)? {
                note_pruned_output(db, &job, run, attempt)?;
                let freed = delete_output(db, &job, run, attempt)?;
                total -= freed;
                sizes.push((bytes - freed, job));
            }
        }
        self.output_floor = if sizes.is_empty() { total } else { 0 };
        self.output_bound = Some(total);
        Ok(())
    }
}

fn is_kept(db: &Connection, job: &str, id: i64) -> Result<bool> {
    db.prepare_cached(
        "SELECT 1 FROM jobs WHERE name = ?1 AND in_file AND (
             ?2 IN (last_success, last_failure) OR ?2 IN (
                 SELECT id FROM history WHERE job = ?1 AND event = 'finished'
                 ORDER BY id DESC LIMIT ?3))",
    )?
    .exists(params![job, id, LATEST])
}

/// The job's oldest attempt whose output may go: not of its latest run, nor of one that is kept.
fn oldest_spare_output(db: &Connection, job: &str) -> Result<Option<(RunId, u32)>> {
    db.prepare_cached(
        "SELECT run, attempt FROM output
         WHERE job = ?1 AND (
             NOT EXISTS (SELECT 1 FROM jobs WHERE name = ?1 AND in_file)
             OR (run, attempt) < (
                 SELECT run, attempt FROM output WHERE job = ?1
                 ORDER BY run DESC, attempt DESC LIMIT 1)
             AND (run, attempt) NOT IN (
                 SELECT run, attempt FROM jobs JOIN history ON id IN (last_success, last_failure)
                 WHERE name = ?1
                 UNION ALL
                 SELECT * FROM (
                     SELECT run, attempt FROM history WHERE job = ?1 AND event = 'finished'
                     ORDER BY id DESC LIMIT 1)))
         ORDER BY run, attempt LIMIT 1",
    )?
    .query_row([job], |row| row.try_into())
    .optional()
}

fn delete(db: &Connection, job: &str, id: i64) -> Result<()> {
    let (run, attempt): (Option<RunId>, Option<u32>) = db
        .prepare_cached("SELECT run, attempt FROM history WHERE id = ?")?
        .query_row([id], |row| row.try_into())?;
    db.prepare_cached("DELETE FROM history WHERE id = ?")?.execute([id])?;
    db.prepare_cached("UPDATE jobs SET attempts = attempts - ?, gaps = gaps - ? WHERE name = ?")?
        .execute(params![attempt.is_some(), attempt.is_none(), job])?;
    if let Some((run, attempt)) = run.zip(attempt) {
        delete_output(db, job, run, attempt)?;
    }
    Ok(())
}

/// Deletes the row of a job that has left the file and has no history.
pub(super) fn forget_if_gone(db: &Connection, job: &str) -> Result<()> {
    db.prepare_cached("DELETE FROM jobs WHERE name = ? AND NOT in_file AND attempts + gaps = 0")?
        .execute([job])
        .map(drop)
}

/// Leaves the output's length in the attempt's entry, so that it does not seem to have been silent.
fn note_pruned_output(db: &Connection, job: &str, run: RunId, attempt: u32) -> Result<()> {
    db.prepare_cached(
        "UPDATE history INDEXED BY history_by_run SET count = (
             SELECT position + length(bytes) FROM output
             WHERE job = ?1 AND run = ?2 AND attempt = ?3 ORDER BY position DESC LIMIT 1)
         WHERE run = ?2 AND attempt = ?3",
    )?
    .execute(params![job, run, attempt])
    .map(drop)
}

fn delete_output(db: &Connection, job: &str, run: RunId, attempt: u32) -> Result<i64> {
    let mut delete = db.prepare_cached(
        "DELETE FROM output WHERE job = ? AND run = ? AND attempt = ? RETURNING length(bytes)",
    )?;
    let freed = sum_pieces(&mut delete, params![job, run, attempt])?;
    resize_output(db, job, -freed)?;
    Ok(freed)
}

/// What the pieces whose lengths `statement` yields count for.
pub(super) fn sum_pieces(statement: &mut Statement, parameters: impl Params) -> Result<i64> {
    statement.query_map(parameters, |row| Ok(row.get::<_, i64>(0)? + Piece::OVERHEAD as i64))?.sum()
}

pub(super) fn resize_output(db: &Connection, job: &str, growth: i64) -> Result<()> {
    if growth != 0 {
        db.prepare_cached(
            "INSERT INTO output_sizes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET bytes = bytes + ?2",
        )?
        .execute(params![job, growth])?;
    }
    if growth < 0 {
        db.prepare_cached("DELETE FROM output_sizes WHERE job = ? AND bytes <= 0")?
            .execute([job])?;
    }
    Ok(())
}
