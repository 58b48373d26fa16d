//! The plain pool: how a task is admitted, or rejected.

use std::fmt;
use std::sync::Arc;

use super::fifo::FifoQueue;
use super::{
    Bound, Builder, ConfigError, Executor, ExecutorService, Pool, Promise, PromiseTask,
    QueueHandle, QueueKind, RejectReason, Rejected, RunState, Task, TaskFuture, pool_controls,
    pool_lifecycle,
};

type Handler = dyn Fn(Rejected, &ThreadPoolExecutor) -> Result<(), Rejected> + Send + Sync;

/// What a [`ThreadPoolExecutor`] does with a task when it is saturated.
///
/// The built-in policies apply to nothing else: after shutdown, or when a thread cannot be started,
/// `execute` returns the error.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum RejectionPolicy {
    /// `execute` returns an error that gives the task back.
    #[default]
    Abort,
    /// The caller runs the task, which slows it to the pool's pace. Hooks and statistics do not
    /// see the task, and as on a worker, its panic does not reach the caller.
    CallerRuns,
    /// The new task is dropped.
    Discard,
    /// The task that has waited longest is dropped to make room.
    DiscardOldest,
    /// A function decides; see [`RejectionPolicy::custom`].
    Custom(Arc<Handler>),
}

impl RejectionPolicy {
    /// Calls `handler` on the caller's thread for every rejection, whatever its reason. What it
    /// returns, `execute` returns.
    pub fn custom(
        handler: impl Fn(Rejected, &ThreadPoolExecutor) -> Result<(), Rejected> + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(Arc::new(handler))
    }
}

impl fmt::Debug for RejectionPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Abort => "Abort",
            Self::CallerRuns => "CallerRuns",
            Self::Discard => "Discard",
            Self::DiscardOldest => "DiscardOldest",
            Self::Custom(_) => "Custom(..)",
        })
    }
}

/// The settings that only a [`ThreadPoolExecutor`] has; see [`Builder`].
#[derive(Debug, Default)]
pub struct Immediate {
    maximum: Option<usize>,
    queue: QueueKind,
    rejection: RejectionPolicy,
}

impl Builder<Immediate> {
    /// How far the pool grows when its queue is full. The default is the core size, or 1.
    pub fn maximum_pool_size(mut self, size: usize) -> Self {
        self.kind.maximum = Some(size);
        self
    }

    /// How many tasks can wait. The default is [`QueueKind::Unbounded`].
    pub fn queue(mut self, kind: QueueKind) -> Self {
        self.kind.queue = kind;
        self
    }

    /// What to do when the pool is saturated. The default is [`RejectionPolicy::Abort`].
    pub fn rejection_policy(mut self, policy: RejectionPolicy) -> Self {
        self.kind.rejection = policy;
        self
    }

    /// Makes the pool. It starts no thread yet.
    ///
    /// # Errors
    ///
    /// If the settings cannot work together.
    pub fn build(self) -> Result<ThreadPoolExecutor, ConfigError> {
        let Immediate { maximum, queue, rejection } = self.kind;
        if matches!(rejection, RejectionPolicy::DiscardOldest) && queue.capacity() == Some(0) {
            return Err(ConfigError::NothingToDiscard);
        }
        Ok(ThreadPoolExecutor {
            pool: self.common.build(FifoQueue::new(queue), maximum)?,
            rejection,
        })
    }
}

/// A pool of threads that take tasks from a queue, first in, first out.
///
/// A new task goes to the first of these that can take it:
///
/// 1. a new worker, if the pool is below its core size;
/// 2. the [queue](QueueKind);
/// 3. a new worker, if the pool is below its maximum size;
/// 4. the [rejection policy](RejectionPolicy).
///
/// Share a pool between threads by reference or in an [`Arc`].
///
/// # Dropping
///
/// Dropping the pool shuts it down and blocks until every accepted task has run. To give up on
/// them, call [`shutdown_now`](ExecutorService::shutdown_now) first. On one of the pool's own
/// workers, or during a panic, the drop does not block, and the tasks finish in the background.
pub struct ThreadPoolExecutor {
    pool: Arc<Pool<FifoQueue>>,
    rejection: RejectionPolicy,
}

impl ThreadPoolExecutor {
    /// A builder with the default settings.
    pub fn builder() -> Builder<Immediate> {
        Builder::default()
    }

    /// A pool of `size` workers with an unbounded queue.
    ///
    /// # Errors
    ///
    /// If `size` is 0.
    pub fn fixed(size: usize) -> Result<Self, ConfigError> {
        Self::builder().core_pool_size(size).maximum_pool_size(size).build()
    }

