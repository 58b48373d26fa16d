//! Noticing that a cluster job has moved on, for the host jobs that run after it.

use rustc_hash::FxHashMap;

use super::file::ClusterFile;
use crate::policy::Progress;

/// For each such job, what the scheduler was last told.
#[derive(Default)]
pub struct LeaderWatch(FxHashMap<String, Option<Progress>>);

impl LeaderWatch {
    /// The file may have new followers, so all are told afresh.
    pub fn follow(&mut self, file: &ClusterFile) {
        self.0 = file.leaders_of_host_jobs().map(|name| (name.to_owned(), None)).collect();
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether the job is watched, and has changed since it was last looked at.
    pub fn is_news(&mut self, job: &str, progress: Progress) -> bool {
        self.0.get_mut(job).is_some_and(|told| told.replace(progress) != Some(progress))
    }
}
