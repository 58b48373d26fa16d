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
        // A survivor's keeper knows the time limit that it was started with, and what is left of it.
        let timeout = attempt.job.settings().stopping.timeout.filter(|_| attempt.start.is_none());
        let timer = timeout.map(|timeout| decision.set_timer(timeout, Timer::Attempt(run)));
        let execution = Execution {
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
        let outcome = match cause {
            StopCause::Timeout => Outcome::Timeout,
            StopCause::Cancelled => Outcome::Cancelled,
            StopCause::Interrupted => Outcome::Interrupted,
        };
        decision.effects.push(Effect::Stop { run, signal: stopping.signal, outcome });
        Some(execution)
    }

    pub fn remove(&mut self, run: RunId, decision: &Decision) -> Option<Execution> {
        self.0.remove(&run).inspect(|execution| decision.timers.clear(execution.timer))
    }
}

/// The outcome of an attempt that is over.
pub fn judge(attempt: &Attempt, ending: &Ending, stopped_as: Option<Outcome>) -> Outcome {
    let is_success = |code| attempt.job.settings().is_success(code);
    let succeeded = ending.error.is_none() && ending.exit_code.is_some_and(is_success);
    stopped_as.unwrap_or(if succeeded { Outcome::Success } else { Outcome::Failed })
}

impl Execution {
    pub fn holder(&self) -> Holder {
        let time = self.attempt.start.map_or(self.since, |start| start.time);
        let start = AttemptStart { time, worker: Some(self.slot.worker) };
        Holder { stop: self.stop, ..Holder::new(&self.attempt.job, start) }
    }
}
