//! The error for a task that a pool cannot take.

use std::io;

use super::Task;
use crate::sync::Mutex;

/// Why a task was rejected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RejectReason {
    /// The queue is full and the pool is at its maximum size.
    #[error("every worker is busy and the queue is full")]
    Saturated,
    /// The pool has been shut down.
    #[error("the pool has been shut down")]
    Shutdown,
    /// The task needed a new worker, and the system refused the thread.
    #[error("a worker thread could not be started: {0}")]
    ThreadStart(io::Error),
    /// A periodic task was given a period of zero.
    #[error("a period must be longer than zero")]
    ZeroPeriod,
}

/// A task was not accepted, and here it is back.
#[derive(Debug, thiserror::Error)]
#[error("task rejected: {reason}")]
pub struct Rejected {
    reason: RejectReason,
    /// The mutex makes the error `Sync`, as `anyhow` and its like require.
    task: Box<Mutex<Task>>,
}

impl Rejected {
    /// The rejection of `task`, for executors of your own.
    #[cold]
    pub fn new(task: Task, reason: RejectReason) -> Self {
        Self { reason, task: Box::new(Mutex::new(task)) }
    }

    /// Why the task was rejected.
    pub fn reason(&self) -> &RejectReason {
        &self.reason
    }

    /// The task, to run or to offer again with [`execute_task`](crate::Executor::execute_task).
    pub fn into_task(self) -> Task {
        self.task.into_inner()
    }
}
