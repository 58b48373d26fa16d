//! Whether the work is CPU-bound or IO-bound, from what jobs declare and what their runs show.

use std::time::Duration;

use taskpool::Workload;

use super::Policy;
use crate::event::{EventKind, ResizeReason, Usage};
use crate::job::{Ending, JobIndex, JobSet, PoolIndex};
use crate::schedule::{Schedule, Time};

/// What is left of the earlier attempts' weight after each new one.
const FADING: f64 = 0.9;

/// The CPU share must get this far past one half to change a choice, so that it does not flap.
const HYSTERESIS: f64 = 0.1;

/// A job that has not run counts for at least this much of a worker, or a few quick health checks
/// would outvote a backup that is still going.
const LEAST_UNMEASURED_LOAD: f64 = 0.01;

/// A few blinks show only what it costs to start a program, so a job's CPU share counts once it
/// has run for this long, or this often.
const TELLING_SECONDS: f64 = 0.05;
const TELLING_ATTEMPTS: u64 = 10;

/// A run that loses its CPU this often was competing for one.
const CROWDED: Duration = Duration::from_millis(20);

/// Stands in for the period of a job that has none.
const RARELY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Declared,
    Measured,
    /// Neither, so it counts as IO-bound.
    Assumed,
}

/// What one job says about the workload.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub basis: Basis,
    /// From 0, only waiting, to 1, only computing.
    pub cpu_share: f64,
    /// The share of one worker's time that it takes, once measured.
    pub load: Option<f64>,
    /// Seconds from one due instant to the next, once it has been needed.
    interval: Option<f64>,
}

impl Evidence {
    /// `None` for a job that never takes a worker of the main pool.
    pub fn of(jobs: &JobSet, job: JobIndex, usage: Usage, now: Time) -> Option<Self> {
        Self::with_interval(jobs, job, usage, || interval(jobs.schedule(job), now))
    }

    fn with_interval(
        jobs: &JobSet,
        job: JobIndex,
        usage: Usage,
        interval: impl FnOnce() -> f64,
    ) -> Option<Self> {
        let settings = jobs.settings(job);
        if !settings.enabled || settings.pool != PoolIndex::MAIN {
            return None;
        }
        let is_measured = usage.unhindered > 0.0;
        let is_telling =
            is_measured && (usage.wall >= TELLING_SECONDS || usage.attempts >= TELLING_ATTEMPTS);
        let (basis, cpu_share) = match settings.workload {
            Some(Workload::CpuBound) => (Basis::Declared, 1.0),
            Some(Workload::IoBound) => (Basis::Declared, 0.0),
            None if is_telling => (Basis::Measured, (usage.cpu / usage.unhindered).min(1.0)),
            None => (Basis::Assumed, 0.0),
        };
        let interval = is_measured.then(interval);
        let load = interval.map(|interval| (usage.wall / usage.weight / interval).min(1.0));
        Some(Self { basis, cpu_share, load, interval })
    }
}

fn interval(schedule: &Schedule, now: Time) -> f64 {
    let interval = match schedule {
        Schedule::Calendar(calendar) => {
            let instants: Vec<Time> = calendar.instants_after(now).take(8).collect();
            match instants[..] {
                [first, .., last] => ((last - first) / (instants.len() as i32 - 1)).to_std().ok(),
                _ => None,
            }
        }
        Schedule::FixedRate { period, .. } | Schedule::FixedDelay { delay: period, .. } => {
            Some(*period)
        }
        Schedule::Startup { .. } | Schedule::After(_) | Schedule::Manual => None,
    };
    interval.unwrap_or(RARELY).as_secs_f64()
}

/// The evidence of all jobs, as sums that one job's can be taken out of again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    measured_jobs: f64,
    load: f64,
    cpu_load: f64,
    unmeasured_jobs: f64,
    unmeasured_cpu_jobs: f64,
}

impl FromIterator<Evidence> for Census {
    fn from_iter<I: IntoIterator<Item = Evidence>>(evidence: I) -> Self {
        let mut census = Self::default();
        evidence.into_iter().for_each(|evidence| census.count(evidence, 1.0));
        census
    }
}

