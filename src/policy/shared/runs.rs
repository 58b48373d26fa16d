//! What becomes of a cluster's runs: they end, wait for a retry, are dropped, or are lost.

use std::time::Duration;

use super::Visit;
use crate::event::{EventKind, NodeId, SharedRun};
use crate::history::{EntryKind, PastAttempt, PastEnding};
use crate::job::{Attempt, Ending, Job, Outcome, RunId, SkipReason};
use crate::policy::member::Report;
use crate::policy::{chain, health, workload};
use crate::schedule::{Schedule, Time};

/// The run's present attempt, as an attempt at `job`.
pub(super) fn attempt_of(run: &SharedRun, job: Job) -> Attempt {
    let &SharedRun { run, due, attempt: number, cause, last_success_due, .. } = run;
    Attempt { job, run, due, number, cause, last_success_due }
}

/// By when an attempt that starts at `start` has been stopped, if its daemon lives.
pub(super) fn deadline(job: &Job, start: Time) -> Option<Time> {
    let stopping = job.settings().stopping;
    stopping.timeout.map(|timeout| start + timeout + stopping.kill_after)
}

impl Visit<'_> {
    pub(super) fn hear(&mut self, report: &Report, start: Option<(Time, Option<u32>)>) {
        let offset = self.turn.clock_offset;
        match report {
            Report::Going { attempt, since, worker } => {
                let (node, since) = (self.turn.node, *since - offset);
                let at = self.position_of(attempt);
                if let Some(holder) = at.and_then(|at| self.row.state.runs[at].holder.as_mut()) {
                    (holder.node, holder.since, holder.worker) = (node, since, Some(*worker));
                    (holder.deadline, holder.is_away) = (deadline(&attempt.job, since), false);
                }
            }
            Report::Ended { attempt, at, outcome, ending, retry_in } => {
                let start = start.map(|(since, worker)| (since - offset, worker));
                let end = End { at: (*at - offset).min(self.turn.now), outcome: *outcome, start };
                self.ended(attempt, end, ending, *retry_in);
            }
            Report::Declined(attempt) => self.declined(attempt),
            // Every host reports its own success for the same instant.
            Report::Upstream { leader, due, .. } if self.row.state.cursor < Some(*due) => {
                chain::add_success(&mut self.row.state.memory, leader.clone(), *due);
            }
            Report::Upstream { .. } | Report::Vacancy => {}
        }
    }

    fn ended(&mut self, attempt: &Attempt, end: End, ending: &Ending, retry_in: Option<Duration>) {
        // The run ends under the definition that it started with.
        self.job = Some(attempt.job.clone());
        let End { at, outcome, start } = end;
        let position = self.position_of(attempt);
        let holder = position.and_then(|at| self.row.state.runs[at].holder.take());
        // A run leaves the row behind its node's back only by being lost.
        let was_lost = holder.as_ref().is_none_or(|holder| holder.was_lost);
        if !(was_lost && outcome == Outcome::Lost) {
            let (past, end) = (PastAttempt::new(attempt, start), PastEnding::new(outcome, ending));
            self.write_down(attempt.due, EntryKind::Finished { attempt: past, end }).time = at;
            self.row.found.extend(was_lost.then_some(attempt.run));
        }
        if outcome != Outcome::Lost && ending.error.is_none() {
            let usage = &mut self.row.state.memory.usage;
            workload::add_attempt(usage, ending, ending.duration.as_secs_f64());
        }

        if let (Some(position), Some(delay)) = (position, retry_in) {
            let run = &mut self.row.state.runs[position];
            (run.attempt, run.release, run.is_delayed) = (run.attempt + 1, at + delay, false);
            if holder.is_some_and(|holder| holder.is_cancelled) {
                self.end_early(attempt.run, SkipReason::Cancelled);
            }
            return;
        }
        position.into_iter().for_each(|position| _ = self.remove(position, at));
        // Being lost has counted as its failure already.
        if !was_lost || outcome == Outcome::Success {
            self.conclude(Some(attempt.clone()), attempt.due, outcome, ending.clone());
        }
    }

    fn declined(&mut self, attempt: &Attempt) {
        let Some(at) = self.position_of(attempt) else { return };
        let Some(holder) = self.row.state.runs[at].holder.take() else { return };
        self.row.found.extend(holder.was_lost.then_some(attempt.run));
        if holder.is_cancelled {
            self.end_early(attempt.run, SkipReason::Cancelled);
        }
    }

    /// Nobody can tell a dead node from one that is cut off, so the run keeps its slot.
    pub(super) fn lose(&mut self, id: RunId, node: NodeId) {
        let mut runs = self.row.state.runs.iter_mut();
        let Some(run) = runs.find(|run| run.run == id && run.is_held_by(node)) else { return };
        let Some(holder) = &mut run.holder else { return };
        holder.is_away = true;
        if std::mem::replace(&mut holder.was_lost, true) {
            return;
        }
        let (outcome, ending) = (Outcome::Lost, Ending::default());
        let (name, due) = (holder.name.clone(), run.due);
        let (past, end) = (run.as_past(), PastEnding::new(outcome, &ending));
        let attempt = self.job.clone().map(|job| attempt_of(run, job));
        self.write_down(due, EntryKind::Finished { attempt: past, end }).node = Some(name);
        self.decisions.events.extend(attempt.clone().map(|attempt| EventKind::Finished {
            attempt,
            outcome,
            ending: ending.clone(),
            retry_in: None,
        }));
        self.conclude(attempt, due, outcome, ending);
    }

    pub(super) fn free_expired_slots(&mut self) {
        let now = self.turn.now;
        self.row.state.runs.retain(|run| slot_expiry(run).is_none_or(|expiry| expiry > now));
    }

    /// Has the run's node stop it, or drops it if it has none.
    pub(super) fn end_early(&mut self, id: RunId, reason: SkipReason) {
        let Some(at) = self.row.state.runs.iter().position(|run| run.run == id) else { return };
        if let Some(holder) = &mut self.row.state.runs[at].holder {
            holder.is_cancelled = true;
            return;
        }
        let mut run = self.remove(at, self.turn.now);
        if run.attempt == 1 {
            return self.skip(run.due, reason, Some(id));
        }
        run.attempt -= 1;
        let (outcome, ending) = (Outcome::Cancelled, Ending::default());
        self.emit(|job| {
            let (attempt, ending) = (attempt_of(&run, job), ending.clone());
            EventKind::RetryDropped { attempt, reason, outcome, ending }
        });
        self.conclude(None, run.due, outcome, ending);
    }

    fn remove(&mut self, position: usize, end: Time) -> SharedRun {
        let run = self.row.state.runs.remove(position);
        if let Some(&Schedule::FixedDelay { delay, .. }) =
            self.own_job().as_ref().map(Job::schedule)
        {
            self.count_delay_from(end, delay);
        }
        run
    }

    fn conclude(&mut self, attempt: Option<Attempt>, due: Time, outcome: Outcome, ending: Ending) {
        let alerts = self.job.as_ref().and_then(|job| job.settings().alerts.as_deref());
        let memory = &mut self.row.state.memory;
        if let Some((alert, failures)) =
            health::add_outcome(memory, alerts, outcome, due, self.turn.now)
        {
            let run = attempt.map(|attempt| (attempt, outcome, ending));
            self.emit(|job| EventKind::Alert { job, alert, failures, run });
        }
        self.success = (outcome == Outcome::Success).then_some(due);
    }

    fn position_of(&self, attempt: &Attempt) -> Option<usize> {
        let is_it = |run: &SharedRun| run.run == attempt.run && run.attempt == attempt.number;
        self.row.state.runs.iter().position(|run| is_it(run) && run.holder.is_some())
    }
}

struct End {
    at: Time,
    outcome: Outcome,
    start: Option<(Time, Option<u32>)>,
}

/// When a lost run gives up its slot. One with no timeout holds none.
pub(super) fn slot_expiry(run: &SharedRun) -> Option<Time> {
    let holder = run.holder.as_ref().filter(|holder| holder.is_away)?;
    Some(holder.deadline.unwrap_or(holder.since))
}