    pool_controls!();

    /// How far the pool grows when its queue is full.
    pub fn maximum_pool_size(&self) -> usize {
        self.pool.limits().maximum
    }

    /// Changes the core size. New workers start at once for queued tasks; surplus ones retire
    /// after the keep-alive time.
    ///
    /// # Errors
    ///
    /// If `size` is above the maximum.
    pub fn set_core_pool_size(&self, size: usize) -> Result<(), ConfigError> {
        self.pool.resize(|limits| limits.core = size)
    }

    /// Changes the maximum size. Surplus workers retire as soon as their tasks end.
    ///
    /// # Errors
    ///
    /// If `size` is 0 or below the core size.
    pub fn set_maximum_pool_size(&self, size: usize) -> Result<(), ConfigError> {
        self.pool.resize(|limits| limits.maximum = size)
    }

    /// Gives the task to a new worker, or else returns it with the reason.
    fn start_worker(&self, task: Task, limit: Bound) -> Result<(), (Task, RejectReason)> {
        let mut first = Some(task);
        let refusal = self.pool.add_worker(&mut first, limit).err();
        first.zip(refusal).map_or(Ok(()), Err)
    }

    #[cold]
    fn admit_below_core(&self, task: Task) -> Result<(), Rejected> {
        match self.start_worker(task, Bound::Core) {
            Ok(()) => Ok(()),
            Err((task, reason @ RejectReason::ThreadStart(_))) if self.pool.has_no_workers() => {
                self.reject(task, reason)
            }
            Err((task, _)) => self.enqueue(task),
        }
    }

    #[inline]
    fn enqueue(&self, task: Task) -> Result<(), Rejected> {
        match self.pool.queue.offer(task) {
            Ok(()) => {
                self.ensure_worker();
                Ok(())
            }
            Err(task) => self.grow(task),
        }
    }

    /// The last worker may have retired just before a task was queued.
    #[inline]
    fn ensure_worker(&self) {
        if self.pool.has_no_workers() && self.pool.prestart(Bound::One).is_err() {
            self.run_queue_on_caller();
        }
    }

    /// The task is accepted and cannot be taken back, and this is the only thread to be had.
    #[cold]
    fn run_queue_on_caller(&self) {
        while self.pool.has_no_workers()
            && let Some(task) = self.pool.queue.pop()
        {
            drop(task.run());
        }
        self.pool.recheck_idle_workers();
    }

    #[cold]
    fn grow(&self, task: Task) -> Result<(), Rejected> {
        self.start_worker(task, Bound::Maximum).or_else(|(task, reason)| self.reject(task, reason))
    }

    fn reject(&self, task: Task, reason: RejectReason) -> Result<(), Rejected> {
        match (&self.rejection, reason) {
            (RejectionPolicy::Custom(handler), reason) => {
                handler(Rejected::new(task, reason), self)?
            }
            (RejectionPolicy::CallerRuns, RejectReason::Saturated) => drop(task.run()),
            (RejectionPolicy::Discard, RejectReason::Saturated) => drop(task),
            (RejectionPolicy::DiscardOldest, RejectReason::Saturated) => {
                let displaced = self.pool.queue.displace(task);
                let _oldest =
                    displaced.map_err(|task| Rejected::new(task, RejectReason::Shutdown))?;
                self.ensure_worker();
            }
            (_, reason) => return Err(Rejected::new(task, reason)),
        }
        Ok(())
    }
}

impl Executor for ThreadPoolExecutor {
    #[inline]
    fn execute_task(&self, task: Task) -> Result<(), Rejected> {
        if self.pool.is_short_of_workers() {
            self.admit_below_core(task)
        } else {
            self.enqueue(task)
        }
    }
}

impl ExecutorService for ThreadPoolExecutor {
    pool_lifecycle!();

    fn submit<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskFuture<T>, Rejected> {
        let promise = Promise::once(body);
        self.execute_task(Task::from_work(PromiseTask(promise.clone())))?;
        Ok(TaskFuture::new(promise, self.pool.clone(), 0))
    }
}

impl QueueHandle for Pool<FifoQueue> {
    fn release(&self, _ticket: u64) {
        self.queue.note_cancellation();
        if self.run_state() > RunState::Running {
            self.recheck_idle_workers();
        }
    }
}

impl Drop for ThreadPoolExecutor {
    fn drop(&mut self) {
        self.pool.shutdown();
        self.pool.await_drop();
    }
}

impl fmt::Debug for ThreadPoolExecutor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadPoolExecutor").field(&self.run_state()).field(&self.stats()).finish()
    }
}
