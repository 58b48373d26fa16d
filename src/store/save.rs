//! Writing one round of changes and output. The caller holds the transaction.

use rusqlite::{Connection, OptionalExtension, Result, params};
use rustc_hash::FxHashMap;

use super::changes::{Changes, JobChange};
use super::column::{Bits, Micros, Word};
use super::entry::{self, Identity};
use super::prune::{self, Tally};
use super::recorder::Unsaved;
use crate::history::{EntryKind, Piece};
use crate::job::{Outcome, Retention};

pub(super) fn changes(db: &Connection, changes: &Changes, retention: &Retention) -> Result<()> {
    let mut runs: Vec<_> = changes.runs.iter().collect();
    // In the order of its key a table is written page by page, not all over.
    runs.sort_unstable_by_key(|(run, _)| **run);
    for (run, change) in runs {
        match &change.active {
            Some(active) => {
                let process = active.pid.and_then(Identity::of_child);
                entry::put_active(db, &active.entry, process.as_ref())?;
            }
            None => entry::delete_active(db, *run)?,
        }
    }

    let mut added: FxHashMap<&str, Tally> =
        changes.jobs.keys().map(|name| (&**name, Tally::default())).collect();
    for entry in &changes.entries {
        let id = entry::insert_past(db, entry)?;
        let tally = added.entry(&entry.job).or_default();
        let EntryKind::Finished { end, .. } = &entry.kind else {
            tally.gaps += 1;
            continue;
        };
        tally.attempts += 1;
        if end.outcome == Outcome::Success {
            tally.last_success = Some(id);
        } else if end.outcome.is_failure() {
            tally.last_failure = Some(id);
        }
    }

    let mut added: Vec<_> = added.into_iter().collect();
    added.sort_unstable_by_key(|(name, _)| *name);
    for (name, tally) in added {
        job(db, name, changes.jobs.get(name).unwrap_or(&JobChange::default()), &tally)?;
        if tally.attempts + tally.gaps > 0 {
            prune::by_count(db, name, retention.runs_per_job)?;
        }
    }
    Ok(())
}

fn job(db: &Connection, name: &str, change: &JobChange, added: &Tally) -> Result<()> {
    let cursor = change.cursor.as_ref();
    db.prepare_cached(
        "INSERT INTO jobs (name, schedule, cursor, memory, attempts, gaps, last_success, last_failure)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET
             schedule = coalesce(?2, schedule), cursor = coalesce(?3, cursor),
             memory = coalesce(?4, memory), attempts = attempts + ?5, gaps = gaps + ?6,
             last_success = coalesce(?7, last_success), last_failure = coalesce(?8, last_failure)",
    )?
    .execute(params![
        name,
        cursor.map(|(job, _)| Bits(job.schedule().fingerprint())),
        cursor.map(|(_, through)| Micros(*through)),
        change.memory,
        added.attempts,
        added.gaps,
        added.last_success,
        added.last_failure,
    ])
    .map(drop)
}

/// Saves new pieces and deletes what has left the tail. Returns by how much the output grew.
pub(super) fn output(db: &Connection, unsaved: &Unsaved) -> Result<i64> {
    let Unsaved { log, pieces, middle, .. } = unsaved;
    let (job, run, attempt) = (log.job.name(), log.run, log.attempt);
    let mut growth = 0;
    let mut insert = db.prepare_cached(
        "INSERT INTO output (job, run, attempt, position, time, stream, bytes)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    for piece in pieces {
        let (position, time, stream) =
            (Bits(piece.position), Micros(piece.time), Word(piece.stream));
        insert.execute(params![job, run, attempt, position, time, stream, piece.bytes])?;
        growth += (piece.bytes.len() + Piece::OVERHEAD) as i64;
    }
    if !middle.is_empty() {
        growth -= cut_out(db, unsaved)?;
    }
    prune::resize_output(db, job, growth)?;
    Ok(growth)
}

/// Deletes the lines that begin in the middle, and returns how much that freed.
fn cut_out(db: &Connection, Unsaved { log, middle, .. }: &Unsaved) -> Result<i64> {
    let (job, from, to) = (log.job.name(), Bits(middle.start), Bits(middle.end));
    let range = params![job, log.run, log.attempt, from, to];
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
    Ok(freed + prune::sum_pieces(&mut delete, range)?)
}
