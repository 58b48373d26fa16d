//! The jobs of one file, packed so that a hundred thousand of them stay small.

use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CatchUp, Command, FileSettings, PoolIndex, Settings};
use crate::schedule::{Schedule, Zone};

/// A job's position in its file, which is also its sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobIndex(pub u32);

impl JobIndex {
    pub fn as_usize(self) -> usize {
        self.0 as usize
    }
}

/// Where a job's parts are. Its name starts where the previous job's command ends.
#[derive(Clone)]
struct JobLayout {
    name_end: u32,
    command_end: u32,
    schedule: u32,
    settings: u32,
    is_argv: bool,
}

/// Every job of a file, in the file's order.
#[derive(Clone, Default)]
pub struct JobSet {
    file: FileSettings,
    text: String,
    entries: Vec<JobLayout>,
    schedules: Vec<Schedule>,
    /// Of each of the schedules.
    fingerprints: Vec<u64>,
    settings: Vec<Settings>,
    by_name: OnceLock<Vec<JobIndex>>,
}

impl JobSet {
    /// Stands in for jobs that have left the file, with their last definitions where those are known.
    pub fn of_absent<'a>(jobs: impl IntoIterator<Item = (&'a str, Option<&'a Job>)>) -> Arc<Self> {
        let mut builder = JobSetBuilder::default();
        for (name, last) in jobs {
            let settings =
                last.map_or_else(|| Settings::new(Zone::utc()), |job| job.settings().clone());
            let settings = Settings { enabled: false, pool: PoolIndex::MAIN, ..settings };
            builder.push(name, Command::Argv(""), &Schedule::Manual, &settings);
        }
        builder.build(FileSettings::default())
    }

    /// The job of this name, or a blank one, with a change to its settings.
    pub fn variant_of(self: &Arc<Self>, name: &str, change: impl FnOnce(&mut Settings)) -> Job {
        let job = match self.index_of(name) {
            Some(index) => self.job(index),
            None => Self::of_absent([(name, None)]).job(JobIndex(0)),
        };
        let mut settings = job.settings().clone();
        change(&mut settings);
        if settings == *job.settings() && Arc::ptr_eq(self, &job.set) {
            return job;
        }
        let mut builder = JobSetBuilder::default();
        builder.push(name, job.command(), job.schedule(), &settings);
        builder.build(self.file.clone()).job(JobIndex(0))
    }

    pub fn file(&self) -> &FileSettings {
        &self.file
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn indices(&self) -> impl ExactSizeIterator<Item = JobIndex> + use<> {
        (0..self.entries.len() as u32).map(JobIndex)
    }

    pub fn iter(self: &Arc<Self>) -> impl ExactSizeIterator<Item = Job> {
        self.indices().map(|index| self.job(index))
    }

    pub fn job(self: &Arc<Self>, index: JobIndex) -> Job {
        Job { set: Arc::clone(self), index }
    }

    /// Every job, in the order of their names' bytes.
    pub fn by_name(&self) -> &[JobIndex] {
        self.by_name.get_or_init(|| {
            let mut indices: Vec<JobIndex> = self.indices().collect();
            indices.sort_by_cached_key(|&index| self.name(index));
            indices
        })
    }

    pub fn index_of(&self, name: &str) -> Option<JobIndex> {
        let sorted = self.by_name();
        sorted.binary_search_by_key(&name, |&index| self.name(index)).ok().map(|at| sorted[at])
    }

    pub fn name(&self, index: JobIndex) -> &str {
        let before = index.as_usize().checked_sub(1);
        let start = before.map_or(0, |before| self.entries[before].command_end);
        &self.text[start as usize..self.entries[index.as_usize()].name_end as usize]
    }

    pub fn command(&self, index: JobIndex) -> Command<'_> {
        let entry = &self.entries[index.as_usize()];
        let text = &self.text[entry.name_end as usize..entry.command_end as usize];
        Command::from_parts(text, entry.is_argv)
    }

    pub fn schedule(&self, index: JobIndex) -> &Schedule {
        &self.schedules[self.entries[index.as_usize()].schedule as usize]
    }

    /// See [`Schedule::fingerprint`].
    pub fn fingerprint(&self, index: JobIndex) -> u64 {
        self.fingerprints[self.entries[index.as_usize()].schedule as usize]
    }

    pub fn settings(&self, index: JobIndex) -> &Settings {
        &self.settings[self.entries[index.as_usize()].settings as usize]
    }

    /// Each zone that a job is in, once.
    pub fn zones(&self) -> FxHashSet<&Zone> {
        self.settings.iter().map(|settings| &settings.zone).collect()
    }

    /// The same jobs in their zones as the system has them now; `None` if no zone has changed.
    pub fn with_updated_zones(&self) -> Option<Arc<Self>> {
        let updated = |zone: &Zone| Some((zone.clone(), zone.updated()?));
        let updates: FxHashMap<Zone, Zone> = self.zones().into_iter().filter_map(updated).collect();
        if updates.is_empty() {
            return None;
        }
        let replace = |zone: &Zone| updates.get(zone).cloned();
        let mut jobs = self.clone();
        jobs.schedules.iter_mut().for_each(|schedule| *schedule = schedule.with_zone(replace));
        jobs.fingerprints = jobs.schedules.iter().map(Schedule::fingerprint).collect();
        for settings in &mut jobs.settings {
            settings.zone = replace(&settings.zone).unwrap_or_else(|| settings.zone.clone());
        }
        Some(Arc::new(jobs))
    }
}

