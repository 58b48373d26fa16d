//! What a finished run means for its job: streaks, alerts, and the last success.

use std::time::Duration;

use taskpool::Deadline;

use super::{Alarm, Policy};
use crate::event::{AlertKind, EventKind, JobMemory};
use crate::job::{Alerts, Attempt, Ending, JobIndex, Outcome, Settings};
use crate::schedule::Time;

/// How many outcomes a job's memory holds, for the strip in `status`.
const RECENT: usize = 16;

/// Adds a run's outcome to `memory`. Returns the alert that it calls for, with its count of failures.
pub fn add_outcome(
    memory: &mut JobMemory,
    alerts: Option<&Alerts>,
    outcome: Outcome,
    due: Time,
    now: Time,
) -> Option<(AlertKind, u32)> {
    memory.recent.drain(..memory.recent.len().saturating_sub(RECENT - 1));
    memory.recent.push(outcome);
    if outcome == Outcome::Success {
        // Overlapping runs can end out of order, and an ETL window must not move back.
        memory.last_success_due = memory.last_success_due.max(Some(due));
        memory.last_success_at = Some(now);
        memory.overdue = false;
        let failures = std::mem::take(&mut memory.failures);
        let was_alerted = std::mem::take(&mut memory.alerted);
        return alerts.filter(|_| was_alerted).map(|_| (AlertKind::Recovery, failures));
    }
    if !outcome.is_failure() {
        return None;
    }
    memory.failures = memory.failures.saturating_add(1);
    let is_wanted = alerts?.alert_after.is_none_or(|streak| {
        // Past the streak only if a reload lowered it, or added it, in mid-streak.
        memory.failures == streak.get() || (memory.failures > streak.get() && !memory.alerted)
    });
    memory.alerted |= is_wanted;
    is_wanted.then_some((AlertKind::Failure, memory.failures))
}

pub fn expected_period(settings: &Settings) -> Option<Duration> {
    settings.alerts.as_ref()?.expect_success_every
}

/// When the overdue alert is to go out, unless a success comes first.
pub fn overdue_at(settings: &Settings, memory: &JobMemory) -> Option<Time> {
    let since = memory.last_success_at.or(memory.watched_since).filter(|_| !memory.overdue)?;
    Some(since + expected_period(settings)?)
}

/// Notes that the overdue alert goes out, and returns its count of failures.
pub fn mark_overdue(memory: &mut JobMemory) -> u32 {
    (memory.overdue, memory.alerted) = (true, true);
    memory.failures
}

impl Policy {
    /// A run is over, after at least one attempt. `job` is `None` if a reload has removed it.
    pub(super) fn conclude(
        &mut self,
        job: Option<JobIndex>,
        attempt: Attempt,
        outcome: Outcome,
        ending: Ending,
    ) {
        self.note_for_verdict(outcome);
        let (due, now) = (attempt.due, self.now.wall);
        let alerts = attempt.job.settings().alerts.as_deref();
        let add = |memory: &mut JobMemory| add_outcome(memory, alerts, outcome, due, now);
        let alert = match job {
            Some(job) => self.remember(job, add),
            None => add(&mut JobMemory::default()),
        };
        if let Some((alert, failures)) = alert {
            let (job, run) = (attempt.job.clone(), Some((attempt, outcome, ending)));
            self.emit(EventKind::Alert { job, alert, failures, run });
        }
        if let Some(job) = job.filter(|_| outcome == Outcome::Success) {
            self.expect_success(job);
            self.pass_success_on(job, due);
        }
    }

    /// Sets the alarm of `expect_success_every`, if the job has that setting.
    pub(super) fn expect_success(&mut self, job: JobIndex) {
        let settings = self.jobs.settings(job);
        if expected_period(settings).is_none() || !settings.enabled || self.is_shared(job) {
            return;
        }
        let now = self.now.wall;
        if self.memory(job).and_then(|it| it.last_success_at.or(it.watched_since)).is_none() {
            self.remember(job, |memory| memory.watched_since = Some(now));
        }
        let state = self.states.entry(job).or_default();
        if let Some(time) = overdue_at(self.jobs.settings(job), &state.memory) {
            let time = Deadline::Wall(time.into());
            self.agenda.replace(&mut state.overdue_alarm, time, Alarm::Overdue(job));
        }
    }

    pub(super) fn check_overdue(&mut self, job: JobIndex) {
        self.state_of(job).overdue_alarm = None;
        let failures = self.remember(job, mark_overdue);
        let (job, alert) = (self.jobs.job(job), AlertKind::Overdue);
        self.emit(EventKind::Alert { job, alert, failures, run: None });
    }
}
