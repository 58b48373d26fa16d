//! A node's job file, as the cluster sees it.

use std::sync::Arc;
use std::time::Duration;

use taskpool::Workload;

use super::placement::lane;
use super::rows::{JobRow, Owner};
use crate::job::{CatchUp, Job, JobIndex, JobSet, Overlap, Scope};
use crate::policy::{Followers, Presence};
use crate::schedule::{Time, stable_hash};

/// So many of the most frequent jobs can pass a burst, wherever they stand in it.
const FREQUENT_JOBS: usize = 64;

pub struct ClusterFile {
    pub jobs: Arc<JobSet>,
    /// Equal on hosts whose files would make the same decisions and run the same commands.
    pub digest: u64,
    /// The names of the cluster jobs with the shortest periods, from the shortest.
    pub frequent: Vec<String>,
    /// One job for each lane that is kept to some nodes.
    pub restricted: Vec<Job>,
    /// What the last reload removed, since such a job's end is still alerted to its receivers.
    removed: Arc<JobSet>,
    followers: Followers,
}

impl ClusterFile {
    pub fn new(jobs: Arc<JobSet>, previous: Option<&Self>, now: Time) -> Self {
        let digest = jobs.iter().fold(0_u64, |digest, job| {
            let numbers =
                [digest, rules_digest(&job), job.command().is_argv().into()].map(u64::to_le_bytes);
            stable_hash(&[
                numbers.as_flattened(),
                job.name().as_bytes(),
                job.command().text().as_bytes(),
            ])
        });
        let before = previous.into_iter().flat_map(|previous| previous.jobs.iter());
        let removed = Vec::from_iter(before.filter(|job| jobs.index_of(job.name()).is_none()));
        let period = |job: Job| Some((job.schedule().period(now)?, job.index()));
        let mut periods = Vec::from_iter(jobs.iter().filter(is_for_the_cluster).filter_map(period));
        periods.sort_unstable();
        let mut restricted =
            Vec::from_iter(jobs.iter().filter(|job| !job.settings().nodes.is_empty()));
        restricted.sort_by_cached_key(lane);
        restricted.dedup_by_key(|job| lane(job));
        Self {
            digest,
            restricted,
            frequent: periods
                .iter()
                .take(FREQUENT_JOBS)
                .map(|it| jobs.name(it.1).to_owned())
                .collect(),
            removed: JobSet::of_absent(removed.iter().map(|job| (job.name(), Some(job)))),
            followers: Followers::new(&jobs),
            jobs,
        }
    }

    /// The enabled cluster jobs, in the order of their names.
    pub fn cluster_jobs(&self) -> impl Iterator<Item = Job> {
        self.jobs.by_name().iter().map(|&job| self.jobs.job(job)).filter(is_for_the_cluster)
    }

    /// The enabled cluster job of this name.
    pub fn job(&self, name: &str) -> Option<Job> {
        find(&self.jobs, name).filter(is_for_the_cluster)
    }

    /// What this node knows of a row's job, and what it may do with it.
    pub fn definition(&self, row: &JobRow) -> (Job, Presence) {
        let (job, if_unowned) = match (find(&self.jobs, &row.name), find(&self.removed, &row.name))
        {
            (Some(job), _) if !is_for_the_cluster(&job) => (job, Presence::Disabled),
            (Some(job), _) if row.owner == Owner::ThisNode => return (job, Presence::Enabled),
            (Some(job), _) => (job, Presence::Orphaned),
            (None, Some(job)) => (job, Presence::Removed),
            (None, None) => {
                let is_held_out = self.jobs.file().is_partial;
                let presence = if is_held_out { Presence::HeldOut } else { Presence::Orphaned };
                (JobSet::of_absent([(&*row.name, None)]).job(JobIndex(0)), presence)
            }
        };
        (job, if row.owner == Owner::Nobody { if_unowned } else { Presence::Elsewhere })
    }

    /// The cluster jobs that host jobs run after.
    pub fn leaders_of_host_jobs(&self) -> impl Iterator<Item = &str> {
        let scope = |job| self.jobs.settings(job).scope;
        (self.followers.leaders())
            .filter(move |&leader| scope(leader) == Scope::Cluster)
            .filter(move |&leader| {
                self.followers.of(leader).iter().any(|&it| scope(it) == Scope::Host)
            })
            .map(|leader| self.jobs.name(leader))
    }

    /// The named pools that a pass over these rows needs, sorted.
    pub fn pools_for(&self, rows: &[JobRow]) -> Vec<String> {
        let in_file = rows.iter().filter_map(|row| Some(self.job(&row.name)?.pool()?.to_owned()));
        let in_use = rows.iter().flat_map(|row| &row.state.runs).filter_map(|it| it.pool.clone());
        let mut pools: Vec<String> = in_file.chain(in_use).collect();
        pools.sort_unstable();
        pools.dedup();
        pools
    }
}

/// A number that is equal on hosts which would start the job at the same times and in the same pool,
/// and stop it and try it again in the same way. It leaves out paths, which may differ.
///
/// Every value is spelt out, so that no change to our own types changes it.
pub fn rules_digest(job: &Job) -> u64 {
    let (it, millis) = (job.settings(), |duration: Duration| duration.as_millis() as u64);
    let optional = |duration: Option<Duration>| duration.map_or(u64::MAX, millis);
    let overlap = match it.overlap {
        Overlap::Skip => [0, 0],
        Overlap::Queue { max_queued } => [1, max_queued.into()],
        Overlap::Replace => [2, 0],
        Overlap::Allow { max_instances } => [3, max_instances.into()],
    };
    let catch_up = match it.catch_up {
        CatchUp::None => [0, 0],
        CatchUp::Latest { window } => [1, optional(window)],
        CatchUp::All { window } => [2, millis(window)],
    };
    let others = [
        job.schedule().cluster_fingerprint(),
        it.enabled.into(),
        (it.scope == Scope::Cluster).into(),
        millis(it.jitter),
        it.jitter_group.as_ref().map_or(0, |group| stable_hash(&[group.as_bytes()])),
        it.retry.retries.into(),
        millis(it.retry.delay),
        it.retry.backoff.factor().to_bits(),
        millis(it.retry.max_delay),
        optional(it.stopping.timeout),
        it.stopping.signal.number() as u64,
        millis(it.stopping.kill_after),
        it.workload.map_or(0, |workload| 1 + u64::from(workload == Workload::CpuBound)),
        job.set().file().pool(it.pool).map_or(0, |pool| pool.workers.get().into()),
        optional(it.alerts.as_ref().and_then(|alerts| alerts.expect_success_every)),
    ];
    let numbers = overlap.into_iter().chain(catch_up).chain(others).flat_map(u64::to_le_bytes);
    let outcomes: String = it.retry.on.outcomes.iter().map(<&str>::from).collect();
    let numbers = Vec::from_iter(numbers);
    let params = it.params.iter().flat_map(|(name, value)| [name, value]);
    let texts = [job.pool().unwrap_or_default(), &outcomes].into_iter();
    let texts = texts.chain(it.nodes.iter().chain(params).map(String::as_str)).map(str::as_bytes);
    stable_hash(&Vec::from_iter(texts.chain([&numbers[..], &it.retry.on.exit_codes])))
}

fn find(jobs: &Arc<JobSet>, name: &str) -> Option<Job> {
    Some(jobs.job(jobs.index_of(name)?))
}

fn is_for_the_cluster(job: &Job) -> bool {
    job.settings().enabled && job.settings().scope == Scope::Cluster
}
