//! One run's way from acceptance to its outcome: starting, timing out, being stopped, retrying.

use std::time::Duration;

use taskpool::{Deadline, RunState, TaskKey};

use super::agenda::Agenda;
use super::pool::{Seat, Ticket};
use super::{Alarm, Effect, Policy, Report};
use crate::event::{Event, EventKind, Record};
use crate::job::{Attempt, Cause, Ending, JobIndex, Outcome, RunId, SkipReason};
use crate::schedule::Time;

pub struct Run {
    /// The attempt that is going, or the next one.
    pub attempt: Attempt,
    /// `None` once a reload has removed the job.
    pub job: Option<JobIndex>,
    /// When the attempt was meant to start.
    pub release: Time,
    pub phase: Phase,
    /// Each phase has at most one time limit.
    pub alarm: Option<TaskKey>,
    /// It is one attempt of a cluster's run, which decides what follows from its end.
    pub is_shared: bool,
    /// How the attempt before this one ended.
    previous: Option<Box<(Outcome, Ending)>>,
}

pub enum Phase {
    /// Behind its claim, or behind earlier runs of its job.
    Held(Claim),
    Waiting(Ticket),
    Running(Execution),
    Retrying,
}

pub enum Claim {
    Pending,
    /// Made, failed, or never needed.
    Settled,
}

pub struct Execution {
    pub seat: Seat,
    pub since: Time,
    /// Time lost to a slow reader, which the timeout has yet to allow for.
    pub credit: Duration,
    pub stop: Option<StopCause>,
    /// Somebody wants the run over, so a failure is not retried.
    pub is_last_attempt: bool,
    /// An earlier daemon started it.
    pub is_adopted: bool,
}

