//! Starting a scheduler where the last daemon left off.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attempts::Attempts;
use super::coordinator::Scheduler;
use super::grants::{ClusterOutput, Membership};
use super::jobs::JobTable;
use super::lifecycle::{Lifecycle, Verdict};
use super::main_pool::MainPool;
use super::pools::Pools;
use super::protocol::{Decision, Effect, Options, RecoveredState, Survivor};
use super::timers::{Moment, TimerQueue, Timers};
use crate::event::EventKind;
use crate::job::{Attempt, AttemptStart, Ending, JobIndex, JobSet, Outcome};
use crate::policy::{AttemptEnd, Command, Holder, JobState, StartUp};

impl Scheduler {
    /// The first record is the `ready` event, whose `listen` is for the daemon to fill in.
    pub fn start(
        file: Arc<JobSet>,
        mut past: RecoveredState,
        options: Options,
        queue: Arc<TimerQueue>,
        now: Moment,
    ) -> Self {
        queue.reserve(file.len());
        for survivor in past.survivors.iter().filter(|it| file.index_of(&it.job).is_none()) {
            past.absent.entry(survivor.job.clone()).or_default();
        }
        let absent = JobSet::of_absent(past.absent.keys().map(|name| (name.as_str(), None)));
        let mut scheduler = Self {
            lifecycle: Lifecycle::new(),
            membership: match options.cluster {
                true => Membership::Member { awaits_worker: false, has_waiting_runs: false },
                false => Membership::Alone,
            },
            claims: FxHashMap::default(),
            pools: Pools::new(options.sizing.cpus),
            main_pool: MainPool::new(options.sizing, &file),
            jobs: JobTable::new(file, absent, past.next_run, options.clone(), now.wall),
            attempts: Attempts::default(),
            decision: Decision { now, timers: Timers(queue), effects: Vec::new() },
            started: now.wall,
            last_step: now,
            options,
        };
        scheduler.decide(now, |scheduler| scheduler.recover(past));
        scheduler
    }

    fn recover(&mut self, past: RecoveredState) {
        let (now, first_absent) = (self.decision.now.wall, self.jobs.file().len() as u32);
        let absent = (first_absent..).map(JobIndex).zip(past.absent.into_values());
        past.states.into_iter().chain(absent).for_each(|(job, it)| self.jobs.restore(job, it));
        self.configure_pools(None);
        let (jobs, size) = (Arc::clone(self.jobs.file()), self.main_pool.size);
        self.decision.emit(EventKind::Ready { jobs, size, listen: None });

        // Instants wait until every run that may have started has been accounted for.
        self.jobs.set_open(false);
        let cursor = |job: JobIndex| past.cursors.get(job.as_usize()).copied().flatten();
        for survivor in past.survivors {
            let Some(job) = self.jobs.find(&survivor.job) else { continue };
            if let Some(cursor) = cursor(job).filter(|_| self.jobs.state(job).is_none()) {
                self.jobs.restore(job, JobState::idle(self.jobs.job(job).fingerprint(), cursor));
            }
            self.adopt(job, survivor);
        }
        for (job, state) in self.jobs.busy() {
            for run in state
                .runs
                .iter()
                .filter(|run| self.attempts.get(run.id).is_none())
                .collect::<Vec<_>>()
            {
                let is_unclaimed = past.uncertain_until.is_some_and(|time| run.release <= time);
                if run.holder().is_some() || is_unclaimed || (run.is_ready() && !past.clean_stop) {
                    self.record_lost(run.attempt_at(&self.jobs.job(job)), false);
                } else if run.is_ready() {
                    self.apply(job, Command::Requeue(run.id));
                }
            }
        }
        self.jobs.set_open(true);
        // Those runs were the last daemon's.
        self.lifecycle.verdict = Verdict::Clean;

        for job in self.jobs.indices() {
            let definition = self.jobs.job(job);
            let is_unsure = !past.clean_stop && !definition.is_replayable();
            let uncertain_until = if is_unsure { Some(now) } else { past.uncertain_until };
            if let Some(state) = self.jobs.state(job).filter(|_| self.jobs.is_shared(job)) {
                let mut state = Arc::clone(state);
                if uncertain_until.is_some() {
                    Arc::make_mut(&mut state).cursor = None;
                }
                self.decision
                    .tell_cluster(ClusterOutput::Command(definition, Command::Inherit(state)));
            }
            let (unsaved_until, starts_over) = (past.uncertain_until, !past.is_continuation);
            let start_up = StartUp { uncertain_until, unsaved_until, starts_over };
            self.apply_from(job, cursor(job), Command::StartUp(start_up));
        }
    }

    /// A process that outlived its daemon keeps its overlap slot, its worker and its timeout.
    fn adopt(&mut self, index: JobIndex, survivor: Survivor) {
        let Survivor { run, due, attempt: number, cause, start, process, .. } = survivor;
        let (job, is_granted) =
            (self.jobs.job(index), self.jobs.is_shared(index) && run.is_from_the_cluster());
        let known = self.jobs.state(index).and_then(|state| state.run(run));
        let (is_granted, last_success_due) =
            (is_granted && known.is_none(), known.and_then(|it| it.last_success_due));
        let attempt =
            Attempt { job: job.clone(), run, due, number, cause, last_success_due, start };
        match start.zip(process) {
            Some((start, (pid, start_ticks))) => {
                let slot = self.pools.occupy(&job, run, self.decision.now.elapsed);
                let holder = Holder::new(&job, AttemptStart { worker: Some(slot.worker), ..start });
                self.route(&job, is_granted, Command::Running(attempt.clone(), Box::new(holder)));
                self.attempts.add(attempt, start.time, slot, is_granted, &self.decision);
                self.decision.effects.push(Effect::Adopt { run, pid, start_ticks });
            }
            // The state says whether it is still owed.
            None if known.is_some_and(|run| run.holder().is_none()) => {}
            None => self.record_lost(attempt, is_granted),
        }
    }

    fn record_lost(&mut self, attempt: Attempt, is_granted: bool) {
        let (at, outcome, ending) = (self.decision.now.wall, Outcome::Lost, Ending::default());
        let end = AttemptEnd { attempt, at, outcome, ending, retry_in: None, fair_time: 0.0 };
        let Attempt { job, start, .. } = &end.attempt;
        if !is_granted {
            let holder = Holder::new(job, start.unwrap_or(AttemptStart { time: at, worker: None }));
            self.route(job, false, Command::Running(end.attempt.clone(), Box::new(holder)));
        } else if start.is_none() {
            // A process may be going that was never written down, so the cluster keeps its slot.
            return self.decision.emit(end.event());
        }
        self.finish(end, is_granted, false);
    }
}
