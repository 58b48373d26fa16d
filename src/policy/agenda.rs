//! Time as the policy sees it, and the alarms that it sets.

use std::sync::Arc;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use taskpool::{Clock, Deadline, DelayedWorkQueue, Period, ScheduledFutureTask, TaskKey};

use crate::job::{JobIndex, RunId};
use crate::schedule::Time;

/// A reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: Time,
    pub elapsed: Duration,
}

impl Moment {
    pub fn of(clock: &dyn Clock) -> Self {
        Self { wall: clock.wall().into(), elapsed: clock.elapsed() }
    }

    /// How long ago `time` was; zero if it is still to come.
    pub(super) fn since(self, time: Time) -> Duration {
        (self.wall - time).to_std().unwrap_or_default()
    }

    /// How long it is to `time`; zero if it has passed.
    pub fn until(self, time: Time) -> Duration {
        (time - self.wall).to_std().unwrap_or_default()
    }

    /// The wall time at which the elapsed clock reads zero. It moves only when the clock steps.
    fn origin(self) -> Time {
        self.wall - self.elapsed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Due(JobIndex),
    PauseOver(JobIndex),
    Overdue(JobIndex),
    /// The run has been in its present phase for as long as that phase allows.
    Run(RunId),
    /// Look again at whether the main pool should grow.
    Grow,
    /// The main pool has not needed its extra workers for a while.
    Shrink,
    /// Say what SHUTDOWN is still waiting for.
    Lingering,
    GraceOver,
}

pub type AlarmQueue = DelayedWorkQueue<Alarm>;

/// Among equal times, other alarms come after all jobs, whose numbers are their indices.
const AFTER_JOBS: u64 = u32::MAX as u64;

pub(super) struct Agenda {
    queue: Arc<AlarmQueue>,
    origin: Time,
}

impl Agenda {
    pub fn new(queue: Arc<AlarmQueue>, now: Moment, jobs: usize) -> Self {
        queue.reserve(jobs);
        Self { queue, origin: now.origin() }
    }

    pub fn set_due(&self, job: JobIndex, time: Deadline, period: Period) -> TaskKey {
        self.queue.offer(ScheduledFutureTask::new(time, period, job.0.into(), Alarm::Due(job)))
    }

    pub fn take(&self, key: TaskKey) -> Option<ScheduledFutureTask<Alarm>> {
        self.queue.remove(key)
    }

    /// Moves a job's task to its index in a reloaded file, keeping its time.
    pub fn renumber(&self, key: TaskKey, job: JobIndex) -> Option<TaskKey> {
        let task = self.take(key)?;
        Some(self.set_due(job, task.time(), task.period().clone()))
    }

    pub fn set(&self, time: Deadline, alarm: Alarm) -> TaskKey {
        self.queue.offer(ScheduledFutureTask::new(time, Period::Once, AFTER_JOBS, alarm))
    }

    /// Sets the alarm whose key is kept in `slot`, in place of any that is there.
    pub fn replace(&self, slot: &mut Option<TaskKey>, time: Deadline, alarm: Alarm) {
        self.clear(slot);
        *slot = Some(self.set(time, alarm));
    }

    pub fn clear(&self, slot: &mut Option<TaskKey>) {
        if let Some(key) = slot.take() {
            self.queue.remove(key);
        }
    }

    /// The wall time that goes with a reading of the elapsed clock.
    pub fn wall_time(&self, elapsed: Duration) -> Time {
        self.origin + elapsed
    }

    /// The same, as a due instant.
    pub fn due_at(&self, elapsed: Duration) -> Time {
        self.wall_time(elapsed).trunc_subsecs(3)
    }

    /// Takes note of a clock step, and returns its size: negative if it went backward.
    pub fn follow_clock(&mut self, now: Moment) -> TimeDelta {
        now.origin() - std::mem::replace(&mut self.origin, now.origin())
    }
}
