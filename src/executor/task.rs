//! The unit of work that executors hold.

use std::fmt;

use smallbox::space::S1;
use smallbox::{SmallBox, smallbox};

use super::Panic;

/// What can stand behind a [`Task`]: a bare closure, or one with a future.
pub(crate) trait Runnable: Send {
    /// Does nothing if called again.
    fn run(&mut self) -> Result<(), Panic>;

    fn is_cancelled(&self) -> bool {
        false
    }
}

/// A `Box<dyn FnOnce()>` cannot be stored inline, so the closure is moved out of an option.
struct Closure<F>(Option<F>);

impl<F: FnOnce() + Send> Runnable for Closure<F> {
    fn run(&mut self) -> Result<(), Panic> {
        self.0.take().map_or(Ok(()), Panic::catch)
    }
}

/// A closure that has not run yet. A small one (up to three words) needs no allocation.
///
/// Dropping a task cancels its future, if it has one.
pub struct Task(SmallBox<dyn Runnable, [usize; 3]>);

impl Task {
    /// Wraps a closure.
    #[inline]
    pub fn new(body: impl FnOnce() + Send + 'static) -> Self {
        Self::from_work(Closure(Some(body)))
    }

    /// Runs the task on this thread.
    ///
    /// # Errors
    ///
    /// If the task panics. Its future, if it has one, gets the panic too.
    #[inline]
    pub fn run(mut self) -> Result<(), Panic> {
        self.0.run()
    }

    #[inline]
    pub(crate) fn from_work(work: impl Runnable + 'static) -> Self {
        Self(smallbox!(work))
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

/// A task with one word of inline room, for where millions may wait for long.
pub(crate) struct CompactTask(SmallBox<dyn Runnable, S1>);

impl CompactTask {
    #[inline]
    pub(crate) fn new(body: impl FnOnce() + Send + 'static) -> Self {
        Self::from_work(Closure(Some(body)))
    }

    #[inline]
    pub(crate) fn from_work(work: impl Runnable + 'static) -> Self {
        Self(smallbox!(work))
    }

    pub(crate) fn shrink(task: Task) -> Self {
        Self(task.0.resize())
    }

    #[inline]
    pub(crate) fn expand(self) -> Task {
        Task(self.0.resize())
    }
}
