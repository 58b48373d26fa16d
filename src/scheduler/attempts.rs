//! The attempts that hold this host's workers: their time limits, their stops and their outcomes.

use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::TaskKey;

use super::pools::Slot;
use super::protocol::{Decision, Effect, Record};
use super::timers::Timer;
use crate::event::{Event, EventKind};
use crate::job::{Attempt, AttemptStart, Ending, Outcome, RunId};
use crate::policy::{Holder, StopCause};
use crate::schedule::Time;

#[derive(Default)]
pub struct Attempts(FxHashMap<RunId, Execution>);

pub struct Execution {
    pub attempt: Attempt,
    pub slot: Slot,
    /// The cluster has the run's state.
    pub is_granted: bool,
    /// An earlier daemon started it.
    is_adopted: bool,
    /// When it was meant to start, and when it got its worker.
    release: Time,
    since: Time,
    stop: Option<StopCause>,
    /// Somebody wants the run over, so a failure is not retried.
    pub is_cancelled: bool,
    /// Time lost to a slow reader, which the timeout has yet to allow for.
    credit: Duration,
    timer: Option<TaskKey>,
}

impl Attempts {
    pub fn get(&self, run: RunId) -> Option<&Execution> {
        self.0.get(&run)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of their ids, so that what is done to all of them is repeatable.
    pub fn all(&self) -> Vec<&Execution> {
        let mut all = Vec::from_iter(self.0.values());
        all.sort_unstable_by_key(|execution| execution.attempt.run);
        all
    }

    /// Adds an attempt whose process is yet to start or, if it has a `start`, is an earlier daemon's.
    pub fn add(
        &mut self,
        attempt: Attempt,
        release: Time,
        slot: Slot,
        is_granted: bool,
        decision: &Decision,
    ) {
        let (run, since) =
            (attempt.run, attempt.start.map_or(decision.now.wall, |start| start.time));
        let timer = attempt.job.settings().stopping.timeout.map(|timeout| {
            decision
                .set_timer(timeout.saturating_sub(decision.now.since(since)), Timer::Attempt(run))
        });
        let execution = Execution {
            is_adopted: attempt.start.is_some(),
            attempt,
            slot,
            is_granted,
            release,
            since,
            stop: None,
            is_cancelled: false,
            credit: Duration::ZERO,
            timer,
        };
        self.0.insert(run, execution);
    }

    pub fn started(
        &mut self,
        run: RunId,
        pid: i32,
        time: Time,
        decision: &mut Decision,
    ) -> Option<&Execution> {
        let execution = self.0.get_mut(&run)?;
        let (late, worker) =
            ((time - execution.release).to_std().unwrap_or_default(), execution.slot.worker);
        execution.attempt.start = Some(AttemptStart { time, worker: Some(worker) });
        let kind = EventKind::Started { attempt: execution.attempt.clone(), pid, late, worker };
        decision.record(Record::Event(Event { time, kind }));
        Some(execution)
    }

    pub fn held_up(&mut self, run: RunId, by: Duration) {
        self.0.entry(run).and_modify(|execution| execution.credit += by);
    }

    /// Returns whether the attempt's `timeout` has passed.
    pub fn on_timer(&mut self, run: RunId, decision: &mut Decision) -> bool {
        let Some(execution) = self.0.get_mut(&run) else { return false };
        execution.timer = None;
        match std::mem::take(&mut execution.credit) {
            _ if execution.stop.is_some() => decision.effects.push(Effect::Kill(run)),
            Duration::ZERO => return true,
            credit => execution.timer = Some(decision.set_timer(credit, Timer::Attempt(run))),
        }
        false
    }

    /// Returns the attempt, unless it was being stopped already.
    pub fn stop(
        &mut self,
        run: RunId,
        cause: StopCause,
        decision: &mut Decision,
    ) -> Option<&Execution> {
        let execution = self.0.get_mut(&run)?;
        execution.is_cancelled |= cause == StopCause::Cancelled;
        if execution.stop.is_some() {
            return None;
        }
        execution.stop = Some(cause);
        let stopping = execution.attempt.job.settings().stopping;
        let timer = decision.set_timer(stopping.kill_after, Timer::Attempt(run));
        decision.timers.clear(execution.timer.replace(timer));
        decision.effects.push(Effect::Stop { run, signal: stopping.signal });
        Some(execution)
    }

    /// Takes an attempt that is over, and judges it.
    pub fn remove(
        &mut self,
        run: RunId,
        ending: &mut Ending,
        was_stopped: bool,
        decision: &Decision,
    ) -> Option<(Execution, Outcome)> {
        let execution = self.0.remove(&run)?;
        decision.timers.clear(execution.timer);
        let settings = execution.attempt.job.settings();
        let succeeded =
            ending.error.is_none() && ending.exit_code.is_some_and(|it| settings.is_success(it));
        let outcome = match execution.stop.filter(|_| was_stopped) {
            _ if execution.is_adopted => {
                ending.duration = decision.now.since(execution.since);
                Outcome::Lost
            }
            Some(StopCause::Timeout) => Outcome::Timeout,
            Some(StopCause::Cancelled) => Outcome::Cancelled,
            Some(StopCause::Interrupted) => Outcome::Interrupted,
            None if succeeded => Outcome::Success,
            None => Outcome::Failed,
        };
        Some((execution, outcome))
    }
}

impl Execution {
    pub fn holder(&self) -> Holder {
        let time = self.attempt.start.map_or(self.since, |start| start.time);
        let start = AttemptStart { time, worker: Some(self.slot.worker) };
        Holder { stop: self.stop, ..Holder::new(&self.attempt.job, start) }
    }
}
