//! The queries of retention, and the counts and sizes that spare them a scan.

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, Statement, params};

use super::column::Micros;
use crate::history::{
    AttemptId, COUNT_STEP, EntryClass, EntryKey, OldEntry, Piece, Protected, Prunable,
};
use crate::job::RunId;
use crate::schedule::Time;

/// The writer's open transaction.
impl Prunable for &Connection {
    type Error = rusqlite::Error;

    /// Small, since claims wait while it is deleted.
    const OUTPUT_SLACK: i64 = 4 << 20;

    fn excess(&mut self, job: &str, class: EntryClass, kept: u32) -> Result<Vec<i64>> {
        let count: u32 = self
            .prepare_cached("SELECT iif(?, attempts, gaps) FROM jobs WHERE name = ?")?
            .query_row(params![class == EntryClass::Attempts, job], |row| row.get(0))?;
        self.prepare_cached(
            "SELECT id FROM history WHERE job = ? AND (event = 'finished') = ? ORDER BY id",
        )?
        .query_map(params![job, class == EntryClass::Attempts], |row| row.get(0))?
        .take(count.saturating_sub(kept).min(COUNT_STEP) as usize)
        .collect()
    }

    fn older_than(
        &mut self,
        cutoff: Time,
        after: Option<&OldEntry>,
        limit: u32,
    ) -> Result<Vec<OldEntry>> {
        // Ids are in the order of time, except for entries from the future, which were written
        // under a wrong clock and must not end the search.
        self.prepare_cached(
            "SELECT job, id, time FROM history WHERE id > ? AND time <= ? ORDER BY id",
        )?
        .query_map(params![after.map_or(0, |it| it.id), Micros(chrono::Utc::now())], |row| {
            row.try_into().map(|(job, id, Micros(time))| OldEntry { job, id, time })
        })?
        .take_while(|entry| entry.as_ref().map_or(true, |entry| entry.time < cutoff))
        .take(limit as usize)
        .collect()
    }

    fn protected(&mut self, job: &str, latest: u32) -> Result<Option<Protected>> {
        if !self.prepare_cached("SELECT 1 FROM jobs WHERE name = ? AND in_file")?.exists([job])? {
            return Ok(None);
        }
        let key = |row: &Row| {
            row.try_into().map(|(id, run, attempt)| EntryKey { id, attempt: (run, attempt) })
        };
        let keys = |sql, limit: u32| -> Result<Vec<EntryKey>> {
            self.prepare_cached(sql)?.query_map([job], key)?.take(limit as usize).collect()
        };
        let last_results = "
            SELECT id, run, attempt FROM jobs JOIN history ON id IN (last_success, last_failure)
            WHERE name = ?";
        let attempts = "
            SELECT id, run, attempt FROM history WHERE job = ? AND event = 'finished'
            ORDER BY id DESC";
        let output = "
            SELECT id, run, attempt FROM output WHERE job = ? ORDER BY run DESC, attempt DESC";
        Ok(Some(Protected {
            last_results: keys(last_results, 2)?,
            latest: keys(attempts, latest)?,
            latest_output: keys(output, 1)?.pop().map(|key| key.attempt),
        }))
    }

    fn delete_entries(&mut self, job: &str, ids: &[i64]) -> Result<()> {
        let mut attempts = 0;
        for id in ids {
            let deleted: Option<(Option<RunId>, Option<u32>)> = self
                .prepare_cached("DELETE FROM history WHERE id = ? RETURNING run, attempt")?
                .query_row([id], |row| row.try_into())
                .optional()?;
            if let Some((Some(run), Some(attempt))) = deleted {
                attempts += 1;
                delete_pieces(self, job, (run, attempt))?;
            }
        }
        self.prepare_cached(
            "UPDATE jobs SET attempts = attempts - ?, gaps = gaps - ? WHERE name = ?",
        )?
        .execute(params![attempts, ids.len() as i64 - attempts, job])?;
        forget_if_gone(self, job)
    }

    fn output_sizes(&mut self) -> Result<Vec<(i64, String)>> {
        self.prepare_cached("SELECT bytes, job FROM output_sizes")?
            .query_map([], |row| row.try_into())?
            .collect()
    }

    fn output_after(
        &mut self,
        job: &str,
        (run, attempt): AttemptId,
        limit: u32,
    ) -> Result<Vec<(AttemptId, i64)>> {
        self.prepare_cached(
            "SELECT run, attempt, sum(length(bytes) + ?) FROM output
             WHERE job = ? AND (run, attempt) > (?, ?) GROUP BY run, attempt ORDER BY run, attempt",
        )?
        .query_map(params![Piece::OVERHEAD as i64, job, run, attempt], |row| {
            row.try_into().map(|(run, attempt, bytes)| ((run, attempt), bytes))
        })?
        .take(limit as usize)
        .collect()
    }

    fn delete_output(&mut self, job: &str, attempts: &[AttemptId]) -> Result<()> {
        for &(run, attempt) in attempts {
            self.prepare_cached(
                "UPDATE history INDEXED BY history_by_run SET count = (
                     SELECT position + length(bytes) FROM output
                     WHERE job = ?1 AND run = ?2 AND attempt = ?3 ORDER BY position DESC LIMIT 1)
                 WHERE run = ?2 AND attempt = ?3",
            )?
            .execute(params![job, run, attempt])?;
            delete_pieces(self, job, (run, attempt))?;
        }
        Ok(())
    }
}

/// Deletes the row of a job that has left the file, has no history, and is owed nothing.
pub(super) fn forget_if_gone(db: &Connection, job: &str) -> Result<()> {
    db.prepare_cached(
        "DELETE FROM jobs WHERE name = ? AND NOT in_file AND attempts + gaps = 0 AND schedule IS NULL
           AND state ->> 'absent_since' IS NULL AND state ->> '$.runs[0]' IS NULL",
    )?
        .execute([job])
        .map(drop)
}

fn delete_pieces(db: &Connection, job: &str, (run, attempt): AttemptId) -> Result<()> {
    let mut delete = db.prepare_cached(
        "DELETE FROM output WHERE job = ? AND run = ? AND attempt = ? RETURNING length(bytes)",
    )?;
    resize_output(db, job, -sum_pieces(&mut delete, params![job, run, attempt])?)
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
