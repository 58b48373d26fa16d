//! Jobs that run `after` others.

use rustc_hash::FxHashMap;
use taskpool::RunState;

use super::admission::Instant;
use super::{Policy, Report};
use crate::event::JobMemory;
use crate::job::{Cause, JobIndex, JobSet};
use crate::schedule::{Schedule, Time};

/// For each job that others run after, those others, in the file's order.
pub fn followers(jobs: &JobSet) -> FxHashMap<JobIndex, Vec<JobIndex>> {
    let mut followers = FxHashMap::<_, Vec<_>>::default();
    for job in jobs.indices().filter(|&job| jobs.settings(job).enabled) {
        if let Schedule::After(names) = jobs.schedule(job) {
            for leader in names.iter().filter_map(|name| jobs.index_of(name)) {
                followers.entry(leader).or_default().push(job);
            }
        }
    }
    followers.values_mut().for_each(Vec::dedup);
    followers
}

/// The due instant of an `after` job, once all that it waits for have succeeded.
pub fn due_after(schedule: &Schedule, memory: &JobMemory) -> Option<Time> {
    let Schedule::After(names) = schedule else { return None };
    names
        .iter()
        .try_fold(None, |latest, name| Some(latest.max(Some(*memory.upstream.get(name)?))))?
}

/// Notes, in a follower's memory, that `leader` has succeeded for `due`.
pub fn add_success(memory: &mut JobMemory, leader: String, due: Time) {
    let known = memory.upstream.entry(leader).or_insert(due);
    *known = due.max(*known);
}

impl Policy {
    pub(super) fn pass_success_on(&mut self, leader: JobIndex, due: Time) {
        for follower in self.followers.get(&leader).cloned().unwrap_or_default() {
            let name = self.jobs.name(leader).to_owned();
            if !self.is_shared(follower) {
                self.remember(follower, |memory| add_success(memory, name, due));
                self.follow_if_ready(follower);
            } else if !self.is_shared(leader) {
                let follower = self.jobs.job(follower);
                self.tell(Report::Upstream { follower, leader: name, due });
            }
        }
    }

    /// During shutdown the progress is only remembered, and the next start acts on it.
    pub(super) fn follow_if_ready(&mut self, job: JobIndex) {
        let due = self.memory(job).and_then(|memory| due_after(self.jobs.schedule(job), memory));
        if let Some(due) = due.filter(|_| self.state == RunState::Running) {
            self.remember(job, |memory| memory.upstream.clear());
            self.admit(job, Instant { due, release: self.now.wall, cause: Cause::After });
        }
    }

    /// Shutdown dropped the job's run before it started, so the next start owes it one.
    pub(super) fn owe_after_run(&mut self, job: JobIndex, due: Time) {
        if let Schedule::After(names) = self.jobs.schedule(job).clone() {
            self.remember(job, |memory| {
                names.iter().for_each(|name| add_success(memory, name.clone(), due));
            });
        }
    }
}
