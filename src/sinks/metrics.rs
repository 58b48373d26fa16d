//! Counts of what happened, kept so that a scrape never holds up the thread that counts.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use strum::VariantArray;

use crate::event::{Event, EventKind};
use crate::job::{Job, JobSet, Outcome};

/// In seconds, from a start that is on time to a long wait for a worker.
const LATENESS_BUCKETS: [f64; 12] =
    [0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0];
const DURATION_BUCKETS: [f64; 12] =
    [0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 10_800.0, 43_200.0];

/// Counters with one label, which has few values.
pub type CountsBy = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Debug, Default)]
pub struct Metrics {
    /// Locked only to copy or replace the pointer.
    table: Mutex<Arc<CountsTable>>,
    pub reloads: Counter,
    pub reload_failures: Counter,
    pub degraded: CountsBy,
    pub dropped: CountsBy,
}

/// The counts of one version of the job file. The next version shares them, by name.
#[derive(Debug, Default)]
pub struct CountsTable {
    set: Arc<JobSet>,
    /// By job index; empty until something happens to the job.
    jobs: Vec<OnceLock<Arc<JobCounts>>>,
    /// By pool index.
    pub pools: Vec<Arc<PoolCounts>>,
}

#[derive(Debug, Default)]
pub struct JobCounts {
    runs: [Counter; Outcome::VARIANTS.len()],
    pub retries: Counter,
    pub skipped: Counter,
    pub missed: Counter,
    pub last_duration: Gauge<f64, AtomicU64>,
}

/// Histograms are by pool: by job, they would be thirty more series for each.
#[derive(Debug)]
pub struct PoolCounts {
    /// `None` for the main pool.
    pub name: Option<String>,
    pub lateness: Histogram,
    pub duration: Histogram,
}

impl Metrics {
    pub fn table(&self) -> Arc<CountsTable> {
        Arc::clone(&self.lock())
    }

    pub fn accept(&self, event: &Event) {
        match &event.kind {
            EventKind::Ready { jobs, .. } => self.adopt(jobs),
            EventKind::Reloaded { jobs, .. } => {
                self.adopt(jobs);
                self.reloads.inc();
            }
            EventKind::ReloadFailed { .. } => _ = self.reload_failures.inc(),
            EventKind::Degraded { part, .. } => {
                self.degraded.get_or_create(&[("part", part)]).inc();
            }
            EventKind::Dropped { what, count } => {
                self.dropped.get_or_create(&[("what", what)]).inc_by(*count);
            }
            kind => _ = self.table().count(kind),
        }
    }

    /// Makes `set` the jobs that are counted.
    fn adopt(&self, set: &Arc<JobSet>) {
        let table = Arc::new(self.table().carried_over_to(set));
        *self.lock() = table;
    }

    fn lock(&self) -> MutexGuard<'_, Arc<CountsTable>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CountsTable {
    /// Every job's name, with its counts if it has any.
    pub fn jobs(&self) -> impl Iterator<Item = (&str, Option<&JobCounts>)> {
        let jobs = self.set.indices().zip(&self.jobs);
        jobs.map(|(index, counts)| (self.set.name(index), counts.get().map(Arc::as_ref)))
    }

    /// `None` if there is nothing to count, or a reload has taken the job away.
    fn count(&self, event: &EventKind) -> Option<()> {
        match event {
            EventKind::Started { attempt, late, .. } => {
                self.pool(attempt.job.pool())?.lateness.observe(late.as_secs_f64());
            }
            EventKind::Finished { attempt, outcome, ending, retry_in } => {
                let (job, seconds) = (self.job(&attempt.job)?, ending.duration.as_secs_f64());
                if retry_in.is_some() { &job.retries } else { job.runs(*outcome) }.inc();
                job.last_duration.set(seconds);
                self.pool(attempt.job.pool())?.duration.observe(seconds);
            }
            EventKind::RetryDropped { attempt, outcome, .. } => {
                self.job(&attempt.job)?.runs(*outcome).inc();
            }
            EventKind::Skipped { job, .. } => _ = self.job(job)?.skipped.inc(),
            EventKind::Missed { job, count, .. } => _ = self.job(job)?.missed.inc_by(*count),
            _ => return None,
        }
        Some(())
    }

    fn job(&self, job: &Job) -> Option<&JobCounts> {
        // A run that began before a reload still has its place in the old file.
        let is_in_place =
            job.index().as_usize() < self.set.len() && self.set.name(job.index()) == job.name();
        let index = if is_in_place { job.index() } else { self.set.index_of(job.name())? };
        Some(self.jobs[index.as_usize()].get_or_init(Arc::default))
    }

    fn pool(&self, name: Option<&str>) -> Option<&Arc<PoolCounts>> {
        self.pools.iter().find(|pool| pool.name.as_deref() == name)
    }

    fn carried_over_to(&self, set: &Arc<JobSet>) -> Self {
        let mut jobs = vec![OnceLock::new(); set.len()];
        for (index, counts) in self.set.indices().zip(&self.jobs) {
            if counts.get().is_some()
                && let Some(index) = set.index_of(self.set.name(index))
            {
                jobs[index.as_usize()] = counts.clone();
            }
        }
        let named = set.file().pools.iter().map(|pool| Some(pool.name.as_str()));
        let pools = [None].into_iter().chain(named).map(|name| {
            self.pool(name).cloned().unwrap_or_else(|| Arc::new(PoolCounts::new(name)))
        });
        Self { set: Arc::clone(set), jobs, pools: pools.collect() }
    }
}

impl JobCounts {
    /// Runs that ended so, after their last attempt.
    pub fn runs(&self, outcome: Outcome) -> &Counter {
        &self.runs[outcome as usize]
    }
}

impl PoolCounts {
    fn new(name: Option<&str>) -> Self {
        Self {
            name: name.map(str::to_owned),
            lateness: Histogram::new(LATENESS_BUCKETS),
            duration: Histogram::new(DURATION_BUCKETS),
        }
    }
}
