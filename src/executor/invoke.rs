//! Running a batch of tasks and waiting for all of them, or for the first success.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::{Rejected, TaskError, TaskFuture};

/// Why [`ExecutorService::invoke_any`](crate::ExecutorService::invoke_any) has no value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvokeAnyError<E> {
    /// No tasks were given.
    #[error("there were no tasks to run")]
    NoTasks,
    /// The executor refused one of the tasks.
    #[error(transparent)]
    Rejected(#[from] Rejected),
    /// No task succeeded in time.
    #[error("no task succeeded in time")]
    TimedOut,
    /// Every task failed.
    #[error("every task failed")]
    AllFailed {
        /// The errors that tasks returned, earliest first.
        errors: Vec<E>,
        /// What became of the tasks that did not return.
        aborted: Vec<TaskError>,
    },
}

/// Tasks that are cancelled however the wait for them ends.
struct Batch<T> {
    futures: Vec<TaskFuture<T>>,
    start: Instant,
    timeout: Duration,
}

impl<T> Batch<T> {
    fn new(timeout: Option<Duration>) -> Self {
        Self {
            futures: Vec::new(),
            start: Instant::now(),
            timeout: timeout.unwrap_or(Duration::MAX),
        }
    }

    fn remaining(&self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }
}

impl<T> Drop for Batch<T> {
    fn drop(&mut self) {
        // Last first, or a worker freed by one cancellation would start the next task.
        for future in self.futures.iter().rev() {
            future.cancel();
        }
    }
}

pub(super) fn all<T: Send + 'static>(
    submissions: impl Iterator<Item = Result<TaskFuture<T>, Rejected>>,
    timeout: Option<Duration>,
) -> Result<Vec<Result<T, TaskError>>, Rejected> {
    let mut batch = Batch::new(timeout);
    for submission in submissions {
        batch.futures.push(submission?);
    }
    let results = (0..batch.futures.len()).map(|index| {
        let remaining = batch.remaining();
        match batch.futures[index].join_timeout(remaining) {
            Err(TaskError::TimedOut) => Err(TaskError::Cancelled),
            result => result,
        }
    });
    Ok(results.collect())
}

/// Announces that a task is ending, whether it returns, panics or is dropped unrun.
pub(super) struct NotifyOnDrop(usize, mpsc::Sender<usize>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        // The receiver is gone if another task has already succeeded.
        let _ = self.1.send(self.0);
    }
}

pub(super) fn any<F, T: Send + 'static, E: Send + 'static>(
    tasks: impl IntoIterator<Item = F>,
    timeout: Option<Duration>,
    submit: impl Fn(F, NotifyOnDrop) -> Result<TaskFuture<Result<T, E>>, Rejected>,
) -> Result<T, InvokeAnyError<E>> {
    let mut batch = Batch::new(timeout);
    let (sender, endings) = mpsc::channel();
    for (index, task) in tasks.into_iter().enumerate() {
        batch.futures.push(submit(task, NotifyOnDrop(index, sender.clone()))?);
    }
    if batch.futures.is_empty() {
        return Err(InvokeAnyError::NoTasks);
    }
    let (mut errors, mut aborted) = (Vec::new(), Vec::new());
    for _ in 0..batch.futures.len() {
        let index = endings.recv_timeout(batch.remaining()).or(Err(InvokeAnyError::TimedOut))?;
        match batch.futures[index].join_timeout(Duration::MAX) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => errors.push(error),
            Err(error) => aborted.push(error),
        }
    }
    Err(InvokeAnyError::AllFailed { errors, aborted })
}
