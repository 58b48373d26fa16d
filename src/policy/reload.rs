//! Changing to a new job file without disturbing a run or losing a tick.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taskpool::RunState;

use super::admission::Instant;
use super::run::{Claim, Phase};
use super::state::Upcoming;
use super::timing::TICK;
use super::{Policy, chain};
use crate::event::{EventKind, JobMemory, ResizeReason};
use crate::job::{Cause, JobIndex, JobSet, SkipReason};
use crate::schedule::Schedule;

/// A new file, matched against the old one. Matching is the slow part, so the deciding thread
/// gets it ready-made.
pub struct Reload {
    jobs: Arc<JobSet>,
    /// By old index.
    successors: Vec<Option<Successor>>,
    /// Jobs whose names are new.
    pub added: Vec<JobIndex>,
    pub changed: usize,
    /// What the store remembers of added jobs, which may have been in the file before.
    pub memories: Vec<(JobIndex, JobMemory)>,
    followers: FxHashMap<JobIndex, Vec<JobIndex>>,
}

#[derive(Clone, Copy)]
struct Successor {
    job: JobIndex,
    /// It has the same due instants, at the same times.
    keeps_timing: bool,
}

impl Reload {
    /// `old` must be the jobs that the policy has when it gets this.
    pub fn new(old: &JobSet, jobs: Arc<JobSet>) -> Self {
        let mut is_known = vec![false; jobs.len()];
        let mut changed = 0;
        let successor = |before: JobIndex| {
            let name = old.name(before);
            let is_in_place = before.as_usize() < jobs.len() && jobs.name(before) == name;
            let job = if is_in_place { before } else { jobs.index_of(name)? };
            is_known[job.as_usize()] = true;
            let (was, is) = (old.settings(before), jobs.settings(job));
            let keeps_timing = old.schedule(before) == jobs.schedule(job)
                && (was.enabled, was.scope) == (is.enabled, is.scope);
            let is_same = keeps_timing && was == is && old.command(before) == jobs.command(job);
            changed += usize::from(!is_same);
            Some(Successor { job, keeps_timing })
        };
        let successors = old.indices().map(successor).collect();
        let added = jobs.indices().filter(|job| !is_known[job.as_usize()]).collect();
        let followers = chain::followers(&jobs);
        Self { jobs, successors, added, changed, memories: Vec::new(), followers }
    }

    pub fn removed(&self) -> usize {
        self.successors.len() + self.added.len() - self.jobs.len()
    }
}

impl Policy {
    pub(super) fn reload(&mut self, reload: Reload) {
        if self.state != RunState::Running {
            return;
        }
        let (added, removed, changed) = (reload.added.len(), reload.removed(), reload.changed);
        let Reload { jobs, successors, added: mut to_arm, memories, followers, .. } = reload;
        self.wind_up_old_jobs(&jobs, &successors);

        let old = std::mem::replace(&mut self.jobs, jobs);
        self.followers = followers;
        self.pools.configure(&self.jobs.file().pools);
        self.move_tasks(&old, &successors);
        self.states = (std::mem::take(&mut self.states).into_iter())
            .filter_map(|(job, state)| Some((successors[job.as_usize()]?.job, state)))
            .collect();
        self.recall(memories);
        self.move_runs();

        self.emit(EventKind::Reloaded { jobs: Arc::clone(&self.jobs), added, removed, changed });
        to_arm.extend(successors.iter().flatten().filter(|it| !it.keeps_timing).map(|it| it.job));
        for job in to_arm {
            let is_running = self.states.get(&job).is_some_and(|state| !state.runs.is_empty());
            // Such a job is armed when its run ends.
            if !(is_running && matches!(self.jobs.schedule(job), Schedule::FixedDelay { .. })) {
                self.arm_afresh(job);
            }
        }
        self.survey_jobs();
        self.choose_size(Some(self.size.workload), ResizeReason::Reload);
    }

    /// Reports, under the old definitions, what the new file has no place for.
    fn wind_up_old_jobs(&mut self, jobs: &JobSet, successors: &[Option<Successor>]) {
        for (job, successor) in self.jobs.indices().zip(successors) {
            if let Some(state) = self.states.get_mut(&job) {
                self.agenda.clear(&mut state.pause_alarm);
                self.agenda.clear(&mut state.overdue_alarm);
            }
            if successor.is_some_and(|successor| successor.keeps_timing) {
                continue;
            }
            let successor = successor.map(|it| it.job).filter(|&it| jobs.settings(it).enabled);
            self.drop_backlog(job, None);
            self.wind_up_schedule(job, successor.map(|it| jobs.schedule(it)));
            let Some(state) = self.states.get_mut(&job) else { continue };
            state.evidence = None;
            if successor.is_none() {
                for id in state.runs.clone() {
                    if self.runs.get(&id).is_some_and(|run| !matches!(run.phase, Phase::Running(_)))
                    {
                        self.abandon(id, SkipReason::Removed);
                    }
                }
            }
        }
        // These are old indices. `move_runs` unsettles every job that still has a run.
        self.unsettled.clear();
    }

    /// An instant may be due and not yet admitted, behind its jitter or behind other jobs' alarms.
    /// It runs now if the schedule that `follows` has it too.
    fn wind_up_schedule(&mut self, job: JobIndex, follows: Option<&Schedule>) {
        let upcoming = self.upcoming[job.as_usize()].map(|upcoming| upcoming.due);
        self.disarm(job);
        let Some(due) = upcoming.filter(|&due| due < self.now.wall) else { return };
        let instant = Instant { due, release: self.now.wall, cause: Cause::Schedule };
        let calendar = follows.and_then(Schedule::calendar);
        if calendar.and_then(|calendar| calendar.next_after(due - TICK)) == Some(due) {
            self.admit(job, instant);
        } else {
            self.skip(job, instant, SkipReason::Removed);
        }
    }

    fn move_tasks(&mut self, old: &JobSet, successors: &[Option<Successor>]) {
        let before = std::mem::replace(&mut self.upcoming, vec![None; self.jobs.len()]);
        for ((was, upcoming), successor) in old.indices().zip(before).zip(successors) {
            let (Some(Upcoming { due, task }), Some(Successor { job, .. })) =
                (upcoming, *successor)
            else {
                continue;
            };
            let task = if job == was { Some(task) } else { self.agenda.renumber(task, job) };
            self.upcoming[job.as_usize()] = task.map(|task| Upcoming { due, task });
        }
        self.armed = self.upcoming.iter().flatten().count();
    }

    /// Matches runs by name, so that one whose job was removed and is now back counts again.
    /// What is going keeps the definition that it started with; what is not gets the new one.
    fn move_runs(&mut self) {
        self.states.values_mut().for_each(|state| state.runs.clear());
        for id in self.run_ids() {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            run.job = self.jobs.index_of(run.attempt.job.name());
            let Some(job) = run.job else { continue };
            if let Phase::Waiting(ticket) = run.phase {
                self.pools.withdraw(&ticket);
                self.agenda.clear(&mut run.alarm);
                run.phase = Phase::Held(Claim::Settled);
            }
            if !matches!(run.phase, Phase::Running(_)) {
                run.attempt.job = self.jobs.job(job);
            }
            self.state_of(job).runs.push_back(id);
            self.unsettled.push(job);
        }
    }
}
