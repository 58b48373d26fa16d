//! Routing each input to the part that owns it, and what that part answers to the others.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{RunState, TaskKey};

use super::attempts::{Attempts, judge};
use super::grants::{ClusterOutput, Membership};
use super::jobs::JobTable;
use super::lifecycle::{Lifecycle, Verdict};
use super::main_pool::MainPool;
use super::pools::{NAMED_HOLDERS, PoolId, Pools, QueuedRun};
use super::protocol::{Decision, Effect, Input, Options, Record};
use super::reload::Reload;
use super::status::Status;
use super::timers::{Moment, Timer};
use crate::event::{Event, EventKind, ResizeReason};
use crate::job::{Attempt, AttemptStart, Cause, Ending, Job, JobIndex, JobSet, OnShutdown};
use crate::job::{Outcome, RunId, SkipReason};
use crate::policy::{
    Action, AttemptEnd, Command, Holder, LeaderUpdate, Output, Reply, Run, StopCause,
};
use crate::schedule::Time;

/// How long a claim may take before it counts as failed: an on-time run then goes ahead.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);
const REPLAY_CLAIM_TIMEOUT: Duration = Duration::from_secs(60);
/// A step of the clock this large is acted on at once, without waiting for the kernel to tell of it.
const EVIDENT_STEP: chrono::TimeDelta = chrono::TimeDelta::seconds(1);

pub struct Scheduler {
    pub(super) options: Options,
    pub(super) lifecycle: Lifecycle,
    pub(super) membership: Membership,
    pub(super) jobs: JobTable,
    /// Ready runs whose claims are on their way to the disk.
    pub(super) claims: FxHashMap<RunId, (Job, TaskKey)>,
    pub(super) pools: Pools,
    pub(super) main_pool: MainPool,
    pub(super) attempts: Attempts,
    pub(super) decision: Decision,
    pub(super) started: Time,
    /// The clocks as they stood after their last step.
    pub(super) last_step: Moment,
}

impl Scheduler {
    pub fn handle(&mut self, input: Input, now: Moment) {
        self.decide(now, |it| match input {
            Input::Timer(timer) => it.on_timer(timer),
            Input::Started { run, pid, at } => it.started(run, pid, at),
            Input::HeldUp { run, by } => it.attempts.held_up(run, by),
            Input::Exited { run, ending, stopped_as } => it.exited(run, ending, stopped_as),
            Input::Claimed { run, synced } => it.claimed(run, synced),
            Input::ClockChanged => it.follow_clock(),
            Input::Cluster(input) => it.on_cluster_input(input),
            Input::Shutdown => it.shut_down(),
            Input::Escalate if it.lifecycle.is_running() => it.shut_down(),
            Input::Stop | Input::Escalate => it.stop(),
        });
    }

    /// `None` if there is no such job. One that has left the file can only be cancelled.
    pub fn act(&mut self, name: &str, action: Action, now: Moment) -> Option<Reply> {
        self.decide(now, |it| {
            let job = it.jobs.file().index_of(name);
            if !matches!(action, Action::Cancel) {
                return it.apply(job?, Command::Act(action));
            }
            // What the cluster has running here can be stopped without its database.
            let granted = it
                .attempts
                .all()
                .into_iter()
                .filter(|it| it.is_granted && it.attempt.job.name() == name);
            let mut runs = Vec::from_iter(granted.map(|execution| execution.attempt.run));
            runs.iter().for_each(|&run| it.stop_attempt(run, StopCause::Cancelled));
            if let Some(Reply::Cancelled(own)) =
                it.jobs.find(name).and_then(|job| it.apply(job, Command::Act(action)))
            {
                runs.extend(own);
            }
            (job.is_some() || !runs.is_empty()).then_some(Reply::Cancelled(runs))
        })
    }

    pub fn reload(&mut self, reload: Reload, now: Moment) {
        if !self.lifecycle.is_running() {
            return;
        }
        self.decide(now, |it| {
            let (added, removed, changed) = (reload.added.len(), reload.removed(), reload.changed);
            let busy = it.jobs.busy();
            let ready =
                busy.iter().flat_map(|(job, state)| state.ready().map(|run| (*job, run.id)));
            let queued = ready.filter(|&(_, run)| it.pools.withdraw(run));
            let queued = Vec::from_iter(queued.map(|(job, run)| (it.jobs.job(job), run)));

            let to_load = it.jobs.replace_file(reload, &mut it.decision);
            let jobs = Arc::clone(it.jobs.file());
            it.decision.emit(EventKind::Reloaded { jobs, added, removed, changed });
            it.configure_pools(Some(ResizeReason::Reload));
            queued.into_iter().for_each(|(job, run)| it.enqueue(&job, run));
            to_load.into_iter().for_each(|job| _ = it.apply(job, Command::Load));
        });
    }

