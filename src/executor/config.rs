//! The validated settings that a pool runs with.

use std::io;
use std::time::Duration;

use super::Panic;
use super::ctl::MAX_WORKERS;
use crate::sync::thread;

/// Settings that cannot work. A pool that refuses a change keeps its old settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// No task could ever run.
    #[error("the maximum pool size must be at least 1")]
    ZeroMaximum,
    /// To grow both sizes, raise the maximum first; to shrink both, lower the core first.
    #[error("the core pool size ({core}) is above the maximum ({maximum})")]
    CoreAboveMaximum {
        /// The core size asked for.
        core: usize,
        /// The maximum size asked for.
        maximum: usize,
    },
    /// A hand-off queue holds no task that could be discarded.
    #[error("DiscardOldest needs a queue that holds tasks, not a hand-off")]
    NothingToDiscard,
    /// Operating systems do not allow it.
    #[error("a thread name cannot contain a NUL character")]
    NulInThreadName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeLimits {
    pub(crate) core: usize,
    pub(crate) maximum: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) core_times_out: bool,
}

impl SizeLimits {
    pub(super) fn validated(self) -> Result<Self, ConfigError> {
        let Self { core, maximum, .. } = self;
        if maximum == 0 {
            return Err(ConfigError::ZeroMaximum);
        }
        if core > maximum {
            return Err(ConfigError::CoreAboveMaximum { core, maximum });
        }
        Ok(Self { core: core.min(MAX_WORKERS), maximum: maximum.min(MAX_WORKERS), ..self })
    }

    /// How many workers stay, however long they are idle.
    pub(super) fn kept(self) -> usize {
        if self.core_times_out { 0 } else { self.core }
    }
}

type Hook = Box<dyn Fn() + Send + Sync>;
type AfterHook = Box<dyn Fn(Option<&Panic>) + Send + Sync>;
type Factory = Box<dyn Fn(thread::Builder) -> io::Result<thread::Builder> + Send + Sync>;

/// How workers are made, and the user's code that they call.
#[derive(Default)]
pub(super) struct ThreadConfig {
    pub(super) name: String,
    pub(super) stack_size: Option<usize>,
    pub(super) factory: Option<Factory>,
    pub(super) on_thread_start: Option<Hook>,
    pub(super) before_execute: Option<Hook>,
    pub(super) after_execute: Option<AfterHook>,
    pub(super) terminated: Option<Hook>,
}

impl ThreadConfig {
    pub(super) fn builder(&self, number: usize) -> io::Result<thread::Builder> {
        let mut builder = thread::Builder::new().name(format!("{}-{number}", self.name));
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let Some(factory) = &self.factory else { return Ok(builder) };
        Panic::catch(|| factory(builder)).map_err(io::Error::other)?
    }
}
