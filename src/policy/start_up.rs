//! Picking up where the last daemon left off.

use std::sync::Arc;

use chrono::SubsecRound;
use rustc_hash::FxHashMap;
use taskpool::RunState;

use super::admission::Instant;
use super::agenda::Agenda;
use super::catch_up::{Lapse, Replay};
use super::pool::Pools;
use super::run::{Execution, Phase, Run};
use super::{
    AlarmQueue, Census, Effect, Membership, Moment, Options, Policy, Report, Verdict, chain, timing,
};
use crate::event::{EventKind, JobMemory, Recollection, Survivor};
use crate::job::{Attempt, Cause, Ending, JobIndex, JobSet, Outcome};
use crate::schedule::{Schedule, Time};

impl Policy {
    /// The first effect is the `ready` event, whose `listen` is for the daemon to fill in.
    pub fn start_up(
        jobs: Arc<JobSet>,
        past: Recollection,
        options: Options,
        queue: Arc<AlarmQueue>,
        now: Moment,
    ) -> Self {
        let mut policy = Self {
            state: RunState::Running,
            membership: match options.cluster {
                true => Membership::Member { awaits_vacancy: false },
                false => Membership::Alone,
            },
            now,
            started: now,
            agenda: Agenda::new(queue, now, jobs.len()),
            upcoming: vec![None; jobs.len()],
            armed: 0,
            states: FxHashMap::default(),
            followers: chain::followers(&jobs),
            has_manual_job: false,
            runs: FxHashMap::default(),
            next_run: past.next_run.max(1),
            unsettled: Vec::new(),
            newly_waiting: Vec::new(),
            pools: Pools::new(options.sizing.cpus),
            census: Census::default(),
            size: options.sizing.size(jobs.file(), Census::default().workload(None)),
            grown_to: None,
            verdict: Verdict::Clean,
            effects: Vec::new(),
            jobs,
            options,
        };
        policy.decide(now, |policy| policy.resume_from(past));
        policy
    }

    fn resume_from(&mut self, past: Recollection) {
        self.pools.configure(&self.jobs.file().pools);
        self.recall(past.memories);
        self.survey_jobs();
        self.size = self.options.sizing.size(self.jobs.file(), self.census.workload(None));
        let surveyed = std::mem::take(&mut self.effects);
        self.emit(EventKind::Ready { jobs: Arc::clone(&self.jobs), size: self.size, listen: None });
        self.effects.extend(surveyed);

        past.survivors.into_iter().for_each(|survivor| self.take_over(survivor));
        // Those runs were the last daemon's.
        self.verdict = Verdict::Clean;
        let jobs = Arc::clone(&self.jobs);
        for job in jobs.indices().filter(|&job| jobs.settings(job).enabled) {
            if self.is_shared(job) {
                continue;
            }
            let cursor = past.cursors.get(job.as_usize()).copied().flatten();
            self.schedule_from(job, cursor, past.clean_stop);
        }
    }

    pub(super) fn recall(&mut self, memories: Vec<(JobIndex, JobMemory)>) {
        for (job, memory) in memories {
            self.state_of(job).memory = Arc::new(memory);
        }
    }

    /// Works out what depends on the file as a whole, at start-up and after a reload.
    pub(super) fn survey_jobs(&mut self) {
        self.take_census();
        self.has_manual_job = false;
        for job in self.jobs.indices() {
            self.has_manual_job |= matches!(self.jobs.schedule(job), Schedule::Manual)
                && self.jobs.settings(job).enabled;
            self.set_pause_alarm(job);
            self.expect_success(job);
        }
    }

    fn schedule_from(&mut self, job: JobIndex, cursor: Option<Time>, was_clean_stop: bool) {
        let runs_before = self.next_run;
        match (self.jobs.schedule(job), cursor) {
            (Schedule::Calendar(calendar), Some(cursor)) if cursor > self.now.wall => {
                let follows_the_clock = timing::repeats(calendar, cursor - self.now.wall);
                self.arm_after(job, if follows_the_clock { self.now.wall } else { cursor });
            }
            (Schedule::Calendar(calendar), Some(cursor)) => match calendar.next_after(cursor) {
                Some(due) if due <= self.now.wall => {
                    let is_certain = was_clean_stop || self.jobs.job(job).is_replayable();
                    self.account_for_lapse(job, cursor, Lapse::Downtime { is_certain });
                }
                next => self.arm_calendar(job, next),
            },
            (Schedule::After(_), _) => self.follow_if_ready(job),
            _ => {
                self.arm_afresh(job);
                self.admit_if_due_at_start(job);
            }
        }
        let has_run = self.next_run > runs_before;
        if self.jobs.settings(job).run_at_start && !has_run && !self.is_to_replay(job) {
            let (due, release) = (self.now.wall.trunc_subsecs(3), self.now.wall);
            self.admit(job, Instant { due, release, cause: Cause::Startup });
        }
    }

    fn is_to_replay(&self, job: JobIndex) -> bool {
        let backlog = self.states.get(&job).and_then(|state| state.backlog);
        backlog.is_some_and(|it| Replay::of(&self.jobs.job(job), it, self.now.wall).next.is_some())
    }

    /// Done here rather than by its alarm, so that it takes its turn among `run_at_start` jobs.
    fn admit_if_due_at_start(&mut self, job: JobIndex) {
        let is_elapsed = self.jobs.schedule(job).calendar().is_none();
        let is_due = |due| self.release_time(job, due) <= self.now.wall;
        if let Some(upcoming) =
            self.upcoming[job.as_usize()].filter(|it| is_elapsed && is_due(it.due))
            && let Some(task) = self.agenda.take(upcoming.task)
        {
            self.due(job, &task);
        }
    }

    /// A process that outlived its daemon keeps its overlap slot, its worker and its timeout.
    fn take_over(&mut self, survivor: Survivor) {
        let Survivor { job, run: id, due, attempt: number, cause, started, process } = survivor;
        let attempt = Attempt {
            job: self.jobs.job(job),
            run: id,
            due,
            number,
            cause,
            last_success_due: None,
        };
        let is_shared = self.is_shared(job) && id.is_from_the_cluster();
        let (Some(since), Some((pid, start_ticks))) = (started, process) else {
            let (outcome, ending) = (Outcome::Lost, Ending::default());
            let finished = attempt.clone();
            self.emit(EventKind::Finished { attempt: finished, outcome, ending, retry_in: None });
            if !is_shared {
                self.conclude(Some(job), attempt, outcome, Ending::default());
            } else if started.is_some() {
                // Otherwise a process may be going that was never written down.
                let (at, ending) = (self.now.wall, Ending::default());
                self.tell(Report::Ended { attempt, at, outcome, ending, retry_in: None });
            }
            return;
        };
        let seat = self.pools.seat(&self.pools.ticket(&attempt), self.now.elapsed);
        if is_shared {
            self.tell(Report::Going { attempt: attempt.clone(), since, worker: seat.worker });
        }
        let mut run = Run::new(attempt, since);
        run.is_shared = is_shared;
        run.phase = Phase::Running(Execution { is_adopted: true, ..Execution::new(seat, since) });
        if let Some(timeout) = self.jobs.settings(job).stopping.timeout {
            let left = timeout.saturating_sub(self.now.since(since));
            run.set_alarm(&self.agenda, self.now.elapsed + left);
        }
        self.runs.insert(id, run);
        self.state_of(job).runs.push_back(id);
        self.effects.push(Effect::Adopt { run: id, pid, start_ticks });
    }
}