impl Census {
    fn count(&mut self, evidence: Evidence, times: f64) {
        if let Some(load) = evidence.load {
            self.measured_jobs += times;
            self.load += times * load;
            self.cpu_load += times * load * evidence.cpu_share;
        } else {
            self.unmeasured_jobs += times;
            self.unmeasured_cpu_jobs += times * evidence.cpu_share;
        }
    }

    /// The share of worker time that goes to computing.
    pub fn cpu_share(&self) -> f64 {
        let assumed_load = (self.load / self.measured_jobs.max(1.0)).max(LEAST_UNMEASURED_LOAD);
        let load = self.load + self.unmeasured_jobs * assumed_load;
        let cpu_load = self.cpu_load + self.unmeasured_cpu_jobs * assumed_load;
        if load > 0.0 { cpu_load / load } else { 0.0 }
    }

    /// The workload, leaning to the `present` choice if there is one.
    pub fn workload(&self, present: Option<Workload>) -> Workload {
        let threshold = match present {
            None => 0.5,
            Some(Workload::CpuBound) => 0.5 - HYSTERESIS,
            Some(Workload::IoBound) => 0.5 + HYSTERESIS,
        };
        // The margin keeps rounding from deciding an even split.
        if self.cpu_share() > threshold + 1e-9 { Workload::CpuBound } else { Workload::IoBound }
    }
}

/// Adds an attempt that would have had `fair_time` seconds of CPU in an even split among runs.
pub(super) fn add_attempt(usage: &mut Usage, ending: &Ending, fair_time: f64) {
    let (cpu, wall) = (ending.cpu.as_secs_f64(), ending.duration.as_secs_f64());
    // Beside a hundred sleepers the even split is tiny too, but nobody has to wait for a CPU.
    let was_crowded =
        ending.preemptions as f64 * CROWDED.as_secs_f64() >= cpu && ending.preemptions > 1;
    let unhindered = if was_crowded { fair_time.max(cpu).min(wall) } else { wall };
    *usage = Usage {
        attempts: usage.attempts + 1,
        weight: usage.weight * FADING + 1.0,
        cpu: usage.cpu * FADING + cpu,
        wall: usage.wall * FADING + wall,
        unhindered: usage.unhindered * FADING + unhindered,
    };
}

impl Policy {
    /// Counts every job afresh, at start-up and after a reload.
    pub(super) fn take_census(&mut self) {
        let (jobs, states, now) = (&self.jobs, &mut self.states, self.now.wall);
        self.census = (jobs.indices())
            .filter_map(|job| match states.get_mut(&job) {
                None => Evidence::of(jobs, job, Usage::default(), now),
                Some(state) => {
                    let known = state.evidence.and_then(|evidence| evidence.interval);
                    let interval = || known.unwrap_or_else(|| interval(jobs.schedule(job), now));
                    state.evidence =
                        Evidence::with_interval(jobs, job, state.memory.usage, interval);
                    state.evidence
                }
            })
            .collect();
    }

    /// The usage is written down with the rest of the job's memory, when the run concludes.
    pub(super) fn measure(&mut self, job: JobIndex, ending: &Ending, fair_time: f64) {
        let (jobs, now) = (&self.jobs, self.now.wall);
        let state = self.states.entry(job).or_default();
        let usage = &mut std::sync::Arc::make_mut(&mut state.memory).usage;
        add_attempt(usage, ending, fair_time);

        let before = state.evidence.or_else(|| Evidence::of(jobs, job, Usage::default(), now));
        let Some(before) = before else { return };
        let interval = || before.interval.unwrap_or_else(|| interval(jobs.schedule(job), now));
        state.evidence = Evidence::with_interval(jobs, job, *usage, interval);
        self.census.count(before, -1.0);
        self.census.count(state.evidence.unwrap_or(before), 1.0);
        self.choose_size(Some(self.size.workload), ResizeReason::Measured);
    }

    pub(super) fn choose_size(&mut self, present: Option<Workload>, reason: ResizeReason) {
        let size = self.options.sizing.size(self.jobs.file(), self.census.workload(present));
        let before = std::mem::replace(&mut self.size, size);
        if (before.workers, before.max_workers) != (size.workers, size.max_workers) {
            self.emit(EventKind::Resized { size, reason });
        }
    }
}
