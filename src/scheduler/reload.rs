//! Matching a new job file against the old one.

use std::sync::Arc;

use crate::job::{JobIndex, JobSet};
use crate::policy::{Followers, JobState};
use crate::schedule::Time;

/// A new file. Matching is the slow part of a reload, so the scheduler's thread gets it ready-made.
pub struct Reload {
    pub(super) jobs: Arc<JobSet>,
    /// By old index: the new one, and whether the job's state stays as it is.
    pub(super) successors: Vec<Option<(JobIndex, bool)>>,
    pub(super) followers: Followers,
    /// Jobs whose names are new.
    pub added: Vec<JobIndex>,
    pub changed: usize,
    /// What the store has of added jobs, which may have been in the file before.
    pub recalled: Vec<(JobIndex, JobState)>,
}

impl Reload {
    /// `old` must be the jobs that the scheduler has when it gets this.
    pub fn new(old: &JobSet, jobs: Arc<JobSet>, now: Time) -> Self {
        let mut is_known = vec![false; jobs.len()];
        let mut changed = 0;
        let successor = |before: JobIndex| {
            let name = old.name(before);
            let is_in_place = before.as_usize() < jobs.len() && jobs.name(before) == name;
            let job = if is_in_place { before } else { jobs.index_of(name)? };
            is_known[job.as_usize()] = true;
            let (was, is) = (old.schedule(before), jobs.schedule(job));
            let is_same = was == is && old.settings(before) == jobs.settings(job);
            changed += usize::from(!is_same || old.command(before) != jobs.command(job));
            // The rules of a time zone can change under its name.
            let calendars = was.calendar().zip(is.calendar());
            Some((
                job,
                is_same && calendars.is_none_or(|(a, b)| a.next_after(now) == b.next_after(now)),
            ))
        };
        let successors = old.indices().map(successor).collect();
        let added = jobs.indices().filter(|job| !is_known[job.as_usize()]).collect();
        let followers = Followers::new(&jobs);
        Self { jobs, successors, followers, added, changed, recalled: Vec::new() }
    }

    pub fn removed(&self) -> usize {
        self.successors.len() + self.added.len() - self.jobs.len()
    }
}