    pub fn status(&self, now: Moment) -> Status {
        let mut jobs = Vec::from_iter(self.jobs.file().indices().map(|job| self.jobs.status(job)));
        for execution in self.attempts.all().into_iter().filter(|it| it.is_granted) {
            if let Some(job) = self.jobs.file().index_of(execution.attempt.job.name()) {
                let state = Arc::make_mut(jobs[job.as_usize()].state.get_or_insert_default());
                state.runs.push(Run::assigned(&execution.attempt, execution.holder()));
            }
        }
        Status {
            time: now.wall,
            started: self.started,
            state: self.lifecycle.state,
            size: self.main_pool.size,
            pools: self.pools.statuses(self.main_pool.size),
            set: Arc::clone(self.jobs.file()),
            jobs,
        }
    }

    /// What the inputs so far call for, in order.
    pub fn effects(&mut self) -> impl Iterator<Item = Effect> {
        self.decision.effects.drain(..)
    }

    pub fn state(&self) -> RunState {
        self.lifecycle.state
    }

    pub fn jobs(&self) -> &Arc<JobSet> {
        self.jobs.file()
    }

    /// `Some` once nothing is going and nothing more will.
    pub fn verdict(&self) -> Option<Verdict> {
        (self.is_done() && self.membership == Membership::Alone).then_some(self.lifecycle.verdict)
    }

    pub fn is_in_a_cluster(&self) -> bool {
        self.membership != Membership::Alone
    }

    pub(super) fn is_done(&self) -> bool {
        let may_go_on =
            self.lifecycle.is_running() && (self.options.stay || self.jobs.has_future());
        !may_go_on && self.attempts.is_empty() && self.is_drained()
    }

    fn is_drained(&self) -> bool {
        self.claims.is_empty() && !self.pools.has_waiting()
    }

