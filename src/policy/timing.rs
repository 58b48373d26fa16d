//! Keeping each job's next due instant on the queue, and acting when it comes.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use taskpool::{Deadline, Period, RunState, ScheduledFutureTask};

use super::admission::Instant;
use super::catch_up::{LATE_LIMIT, Lapse};
use super::state::Upcoming;
use super::{Alarm, Policy};
use crate::job::{Cause, JobIndex, MissReason};
use crate::schedule::{Calendar, Schedule, Span, Time};

/// Due instants are whole milliseconds, so "after `due - TICK`" means "from `due` on".
pub const TICK: Duration = Duration::from_millis(1);

/// A smaller backward step is simply waited out.
const SMALLEST_STEP: TimeDelta = TimeDelta::seconds(1);

/// A larger backward step corrects a clock that was wrong. Waiting to get back to where that clock
/// was could silence a nightly job for years.
pub const CORRECTION: TimeDelta = TimeDelta::hours(48);

impl Policy {
    /// Schedules a job that is new, or whose schedule is. Elapsed schedules count from now.
    pub(super) fn arm_afresh(&mut self, job: JobIndex) {
        match *self.jobs.schedule(job) {
            Schedule::Calendar(_) => self.arm_after(job, self.now.wall),
            Schedule::FixedRate { initial_delay, .. }
            | Schedule::FixedDelay { initial_delay, .. } => {
                self.arm_elapsed(job, self.now.elapsed + initial_delay);
            }
            Schedule::Startup { delay } if self.started.elapsed + delay >= self.now.elapsed => {
                self.arm_elapsed(job, self.started.elapsed + delay);
            }
            Schedule::Startup { .. } | Schedule::After(_) | Schedule::Manual => {}
        }
    }

    /// Schedules a calendar job's first instant after `after`, if it has one.
    pub(super) fn arm_after(&mut self, job: JobIndex, after: Time) {
        let next = self.jobs.schedule(job).calendar().and_then(|it| it.next_after(after));
        self.arm_calendar(job, next);
    }

    pub(super) fn arm_calendar(&mut self, job: JobIndex, due: Option<Time>) {
        match due {
            Some(due) => self.arm(job, due, Deadline::Wall(self.release_time(job, due).into())),
            None => self.disarm(job),
        }
    }

    pub(super) fn arm_elapsed(&mut self, job: JobIndex, anchor: Duration) {
        self.state_of(job).anchor = anchor;
        let due = self.agenda.due_at(anchor);
        self.arm(job, due, Deadline::Elapsed(anchor + self.jitter(job, due)));
    }

    fn arm(&mut self, job: JobIndex, due: Time, time: Deadline) {
        self.disarm(job);
        if self.state != RunState::Running
            || !self.jobs.settings(job).enabled
            || self.is_shared(job)
        {
            return;
        }
        let period = match self.jobs.schedule(job) {
            Schedule::Calendar(calendar) => Period::Calendar(Arc::<Calendar>::clone(calendar)),
            Schedule::FixedRate { period, .. } => Period::FixedRate(*period),
            Schedule::FixedDelay { delay, .. } => Period::FixedDelay(*delay),
            Schedule::Startup { .. } | Schedule::After(_) | Schedule::Manual => Period::Once,
        };
        let task = self.agenda.set_due(job, time, period);
        self.upcoming[job.as_usize()] = Some(Upcoming { due, task });
        self.armed += 1;
    }

    pub(super) fn disarm(&mut self, job: JobIndex) {
        if let Some(upcoming) = self.upcoming[job.as_usize()].take() {
            self.agenda.take(upcoming.task);
            self.armed -= 1;
        }
    }

