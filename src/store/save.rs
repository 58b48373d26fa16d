//! Writing one batch of records and output. The caller holds the transaction.

use rusqlite::{Connection, OptionalExtension, Result, params};
use rustc_hash::FxHashMap;

use super::column::{Bits, Micros, Text};
use super::entry;
use super::pending::PendingWrites;
use super::{jobs, retention};
use crate::history::NewOutput;
use crate::job::Outcome;

/// What a batch adds to the counts and pointers in a job's row.
#[derive(Default)]
struct AddedEntries {
    attempts: u32,
    /// Skips and misses.
    gaps: u32,
    last_success: Option<i64>,
    last_failure: Option<i64>,
}

pub(super) fn records(db: &Connection, writes: &PendingWrites) -> Result<()> {
    let mut runs: Vec<_> = writes.runs.iter().collect();
    // In the order of its key a table is written page by page, not all over.
    runs.sort_unstable_by_key(|(run, _)| **run);
    for (run, change) in runs {
        match &change.active {
            Some(active) => entry::put_active(db, active)?,
            None => entry::delete_active(db, *run)?,
        }
    }

    let mut added = FxHashMap::<&str, AddedEntries>::default();
    for entry in &writes.entries {
        let id = entry::insert_past(db, entry)?;
        let counts = added.entry(&entry.job).or_default();
        let Some(outcome) = entry.kind.outcome() else {
            counts.gaps += 1;
            continue;
        };
        counts.attempts += 1;
        if outcome == Outcome::Success {
            counts.last_success = Some(id);
        } else if entry.kind.is_failure() {
            counts.last_failure = Some(id);
        }
    }

    let mut added: Vec<_> = added.into_iter().collect();
    added.sort_unstable_by_key(|(name, _)| *name);
    let mut count = db.prepare_cached(
        "INSERT INTO jobs (name, attempts, gaps, last_success, last_failure) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET attempts = attempts + ?2, gaps = gaps + ?3,
             last_success = coalesce(?4, last_success), last_failure = coalesce(?5, last_failure)",
    )?;
    for (name, it) in added {
        count.execute(params![name, it.attempts, it.gaps, it.last_success, it.last_failure])?;
    }
    writes.alerts.save(db)?;
    let mut states: Vec<_> = writes.jobs.iter().collect();
    states.sort_unstable_by_key(|(name, _)| *name);
    states.into_iter().try_for_each(|(name, state)| jobs::save(db, name, state))
}

/// Saves new pieces and deletes what has left the tail. Returns by how much the output grew.
pub(super) fn output(db: &Connection, output: &NewOutput) -> Result<i64> {
    let (job, run, attempt) = (output.job.name(), output.run, output.attempt);
    let mut growth = output.size() as i64;
    let mut insert = db.prepare_cached(
        "INSERT INTO output (job, run, attempt, position, time, stream, bytes)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    for piece in &output.pieces {
        let (position, time, stream) =
            (Bits(piece.position), Micros(piece.time), Text(piece.stream));
        insert.execute(params![job, run, attempt, position, time, stream, piece.bytes])?;
    }
    if !output.middle.is_empty() {
        growth -= delete_middle(db, output)?;
    }
    retention::resize_output(db, job, growth)?;
    Ok(growth)
}

/// Deletes the lines that begin in the middle, and returns how much that freed.
fn delete_middle(db: &Connection, output: &NewOutput) -> Result<i64> {
    let NewOutput { job, run, attempt, middle, .. } = output;
    let (job, from, to) = (job.name(), Bits(middle.start), Bits(middle.end));
    let range = params![job, run, attempt, from, to];
    let mut freed = 0;
    let last = db
        .prepare_cached(
            "SELECT id, position, bytes FROM output
             WHERE job = ? AND run = ? AND attempt = ? AND position >= ? AND position < ?
             ORDER BY position DESC LIMIT 1",
        )?
        .query_row(range, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
        .optional()?;
    if let Some::<(i64, Bits, Vec<u8>)>((id, Bits(position), bytes)) = last {
        // Its end may belong to the tail.
        let unwanted = (middle.end - position) as usize;
        let newline = bytes.get(unwanted - 1..).and_then(|rest| memchr::memchr(b'\n', rest));
        let cut = newline.map_or(unwanted, |newline| unwanted + newline);
        if cut < bytes.len() {
            db.prepare_cached("UPDATE output SET position = ?, bytes = ? WHERE id = ?")?
                .execute(params![Bits(position + cut as u64), &bytes[cut..], id])?;
            freed += cut as i64;
        }
    }
    let mut delete = db.prepare_cached(
        "DELETE FROM output
         WHERE job = ? AND run = ? AND attempt = ? AND position >= ? AND position < ?
         RETURNING length(bytes)",
    )?;
    Ok(freed + retention::sum_pieces(&mut delete, range)?)
}
