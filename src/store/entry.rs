//! History entries as rows of the tables `history` and `active`.

use rusqlite::{Connection, Result, Row, params};

use super::column::{Bits, Json, Micros, Text};
use crate::history::{EntryKind, HistoryEntry, PastAttempt, PastEnding};
use crate::job::{RunDetails, RunId};

/// Appends an entry that is over to `history`, and returns its id.
pub(super) fn insert_past(db: &Connection, entry: &HistoryEntry) -> Result<i64> {
    let (job, time, due) = (&entry.job, Micros(entry.time), Micros(entry.due));
    match &entry.kind {
        EntryKind::Finished { attempt, end } => db
            .prepare_cached(
                "INSERT INTO history (event, run, job, time, due, attempt, cause, pool, started,
                     worker, outcome, exit_code, signal, duration_ms, cpu_ms, max_rss_kb, reason,
                     failed, last_success_due, details)
                 VALUES ('finished', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?
            .insert(params![
                attempt.run,
                job,
                time,
                due,
                attempt.number,
                Text(attempt.cause),
                attempt.pool,
                attempt.started.map(Micros),
                attempt.worker,
                Text(end.outcome),
                end.exit_code,
                end.signal,
                end.duration_ms,
                end.cpu_ms,
                Bits(end.max_rss_kb),
                end.error,
                end.is_failure,
                attempt.last_success_due.map(Micros),
                (attempt.details != RunDetails::default()).then_some(Json(&attempt.details)),
            ]),
        EntryKind::Skipped { reason, run } => db
            .prepare_cached(
                "INSERT INTO history (event, run, job, time, due, reason)
                 VALUES ('skipped', ?, ?, ?, ?, ?)",
            )?
            .insert(params![run, job, time, due, Text(reason)]),
        EntryKind::Missed { reason, count, at_least, first } => db
            .prepare_cached(
                "INSERT INTO history (event, job, time, due, reason, count, at_least, first_due)
                 VALUES ('missed', ?, ?, ?, ?, ?, ?, ?)",
            )?
            .insert(params![job, time, due, Text(reason), Bits(*count), at_least, Micros(*first)]),
        EntryKind::Waiting(_) | EntryKind::Running(_) => Err(rusqlite::Error::InvalidQuery),
    }
}

/// Writes where a run that is not over has got to.
pub(super) fn put_active(db: &Connection, entry: &HistoryEntry) -> Result<()> {
    let (EntryKind::Waiting(attempt) | EntryKind::Running(attempt)) = &entry.kind else {
        return Err(rusqlite::Error::InvalidQuery);
    };
    // Only version 1 filled the last three columns.
    db.prepare_cached("REPLACE INTO active VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)")?
        .execute(params![
            attempt.run,
            entry.job,
            Micros(entry.time),
            Micros(entry.due),
            attempt.number,
            Text(attempt.cause),
            attempt.pool,
            attempt.started.map(Micros),
            attempt.worker,
        ])?;
    Ok(())
}

pub(super) fn delete_active(db: &Connection, run: RunId) -> Result<()> {
    db.prepare_cached("DELETE FROM active WHERE run = ?")?.execute([run]).map(drop)
}

/// Reads a row of `SELECT * FROM history`.
pub(super) fn read_past(row: &Row) -> Result<HistoryEntry> {
    // By position, because finding a column by its name costs more than reading it.
    const SHARED: usize = 2;
    const ENDING: usize = 11;
    const REASON: usize = 17;
    let kind = match row.get_ref(1)?.as_str()? {
        "skipped" => {
            EntryKind::Skipped { reason: row.get::<_, Text<_>>(REASON)?.0, run: row.get(SHARED)? }
        }
        "missed" => EntryKind::Missed {
            reason: row.get::<_, Text<_>>(REASON)?.0,
            count: row.get::<_, Bits>(REASON + 1)?.0,
            at_least: row.get(REASON + 2)?,
            first: row.get::<_, Micros>(REASON + 3)?.0,
        },
        _ => EntryKind::Finished {
            attempt: read_attempt(row, SHARED)?,
            end: PastEnding {
                outcome: row.get::<_, Text<_>>(ENDING)?.0,
                exit_code: row.get(ENDING + 1)?,
                signal: row.get(ENDING + 2)?,
                duration_ms: row.get(ENDING + 3)?,
                cpu_ms: row.get(ENDING + 4)?,
                max_rss_kb: row.get::<_, Bits>(ENDING + 5)?.0,
                error: row.get(REASON)?,
                is_failure: row.get(REASON + 4)?,
            },
        },
    };
    read_entry(row, SHARED, kind)
}

/// Reads a row of `SELECT * FROM active`.
pub(super) fn read_active(row: &Row) -> Result<HistoryEntry> {
    let attempt = read_attempt(row, 0)?;
    let kind = if attempt.started.is_some() { EntryKind::Running } else { EntryKind::Waiting };
    read_entry(row, 0, kind(attempt))
}

/// Both tables have the columns from `run` to `worker`; `run` is the one at `first`.
fn read_entry(row: &Row, first: usize, kind: EntryKind) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        job: row.get(first + 1)?,
        time: row.get::<_, Micros>(first + 2)?.0,
        due: row.get::<_, Micros>(first + 3)?.0,
        node: None,
        kind,
    })
}

fn read_attempt(row: &Row, first: usize) -> Result<PastAttempt> {
    // Only `history` has these two, and only from version 2 on.
    const DETAILS: usize = 23;
    let (last_success_due, details): (Option<Micros>, Option<Json<_>>) =
        match row.as_ref().column_count() > DETAILS {
            true => (row.get(DETAILS - 1)?, row.get(DETAILS)?),
            false => (None, None),
        };
    Ok(PastAttempt {
        run: row.get(first)?,
        number: row.get(first + 4)?,
        cause: row.get::<_, Text<_>>(first + 5)?.0,
        pool: row.get(first + 6)?,
        started: row.get::<_, Option<Micros>>(first + 7)?.map(|time| time.0),
        worker: row.get(first + 8)?,
        last_success_due: last_success_due.map(|time| time.0),
        details: details.map(|details| details.0).unwrap_or_default(),
    })
}
