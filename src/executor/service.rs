//! The traits that executors implement.

use std::time::Duration;

use super::invoke::{self, InvokeAnyError};
use super::{Rejected, RunState, Task, TaskError, TaskFuture};

/// Runs tasks. It can be used as `dyn Executor`, through [`execute_task`](Self::execute_task).
pub trait Executor {
    /// Runs `task` at some time in the future.
    ///
    /// # Errors
    ///
    /// If the executor cannot take the task. The error gives it back.
    fn execute_task(&self, task: Task) -> Result<(), Rejected>;

    /// Runs `body` at some time in the future.
    ///
    /// # Errors
    ///
    /// If the executor cannot take the task. The error gives it back.
    #[inline]
    fn execute(&self, body: impl FnOnce() + Send + 'static) -> Result<(), Rejected>
    where
        Self: Sized,
    {
        self.execute_task(Task::new(body))
    }
}

/// An executor whose tasks have results, and which can be shut down.
///
/// A task that waits for other tasks of its own pool keeps its worker meanwhile. If all workers do
/// so, none is left to run what they wait for: give such waits a timeout, or use a second pool.
pub trait ExecutorService: Executor {
    /// Refuses new tasks, and lets the accepted ones finish. Does not wait for them.
    fn shutdown(&self);

    /// Refuses new tasks, cancels the [tokens](crate::CancellationToken) of the running ones, and
    /// returns those that are still queued, in order. Does not wait.
    fn shutdown_now(&self) -> Vec<Task>;

    /// Blocks until the executor has terminated, or for `timeout` of real time, and returns whether
    /// it has. On one of its own workers, where the wait could not succeed, returns false at once.
    fn await_termination(&self, timeout: Duration) -> bool;

    /// Where the executor is in its life.
    fn run_state(&self) -> RunState;

    /// Whether the executor refuses new tasks.
    fn is_shutdown(&self) -> bool {
        self.run_state() >= RunState::Shutdown
    }

    /// Whether the executor has been shut down and has nothing left to do.
    fn is_terminated(&self) -> bool {
        self.run_state() == RunState::Terminated
    }

    /// Runs `body`, and returns the future of its result.
    ///
    /// # Errors
    ///
    /// If the executor cannot take the task.
    fn submit<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskFuture<T>, Rejected>
    where
        Self: Sized,
    {
        let (task, future) = TaskFuture::pair(body);
        self.execute_task(task).map(|()| future)
    }

    /// Runs all `tasks`, and returns their results in the same order. Those that are not done
    /// after `timeout`, if there is one, are cancelled.
    ///
    /// # Errors
    ///
    /// If a task is rejected. The ones before it are cancelled.
    fn invoke_all<T: Send + 'static>(
        &self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> T + Send + 'static>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Result<T, TaskError>>, Rejected>
    where
        Self: Sized,
    {
        invoke::all(tasks.into_iter().map(|task| self.submit(task)), timeout)
    }

    /// Runs `tasks` until one returns `Ok`, returns that value, and cancels the others.
    ///
    /// # Errors
    ///
    /// If no task succeeds within `timeout`, if there is one, or if a task is rejected.
    fn invoke_any<T: Send + 'static, E: Send + 'static>(
        &self,
        tasks: impl IntoIterator<Item = impl FnOnce() -> Result<T, E> + Send + 'static>,
        timeout: Option<Duration>,
    ) -> Result<T, InvokeAnyError<E>>
    where
        Self: Sized,
    {
        invoke::any(tasks, timeout, |task, notify| {
            self.submit(move || {
                let _notify = notify;
                task()
            })
        })
    }
}
