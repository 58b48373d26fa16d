//! The builder, with the settings that both pools have.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::config::{ConfigError, SizeLimits, ThreadConfig};
use super::pool::{Pool, WorkQueue};
use super::{Panic, Workload};
use crate::clock::{Clock, SystemClock};
use crate::sync::thread;

/// Builds a pool. `K` holds the settings that only one kind of pool has.
///
/// Get one from [`ThreadPoolExecutor::builder`](crate::ThreadPoolExecutor::builder) or
/// [`ScheduledThreadPoolExecutor::builder`](crate::ScheduledThreadPoolExecutor::builder).
/// A panic in a hook is contained: the task still runs, and the worker lives on.
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<K> {
    pub(crate) kind: K,
    pub(crate) common: CommonConfig,
}

pub(crate) struct CommonConfig {
    core: Option<usize>,
    keep_alive: Duration,
    core_times_out: bool,
    threads: ThreadConfig,
    pub(crate) clock: Arc<dyn Clock>,
}

impl CommonConfig {
    pub(crate) fn build<Q: WorkQueue>(
        self,
        queue: Q,
        maximum: Option<usize>,
    ) -> Result<Arc<Pool<Q>>, ConfigError> {
        if self.threads.name.contains('\0') {
            return Err(ConfigError::NulInThreadName);
        }
        let Self { keep_alive, core_times_out, .. } = self;
        let default_core =
            || Workload::CpuBound.local_pool_size().min(maximum.unwrap_or(usize::MAX));
        let core = self.core.unwrap_or_else(default_core);
        let maximum = maximum.unwrap_or(core.max(1));
        let limits = SizeLimits { core, maximum, keep_alive, core_times_out }.validated()?;
        Ok(Pool::new(queue, limits, self.threads, self.clock))
    }
}

impl<K: Default> Default for Builder<K> {
    fn default() -> Self {
        let common = CommonConfig {
            core: None,
            keep_alive: Duration::from_secs(60),
            core_times_out: false,
            threads: ThreadConfig { name: "taskpool".to_owned(), ..ThreadConfig::default() },
            clock: Arc::new(SystemClock::new()),
        };
        Self { kind: K::default(), common }
    }
}

impl<K> Builder<K> {
    /// How many workers are started, one for each new task, before tasks are queued. The default
    /// is one more than the number of CPUs, or the maximum size if that is less.
    pub fn core_pool_size(mut self, size: usize) -> Self {
        self.common.core = Some(size);
        self
    }

    /// How long a worker above the core size may be idle before it retires. The default is 60 s.
    pub fn keep_alive(mut self, idle: Duration) -> Self {
        self.common.keep_alive = idle;
        self
    }

    /// Whether core workers also retire after the keep-alive time. By default they do not.
    pub fn allow_core_thread_timeout(mut self, allow: bool) -> Self {
        self.common.core_times_out = allow;
        self
    }

    /// Names the workers `prefix-1`, `prefix-2` and so on. The default is `taskpool`.
    pub fn thread_name(mut self, prefix: impl Into<String>) -> Self {
        self.common.threads.name = prefix.into();
        self
    }

    /// The size of each worker's stack. The default is that of [`std::thread`].
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.common.threads.stack_size = Some(bytes);
        self
    }

    /// Called for each new thread: `factory` can change its builder, or refuse it with an
    /// error. It is called under the pool's lock, so it must not use the pool.
    pub fn thread_factory(
        mut self,
        factory: impl Fn(thread::Builder) -> io::Result<thread::Builder> + Send + Sync + 'static,
    ) -> Self {
        self.common.threads.factory = Some(Box::new(factory));
        self
    }

    /// Calls `hook` on each new worker, before its first task.
    pub fn on_thread_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.common.threads.on_thread_start = Some(Box::new(hook));
        self
    }

    /// Calls `hook` on the worker before each task.
    pub fn before_execute(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.common.threads.before_execute = Some(Box::new(hook));
        self
    }

    /// Calls `hook` on the worker after each task, with its panic if it had one, whether or not
    /// the task has a future.
    pub fn after_execute(mut self, hook: impl Fn(Option<&Panic>) + Send + Sync + 'static) -> Self {
        self.common.threads.after_execute = Some(Box::new(hook));
        self
    }

    /// Calls `hook` once, when the last task has ended and before `await_termination` returns.
    pub fn terminated(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.common.threads.terminated = Some(Box::new(hook));
        self
    }

    /// The clock for keep-alive and for scheduled tasks. The default is [`SystemClock::new`].
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.common.clock = clock;
        self
    }
}

impl<K: fmt::Debug> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("core_pool_size", &self.common.core)
            .field("keep_alive", &self.common.keep_alive)
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}
