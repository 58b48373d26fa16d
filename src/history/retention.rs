//! The rules of `[retention]`: deleting what is too many, too old or too large.
//!
//! Pruning follows writes, so an idle daemon is never woken for it. Each pass does a bounded amount
//! of work, so that a long backlog never holds up a record.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use crate::job::{Retention, RunId};
use crate::schedule::Time;

/// How many of a job's latest attempts stay, however old they are.
const SPARED_BY_AGE: u32 = 10;
/// How many entries one pass may delete for their age, and of one job for their number.
const AGE_STEP: u32 = 500;
pub const COUNT_STEP: u32 = 2000;
/// The longest time between two searches for old entries.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// A run, and the number of one of its attempts.
pub type AttemptId = (RunId, u32);

/// Attempts are counted apart from skips and misses, which therefore push no run out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryClass {
    Attempts,
    SkipsAndMisses,
}

pub struct EntryKey {
    pub id: i64,
    pub attempt: AttemptId,
}

#[derive(Clone)]
pub struct OldEntry {
    pub job: String,
    pub id: i64,
    pub time: Time,
}

/// What the rules may spare of a job.
#[derive(Default)]
pub struct Protected {
    /// Its last success and its last failure.
    pub last_results: Vec<EntryKey>,
    /// Its latest finished attempts, newest first.
    pub latest: Vec<EntryKey>,
    /// Its newest attempt that has output, which may still be running.
    pub latest_output: Option<AttemptId>,
}

/// The queries of retention, within one transaction that no other pruner runs beside.
///
/// Sizes of output include [`Piece::OVERHEAD`](super::Piece::OVERHEAD).
pub trait Prunable {
    type Error;

    /// How far below `max_output` to prune at most, so that the next writes need not measure again.
    const OUTPUT_SLACK: i64;

    /// The ids of the job's oldest entries beyond its latest `kept`, up to [`COUNT_STEP`] of them.
    fn excess(&mut self, job: &str, class: EntryClass, kept: u32) -> Result<Vec<i64>, Self::Error>;

    /// Entries of any job from before `cutoff`, in an order that can be continued `after` one.
    fn older_than(
        &mut self,
        cutoff: Time,
        after: Option<&OldEntry>,
        limit: u32,
    ) -> Result<Vec<OldEntry>, Self::Error>;

    /// With up to `latest` of its latest attempts. `None` if the job has left the file.
    fn protected(&mut self, job: &str, latest: u32) -> Result<Option<Protected>, Self::Error>;

    /// Deletes entries together with their output.
    fn delete_entries(&mut self, job: &str, ids: &[i64]) -> Result<(), Self::Error>;

    /// The size of each job's output.
    fn output_sizes(&mut self) -> Result<Vec<(i64, String)>, Self::Error>;

    /// The job's next attempts that have output, with its size.
    fn output_after(
        &mut self,
        job: &str,
        after: AttemptId,
        limit: u32,
    ) -> Result<Vec<(AttemptId, i64)>, Self::Error>;

    /// Deletes attempts' output and leaves its length in their entries, so that they do not seem to
    /// have been silent.
    fn delete_output(&mut self, job: &str, attempts: &[AttemptId]) -> Result<(), Self::Error>;
}

/// What has been written since the last pass.
#[derive(Default)]
pub struct Written {
    /// The jobs whose entries are to be counted.
    pub jobs: BTreeSet<String>,
    pub has_entries: bool,
    pub output_bytes: i64,
}

impl Written {
    pub fn add(&mut self, more: Self) {
        self.jobs.extend(more.jobs);
        self.has_entries |= more.has_entries;
        self.output_bytes += more.output_bytes;
    }
}

/// Where pruning has got to. Replace it after a pass that was not committed.
#[derive(Default)]
pub struct Pruner {
    /// The limits that the other fields hold for.
    retention: Retention,
    /// The search for old entries goes on after this one.
    swept: Option<OldEntry>,
    /// When the next search may begin; `None` for at once.
    next_sweep: Option<Instant>,
    /// How much output may be written before all of it is measured again.
    output_room: i64,
}

impl Pruner {
    /// Whether a pass would do anything. One that stopped short of a limit leaves the next due.
    pub fn is_due(&self, retention: Retention, written: &Written) -> bool {
        retention != self.retention
            || !written.jobs.is_empty()
            || self.is_sweep_due(written)
            || written.output_bytes > self.output_room
    }

    pub fn prune<D: Prunable>(
        &mut self,
        db: &mut D,
        retention: Retention,
        written: &Written,
        now: Time,
    ) -> Result<(), D::Error> {
        if retention != self.retention {
            *self = Self { retention, ..Self::default() };
        }
        written.jobs.iter().try_for_each(|job| self.by_count(db, job))?;
        if self.is_sweep_due(written) {
            self.by_age(db, now)?;
        }
        self.output_room -= written.output_bytes;
        if self.output_room < 0 {
            self.by_size(db, written.output_bytes.max(0))?;
        }
        Ok(())
    }

