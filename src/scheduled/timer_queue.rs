//! The delayed queue as a pool's work queue: what it admits, and what shutdown does to it.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::{DelayedWorkQueue, OnPanic, Period, ScheduledFutureTask, TaskKey};
use crate::clock::Clock;
use crate::executor::{
    Bound, CompactTask, IdleWait, Panic, Pool, QueueHandle, RejectReason, Rejected, RunState, Task,
    WorkQueue,
};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Something that a scheduled pool would otherwise have done in silence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Report {
    /// A periodic task panicked.
    PeriodicTaskPanicked {
        /// The task's place, from 0, among all that were given to the pool.
        sequence_number: u64,
        /// The panic.
        panic: Panic,
        /// Whether the task will run again.
        action: OnPanic,
    },
    /// The pool was dropped, and one-shot tasks that were not due yet were cancelled.
    DroppedBeforeDue {
        /// How many.
        tasks: usize,
    },
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeriodicTaskPanicked { sequence_number, panic, action } => {
                let fate = if *action == OnPanic::Stop { "will not" } else { "will" };
                write!(f, "periodic task {sequence_number} panicked and {fate} run again: {panic}")
            }
            Self::DroppedBeforeDue { tasks } => {
                write!(f, "a scheduled pool was dropped before {tasks} of its tasks came due")
            }
        }
    }
}

/// The pool's settings that its queue and its periodic tasks need.
pub(super) struct QueueConfig {
    pub(super) periodic_after_shutdown: bool,
    pub(super) delayed_after_shutdown: bool,
    pub(super) on_report: Box<dyn Fn(&Report) + Send + Sync>,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self {
            periodic_after_shutdown: false,
            delayed_after_shutdown: true,
            on_report: Box::new(|report| drop(writeln!(std::io::stderr(), "taskpool: {report}"))),
        }
    }
}

/// Whether a task is new to the pool, or a periodic one coming back.
#[derive(Clone, Copy)]
pub(super) enum OfferKind {
    New,
    Repeat,
}

pub(super) struct TimerQueue {
    tasks: DelayedWorkQueue<CompactTask>,
    config: QueueConfig,
    next_sequence_number: AtomicU64,
    /// Indexed by [`OfferKind`]. Read and written under the lock of `tasks`.
    refuses: [AtomicBool; 2],
}

impl TimerQueue {
    pub(super) fn new(clock: Arc<dyn Clock>, config: QueueConfig) -> Self {
        Self {
            tasks: DelayedWorkQueue::new(clock),
            config,
            next_sequence_number: AtomicU64::new(0),
            refuses: Default::default(),
        }
    }

    #[inline]
    pub(super) fn next_sequence_number(&self) -> u64 {
        self.next_sequence_number.fetch_add(1, Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn offer(
        &self,
        task: ScheduledFutureTask<CompactTask>,
        kind: OfferKind,
    ) -> Result<TaskKey, Rejected> {
        let state = self.tasks.lock();
        if self.refuses[kind as usize].load(Ordering::Relaxed) {
            return Err(Rejected::new(task.work.expand(), RejectReason::Shutdown));
        }
        Ok(self.tasks.offer_locked(state, task))
    }

    /// Takes out what `select` picks, given whether it is periodic and whether it is due.
    fn close_and_extract(
        &self,
        repeats_go_on: bool,
        select: impl Fn(bool, bool) -> bool,
    ) -> Vec<ScheduledFutureTask<CompactTask>> {
        let mut state = self.tasks.lock();
        self.refuses[OfferKind::New as usize].store(true, Ordering::Relaxed);
        self.refuses[OfferKind::Repeat as usize].fetch_or(!repeats_go_on, Ordering::Relaxed);
        state.timers.extract(self.tasks.clock(), select)
    }

    /// Cancels everything that would make a dropped pool wait for the clock.
    pub(super) fn abandon(&self) {
        let abandoned = self.close_and_extract(false, |periodic, due| periodic || !due);
        let tasks =
            abandoned.into_iter().filter(|task| matches!(task.period, Period::Once)).count();
        if tasks > 0 {
            self.report(&Report::DroppedBeforeDue { tasks });
        }
    }

    pub(super) fn report(&self, report: &Report) {
        Panic::contain(|| (self.config.on_report)(report));
    }
}

impl WorkQueue for TimerQueue {
    fn take(&self, idle: &IdleWait<'_>) -> Option<Task> {
        self.tasks.take_unless(idle.until, |_| idle.is_outdated()).map(|task| task.work.expand())
    }

    fn wake_all(&self) {
        self.tasks.clock_changed();
    }

    fn close(&self, next: RunState) -> Vec<Task> {
        let orderly = next < RunState::Stop;
        let keeps_periodic = orderly && self.config.periodic_after_shutdown;
        let unrun = self.close_and_extract(keeps_periodic, |periodic, due| match periodic {
            true => !keeps_periodic,
            false => !(orderly && (due || self.config.delayed_after_shutdown)),
        });
        unrun.into_iter().map(|task| task.work.expand()).collect()
    }

    fn len(&self) -> usize {
        self.tasks.len()
    }

    /// By default Linux lets a timed wait run 50 µs over, to batch wake-ups.
    #[cfg(all(target_os = "linux", not(loom)))]
    fn prepare_thread(&self) {
        // A sandbox may forbid this, which costs only precision.
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
    }
}

impl Pool<TimerQueue> {
    /// Starts a worker for the task just queued under `key`, or removes it if the pool has none.
    #[inline]
    pub(super) fn ensure_worker(self: &Arc<Self>, key: TaskKey) -> Result<TaskKey, Rejected> {
        if self.is_short_of_workers()
            && let Err(error) = self.prestart(Bound::Core).and_then(|_| self.prestart(Bound::One))
            && self.has_no_workers()
            && let Some(task) = self.remove(key)
        {
            return Err(Rejected::new(task, RejectReason::ThreadStart(error)));
        }
        Ok(key)
    }

    #[inline]
    pub(super) fn remove(&self, key: TaskKey) -> Option<Task> {
        let mut state = self.queue.tasks.lock();
        let task = state.timers.remove(key)?;
        let was_last = state.timers.len() == 0;
        drop(state);
        if was_last {
            self.recheck_idle_workers();
        }
        Some(task.work.expand())
    }

    pub(super) fn delay_of(&self, key: TaskKey) -> Option<Duration> {
        let time = self.queue.tasks.lock().timers.time_of(key)?;
        Some(time.remaining(&*self.clock))
    }
}

impl QueueHandle for Pool<TimerQueue> {
    fn release(&self, ticket: u64) {
        drop(TaskKey::from_bits(ticket).and_then(|key| self.remove(key)));
    }

    fn delay(&self, ticket: u64) -> Option<Duration> {
        self.delay_of(TaskKey::from_bits(ticket)?)
    }
}