impl Execution {
    pub fn new(seat: Seat, since: Time) -> Self {
        let credit = Duration::ZERO;
        Self { seat, since, credit, stop: None, is_last_attempt: false, is_adopted: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopCause {
    Timeout,
    Cancelled,
    Interrupted,
}

impl Run {
    pub fn new(attempt: Attempt, release: Time) -> Self {
        let (job, phase) = (Some(attempt.job.index()), Phase::Held(Claim::Settled));
        Self { attempt, job, release, phase, alarm: None, is_shared: false, previous: None }
    }

    pub fn set_alarm(&mut self, agenda: &Agenda, elapsed: Duration) {
        agenda.replace(&mut self.alarm, Deadline::Elapsed(elapsed), Alarm::Run(self.attempt.run));
    }

    fn execution(&mut self) -> Option<&mut Execution> {
        match &mut self.phase {
            Phase::Running(execution) => Some(execution),
            _ => None,
        }
    }
}

impl Policy {
    pub(super) fn started(&mut self, id: RunId, pid: i32, at: Time) {
        let Some(run) = self.runs.get(&id) else { return };
        let Phase::Running(execution) = &run.phase else { return };
        let late = (at - run.release).to_std().unwrap_or_default();
        let (attempt, worker) = (run.attempt.clone(), execution.seat.worker);
        if run.is_shared {
            self.tell(Report::Going { attempt: attempt.clone(), since: at, worker });
        }
        let kind = EventKind::Started { attempt, pid, late, worker };
        self.record(Record::Event(Event { time: at, kind }));
    }

    pub(super) fn held_up(&mut self, id: RunId, by: Duration) {
        if let Some(execution) = self.runs.get_mut(&id).and_then(Run::execution) {
            execution.credit += by;
        }
    }

    pub(super) fn run_alarm(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.alarm = None;
        match &mut run.phase {
            Phase::Held(_) => self.claimed(id, false),
            Phase::Waiting(_) => self.report_delay(id),
            Phase::Retrying => self.enqueue(id),
            Phase::Running(Execution { stop: Some(_), .. }) => self.effects.push(Effect::Kill(id)),
            Phase::Running(Execution { credit, .. }) if !credit.is_zero() => {
                let credit = std::mem::take(credit);
                run.set_alarm(&self.agenda, self.now.elapsed + credit);
            }
            Phase::Running(_) => self.stop_attempt(id, StopCause::Timeout),
        }
    }

    /// Stops the run if it is going, and drops it if it is not.
    pub(super) fn end_early(&mut self, id: RunId, cause: StopCause, reason: SkipReason) {
        match self.runs.get_mut(&id).and_then(Run::execution) {
            Some(execution) => {
                execution.is_last_attempt = true;
                self.stop_attempt(id, cause);
            }
            None => self.abandon(id, reason),
        }
    }

    fn stop_attempt(&mut self, id: RunId, cause: StopCause) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(execution) = run.execution().filter(|it| it.stop.is_none()) else { return };
        execution.stop = Some(cause);
        let stopping = run.attempt.job.settings().stopping;
        run.set_alarm(&self.agenda, self.now.elapsed + stopping.kill_after);
        self.effects.push(Effect::Stop { run: id, signal: stopping.signal });
    }

    pub(super) fn exited(&mut self, id: RunId, mut ending: Ending, was_stopped: bool) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Phase::Running(execution) = &run.phase else { return };
        self.agenda.clear(&mut run.alarm);
        let fair_time = self.pools.vacate(id, &execution.seat, self.now.elapsed);

        let settings = run.attempt.job.settings();
        let succeeded =
            ending.error.is_none() && ending.exit_code.is_some_and(|it| settings.is_success(it));
        let outcome = match execution.stop.filter(|_| was_stopped) {
            _ if execution.is_adopted => Outcome::Lost,
            Some(StopCause::Timeout) => Outcome::Timeout,
            Some(StopCause::Cancelled) => Outcome::Cancelled,
            Some(StopCause::Interrupted) => Outcome::Interrupted,
            None if succeeded => Outcome::Success,
            None => Outcome::Failed,
        };
        if execution.is_adopted {
            ending.duration = self.now.since(execution.since);
        }
        let may_retry = matches!(outcome, Outcome::Failed | Outcome::Timeout)
            && !execution.is_last_attempt
            && run.job.is_some_and(|job| self.jobs.settings(job).enabled)
            // Another node can make the next attempt.
            && (self.state == RunState::Running || run.is_shared);
        let retry_in = settings.retry.delay_after(run.attempt.number).filter(|_| may_retry);
        let (job, attempt, is_shared) = (run.job, run.attempt.clone(), run.is_shared);
        if let (Some(delay), Some(job)) = (retry_in, job.filter(|_| !is_shared)) {
            // A reload may have changed the job while this attempt ran.
            run.attempt.job = self.jobs.job(job);
            run.phase = Phase::Retrying;
            run.attempt.number += 1;
            run.release = self.now.wall + delay;
            run.previous = Some(Box::new((outcome, ending.clone())));
            run.set_alarm(&self.agenda, self.now.elapsed + delay);
        }

        if let Some(job) = job.filter(|_| outcome != Outcome::Lost && ending.error.is_none()) {
            self.measure(job, &ending, fair_time);
        }
        self.emit(EventKind::Finished { attempt, outcome, ending: ending.clone(), retry_in });
        self.report_vacancy();
        if retry_in.is_some() && !is_shared {
            return;
        }
        let Some(Run { job, attempt, .. }) = self.forget(id) else { return };
        if is_shared {
            if retry_in.is_none() {
                self.note_for_verdict(outcome);
            }
            self.tell(Report::Ended { attempt, at: self.now.wall, outcome, ending, retry_in });
        } else {
            self.conclude(job, attempt, outcome, ending);
        }
    }

    /// Drops a run that is not going, and reports it.
    pub(super) fn abandon(&mut self, id: RunId, reason: SkipReason) {
        let Some(Run { mut attempt, job, previous, .. }) = self.forget(id) else { return };
        let Some(previous) = previous else {
            let Attempt { job: definition, due, cause, .. } = attempt;
            self.emit(EventKind::Skipped { job: definition, due, reason, run: Some(id) });
            if let (Some(job), Cause::After, SkipReason::Shutdown) = (job, cause, reason) {
                self.owe_after_run(job, due);
            }
            return;
        };
        attempt.number -= 1;
        let (outcome, ending) = *previous;
        let was_asked_for = matches!(reason, SkipReason::Cancelled | SkipReason::Replaced);
        let outcome = if was_asked_for { Outcome::Cancelled } else { outcome };
        self.emit(EventKind::RetryDropped {
            attempt: attempt.clone(),
            reason,
            outcome,
            ending: ending.clone(),
        });
        self.conclude(job, attempt, outcome, ending);
    }

    fn forget(&mut self, id: RunId) -> Option<Run> {
        let mut run = self.runs.remove(&id)?;
        self.agenda.clear(&mut run.alarm);
        if let Phase::Waiting(ticket) = &run.phase {
            self.pools.withdraw(ticket);
        }
        if let Some(job) = run.job {
            let runs = &mut self.state_of(job).runs;
            runs.iter().position(|&other| other == id).and_then(|at| runs.remove(at));
            self.unsettled.push(job);
        }
        Some(run)
    }

    /// Ids in the order of acceptance, so that what is done to all runs is repeatable.
    pub(super) fn run_ids(&self) -> Vec<RunId> {
        let mut ids: Vec<RunId> = self.runs.keys().copied().collect();
        ids.sort_unstable();
        ids
    }
}
