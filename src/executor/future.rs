//! The caller's handle on a submitted task.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Task;
use super::promise::{Promise, PromiseTask, TaskError};
use crate::sync::Latch;

/// Where a task waits. The ticket means something only to the holder that issued it.
pub(crate) trait QueueHandle: Send + Sync {
    /// Gives up the place of a task that has been cancelled.
    fn release(&self, ticket: u64);

    fn delay(&self, _ticket: u64) -> Option<Duration> {
        None
    }
}

/// The result of a task, to come. Block for it with [`join`](Self::join), or `.await` it on any
/// async runtime.
///
/// Dropping the future leaves the task to run.
///
/// ```
/// use taskpool::{ExecutorService, ThreadPoolExecutor};
///
/// let pool = ThreadPoolExecutor::fixed(2)?;
/// let answer = pool.submit(|| 6 * 7)?;
/// assert_eq!(answer.join()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TaskFuture<T> {
    promise: Arc<Promise<T>>,
    holder: Option<Arc<dyn QueueHandle>>,
    ticket: u64,
}

impl<T: Send + 'static> TaskFuture<T> {
    /// A task and its future, not yet given to any executor: Java's `FutureTask`.
    ///
    /// Unlike with `submit`, the future outlives a rejection, so the task can be offered again.
    pub fn pair(body: impl FnOnce() -> T + Send + 'static) -> (Task, Self) {
        let promise = Promise::once(body);
        (Task::from_work(PromiseTask(promise.clone())), Self { promise, holder: None, ticket: 0 })
    }

    /// A function that does what [`cancel`](Self::cancel) does, for use while the future is being
    /// waited for.
    pub fn canceller(&self) -> impl Fn() -> bool + Send + Sync + use<T> {
        let twin = Self { promise: self.promise.clone(), holder: self.holder.clone(), ..*self };
        move || twin.cancel()
    }
}

impl<T> TaskFuture<T> {
    pub(crate) fn new(promise: Arc<Promise<T>>, holder: Arc<dyn QueueHandle>, ticket: u64) -> Self {
        Self { promise, holder: Some(holder), ticket }
    }

    /// Blocks until the task is done.
    ///
    /// # Errors
    ///
    /// If the task panicked or was cancelled.
    pub fn join(mut self) -> Result<T, TaskError> {
        self.join_timeout(Duration::MAX)
    }

    /// Blocks until the task is done, for at most `timeout` of real time.
    ///
    /// # Errors
    ///
    /// As for [`join`](Self::join), or [`TaskError::TimedOut`], which does not cancel the task.
    pub fn join_timeout(&mut self, timeout: Duration) -> Result<T, TaskError> {
        if self.promise.is_running_on_this_thread() {
            return Err(TaskError::Deadlock);
        }
        let done = Arc::new(Latch::default());
        let waker = Waker::from(done.clone());
        loop {
            match self.promise.poll(&waker) {
                Poll::Ready(result) => return result,
                Poll::Pending if done.wait(timeout) => {}
                Poll::Pending => return Err(TaskError::TimedOut),
            }
        }
    }

    /// Cancels the task, and returns false if it was already done.
    ///
    /// A task that has not started never will, and its closure is dropped now. A running one has
    /// its [`CancellationToken`](crate::CancellationToken) cancelled, its result discarded, and
    /// does not repeat; the future does not wait for it to return.
    pub fn cancel(&self) -> bool {
        self.release_if(self.promise.cancel(true))
    }

    /// Cancels the task only if it is waiting to run, and returns whether it was.
    pub fn remove(&self) -> bool {
        self.release_if(self.promise.cancel(false))
    }

    fn release_if(&self, cancelled: bool) -> bool {
        if cancelled && let Some(holder) = &self.holder {
            holder.release(self.ticket);
        }
        cancelled
    }

    /// Whether the task has returned, panicked or been cancelled.
    pub fn is_done(&self) -> bool {
        self.promise.is_done()
    }

    /// Whether the task has been cancelled, or dropped before it ran.
    pub fn is_cancelled(&self) -> bool {
        self.promise.is_cancelled()
    }

    /// The time until the task is next due, while it waits in a scheduled pool's queue.
    pub fn delay(&self) -> Option<Duration> {
        self.holder.as_ref()?.delay(self.ticket)
    }
}

impl<T> Future for TaskFuture<T> {
    type Output = Result<T, TaskError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.promise.poll(context.waker())
    }
}

impl<T> fmt::Debug for TaskFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskFuture").field("is_done", &self.is_done()).finish_non_exhaustive()
    }
}
