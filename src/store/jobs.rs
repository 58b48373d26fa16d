//! Matching the stored jobs with those of the file: what is known of each, and which are new or gone.

use std::sync::Arc;

use rusqlite::{Connection, Result, Row, params};
use rustc_hash::FxHashMap;

use super::column::{Bits, Micros};
use super::entry::{self, ProcessIdentity};
use super::pending::{PendingWrites, RunTracker};
use super::retention;
use crate::event::{Recollection, Survivor};
use crate::history::{EntryKind, HistoryEntry, PastEnding};
use crate::job::{Ending, JobIndex, JobSet, Outcome, RunId};
use crate::schedule::{Schedule, Time};

/// How the stored jobs differ from a file's.
pub(super) struct JobDiff {
    set: Arc<JobSet>,
    /// New, back again, switched on or off, or on another schedule.
    changed: Vec<JobIndex>,
    gone: Vec<String>,
}

impl JobDiff {
    /// Goes through the stored jobs. `visit` gets those of `set`, and whether their cursors hold.
    fn compare(
        db: &Connection,
        set: &Arc<JobSet>,
        mut visit: impl FnMut(JobIndex, bool, &Row) -> Result<()>,
    ) -> Result<Self> {
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        // The table is in the order of names, so one walk through both finds every match.
        let mut wanted = set.by_name().iter().copied().peekable();
        // Jobs with equal schedules share one value, so each is hashed once.
        let mut known: FxHashMap<(*const Schedule, bool), Option<u64>> = FxHashMap::default();
        let mut select =
            db.prepare("SELECT name, in_file, schedule, cursor, memory FROM jobs ORDER BY name")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let name = row.get_ref(0)?.as_str()?;
            let in_file: bool = row.get(1)?;
            let schedule = row.get::<_, Option<Bits>>(2)?.map(|bits| bits.0);
            changed.extend(std::iter::from_fn(|| wanted.next_if(|&job| set.name(job) < name)));
            match wanted.next_if(|&job| set.name(job) == name) {
                Some(job) => {
                    let key = (std::ptr::from_ref(set.schedule(job)), set.settings(job).enabled);
                    let is_same =
                        schedule == *known.entry(key).or_insert_with(|| fingerprint(set, job));
                    if !(is_same && in_file) {
                        changed.push(job);
                    }
                    visit(job, is_same && schedule.is_some(), row)?;
                }
                None if in_file || schedule.is_some() => gone.push(name.to_owned()),
                None => {}
            }
        }
        changed.extend(wanted);
        Ok(Self { set: Arc::clone(set), changed, gone })
    }

    pub fn between(db: &Connection, set: &Arc<JobSet>) -> Result<Self> {
        Self::compare(db, set, |_, _, _| Ok(()))
    }

    pub fn size(&self) -> usize {
        self.changed.len() + self.gone.len()
    }

    /// Makes the stored jobs those of the file. A schedule that is new has missed nothing before
    /// `since`; one whose cursor has been saved already keeps it.
    pub fn apply(&self, db: &Connection, since: Time) -> Result<()> {
        let mut upsert = db.prepare(
            "INSERT INTO jobs (name, in_file, schedule, cursor) VALUES (?1, 1, ?2, ?3)
             ON CONFLICT DO UPDATE SET
                 in_file = 1, schedule = ?2, cursor = iif(schedule = ?2, cursor, ?3)",
        )?;
        for &job in &self.changed {
            let schedule = fingerprint(&self.set, job).map(Bits);
            upsert.execute(params![self.set.name(job), schedule, Micros(since)])?;
        }
        for name in &self.gone {
            // A running daemon forgets the pause of a job that leaves; a later one must not bring it back.
            db.prepare_cached(
                "UPDATE jobs SET in_file = 0, schedule = NULL, cursor = NULL,
                     memory = json_remove(memory, '$.pause')
                 WHERE name = ?",
            )?
            .execute([name])?;
            retention::forget_if_gone(db, name)?;
        }
        Ok(())
    }
}

fn fingerprint(set: &JobSet, job: JobIndex) -> Option<u64> {
    set.settings(job).enabled.then(|| set.schedule(job).fingerprint())
}

/// What a daemon finds in the database as it starts.
#[derive(Default)]
pub(super) struct LoadedState {
    pub recollection: Recollection,
    /// `None` if nothing could be read.
    pub difference: Option<JobDiff>,
    pub runs: RunTracker,
    /// The ends of unfinished runs whose jobs have left the file.
    pub writes: PendingWrites,
}

pub(super) fn load(db: &Connection, set: &Arc<JobSet>, now: Time) -> Result<LoadedState> {
    let mut loaded = LoadedState::default();
    let Recollection { cursors, memories, next_run, .. } = &mut loaded.recollection;
    let difference = JobDiff::compare(db, set, |job, cursor_holds, row| {
        if cursor_holds {
            cursors.resize(set.len(), None);
            cursors[job.as_usize()] = row.get::<_, Option<Micros>>(3)?.map(|cursor| cursor.0);
        }
        memories.extend(row.get::<_, Option<_>>(4)?.map(|memory| (job, memory)));
        Ok(())
    })?;
    loaded.difference = Some(difference);
    let highest: RunId = db.query_row(
        "SELECT max(ifnull((SELECT max(run) FROM history WHERE run IS NOT NULL), 0),
                    ifnull((SELECT max(run) FROM active), 0))",
        [],
        |row| row.get(0),
    )?;
    *next_run = highest.0.saturating_add(1);

    let mut select = db.prepare("SELECT * FROM active ORDER BY run")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        loaded.unfinished(set, row, now)?;
    }
    Ok(loaded)
}

impl LoadedState {
    fn unfinished(&mut self, set: &JobSet, row: &Row, now: Time) -> Result<()> {
        let entry = entry::read_active(row)?;
        let (EntryKind::Waiting(attempt) | EntryKind::Running(attempt)) = entry.kind else {
            return Ok(());
        };
        let Some(job) = set.index_of(&entry.job) else {
            self.writes.close_run(attempt.run);
            let end = PastEnding::new(Outcome::Lost, &Ending::default());
            let kind = EntryKind::Finished { attempt, end };
            self.writes.entries.push(HistoryEntry { time: now, kind, ..entry });
            return Ok(());
        };
        let boot: Option<String> = row.get("boot")?;
        let process = match boot.is_some() && boot.as_deref() == ProcessIdentity::this_boot() {
            true => Some((row.get("pid")?, row.get::<_, Bits>("start_ticks")?.0)),
            false => None,
        };
        if let Some(started) = attempt.started {
            self.runs.starts.insert(attempt.run, (started, attempt.worker));
        }
        self.recollection.survivors.push(Survivor {
            job,
            run: attempt.run,
            due: entry.due,
            attempt: attempt.number,
            cause: attempt.cause,
            started: attempt.started,
            process,
        });
        Ok(())
    }
}

/// Copies the cursors and memories that can still be read from a damaged database: they decide
/// what runs, while history only tells.
pub(super) fn salvage(damaged: &Connection, db: &Connection) -> Result<()> {
    let mut insert = db.prepare(
        "INSERT OR IGNORE INTO jobs (name, in_file, schedule, cursor, memory)
         VALUES (?, 1, ?, ?, ?)",
    )?;
    let mut select = damaged.prepare("SELECT name, schedule, cursor, memory FROM jobs")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let job: (String, Option<Bits>, Option<Micros>, Option<crate::event::JobMemory>) =
            row.try_into()?;
        insert.execute(job)?;
    }
    Ok(())
}
