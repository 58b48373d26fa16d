//! Time as the scheduler sees it, and the timers that it sets.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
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

    /// How much further the wall clock has moved since `earlier` than the time that passed.
    pub(super) fn step_since(self, earlier: Self) -> TimeDelta {
        self.wall - (earlier.wall + self.elapsed.saturating_sub(earlier.elapsed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// The job's state has something to do.
    Job(JobIndex),
    /// The attempt's `timeout`, or its `kill_after`, has passed.
    Attempt(RunId),
    /// The disk has taken too long over the run's claim.
    Claim(RunId),
    /// Look again at whether the main pool should grow.
    Grow,
    /// The main pool has not needed its extra workers for a while.
    Shrink,
    /// Say what SHUTDOWN is still waiting for.
    SlowShutdown,
    GraceOver,
}

pub type TimerQueue = DelayedWorkQueue<Timer>;

/// Among equal times, other timers come after all jobs, whose numbers are their indices.
const AFTER_JOBS: u64 = u32::MAX as u64;

pub(super) struct Timers(pub Arc<TimerQueue>);

impl Timers {
    pub fn set_job(&self, job: JobIndex, time: Time) -> TaskKey {
        let time = Deadline::Wall(time.into());
        self.0.offer(ScheduledFutureTask::new(time, Period::Once, job.0.into(), Timer::Job(job)))
    }

    /// Moves a job's timer to its index in a reloaded file.
    pub fn renumber(&self, key: TaskKey, job: JobIndex) -> Option<TaskKey> {
        let Deadline::Wall(time) = self.0.remove(key)?.time() else { return None };
        Some(self.set_job(job, time.into()))
    }

    /// Sets a timer for a reading of the elapsed clock.
    pub fn set(&self, elapsed: Duration, timer: Timer) -> TaskKey {
        let time = Deadline::Elapsed(elapsed);
        self.0.offer(ScheduledFutureTask::new(time, Period::Once, AFTER_JOBS, timer))
    }

    pub fn clear(&self, key: Option<TaskKey>) {
        key.map(|key| self.0.remove(key));
    }
}
