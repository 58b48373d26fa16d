//! A pool's run state and worker count, in one word that can be read without a lock.

use std::fmt;

use crate::sync::atomic::{AtomicU32, Ordering};

/// Where a pool is in its life. The state only advances, in this order.
///
/// | State | Takes new tasks | Runs queued tasks | Entered |
/// |---|---|---|---|
/// | `Running` | yes | yes | when built |
/// | `Shutdown` | no | yes | on `shutdown` |
/// | `Stop` | no | no | on `shutdown_now` |
/// | `Tidying` | no | no | when no worker and no task is left |
/// | `Terminated` | no | no | when the `terminated` hook has returned |
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunState {
    /// Takes and runs tasks.
    Running,
    /// Refuses new tasks, and finishes the accepted ones.
    Shutdown,
    /// Starts no more tasks, and has asked the running ones to end.
    Stop,
    /// Is running its `terminated` hook.
    Tidying,
    /// Has ended.
    Terminated,
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "RUNNING",
            Self::Shutdown => "SHUTDOWN",
            Self::Stop => "STOP",
            Self::Tidying => "TIDYING",
            Self::Terminated => "TERMINATED",
        })
    }
}

const COUNT_BITS: u32 = 29;
pub(super) const MAX_WORKERS: usize = (1 << COUNT_BITS) - 1;

/// The run state in the high 3 bits, the worker count in the low 29. Written under the pool's lock.
#[derive(Default)]
pub(super) struct Ctl(AtomicU32);

/// One reading of a [`Ctl`].
#[derive(Clone, Copy)]
pub(super) struct CtlValue(u32);

impl Ctl {
    #[inline]
    pub(super) fn load(&self) -> CtlValue {
        CtlValue(self.0.load(Ordering::Acquire))
    }

    pub(super) fn set_workers(&self, workers: usize) {
        self.store(self.load().state(), workers);
    }

    /// Does nothing if the pool is already that far.
    pub(super) fn advance(&self, state: RunState) {
        let status = self.load();
        self.store(state.max(status.state()), status.workers());
    }

    fn store(&self, state: RunState, workers: usize) {
        self.0.store((state as u32) << COUNT_BITS | workers as u32, Ordering::Release);
    }
}

impl CtlValue {
    #[inline]
    pub(super) fn state(self) -> RunState {
        match self.0 >> COUNT_BITS {
            0 => RunState::Running,
            1 => RunState::Shutdown,
            2 => RunState::Stop,
            3 => RunState::Tidying,
            _ => RunState::Terminated,
        }
    }

    #[inline]
    pub(super) fn workers(self) -> usize {
        self.0 as usize & MAX_WORKERS
    }
}
