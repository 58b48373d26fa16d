//! Noticing that a cluster job has succeeded, for the host jobs that run after it.

use rustc_hash::FxHashMap;

use super::file::ClusterFile;
use crate::policy::JobState;
use crate::schedule::Time;

/// For each such job, when it last succeeded; the outer `None` until it has been looked at.
#[derive(Default)]
pub struct LeaderWatch(FxHashMap<String, Option<Option<Time>>>);

impl LeaderWatch {
    pub fn follow(&mut self, file: &ClusterFile) {
        let known = |name: &str| (name.to_owned(), self.0.get(name).copied().flatten());
        self.0 = file.leaders_of_host_jobs().map(known).collect();
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The due instant of a success that is new since the job was last looked at.
    pub fn new_success(&mut self, job: &str, state: &JobState) -> Option<Time> {
        let before = self.0.get_mut(job)?.replace(state.health.last_success_at)?;
        state
            .watermark
            .at(state.health.last_success_at?)
            .filter(|_| before != state.health.last_success_at)
    }
}