impl fmt::Debug for JobSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} jobs", self.len())
    }
}

/// One job: a cheap handle that keeps its definition alive across a reload.
#[derive(Clone)]
pub struct Job {
    set: Arc<JobSet>,
    index: JobIndex,
}

impl Job {
    /// The file that it is from.
    pub fn set(&self) -> &JobSet {
        &self.set
    }

    pub fn index(&self) -> JobIndex {
        self.index
    }

    pub fn name(&self) -> &str {
        self.set.name(self.index)
    }

    pub fn command(&self) -> Command<'_> {
        self.set.command(self.index)
    }

    pub fn schedule(&self) -> &Schedule {
        self.set.schedule(self.index)
    }

    pub fn settings(&self) -> &Settings {
        self.set.settings(self.index)
    }

    /// The name of the job's pool; `None` for the main one.
    pub fn pool(&self) -> Option<&str> {
        self.set.file.pool(self.settings().pool).map(|pool| pool.name.as_str())
    }

    pub fn fingerprint(&self) -> u64 {
        self.set.fingerprint(self.index)
    }

    /// Whether a restart could start one of its instants again, unless a claim is on disk.
    pub fn is_replayable(&self) -> bool {
        self.schedule().calendar().is_some_and(|calendar| {
            calendar.is_single_instant() || self.settings().catch_up != CatchUp::None
        })
    }
}

/// Only the name: commands and environments hold secrets.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

impl serde::Serialize for Job {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Collects jobs, keeping one copy of each distinct schedule and of equal settings.
#[derive(Default)]
pub struct JobSetBuilder {
    set: JobSet,
    schedules: FxHashMap<Schedule, u32>,
    settings: FxHashMap<Settings, u32>,
}

impl JobSetBuilder {
    /// Adds a job. The caller keeps names unique, and all text together under 4 GiB.
    pub fn push(&mut self, name: &str, command: Command, schedule: &Schedule, settings: &Settings) {
        let text = &mut self.set.text;
        text.push_str(name);
        let name_end = text.len() as u32;
        text.push_str(command.text());
        self.set.entries.push(JobLayout {
            name_end,
            command_end: text.len() as u32,
            schedule: intern(&mut self.schedules, schedule),
            settings: intern(&mut self.settings, settings),
            is_argv: command.is_argv(),
        });
    }

    pub fn build(mut self, file: FileSettings) -> Arc<JobSet> {
        self.set.text.shrink_to_fit();
        self.set.entries.shrink_to_fit();
        let (schedules, settings) = (in_order(self.schedules), in_order(self.settings));
        let fingerprints = schedules.iter().map(Schedule::fingerprint).collect();
        Arc::new(JobSet { file, schedules, fingerprints, settings, ..self.set })
    }
}

fn intern<T: Clone + Eq + Hash>(known: &mut FxHashMap<T, u32>, value: &T) -> u32 {
    known.get(value).copied().unwrap_or_else(|| {
        let number = known.len() as u32;
        known.insert(value.clone(), number);
        number
    })
}

fn in_order<T>(known: FxHashMap<T, u32>) -> Vec<T> {
    let mut numbered: Vec<(T, u32)> = known.into_iter().collect();
    numbered.sort_by_cached_key(|(_, number)| *number);
    let mut values: Vec<T> = numbered.into_iter().map(|(value, _)| value).collect();
    values.shrink_to_fit();
    values
}
