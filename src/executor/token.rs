//! Asking a running task to end: the counterpart of `Thread.interrupt`.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Panic, Task};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Latch, Mutex, thread_local};

thread_local! {
    /// The flags that concern what this thread is doing: its pool's, then its task's.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static IN_SCOPE: RefCell<Vec<Arc<CancelFlag>>> = RefCell::new(Vec::new());
}

/// Shared between all the flags of a token, of which the first to be raised runs it.
type Callback = Arc<Mutex<Option<Task>>>;

/// One cause for cancellation: a pool's `shutdown_now`, or a future's `cancel`.
#[derive(Default)]
pub(crate) struct CancelFlag {
    raised: AtomicBool,
    callbacks: Mutex<Vec<Callback>>,
}

impl CancelFlag {
    pub(crate) fn raise(&self) {
        self.raised.store(true, Ordering::Release);
        let callbacks = std::mem::take(&mut *self.callbacks.lock());
        callbacks.iter().for_each(call);
    }

    /// Runs `body` with this flag in the current token.
    pub(crate) fn scope<T>(self: &Arc<Self>, body: impl FnOnce() -> T) -> Result<T, Panic> {
        // While a thread's locals are being destroyed, tasks run without a token.
        let _ = IN_SCOPE.try_with(|flags| flags.borrow_mut().push(self.clone()));
        let result = Panic::catch(body);
        let _ = IN_SCOPE.try_with(|flags| flags.borrow_mut().pop());
        result
    }

    /// Whether the caller is inside [`Self::scope`], and so must not wait for it to end.
    pub(crate) fn is_in_scope(self: &Arc<Self>) -> bool {
        IN_SCOPE
            .try_with(|flags| flags.borrow().iter().any(|it| Arc::ptr_eq(it, self)))
            .unwrap_or(false)
    }
}

fn call(callback: &Callback) {
    let task = callback.lock().take();
    drop(task.map(Task::run));
}

/// Tells a running task that it should end.
///
/// A task's token is cancelled by [`shutdown_now`](crate::ExecutorService::shutdown_now) on its
/// pool and by [`cancel`](crate::TaskFuture::cancel) on its future. Nothing is forced: the task
/// polls the token, sleeps on it, or registers a callback that unblocks it.
///
/// ```
/// use std::time::Duration;
/// use taskpool::{CancellationToken, Executor, ExecutorService, ThreadPoolExecutor};
///
/// let pool = ThreadPoolExecutor::fixed(1)?;
/// pool.execute(|| {
///     let token = CancellationToken::current();
///     while token.sleep(Duration::from_secs(60)).is_ok() {
///         // once a minute
///     }
/// })?;
/// pool.shutdown_now();
/// assert!(pool.await_termination(Duration::from_secs(30)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct CancellationToken {
    flags: Vec<Arc<CancelFlag>>,
}

impl CancellationToken {
    /// The token of the task that this thread is running. Outside a task it is never cancelled.
    pub fn current() -> Self {
        Self { flags: IN_SCOPE.try_with(|flags| flags.borrow().clone()).unwrap_or_default() }
    }

    /// Whether the task should end.
    pub fn is_cancelled(&self) -> bool {
        self.flags.iter().any(|flag| flag.raised.load(Ordering::Acquire))
    }

    /// Sleeps for `duration` of real time.
    ///
    /// # Errors
    ///
    /// As soon as the token is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let cancelled = Arc::new(Latch::default());
        let latch = cancelled.clone();
        let _registration = self.on_cancel(move || latch.open());
        if cancelled.wait(duration) { Err(Cancelled) } else { Ok(()) }
    }

    /// Has the cancelling thread call `wake`, for example to close a socket that the task reads.
    /// If the token is already cancelled, calls it now.
    pub fn on_cancel(&self, wake: impl FnOnce() + Send + 'static) -> OnCancel {
        let callback = Arc::new(Mutex::new(Some(Task::new(wake))));
        for flag in &self.flags {
            flag.callbacks.lock().push(callback.clone());
        }
        // A flag raised before the push has not seen the callback.
        if self.is_cancelled() {
            call(&callback);
        }
        OnCancel { token: self.clone(), callback }
    }
}

impl fmt::Debug for CancellationToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancellationToken").field("is_cancelled", &self.is_cancelled()).finish()
    }
}

/// Keeps a [`CancellationToken::on_cancel`] callback registered until it is dropped.
#[derive(Debug)]
#[must_use = "dropping this unregisters the callback"]
pub struct OnCancel {
    token: CancellationToken,
    callback: Callback,
}

impl Drop for OnCancel {
    fn drop(&mut self) {
        for flag in &self.token.flags {
            flag.callbacks.lock().retain(|it| !Arc::ptr_eq(it, &self.callback));
        }
    }
}

/// A [sleep](CancellationToken::sleep) was cut short by cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the task was asked to end")]
pub struct Cancelled;
