//! Jobs that run `after` others.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::job::{JobIndex, JobSet};
use crate::schedule::{Schedule, Time};

/// For each job that others run after, those others, in the file's order.
#[derive(Default)]
pub struct Followers(FxHashMap<JobIndex, Vec<JobIndex>>);

impl Followers {
    pub fn new(jobs: &JobSet) -> Self {
        let mut followers = FxHashMap::<_, Vec<_>>::default();
        for job in jobs.indices().filter(|&job| jobs.settings(job).enabled) {
            if let Schedule::After(names) = jobs.schedule(job) {
                for leader in names.iter().filter_map(|name| jobs.index_of(name)) {
                    followers.entry(leader).or_default().push(job);
                }
            }
        }
        followers.values_mut().for_each(Vec::dedup);
        Self(followers)
    }

    pub fn of(&self, leader: JobIndex) -> &[JobIndex] {
        self.0.get(&leader).map_or(&[], Vec::as_slice)
    }

    pub fn leaders(&self) -> impl Iterator<Item = JobIndex> {
        self.0.keys().copied()
    }
}

/// The due instant of an `after` job, once all that it waits for have succeeded.
pub(super) fn due(schedule: &Schedule, upstream: &BTreeMap<String, Time>) -> Option<Time> {
    let Schedule::After(names) = schedule else { return None };
    names.iter().try_fold(None, |latest, name| Some(latest.max(Some(*upstream.get(name)?))))?
}
