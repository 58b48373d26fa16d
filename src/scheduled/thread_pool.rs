//! The scheduled pool: the plain pool's workers over a delayed queue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::recurring::Recurring;
use super::timer_queue::{OfferKind, QueueConfig, TimerQueue};
use super::{Period, RepeatPolicy, Report, ScheduledExecutorService, ScheduledFutureTask, TaskKey};
use crate::clock::{Clock, Deadline};
use crate::executor::{
    Builder, CompactTask, ConfigError, Executor, ExecutorService, Pool, Promise, PromiseTask,
    Rejected, Task, TaskFuture, pool_controls, pool_lifecycle,
};

/// The settings that only a [`ScheduledThreadPoolExecutor`] has; see [`Builder`].
#[derive(Default)]
pub struct Scheduled {
    config: QueueConfig,
    policy: RepeatPolicy,
}

impl fmt::Debug for Scheduled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduled").field("policy", &self.policy).finish_non_exhaustive()
    }
}

impl Builder<Scheduled> {
    /// The policy of periodic tasks that are not given their own. By default they skip missed
    /// ticks and stop on a panic.
    pub fn repeat_policy(mut self, policy: RepeatPolicy) -> Self {
        self.kind.policy = policy;
        self
    }

    /// Whether periodic tasks go on after `shutdown`, until they are cancelled or `shutdown_now`
    /// is called. By default `shutdown` cancels them.
    pub fn continue_periodic_after_shutdown(mut self, go_on: bool) -> Self {
        self.kind.config.periodic_after_shutdown = go_on;
        self
    }

    /// Whether one-shot tasks that are not due at `shutdown` still run. By default they do.
    pub fn run_delayed_after_shutdown(mut self, run: bool) -> Self {
        self.kind.config.delayed_after_shutdown = run;
        self
    }

    /// Receives the pool's [reports](Report). By default they are written to standard error.
    pub fn on_report(mut self, handler: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        self.kind.config.on_report = Box::new(handler);
        self
    }

    /// Makes the pool. It starts no thread yet.
    ///
    /// # Errors
    ///
    /// If the thread name is not valid.
    pub fn build(self) -> Result<ScheduledThreadPoolExecutor, ConfigError> {
        let Scheduled { config, policy } = self.kind;
        let queue = TimerQueue::new(self.common.clock.clone(), config);
        Ok(ScheduledThreadPoolExecutor { pool: self.common.build(queue, None)?, policy })
    }
}

/// A pool of threads that run tasks when they are due: by time, then in the order given.
///
/// Its queue is unbounded, so it has a core size and no maximum. With a core size of 0 it keeps one
/// worker while it has tasks. On Linux its workers have a timer slack of 1 ns, which threads and
/// processes that they start inherit.
///
/// ```
/// use std::time::Duration;
/// use taskpool::{ScheduledExecutorService, ScheduledThreadPoolExecutor};
///
/// let pool = ScheduledThreadPoolExecutor::new(2);
/// let tick = Duration::from_millis(10);
/// let heartbeat = pool.schedule_at_fixed_rate(Duration::ZERO, tick, || println!("alive"))?;
/// let answer = pool.schedule(3 * tick, || 42)?;
///
/// assert_eq!(answer.join()?, 42);
/// heartbeat.cancel();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Dropping
///
/// Dropping the pool blocks for the tasks that are running or due, as with a
/// [`ThreadPoolExecutor`](crate::ThreadPoolExecutor), but never for the clock. It cancels periodic
/// tasks, and one-shot tasks that are not due, which it also [reports](Report::DroppedBeforeDue).
/// To let those run, call `shutdown` and `await_termination` first.
pub struct ScheduledThreadPoolExecutor {
    pool: Arc<Pool<TimerQueue>>,
    policy: RepeatPolicy,
}

impl ScheduledThreadPoolExecutor {
    /// A builder with the default settings.
    pub fn builder() -> Builder<Scheduled> {
        Builder::default()
    }

    /// A pool of `core_pool_size` workers with the default settings.
    pub fn new(core_pool_size: usize) -> Self {
        Self::builder().core_pool_size(core_pool_size).build().expect("every core size is valid")
    }

    pool_controls!();

    /// Changes the number of workers. Surplus ones retire as soon as their tasks end.
    pub fn set_core_pool_size(&self, size: usize) {
        // These sizes are valid together.
        let _ = self.pool.resize(|limits| (limits.core, limits.maximum) = (size, size.max(1)));
    }

    /// Runs `body` after `delay`, without a future: the cheap way to keep many timers. A closure
    /// that holds one pointer, such as an `Arc`, needs no allocation.
    ///
    /// # Errors
    ///
    /// If the pool has been shut down, or has no worker and cannot start one.
    #[inline]
    pub fn execute_after(
        &self,
        delay: Duration,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<TaskKey, Rejected> {
        self.enqueue(Deadline::after(delay, self.clock()), CompactTask::new(body))
    }

    /// Takes back a task given to this pool's [`execute_after`](Self::execute_after), unless it
    /// has started.
    #[inline]
    pub fn remove(&self, key: TaskKey) -> Option<Task> {
        self.pool.remove(key)
    }

    #[inline]
    fn enqueue(&self, time: Deadline, work: CompactTask) -> Result<TaskKey, Rejected> {
        let queue = &self.pool.queue;
        let task = ScheduledFutureTask::new(time, Period::Once, queue.next_sequence_number(), work);
        self.pool.ensure_worker(queue.offer(task, OfferKind::New)?)
    }
}

impl Executor for ScheduledThreadPoolExecutor {
    fn execute_task(&self, task: Task) -> Result<(), Rejected> {
        self.enqueue(Deadline::Elapsed(self.clock().elapsed()), CompactTask::shrink(task)).map(drop)
    }
}

impl ExecutorService for ScheduledThreadPoolExecutor {
    pool_lifecycle!();

    fn submit<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskFuture<T>, Rejected> {
        self.schedule(Duration::ZERO, body)
    }
}

impl ScheduledExecutorService for ScheduledThreadPoolExecutor {
    fn clock(&self) -> &dyn Clock {
        &*self.pool.clock
    }

    fn repeat_policy(&self) -> RepeatPolicy {
        self.policy
    }

    fn schedule_once<T: Send + 'static>(
        &self,
        time: Deadline,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskFuture<T>, Rejected> {
        let promise = Promise::once(body);
        let key = self.enqueue(time, CompactTask::from_work(PromiseTask(promise.clone())))?;
        Ok(TaskFuture::new(promise, self.pool.clone(), key.to_bits()))
    }

    fn schedule_periodic(
        &self,
        first: Deadline,
        period: Period,
        policy: RepeatPolicy,
        body: impl FnMut() + Send + 'static,
    ) -> Result<TaskFuture<()>, Rejected> {
        Recurring::start(&self.pool, first, period, policy, body)
    }
}

impl Drop for ScheduledThreadPoolExecutor {
    fn drop(&mut self) {
        self.pool.queue.abandon();
        self.pool.shutdown();
        self.pool.await_drop();
    }
}

impl fmt::Debug for ScheduledThreadPoolExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = "ScheduledThreadPoolExecutor";
        f.debug_tuple(name).field(&self.run_state()).field(&self.stats()).finish()
    }
}
