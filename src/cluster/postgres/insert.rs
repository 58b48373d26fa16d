//! Adding entries and output to the history, as part of a transaction that has their jobs locked.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use tokio_postgres::types::Json;

use super::connection::{Bytes, Connection, Statement};
use crate::history::{HistoryEntry, NewOutput, Piece, Written};
use crate::job::{Retention, RunId, Stream};
use crate::schedule::stable_hash;

const ADD_ENTRIES: &str = "
    INSERT INTO taskpool_history (cluster, job, number, time, run, attempt, outcome, failed, entry)
    SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)";

const DELETE_LOST: &str = "
    DELETE FROM taskpool_history
    WHERE cluster = (SELECT $1) AND job = $2 AND run = ANY ($3) AND outcome = 'lost'
      AND (run, attempt) IN (SELECT * FROM unnest($3, $4))";

const ADD_PIECES: &str = "
    INSERT INTO taskpool_output
        (cluster, job, number, run, attempt, position, time, is_stderr, bytes)
    SELECT $1, * FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)";

/// The same, less whatever comes before the end of the attempt's stored output.
const ADD_NEW_PIECES: &str = "
    INSERT INTO taskpool_output
        (cluster, job, number, run, attempt, position, time, is_stderr, bytes)
    SELECT $1, job, number, run, attempt, greatest(position, stored), time, is_stderr,
           substring(bytes FROM greatest(stored - position, 0)::int + 1)
    FROM unnest($2, $3, $4, $5, $6, $7, $8, $9)
             AS new (job, number, run, attempt, position, time, is_stderr, bytes),
         coalesce((SELECT old.position + length(old.bytes) FROM taskpool_output AS old
                   WHERE (old.cluster, old.run, old.attempt) = ($1, new.run, new.attempt)
                   ORDER BY old.number DESC LIMIT 1), 0) AS stored
    WHERE position + length(bytes) > stored";

/// The piece that reaches out of the middle keeps the lines that begin beyond it.
const TRIM_MIDDLE: &str = r"
    UPDATE taskpool_output AS piece
    SET position = position + cut, bytes = substring(bytes FROM cut + 1)
    FROM (SELECT number, ($5 - position)::int + greatest(
                  position('\x0a'::bytea IN substring(bytes FROM ($5 - position)::int)) - 1, 0)
          FROM taskpool_output
          WHERE cluster = $1 AND run = $2 AND attempt = $3 AND position >= $4 AND position < $5
          ORDER BY number DESC LIMIT 1) AS last (number, cut)
    WHERE cluster = $1 AND run = $2 AND piece.number = last.number AND cut < length(bytes)";

const DELETE_MIDDLE: &str = "
    DELETE FROM taskpool_output
    WHERE cluster = $1 AND run = $2 AND attempt = $3 AND position >= $4 AND position < $5";

/// The history that one transaction adds, gathered job by job.
#[derive(Default)]
pub(super) struct HistoryInsert<'a> {
    /// Each with its number.
    entries: Vec<(&'a HistoryEntry, i64)>,
    pieces: Vec<(&'a NewOutput, &'a Piece, i64)>,
    with_middles: Vec<&'a NewOutput>,
    found: Vec<(&'a str, &'a [(RunId, u32)])>,
    jobs_to_count: BTreeSet<String>,
    output_bytes: usize,
}

impl<'a> HistoryInsert<'a> {
    /// Numbers a job's output and then its entries, from after `numbered`. Returns the last number.
    pub fn add(
        &mut self,
        job: &str,
        numbered: i64,
        output: &'a [NewOutput],
        entries: &'a [HistoryEntry],
        retention: Retention,
    ) -> i64 {
        let mut numbers = numbered + 1..;
        for output in output.iter().filter(|output| output.job.name() == job) {
            let pieces = output.pieces.iter().zip(&mut numbers);
            self.pieces.extend(pieces.map(|(piece, number)| (output, piece, number)));
            self.with_middles.extend(Some(output).filter(|it| !it.middle.is_empty()));
            self.output_bytes += output.size();
        }
        self.entries.extend(entries.iter().zip(&mut numbers));
        let last = numbers.start - 1;

        // Counting reads all of a job's entries, so it waits until a tenth more have been written.
        // The hash keeps jobs that run in step from being counted together.
        let step = u64::from(retention.runs_per_job / 10).max(1);
        let offset = stable_hash(&[job.as_bytes()]) % step;
        if (last.cast_unsigned() + offset) / step > (numbered.cast_unsigned() + offset) / step {
            self.jobs_to_count.insert(job.to_owned());
        }
        last
    }

    /// Deletes the `lost` entries of runs whose real end is now known.
    pub fn replace_lost(&mut self, job: &'a str, runs: &'a [(RunId, u32)]) {
        self.found.extend((!runs.is_empty()).then_some((job, runs)));
    }

    /// `clock_offset` is how far the times of the output are ahead of the database's clock.
    pub fn finish(self, db: &Connection, clock_offset: TimeDelta) -> (Vec<Statement>, Written) {
        let Self { entries, pieces, with_middles, found, jobs_to_count, output_bytes } = self;
        let mut statements = Vec::from_iter(found.into_iter().map(|(job, runs)| {
            let delete = db.statement(DELETE_LOST).bind(job.to_owned());
            delete.column(runs, |it| it.0.0.cast_signed()).column(runs, |it| i64::from(it.1))
        }));
        statements.extend((!entries.is_empty()).then(|| {
            (db.statement(ADD_ENTRIES).column(&entries, |(entry, _)| entry.job.clone()))
                .column(&entries, |&(_, number)| number)
                .column(&entries, |(entry, _)| entry.time)
                .column(&entries, |(entry, _)| entry.kind.run().map(|run| run.0.cast_signed()))
                .column(&entries, |(entry, _)| entry.kind.attempt().map(|it| i64::from(it.number)))
                .column(&entries, |(entry, _)| entry.kind.outcome().map(|it| it.to_string()))
                .column(&entries, |(entry, _)| entry.kind.is_failure())
                .column(&entries, |&(entry, _)| Json(entry.clone()))
        }));
        statements.extend((!pieces.is_empty()).then(|| {
            let is_repeated = pieces.iter().any(|(output, ..)| output.is_repeated);
            let sql = if is_repeated { ADD_NEW_PIECES } else { ADD_PIECES };
            (db.statement(sql).column(&pieces, |(output, ..)| output.job.name().to_owned()))
                .column(&pieces, |&(.., number)| number)
                .column(&pieces, |(output, ..)| output.run.0.cast_signed())
                .column(&pieces, |(output, ..)| i64::from(output.attempt))
                .column(&pieces, |(_, piece, _)| piece.position.cast_signed())
                .column(&pieces, |(_, piece, _)| piece.time - clock_offset)
                .column(&pieces, |(_, piece, _)| piece.stream == Stream::Stderr)
                .column(&pieces, |(_, piece, _)| Bytes::from(piece.bytes.clone()))
        }));
        for output in with_middles {
            statements.extend([TRIM_MIDDLE, DELETE_MIDDLE].map(|sql| {
                (db.statement(sql).bind(output.run.0.cast_signed()))
                    .bind(i64::from(output.attempt))
                    .bind(output.middle.start.cast_signed())
                    .bind(output.middle.end.cast_signed())
            }));
        }
        let (has_entries, output_bytes) = (!entries.is_empty(), output_bytes as i64);
        (statements, Written { jobs: jobs_to_count, has_entries, output_bytes })
    }
}
