//! The main pool's size: its core, from the workload, and its growth beyond that while runs wait.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{TaskKey, Workload};

use super::pools::Pool;
use super::protocol::Decision;
use super::sizing::Sizing;
use super::timers::Timer;
use super::workload::{Evidence, WorkloadStats};
use crate::event::{EventKind, PoolSize, ResizeReason};
use crate::job::{Ending, JobIndex, JobSet};
use crate::policy::Usage;
use crate::schedule::Time;

/// A run that has held its worker this long is no short job, and stops counting against the core.
/// Runs that have waited this long make the pool grow.
const LONG_RUN: Duration = Duration::from_millis(40);
/// While no worker comes free, the pool doubles this often.
const GROWTH_STEP: Duration = Duration::from_millis(8);
/// Short runs that mostly wait may go in such numbers that they keep the CPUs this busy. The rest is
/// for starting them, and for other jobs.
const BUSY_CPUS: f64 = 0.5;
/// The most that the pool grows by, for that reason, in one step.
const MAX_GROWTH: f64 = 16.0;
/// Workers above the core size retire when they have been idle this long.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub struct MainPool {
    pub size: PoolSize,
    /// How many workers the jobs declared `cpu` may hold together.
    pub cpu_limit: u32,
    sizing: Sizing,
    stats: WorkloadStats,
    /// What each measured job counts for in `stats`.
    evidence: FxHashMap<JobIndex, Evidence>,
    /// Set while runs wait for a worker.
    demand: Option<Demand>,
    /// The largest size reported since the pool was last within its core.
    grown_to: Option<u32>,
    is_growth_timer_set: bool,
    shrink_timer: Option<TaskKey>,
}

#[derive(Clone, Copy)]
struct Demand {
    /// Since when the times of finished runs have been added up, and their sums.
    since: Duration,
    cpu: Duration,
    wall: Duration,
    /// The size at which runs like those would keep the CPUs busy.
    workers: u32,
}

impl MainPool {
    pub fn new(sizing: Sizing, jobs: &JobSet) -> Self {
        Self {
            size: sizing.size(jobs.file(), Workload::IoBound),
            cpu_limit: sizing.cpu_limit(jobs.file()),
            sizing,
            stats: WorkloadStats::default(),
            evidence: FxHashMap::default(),
            demand: None,
            grown_to: None,
            is_growth_timer_set: false,
            shrink_timer: None,
        }
    }

    /// Counts every job afresh, at start-up and after a reload.
    pub fn survey(
        &mut self,
        jobs: &Arc<JobSet>,
        usage: impl Fn(JobIndex) -> Option<Usage>,
        now: Time,
    ) {
        self.cpu_limit = self.sizing.cpu_limit(jobs.file());
        self.evidence.clear();
        let evidence = jobs.indices().filter_map(|job| {
            let evidence = Evidence::of(jobs, job, usage(job).unwrap_or_default(), now)?;
            self.evidence.extend(evidence.load.map(|_| (job, evidence)));
            Some(evidence)
        });
        self.stats = evidence.collect();
    }

    /// Takes in a job's usage after one more attempt.
    pub fn measure(&mut self, jobs: &JobSet, job: JobIndex, usage: Usage, now: Time) {
        let known = self.evidence.get(&job).copied();
        if let Some(before) = known.or_else(|| Evidence::of(jobs, job, Usage::default(), now))
            && let Some(after) = before.updated(jobs, job, usage, now)
        {
            self.stats.replace(before, after);
            self.evidence.insert(job, after);
        }
    }

    /// Chooses the core size, and returns whether that changed it. With no reason, it is the first
    /// choice, which is not reported.
    pub fn resize(
        &mut self,
        jobs: &JobSet,
        reason: Option<ResizeReason>,
        decision: &mut Decision,
    ) -> bool {
        let size =
            self.sizing.size(jobs.file(), self.stats.workload(reason.map(|_| self.size.workload)));
        let before = std::mem::replace(&mut self.size, size);
        let is_changed = (before.workers, before.max_workers) != (size.workers, size.max_workers);
        if let Some(reason) = reason.filter(|_| is_changed) {
            decision.emit(EventKind::Resized { size, reason });
        }
        is_changed
    }

    pub fn note_demand(&mut self, are_runs_waiting: bool, now: Duration) {
        let new = Demand { since: now, cpu: Duration::ZERO, wall: Duration::ZERO, workers: 0 };
        self.demand = are_runs_waiting.then(|| self.demand.unwrap_or(new));
    }

    /// Takes in an attempt that has ended, while `busy` were going.
    pub fn note_end(&mut self, ending: &Ending, busy: u32, now: Duration) {
        let Some(demand) = &mut self.demand else { return };
        demand.cpu += ending.cpu;
        // A longer run may only have been waiting for a CPU, which must not lead to more runs.
        demand.wall += ending.duration.min(LONG_RUN);
        if now.saturating_sub(demand.since) >= LONG_RUN {
            let runs_per_cpu = demand.wall.div_duration_f64(demand.cpu);
            let wanted = runs_per_cpu * f64::from(self.sizing.cpus) * BUSY_CPUS;
            let workers = wanted.min(f64::from(busy) * MAX_GROWTH) as u32;
            *demand = Demand { since: now, cpu: Duration::ZERO, wall: Duration::ZERO, workers };
        }
    }

    /// How many runs the pool may have going now.
    pub fn limit(&self, pool: &Pool, now: Duration) -> u32 {
        let Some(long_ago) = now.checked_sub(LONG_RUN) else { return self.size.workers };
        let beside_long_runs = self.size.workers.saturating_add(pool.held_since(long_ago));
        // Waiting for each batch to prove long would take seconds to get through hundreds of runs.
        let is_stuck = pool.last_progress <= long_ago;
        let doubled = if is_stuck { 2 * pool.held_since(now - GROWTH_STEP) } else { 0 };
        let for_idle_cpus = self.demand.map_or(0, |demand| demand.workers);
        beside_long_runs.max(doubled).max(for_idle_cpus).min(self.size.max_workers)
    }

    /// Runs wait behind `limit`, which may rise with time.
    pub fn await_growth(&mut self, limit: u32, decision: &Decision) {
        if limit < self.size.max_workers && !std::mem::replace(&mut self.is_growth_timer_set, true)
        {
            decision.set_timer(GROWTH_STEP, Timer::Grow);
        }
    }

    pub fn on_growth_timer(&mut self) {
        self.is_growth_timer_set = false;
    }

    /// Reports new heights above the core size, and the return to it, but not each step between.
    pub fn report_growth(&mut self, busy_before: u32, busy: u32, decision: &mut Decision) {
        let core = self.size.workers;
        if busy > self.grown_to.unwrap_or(core) && busy > busy_before {
            self.grown_to = Some(busy);
            let size = PoolSize { workers: busy, ..self.size };
            decision.emit(EventKind::Resized { size, reason: ResizeReason::Waiting });
        }
        if busy > core {
            decision.timers.clear(self.shrink_timer.take());
        } else if self.grown_to.is_some() && self.shrink_timer.is_none() {
            self.shrink_timer = Some(decision.set_timer(KEEP_ALIVE, Timer::Shrink));
        }
    }

    pub fn on_shrink_timer(&mut self, decision: &mut Decision) {
        (self.shrink_timer, self.grown_to) = (None, None);
        decision.emit(EventKind::Resized { size: self.size, reason: ResizeReason::Idle });
    }
}