    /// The frame of every decision: make the change, then let whatever it freed go on.
    pub(super) fn decide<T>(&mut self, now: Moment, change: impl FnOnce(&mut Self) -> T) -> T {
        self.decision.now = now;
        if now.step_since(self.last_step).abs() >= EVIDENT_STEP {
            self.follow_clock();
            self.jobs.flush(&mut self.decision);
        }
        let result = change(self);
        self.dispatch();
        self.jobs.flush(&mut self.decision);
        if self.is_drained() {
            self.lifecycle.note_drained(&mut self.decision);
        }
        result
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Job(job) if self.jobs.note_fired(job, &self.decision) => {
                self.apply(job, Command::Tick);
            }
            Timer::Attempt(run) if self.attempts.on_timer(run, &mut self.decision) => {
                self.stop_attempt(run, StopCause::Timeout);
            }
            Timer::Claim(run) => self.claimed(run, false),
            Timer::Grow => self.main_pool.on_growth_timer(),
            Timer::Shrink => self.main_pool.on_shrink_timer(&mut self.decision),
            Timer::SlowShutdown => {
                let (going, size) = (self.attempts.all(), self.main_pool.size);
                let count =
                    self.pools.statuses(size).iter().map(|it| it.busy + it.waiting).sum::<u32>();
                if let Some(first) = going.first().map(|it| it.attempt.job.name()) {
                    self.lifecycle.report_slow_shutdown(first, count as usize, &mut self.decision);
                }
            }
            Timer::GraceOver if self.lifecycle.state == RunState::Shutdown => self.stop(),
            Timer::Job(_) | Timer::Attempt(_) | Timer::GraceOver => {}
        }
    }

    fn follow_clock(&mut self) {
        let step = self.decision.now.step_since(self.last_step);
        (self.last_step, self.jobs.started) =
            (self.decision.now, self.jobs.started.min(self.decision.now.wall));
        self.jobs.indices().for_each(|job| _ = self.apply(job, Command::ClockStepped(step)));
    }

    pub(super) fn apply(&mut self, job: JobIndex, command: Command) -> Option<Reply> {
        self.apply_from(job, None, command)
    }

    /// Changes a job, and does what that calls for.
    pub(super) fn apply_from(
        &mut self,
        job: JobIndex,
        cursor: Option<Time>,
        command: Command,
    ) -> Option<Reply> {
        let (mut outputs, mut reply, mut updates) = (Vec::new(), None, Vec::new());
        self.jobs.apply(job, cursor, command, &mut outputs, &mut self.decision);
        for output in outputs {
            match output {
                Output::Event(event) => {
                    if let EventKind::RetryDropped { outcome, .. } = event {
                        self.lifecycle.note_outcome(outcome, true);
                    }
                    self.decision.emit(event);
                }
                Output::Reply(answer) => reply = Some(answer),
                Output::Accepted(attempt) => self.decision.record(Record::Accepted(attempt)),
                Output::Ready { run, needs_claim: true } if self.options.has_store => {
                    self.claim(job, run)
                }
                Output::Ready { run, .. } => self.enqueue(&self.jobs.job(job), run),
                Output::Withdrawn(run) => self.withdraw(run),
                Output::Delayed(attempt) => self.report_delay(attempt),
                Output::Stop(run) => {
                    _ = self.attempts.stop(run, StopCause::Cancelled, &mut self.decision)
                }
                Output::ToFollowers(update) => updates.push(*update),
                // Only a cluster loses sight of an attempt that may still be going.
                Output::Lost(..) | Output::Found(_) => {}
            }
        }
        updates.into_iter().for_each(|update| self.tell_followers(job, update));
        reply
    }

    pub(super) fn tell_followers(&mut self, leader: JobIndex, update: LeaderUpdate) {
        let update = Arc::new(update);
        for follower in self.jobs.followers(leader).to_vec() {
            let name = self.jobs.job(leader).name().to_owned();
            if !self.jobs.is_shared(follower) {
                self.apply(follower, Command::Leader(name, Arc::clone(&update)));
            } else if !self.jobs.is_shared(leader)
                && (update.success.is_some() || update.repair.is_some())
            {
                let update =
                    Arc::new(LeaderUpdate { is_remote: true, ..LeaderUpdate::clone(&update) });
                let follower = self.jobs.job(follower);
                self.decision
                    .tell_cluster(ClusterOutput::Command(follower, Command::Leader(name, update)));
            }
        }
    }

    /// Sends a command about an attempt to wherever its job's state is.
    pub(super) fn route(&mut self, job: &Job, is_granted: bool, command: Command) {
        if is_granted {
            self.decision.tell_cluster(ClusterOutput::Command(job.clone(), command));
        } else if let Some(job) = self.jobs.index_of(job) {
            self.apply(job, command);
        }
    }

    fn claim(&mut self, job: JobIndex, run: RunId) {
        let timeout =
            if self.is_unstarted_replay(job, run) { REPLAY_CLAIM_TIMEOUT } else { CLAIM_TIMEOUT };
        let timer = self.decision.set_timer(timeout, Timer::Claim(run));
        self.claims.insert(run, (self.jobs.job(job), timer));
        self.decision.effects.push(Effect::Claim(run));
        // Where the order is strict, it keeps its turn meanwhile.
        let job = self.jobs.job(job);
        if !self.pools.is_fair(self.pools.of(&job)) {
            self.enqueue(&job, run);
        }
    }

    fn claimed(&mut self, run: RunId, synced: bool) {
        let Some((job, timer)) = self.claims.remove(&run) else { return };
        self.decision.timers.clear(Some(timer));
        match self.jobs.index_of(&job) {
            // With nothing on disk, each restart would replay it again.
            Some(job) if !synced && self.is_unstarted_replay(job, run) => {
                self.apply(job, Command::Drop(run, SkipReason::Unclaimed));
            }
            _ if self.pools.is_queued(run) => {}
            _ => self.enqueue(&job, run),
        }
    }

    fn is_unstarted_replay(&self, job: JobIndex, run: RunId) -> bool {
        let run = self.jobs.state(job).and_then(|state| state.run(run));
        run.is_some_and(|run| run.cause == Cause::CatchUp && run.attempt == 1)
    }

    /// Puts a ready run in the queue of the pool that the present file gives its job.
    fn enqueue(&mut self, job: &Job, run: RunId) {
        if let Some(job) = self.jobs.index_of(job).filter(|&job| self.jobs.is_enabled(job))
            && let Some(state) = self.jobs.state(job)
            && let Some(due) = state.run(run).filter(|run| run.is_ready()).map(|run| run.due)
        {
            let batch = (due, state.next.map(|next| next.due));
            self.pools.enqueue(&self.jobs.job(job), run, batch, self.decision.now.elapsed);
        }
    }

    fn withdraw(&mut self, run: RunId) {
        self.decision.timers.clear(self.claims.remove(&run).map(|(_, timer)| timer));
        self.pools.withdraw(run);
    }

    fn report_delay(&mut self, attempt: Attempt) {
        if self.pools.is_queued(attempt.run) {
            let holders = self.pools.get(self.pools.of(&attempt.job)).holders().take(NAMED_HOLDERS);
            let held_by = holders
                .filter_map(|run| Some(self.attempts.get(run)?.attempt.job.clone()))
                .collect();
            self.decision.emit(EventKind::Delayed { attempt, held_by });
        }
    }

    pub(super) fn configure_pools(&mut self, reason: Option<ResizeReason>) {
        let file = Arc::clone(self.jobs.file());
        self.pools.configure(&file.file().pools, self.options.sizing.named(file.file()).is_none());
        self.main_pool.survey(
            &file,
            |job| Some(self.jobs.state(job)?.usage),
            self.decision.now.wall,
        );
        self.main_pool.resize(&file, reason, &mut self.decision);
        self.decision.effects.push(Effect::SizePools(self.pools.statuses(self.main_pool.size)));
    }

    pub(super) fn limit(&self, id: PoolId, now: Moment) -> u32 {
        let pool = self.pools.get(id);
        if id == PoolId::MAIN { self.main_pool.limit(pool, now.elapsed) } else { pool.workers }
    }

    /// Gives waiting runs the workers that are free.
    fn dispatch(&mut self) {
        let busy_before = self.pools.get(PoolId::MAIN).busy();
        for at in 0..if self.pools.has_waiting() { self.pools.in_file().len() } else { 0 } {
            let id = self.pools.in_file()[at];
            let limit = self.limit(id, self.decision.now);
            while let Some(next) = self.next_to_start(id, limit) {
                self.assign(next);
            }
            let pool = self.pools.get(id);
            if id == PoolId::MAIN && pool.in_line(self.main_pool.cpu_limit).next().is_some() {
                self.main_pool.await_growth(limit, &self.decision);
            }
        }
        let main = self.pools.get(PoolId::MAIN);
        let is_cluster_waiting =
            matches!(self.membership, Membership::Member { has_waiting_runs: true, .. });
        self.main_pool
            .note_demand(main.waiting() > 0 || is_cluster_waiting, self.decision.now.elapsed);
        self.main_pool.report_growth(busy_before, main.busy(), &mut self.decision);
    }

    /// A run that waits for its claim has a worker kept for it.
    fn next_to_start(&self, id: PoolId, limit: u32) -> Option<QueuedRun> {
        let pool = self.pools.get(id);
        let free = limit.saturating_sub(pool.busy()) as usize;
        pool.in_line(self.main_pool.cpu_limit)
            .take(free)
            .find(|it| !self.claims.contains_key(&it.run))
    }

    fn assign(&mut self, QueuedRun { job: index, run, .. }: QueuedRun) {
        let (job, now) = (self.jobs.job(index), self.decision.now);
        let slot = self.pools.occupy(&job, run, now.elapsed);
        let holder = Holder::new(&job, AttemptStart { time: now.wall, worker: Some(slot.worker) });
        self.apply(index, Command::Assign(run, Box::new(holder)));
        let Some(assigned) = self.jobs.state(index).and_then(|state| state.run(run)) else {
            self.pools.vacate(run, &slot, now.elapsed);
            return;
        };
        let attempt = Attempt { start: None, ..assigned.attempt_at(&job) };
        self.decision.effects.push(Effect::Start(attempt.clone()));
        self.attempts.add(attempt, assigned.release, slot, false, &self.decision);
    }

    pub(super) fn started(&mut self, run: RunId, pid: i32, at: Time) {
        if let Some(it) =
            self.attempts.started(run, pid, at, &mut self.decision).filter(|it| it.is_granted)
        {
            let running = Command::Running(it.attempt.clone(), Box::new(it.holder()));
            self.decision.tell_cluster(ClusterOutput::Command(it.attempt.job.clone(), running));
        }
    }

    pub(super) fn stop_attempt(&mut self, run: RunId, cause: StopCause) {
        if let Some(execution) = self.attempts.stop(run, cause, &mut self.decision) {
            let (job, is_granted) = (execution.attempt.job.clone(), execution.is_granted);
            self.route(&job, is_granted, Command::Stopping(run, cause));
        }
    }

    fn exited(&mut self, run: RunId, ending: Ending, stopped_as: Option<Outcome>) {
        let now = self.decision.now;
        let Some(execution) = self.attempts.remove(run, &self.decision) else { return };
        let outcome = judge(&execution.attempt, &ending, stopped_as);
        if execution.slot.pool == PoolId::MAIN {
            self.main_pool.note_end(&ending, self.pools.get(PoolId::MAIN).busy(), now.elapsed);
        }
        let fair_time = self.pools.vacate(run, &execution.slot, now.elapsed);
        let end = AttemptEnd {
            attempt: execution.attempt,
            at: now.wall,
            outcome,
            ending,
            retry_in: None,
            fair_time,
        };
        self.finish(end, execution.is_granted, execution.is_cancelled);
        if let Membership::Member { awaits_worker, .. } = &mut self.membership
            && std::mem::take(awaits_worker)
        {
            self.decision.tell_cluster(ClusterOutput::WorkerFreed);
        }
    }

    /// Reports an attempt's end at once, since the cluster's database may be away.
    pub(super) fn finish(&mut self, mut end: AttemptEnd, is_granted: bool, is_cancelled: bool) {
        let job = end.attempt.job.clone();
        let index = self.jobs.index_of(&job).filter(|&job| self.jobs.is_enabled(job));
        end.retry_in = self.retry_delay(&end, is_granted).filter(|_| !is_cancelled);
        self.lifecycle.note_outcome(end.outcome, end.retry_in.is_none());
        self.decision.record(Record::Event(Event { time: end.at, kind: end.event() }));
        self.route(&job, is_granted, Command::Ended(Box::new(end)));

        if let Some((job, state)) = index.and_then(|job| Some((job, self.jobs.state(job)?))) {
            let file = self.jobs.file();
            self.main_pool.measure(file, job, state.usage, self.decision.now.wall);
            if self.main_pool.resize(file, Some(ResizeReason::Measured), &mut self.decision) {
                self.decision
                    .effects
                    .push(Effect::SizePools(self.pools.statuses(self.main_pool.size)));
            }
        }
    }

    pub(super) fn retry_delay(&self, end: &AttemptEnd, is_granted: bool) -> Option<Duration> {
        self.jobs.index_of(&end.attempt.job).filter(|&job| self.jobs.is_enabled(job))?;
        let is_kept = self.lifecycle.is_running() || self.options.has_store || is_granted;
        end.attempt.retry_delay(end.outcome, &end.ending).filter(|_| is_kept)
    }

    fn shut_down(&mut self) {
        if self.lifecycle.is_running() {
            self.lifecycle.shut_down(self.options.grace, &mut self.decision);
            self.jobs.set_open(false);
            self.interrupt(|job| job.settings().on_shutdown == OnShutdown::Stop);
        }
    }

    fn stop(&mut self) {
        if self.lifecycle.state == RunState::Stop {
            let kills = self.attempts.all().into_iter().map(|it| Effect::Kill(it.attempt.run));
            return self.decision.effects.extend(kills);
        }
        self.shut_down();
        self.lifecycle.stop(&mut self.decision);
        self.interrupt(|_| true);
    }

    /// Stops the attempts of the chosen jobs, and starts no more of theirs. Runs that will not start
    /// are left to the next daemon, or dropped if there is no store to keep them.
    fn interrupt(&mut self, is_chosen: impl Fn(&Job) -> bool) {
        for (job, state) in self.jobs.busy() {
            let is_chosen = is_chosen(&self.jobs.job(job));
            for run in state.waiting().filter(|run| is_chosen || !run.is_ready()) {
                self.withdraw(run.id);
                let command = match self.options.has_store {
                    true => Command::Requeue(run.id),
                    false => Command::Drop(run.id, SkipReason::Shutdown),
                };
                self.apply(job, command);
            }
        }
        let chosen = self.attempts.all().into_iter().filter(|it| is_chosen(&it.attempt.job));
        for run in Vec::from_iter(chosen.map(|execution| execution.attempt.run)) {
            self.stop_attempt(run, StopCause::Interrupted);
        }
    }
}
