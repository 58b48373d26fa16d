//! The state that a task and its future share. One mutex decides a race of cancel and start.

use std::mem::replace;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Poll, Waker};

use smallbox::space::S1;
use smallbox::{SmallBox, smallbox};

use super::Panic;
use super::task::Runnable;
use super::token::CancelFlag;
use crate::sync::{Mutex, MutexGuard};

/// Why a [`TaskFuture`](crate::TaskFuture) has no value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// The task panicked.
    #[error("the task panicked: {0}")]
    Panicked(Panic),
    /// The task was cancelled, or dropped before it ran.
    #[error("the task was cancelled")]
    Cancelled,
    /// The wait ended first. The task is unaffected, and can be waited for again.
    #[error("the task has not finished yet")]
    TimedOut,
    /// An earlier wait has returned the result.
    #[error("the task's result has already been taken")]
    Taken,
    /// The task waited for its own future.
    #[error("a task cannot wait for itself")]
    Deadlock,
    /// A periodic task's calendar answered with a time that was not later than the one asked about.
    #[error("the calendar's next time was not later than the last")]
    CalendarStuck,
}

impl From<Panic> for TaskError {
    fn from(panic: Panic) -> Self {
        Self::Panicked(panic)
    }
}

/// One run of a task: it breaks with the future's result, or continues if it is to run again.
type Body<T> = SmallBox<dyn FnMut() -> ControlFlow<Result<T, TaskError>> + Send, S1>;

enum Stage<T> {
    /// The closure lives here, not in the queue, so that cancelling frees it at once.
    Waiting(Body<T>),
    Running(Arc<CancelFlag>),
    /// `None` once the future has taken the result.
    Finished(Option<Result<T, TaskError>>),
    Cancelled,
}

struct PromiseState<T> {
    stage: Stage<T>,
    waker: Option<Waker>,
}

pub(crate) struct Promise<T>(Mutex<PromiseState<T>>);

impl<T> Promise<T> {
    pub(crate) fn new(
        body: impl FnMut() -> ControlFlow<Result<T, TaskError>> + Send + 'static,
    ) -> Arc<Self> {
        Arc::new(Self(Mutex::new(PromiseState {
            stage: Stage::Waiting(smallbox!(body)),
            waker: None,
        })))
    }

    pub(crate) fn once(body: impl FnOnce() -> T + Send + 'static) -> Arc<Self> {
        let mut body = Some(body);
        Self::new(move || ControlFlow::Break(body.take().map(|it| it()).ok_or(TaskError::Taken)))
    }

    /// Runs the body, unless it was cancelled first. A body that `survives_panic` can run again
    /// after one.
    pub(crate) fn run(&self, survives_panic: bool) -> Result<(), Panic> {
        let flag = Arc::new(CancelFlag::default());
        let mut state = self.0.lock();
        let mut body = match replace(&mut state.stage, Stage::Running(flag.clone())) {
            Stage::Waiting(body) => body,
            other => {
                state.stage = other;
                return Ok(());
            }
        };
        drop(state);

        let (next, outcome) = match flag.scope(&mut *body) {
            Ok(ControlFlow::Continue(())) => (Stage::Waiting(body), Ok(())),
            Ok(ControlFlow::Break(result)) => (Stage::Finished(Some(result)), Ok(())),
            Err(panic) if survives_panic => (Stage::Waiting(body), Err(panic)),
            Err(panic) => (Stage::Finished(Some(Err(panic.clone().into()))), Err(panic)),
        };
        let mut state = self.0.lock();
        match (&state.stage, &next) {
            (Stage::Cancelled, _) => drop(state),
            (_, Stage::Waiting(_)) => state.stage = next,
            _ => drop(Self::complete(state, next)),
        }
        outcome
    }

    /// Ends a periodic task between two runs.
    pub(crate) fn finish(&self, result: Result<T, TaskError>) {
        let state = self.0.lock();
        if let Stage::Waiting(_) = state.stage {
            Self::complete(state, Stage::Finished(Some(result)));
        }
    }

    /// Returns whether this call cancelled the task.
    pub(crate) fn cancel(&self, even_if_running: bool) -> bool {
        let state = self.0.lock();
        match state.stage {
            Stage::Waiting(_) => {}
            Stage::Running(_) if even_if_running => {}
            _ => return false,
        }
        if let Stage::Running(flag) = Self::complete(state, Stage::Cancelled) {
            flag.raise();
        }
        true
    }

    /// Returns the old stage: its destructor is user code, which must not run under the lock.
    fn complete(mut state: MutexGuard<'_, PromiseState<T>>, stage: Stage<T>) -> Stage<T> {
        let old = replace(&mut state.stage, stage);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        old
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        matches!(self.0.lock().stage, Stage::Cancelled)
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self.0.lock().stage, Stage::Cancelled | Stage::Finished(_))
    }

    pub(super) fn is_running_on_this_thread(&self) -> bool {
        matches!(&self.0.lock().stage, Stage::Running(flag) if flag.is_in_scope())
    }

    /// Takes the result, or else arranges for `waker` to be woken when there is one.
    pub(super) fn poll(&self, waker: &Waker) -> Poll<Result<T, TaskError>> {
        let mut state = self.0.lock();
        match &mut state.stage {
            Stage::Finished(result) => Poll::Ready(result.take().unwrap_or(Err(TaskError::Taken))),
            Stage::Cancelled => Poll::Ready(Err(TaskError::Cancelled)),
            Stage::Waiting(_) | Stage::Running(_) => {
                let _previous = state.waker.replace(waker.clone());
                drop(state);
                Poll::Pending
            }
        }
    }
}

/// The queue's end of a promise. Dropping it unrun cancels the future.
pub(crate) struct PromiseTask<T>(pub(crate) Arc<Promise<T>>);

impl<T: Send> Runnable for PromiseTask<T> {
    fn run(&mut self) -> Result<(), Panic> {
        self.0.run(false)
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl<T> Drop for PromiseTask<T> {
    fn drop(&mut self) {
        self.0.cancel(false);
    }
}
