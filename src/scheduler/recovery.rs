//! Starting a scheduler where the last daemon left off.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attempts::{Attempts, judge};
use super::coordinator::Scheduler;
use super::grants::{ClusterOutput, Membership};
use super::jobs::JobTable;
use super::lifecycle::{Lifecycle, Verdict};
use super::main_pool::MainPool;
use super::pools::Pools;
use super::protocol::{
    Decision, Effect, Options, Record, RecoveredState, Survivor, SurvivorStatus,
};
use super::timers::{Moment, TimerQueue, Timers};
use crate::event::EventKind;
use crate::job::{Attempt, AttemptStart, Ending, JobIndex, JobSet, Outcome};
use crate::policy::{AttemptEnd, Command, Holder, JobState, Phase, StartUp, StopCause};
use crate::schedule::Time;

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
        let names = past.survivors.iter().map(|it| it.attempt.job.name());
        for name in names.chain(past.unfinished.iter().map(|entry| entry.job.as_str())) {
            if file.index_of(name).is_none() {
                past.absent.entry(name.to_owned()).or_default();
            }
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

    fn recover(&mut self, mut past: RecoveredState) {
        let (now, first_absent) = (self.decision.now.wall, self.jobs.file().len() as u32);
        let absent = (first_absent..).map(JobIndex).zip(past.absent.into_values());
        past.states.into_iter().chain(absent).for_each(|(job, it)| self.jobs.restore(job, it));
        self.configure_pools(None);
        let (jobs, size) = (Arc::clone(self.jobs.file()), self.main_pool.size);
        self.decision.emit(EventKind::Ready { jobs, size, listen: None });

        // Instants wait until every run that may have started has been accounted for.
        self.jobs.set_open(false);
        let cursor = |job: JobIndex| past.cursors.get(job.as_usize()).copied().flatten();
        let mut unfinished = FxHashMap::from_iter(
            past.unfinished
                .iter()
                .filter_map(|it| Some((it.kind.run()?, (it, it.kind.attempt()?)))),
        );
        // In the order of events, so that a leader comes before its follower and an attempt before
        // its retry.
        past.survivors.sort_by_key(|survivor| match survivor.status {
            SurvivorStatus::Ended { at, .. } => (false, at),
            SurvivorStatus::Running { .. } => (true, survivor.attempt.due),
        });
        for mut survivor in past.survivors {
            let Some(job) = self.jobs.find(survivor.attempt.job.name()) else { continue };
            self.wake(job, cursor(job));
            let Attempt { run, number, start, .. } = &mut survivor.attempt;
            let saved = unfinished.get(run).map(|it| it.1).filter(|it| it.number <= *number);
            saved.inspect(|_| _ = unfinished.remove(run));
            let announced = saved.filter(|it| it.number == *number && it.started.is_some());
            start.iter_mut().for_each(|it| it.worker = announced.and_then(|saved| saved.worker));
            self.adopt(job, survivor, announced.is_some());
        }
        let mut unfinished = Vec::from_iter(unfinished);
        unfinished.sort_unstable_by_key(|(run, _)| *run);
        for (run, (entry, saved)) in unfinished {
            let Some(index) = self.jobs.find(&entry.job) else { continue };
            // Where the state has the run, it says below whether that is still owed.
            if self.jobs.state(index).is_none_or(|state| state.run(run).is_none()) {
                self.wake(index, cursor(index));
                let start = saved.started.map(|time| AttemptStart { time, worker: saved.worker });
                let (job, due, number, cause) =
                    (self.jobs.job(index), entry.due, saved.number, saved.cause);
                let attempt = Attempt {
                    job,
                    run,
                    due,
                    number,
                    cause,
                    last_success_due: None,
                    start,
                    details: Arc::default(),
                };
                self.account_for_stateless(attempt, past.has_all_survivors);
            }
        }
        let is_certain = past.clean_stop || past.has_all_survivors;
        for (job, state) in self.jobs.busy() {
            for run in state
                .runs
                .iter()
                .filter(|run| self.attempts.get(run.id).is_none())
                .collect::<Vec<_>>()
            {
                let attempt = run.attempt_at(&self.jobs.job(job));
                let is_unclaimed = past.uncertain_until.is_some_and(|time| run.release <= time);
                match run.phase {
                    _ if is_unclaimed => self.record_lost(attempt, false),
                    Phase::Assigned(_) if past.has_all_survivors => {
                        self.apply(job, Command::Declined(attempt));
                    }
                    Phase::Ready { .. } if is_certain => {
                        _ = self.apply(job, Command::Requeue(run.id))
                    }
                    Phase::Assigned(_) | Phase::Ready { .. } => self.record_lost(attempt, false),
                    Phase::Queued => {}
                }
            }
        }
        self.jobs.set_open(true);
        // Those runs were the last daemon's, but a file that is left out is this one's failure.
        let is_partial = self.jobs.file().file().is_partial;
        self.lifecycle.verdict = if is_partial { Verdict::RunFailed } else { Verdict::Clean };

        for job in self.jobs.indices() {
            let definition = self.jobs.job(job);
            let is_unsure = !is_certain && !definition.is_replayable();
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

    /// Gives an idle job a state, which is where its runs are kept.
    fn wake(&mut self, job: JobIndex, cursor: Option<Time>) {
        if let Some(cursor) = cursor.filter(|_| self.jobs.state(job).is_none()) {
            self.jobs.restore(job, JobState::idle(self.jobs.job(job).fingerprint(), cursor));
        }
    }

    /// A survivor that is running keeps its overlap slot and its worker. One that has ended is
    /// dealt with as it would have been at the time.
    fn adopt(&mut self, index: JobIndex, survivor: Survivor, was_announced: bool) {
        let Survivor { attempt, status } = survivor;
        let (job, run, now) = (attempt.job.clone(), attempt.run, self.decision.now);
        let known = self.jobs.state(index).and_then(|state| state.run(run));
        let is_granted = self.options.cluster && attempt.is_from_the_cluster() && known.is_none();
        let stop = known.filter(|it| it.attempt == attempt.number).and_then(|it| it.holder()?.stop);
        let start = attempt.start.unwrap_or(AttemptStart { time: now.wall, worker: None });
        let running = |start| Command::Running(attempt.clone(), Box::new(Holder::new(&job, start)));
        match status {
            SurvivorStatus::Running { pid } => {
                let slot = self.pools.occupy(&job, run, now.elapsed);
                self.route(
                    &job,
                    is_granted,
                    running(AttemptStart { worker: Some(slot.worker), ..start }),
                );
                self.attempts.add(attempt.clone(), attempt.due, slot, is_granted, &self.decision);
                self.decision.effects.push(Effect::Adopt(run));
                if !was_announced {
                    self.started(run, pid, start.time);
                }
                // The request may not have reached its keeper.
                stop.into_iter().for_each(|cause| self.stop_attempt(run, cause));
            }
            SurvivorStatus::Ended { at, ending, stopped_as, is_saved } => {
                if !is_granted && !is_saved {
                    self.route(&job, false, running(start));
                }
                let outcome = judge(&attempt, &ending, stopped_as);
                let fair_time = ending.duration.as_secs_f64();
                let mut end =
                    AttemptEnd { attempt, at, outcome, ending, retry_in: None, fair_time };
                if !is_saved {
                    self.finish(end, is_granted, stop == Some(StopCause::Cancelled));
                } else if is_granted {
                    end.retry_in = self.retry_delay(&end, true);
                    self.route(&job, true, Command::Ended(Box::new(end)));
                }
            }
        }
    }

    /// For an unfinished attempt that is a cluster's, or is from a version that kept no runs in the state.
    fn account_for_stateless(&mut self, attempt: Attempt, has_all_survivors: bool) {
        let is_granted = self.options.cluster && attempt.is_from_the_cluster();
        if is_granted && has_all_survivors {
            self.decision.record(Record::Withdrawn(attempt.run));
            self.route(&attempt.job.clone(), true, Command::Declined(attempt));
        } else {
            self.record_lost(attempt, is_granted);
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