    fn is_sweep_due(&self, written: &Written) -> bool {
        self.swept.is_some()
            || (written.has_entries && self.next_sweep.is_none_or(|next| next <= Instant::now()))
    }

    fn by_count<D: Prunable>(&self, db: &mut D, job: &str) -> Result<(), D::Error> {
        for class in [EntryClass::Attempts, EntryClass::SkipsAndMisses] {
            let ids = db.excess(job, class, self.retention.runs_per_job.max(1))?;
            if !ids.is_empty() {
                delete_unless_protected(db, job, ids, 0)?;
            }
        }
        Ok(())
    }

    fn by_age<D: Prunable>(&mut self, db: &mut D, now: Time) -> Result<(), D::Error> {
        let max_age = self.retention.max_age;
        let age = chrono::TimeDelta::from_std(max_age).ok();
        let cutoff = age.and_then(|age| now.checked_sub_signed(age)).unwrap_or(Time::MIN_UTC);
        let old = db.older_than(cutoff.max(Time::UNIX_EPOCH), self.swept.as_ref(), AGE_STEP)?;
        let mut by_job: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        old.iter().for_each(|entry| by_job.entry(&entry.job).or_default().push(entry.id));
        for (job, ids) in by_job {
            delete_unless_protected(db, job, ids, SPARED_BY_AGE)?;
        }
        self.swept = old.get(AGE_STEP as usize - 1).cloned();
        self.next_sweep = Some(Instant::now() + (max_age / 10).min(SWEEP_INTERVAL));
        Ok(())
    }

    /// Takes from whichever job has the most, oldest first, so that a chatty job costs the quiet
    /// ones nothing.
    fn by_size<D: Prunable>(&mut self, db: &mut D, growth: i64) -> Result<(), D::Error> {
        let limit = i64::try_from(self.retention.output_bytes).unwrap_or(i64::MAX);
        let slack = (limit / 16).min(D::OUTPUT_SLACK);
        let mut sizes = BinaryHeap::from(db.output_sizes()?);
        let mut total: i64 = sizes.iter().map(|(bytes, _)| bytes).sum();
        let goal = if total > limit { limit - slack } else { total };
        // After the limit was lowered there may be much to do; later passes go on with it.
        let goal = goal.max(total - growth - 4 * D::OUTPUT_SLACK);
        let mut evictions: BTreeMap<String, Eviction> = BTreeMap::new();
        while total > goal
            && let Some((bytes, job)) = sizes.pop()
        {
            if let Some(freed) = evictions.entry(job.clone()).or_default().choose(db, &job)? {
                total -= freed;
                sizes.push((bytes - freed, job));
            }
        }
        evictions.iter().try_for_each(|(job, it)| db.delete_output(job, &it.chosen))?;
        // Other nodes of a cluster write too, so the total is never trusted for long.
        let is_all_protected = total > goal;
        self.output_room = if is_all_protected { slack } else { (limit - total).min(limit / 16) };
        Ok(())
    }
}

fn delete_unless_protected<D: Prunable>(
    db: &mut D,
    job: &str,
    mut ids: Vec<i64>,
    latest: u32,
) -> Result<(), D::Error> {
    let Protected { last_results, latest, .. } = db.protected(job, latest)?.unwrap_or_default();
    ids.retain(|&id| last_results.iter().chain(&latest).all(|spared| spared.id != id));
    if ids.is_empty() { Ok(()) } else { db.delete_entries(job, &ids) }
}

/// The choice of one job's attempts whose output is to go.
#[derive(Default)]
struct Eviction {
    /// `None` until it has been looked up.
    spared: Option<Vec<AttemptId>>,
    candidates: VecDeque<(AttemptId, i64)>,
    last_seen: Option<AttemptId>,
    chosen: Vec<AttemptId>,
}

impl Eviction {
    /// Chooses the oldest attempt that is not spared, and returns the size of its output.
    fn choose<D: Prunable>(&mut self, db: &mut D, job: &str) -> Result<Option<i64>, D::Error> {
        let spared = match &mut self.spared {
            Some(spared) => spared,
            unknown => {
                let it = db.protected(job, 1)?.unwrap_or_default();
                let ended = it.last_results.iter().chain(&it.latest).map(|key| key.attempt);
                unknown.insert(ended.chain(it.latest_output).collect())
            }
        };
        loop {
            if self.candidates.is_empty() {
                // Pages grow, so that thousands of small attempts cost only a few queries.
                let limit = (self.chosen.len() as u32).max(8);
                let after = self.last_seen.unwrap_or((RunId(0), 0));
                self.candidates = db.output_after(job, after, limit)?.into();
            }
            let Some((attempt, bytes)) = self.candidates.pop_front() else { return Ok(None) };
            self.last_seen = Some(attempt);
            if !spared.contains(&attempt) {
                self.chosen.push(attempt);
                return Ok(Some(bytes));
            }
        }
    }
}
