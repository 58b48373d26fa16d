//! Matching the stored jobs with those of the file: what is known of each, and which are new or gone.

use std::sync::Arc;

use rusqlite::{Connection, Result, Row, params};

use super::column::{Bits, Json, Micros};
use super::entry;
use super::retention;
use crate::job::{JobIndex, JobSet, RunId, Scope};
use crate::policy::{JobState, StateV1};
use crate::schedule::Time;
use crate::scheduler::RecoveredState;

const ALL_JOBS: &str = "SELECT * FROM jobs ORDER BY name";

/// The jobs of a daemon's file.
#[derive(Clone)]
pub struct StoredFile {
    pub jobs: Arc<JobSet>,
    /// The daemon is a node, so its cluster jobs have no cursor here.
    pub is_cluster: bool,
}

impl StoredFile {
    fn fingerprint(&self, job: JobIndex) -> Option<u64> {
        let settings = self.jobs.settings(job);
        let is_own = settings.enabled && !(self.is_cluster && settings.scope == Scope::Cluster);
        is_own.then(|| self.jobs.fingerprint(job))
    }
}

/// How the stored jobs differ from a file's.
pub(super) struct JobDiff {
    file: StoredFile,
    /// New, back again, switched on or off, or on another schedule.
    changed: Vec<JobIndex>,
    gone: Vec<String>,
}

impl JobDiff {
    /// Goes through the stored jobs. `visit` gets each row, with its job if the file has that.
    fn compare(
        db: &Connection,
        file: &StoredFile,
        mut visit: impl FnMut(Option<JobIndex>, &Row) -> Result<()>,
    ) -> Result<Self> {
        let (set, mut changed, mut gone) = (&file.jobs, Vec::new(), Vec::new());
        // The table is in the order of names, so one walk through both finds every match.
        let mut wanted = set.by_name().iter().copied().peekable();
        let mut select = db.prepare(ALL_JOBS)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let (name, in_file) = (row.get_ref(0)?.as_str()?, row.get::<_, bool>(1)?);
            changed.extend(std::iter::from_fn(|| wanted.next_if(|&job| set.name(job) < name)));
            let job = wanted.next_if(|&job| set.name(job) == name);
            match job {
                Some(job) if !in_file || place(row)?.0 != file.fingerprint(job) => {
                    changed.push(job)
                }
                None if in_file && !set.file().is_partial => gone.push(name.to_owned()),
                _ => {}
            }
            visit(job, row)?;
        }
        changed.extend(wanted);
        Ok(Self { file: file.clone(), changed, gone })
    }

    pub fn between(db: &Connection, file: &StoredFile) -> Result<Self> {
        Self::compare(db, file, |_, _| Ok(()))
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
            let schedule = self.file.fingerprint(job).map(Bits);
            upsert.execute(params![self.file.jobs.name(job), schedule, Micros(since)])?;
        }
        for name in &self.gone {
            db.prepare_cached("UPDATE jobs SET in_file = 0 WHERE name = ?")?.execute([name])?;
            retention::forget_if_gone(db, name)?;
        }
        Ok(())
    }
}

pub(super) fn save(db: &Connection, job: &str, state: &JobState) -> Result<()> {
    let (schedule, cursor) = (state.schedule.map(Bits), state.cursor.map(Micros));
    db.prepare_cached(
        "INSERT INTO jobs (name, schedule, cursor, state) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT DO UPDATE SET schedule = ?2, cursor = ?3, state = ?4",
    )?
    .execute(params![job, schedule, cursor, (!state.is_idle()).then_some(Json(state))])?;
    if state.schedule.is_none() { retention::forget_if_gone(db, job) } else { Ok(()) }
}

/// What a daemon finds in the database as it starts, and how that differs from its file.
pub(super) fn load(db: &Connection, file: &StoredFile) -> Result<(RecoveredState, JobDiff)> {
    let (mut past, version) = (RecoveredState::default(), version(db)?);
    let difference = JobDiff::compare(db, file, |job, row| {
        let (schedule, cursor) = place(row)?;
        match (job, read_state(row, version)?) {
            (Some(job), Some(state)) => past.states.push((job, state)),
            (Some(job), None) if schedule.is_some() && schedule == file.fingerprint(job) => {
                past.cursors.resize(file.jobs.len(), None);
                past.cursors[job.as_usize()] = cursor;
            }
            (Some(_), None) => {}
            (None, state) => {
                let state = state.or_else(|| Some(JobState::idle(schedule?, cursor?)));
                if let Some(state) = state.filter(JobState::is_worth_keeping_absent) {
                    past.absent.insert(row.get(0)?, state);
                }
            }
        }
        Ok(())
    })?;
    let highest: RunId = db.query_row(
        "SELECT max(ifnull((SELECT max(run) FROM history WHERE run IS NOT NULL), 0),
                    ifnull((SELECT max(run) FROM active), 0))",
        [],
        |row| row.get(0),
    )?;
    past.next_run = highest.0.saturating_add(1);
    let mut select = db.prepare("SELECT * FROM active ORDER BY run")?;
    past.unfinished = select.query_map([], entry::read_active)?.collect::<Result<_>>()?;
    Ok((past, difference))
}

/// Copies the states that can be read from `source`, which is of any version and may be damaged: they
/// decide what runs, while history only tells. Copying a database to itself migrates them.
pub(super) fn copy_states(source: &Connection, db: &Connection) -> Result<()> {
    let (mut select, version) = (source.prepare(ALL_JOBS)?, version(source)?);
    let mut rows = select.query([])?;
    let mut add = db.prepare(
        "INSERT OR IGNORE INTO jobs (name, in_file, schedule, cursor) VALUES (?, 1, ?, ?)",
    )?;
    let mut states = Vec::new();
    let mut read_all = || {
        while let Some(row) = rows.next()? {
            let (name, (schedule, cursor)) = (row.get::<_, String>(0)?, place(row)?);
            add.execute(params![name, schedule.map(Bits), cursor.map(Micros)])?;
            states.extend(read_state(row, version)?.map(|state| (name, state)));
        }
        Ok(())
    };
    let read = read_all();
    states.iter().try_for_each(|(name, state)| save(db, name, state)).and(read)
}

pub(super) fn version(db: &Connection) -> Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// A row's schedule and cursor.
fn place(row: &Row) -> Result<(Option<u64>, Option<Time>)> {
    Ok((
        row.get::<_, Option<Bits>>(2)?.map(|it| it.0),
        row.get::<_, Option<Micros>>(3)?.map(|it| it.0),
    ))
}

/// `None` for an idle job.
pub(super) fn read_state(row: &Row, version: u32) -> Result<Option<JobState>> {
    if version > 1 {
        return Ok(row.get::<_, Option<Json<_>>>(4)?.map(|state| state.0));
    }
    let ((schedule, cursor), memory) = (place(row)?, row.get::<_, Option<Json<_>>>(4)?);
    Ok(memory.map(|memory| StateV1::of_host(schedule, cursor, memory.0).into()))
}