    /// The job's task came off the queue.
    ///
    /// Lateness counts from the task's own time. After a reload or a clock step, drawing the jitter
    /// again could give an earlier one, and make a run that is on time look missed.
    pub(super) fn due(&mut self, job: JobIndex, task: &ScheduledFutureTask<Alarm>) {
        let Some(Upcoming { due, .. }) = self.upcoming[job.as_usize()].take() else { return };
        self.armed -= 1;
        match (task.time(), task.period()) {
            (Deadline::Wall(release), _) => self.calendar_due(job, due, release.into()),
            (Deadline::Elapsed(release), &Period::FixedRate(period)) => {
                self.fixed_rate_due(job, period, release);
            }
            // A fixed delay is armed again when the job falls idle.
            (Deadline::Elapsed(release), _) => {
                let anchor = self.state_of(job).anchor;
                self.admit_elapsed(job, anchor, release);
            }
        }
    }

    fn calendar_due(&mut self, job: JobIndex, due: Time, release: Time) {
        let Some(calendar) = self.jobs.schedule(job).calendar() else { return };
        let next = calendar.next_after(due);
        let is_the_latest = next.is_none_or(|next| next > self.now.wall);
        if is_the_latest && self.now.since(release) < LATE_LIMIT {
            self.arm_calendar(job, next);
            self.admit_in_turn(job, Instant { due, release, cause: Cause::Schedule });
        } else {
            self.account_for_lapse(job, due - TICK, Lapse::Stall);
        }
    }

    fn fixed_rate_due(&mut self, job: JobIndex, period: Duration, first_release: Duration) {
        let first = self.state_of(job).anchor;
        let anchor = |periods: u64| {
            first + Duration::from_nanos(periods.saturating_mul(period.as_nanos() as u64))
        };
        let release = |periods| match periods {
            0 => first_release,
            _ => anchor(periods) + self.jitter(job, self.agenda.due_at(anchor(periods))),
        };
        let mut passed =
            (self.now.elapsed.saturating_sub(first).as_nanos() / period.as_nanos()) as u64;
        if passed > 0 && release(passed) > self.now.elapsed {
            passed -= 1;
        }
        let latest_release = release(passed);
        let latest_runs = self.now.elapsed.saturating_sub(latest_release) < LATE_LIMIT;
        let count = passed + u64::from(!latest_runs);
        if count > 0 {
            let (first, last) = (self.agenda.due_at(first), self.agenda.due_at(anchor(count - 1)));
            self.miss(job, Span { first, last, count, at_least: false }, MissReason::Stall);
        }
        self.arm_elapsed(job, anchor(passed + 1));
        if latest_runs {
            self.admit_elapsed(job, anchor(passed), latest_release);
        }
    }

    fn admit_elapsed(&mut self, job: JobIndex, anchor: Duration, release: Duration) {
        let (due, release) = (self.agenda.due_at(anchor), self.agenda.wall_time(release));
        self.admit(job, Instant { due, release, cause: Cause::Schedule });
    }

    /// A forward step needs nothing here: the tasks that it passed simply come due.
    pub(super) fn clock_changed(&mut self) {
        let step = self.agenda.follow_clock(self.now);
        for job in self.jobs.indices() {
            let Some(upcoming) = self.upcoming[job.as_usize()] else { continue };
            match self.jobs.schedule(job).calendar() {
                None => {
                    let anchor = self.state_of(job).anchor;
                    let due = self.agenda.due_at(anchor);
                    self.upcoming[job.as_usize()] = Some(Upcoming { due, ..upcoming });
                }
                Some(calendar) if step <= -SMALLEST_STEP && repeats(calendar, -step) => {
                    let next = calendar.next_after(self.now.wall);
                    if next.is_some_and(|next| next < upcoming.due) {
                        self.arm_calendar(job, next);
                    }
                }
                Some(_) => {}
            }
        }
    }
}

/// Whether instants that have passed come due again when the clock goes back by `step`.
pub fn repeats(calendar: &Calendar, step: TimeDelta) -> bool {
    !calendar.is_single_instant() && (!calendar.is_fixed_time() || step > CORRECTION)
}
