//! Whether the work is CPU-bound or IO-bound, from what jobs declare and what their runs show.

use std::time::Duration;

use taskpool::Workload;

use crate::job::{JobIndex, JobSet, PoolIndex};
use crate::policy::Usage;
use crate::schedule::{Schedule, Time};

/// The CPU share must get this far past one half to change a choice, so that it does not flap.
const HYSTERESIS: f64 = 0.1;

/// A job that has not run counts for at least this much of a worker, or a few quick health checks
/// would outvote a backup that is still going.
const LEAST_UNMEASURED_LOAD: f64 = 0.01;

/// Very short runs spend their CPU time on starting the program, whatever kind of work it then does.
/// So a job's CPU share counts only once it has run for this long, or this often.
const ENOUGH_SECONDS: f64 = 0.05;
const ENOUGH_ATTEMPTS: u64 = 10;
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

    /// The same job's evidence after further attempts.
    pub(super) fn updated(
        self,
        jobs: &JobSet,
        job: JobIndex,
        usage: Usage,
        now: Time,
    ) -> Option<Self> {
        let interval = || self.interval.unwrap_or_else(|| interval(jobs.schedule(job), now));
        Self::with_interval(jobs, job, usage, interval)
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
        let is_enough =
            is_measured && (usage.wall >= ENOUGH_SECONDS || usage.attempts >= ENOUGH_ATTEMPTS);
        let (basis, cpu_share) = match settings.workload {
            Some(Workload::CpuBound) => (Basis::Declared, 1.0),
            Some(Workload::IoBound) => (Basis::Declared, 0.0),
            None if is_enough => (Basis::Measured, (usage.cpu / usage.unhindered).min(1.0)),
            None => (Basis::Assumed, 0.0),
        };
        let interval = is_measured.then(interval);
        let load = interval.map(|interval| (usage.wall / usage.weight / interval).min(1.0));
        Some(Self { basis, cpu_share, load, interval })
    }
}

fn interval(schedule: &Schedule, now: Time) -> f64 {
    schedule.period(now).unwrap_or(RARELY).as_secs_f64()
}

/// The evidence of all jobs, as sums that one job's can be taken out of again.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkloadStats {
    measured_jobs: f64,
    load: f64,
    cpu_load: f64,
    unmeasured_jobs: f64,
    unmeasured_cpu_jobs: f64,
}

impl FromIterator<Evidence> for WorkloadStats {
    fn from_iter<I: IntoIterator<Item = Evidence>>(evidence: I) -> Self {
        let mut stats = Self::default();
        evidence.into_iter().for_each(|evidence| stats.count(evidence, 1.0));
        stats
    }
}

impl WorkloadStats {
    pub(super) fn replace(&mut self, before: Evidence, after: Evidence) {
        self.count(before, -1.0);
        self.count(after, 1.0);
    }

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
