//! The state machine that both pools share: starting workers, resizing, shutting down.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::config::{ConfigError, SizeLimits, ThreadConfig};
use super::ctl::Ctl;
use super::token::CancelFlag;
use super::worker::Worker;
use super::{Panic, RejectReason, RunState, Task};
use crate::clock::{Clock, ClockListener, Deadline};
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Condvar, Latch, Mutex};

/// What the worker loop needs of a queue. Adding tasks is each pool's own business.
pub(crate) trait WorkQueue: Send + Sync + 'static {
    /// A task, if one can be had more cheaply than by `take`.
    fn poll(&self) -> Option<Task> {
        None
    }

    /// Blocks for a task, until the wait's deadline or until it is outdated.
    fn take(&self, idle: &IdleWait<'_>) -> Option<Task>;

    /// Makes every `take` check its deadline, and whether it is outdated.
    fn wake_all(&self);

    /// Refuses new tasks from now on, and returns those that must not run in state `next`.
    fn close(&self, next: RunState) -> Vec<Task>;

    fn len(&self) -> usize;

    /// Called on each new worker thread.
    fn prepare_thread(&self) {}
}

/// How long an idle worker waits for a task, and what ends the wait early.
pub(crate) struct IdleWait<'a> {
    /// When the worker may retire.
    pub(crate) until: Option<Deadline>,
    pub(super) clock: &'a dyn Clock,
    /// The worker's own, so that a queue can choose whom to wake.
    pub(super) wakeup: &'a Arc<Condvar>,
    pub(super) revision: &'a AtomicUsize,
    pub(super) decided_at: usize,
}

impl IdleWait<'_> {
    /// Whether the pool has changed since the worker chose to wait. Ask under the queue's lock.
    pub(crate) fn is_outdated(&self) -> bool {
        self.revision.load(Ordering::Acquire) != self.decided_at
    }
}

/// A pool's counters. They are exact while no task is starting or ending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Workers now.
    pub pool_size: usize,
    /// The most workers there have been at once.
    pub largest_pool_size: usize,
    /// Workers that are running a task.
    pub active: usize,
    /// Tasks in the queue. An unbounded queue counts a cancelled task until a worker passes it.
    pub queued: usize,
    /// Runs that have ended on a worker, by returning or by panicking.
    pub completed: u64,
}

impl Stats {
    /// Completed, active and queued tasks together.
    pub fn total(&self) -> u64 {
        self.completed + self.active as u64 + self.queued as u64
    }
}

/// Its lock orders every change of size or state; tasks pass without it.
pub(super) struct WorkerSet {
    pub(super) workers: Vec<Arc<Worker>>,
    pub(super) limits: SizeLimits,
    pub(super) completed_by_retired: u64,
    largest: usize,
    started: usize,
}

/// The size up to which a new worker may take the pool.
#[derive(Clone, Copy)]
pub(crate) enum Bound {
    One,
    Core,
    Maximum,
}

pub(crate) struct Pool<Q> {
    pub(crate) queue: Q,
    pub(crate) clock: Arc<dyn Clock>,
    pub(super) ctl: Ctl,
    pub(super) worker_set: Mutex<WorkerSet>,
    /// Copies of `WorkerSet::limits`, for the paths that take no lock.
    core: AtomicUsize,
    pub(super) maximum: AtomicUsize,
    /// Counts the changes, such as resizing, after which an idle worker may have to retire.
    pub(super) revision: AtomicUsize,
    pub(super) threads: ThreadConfig,
    pub(super) stop: Arc<CancelFlag>,
    terminated: Latch,
}

impl<Q: WorkQueue> Pool<Q> {
    pub(super) fn new(
        queue: Q,
        limits: SizeLimits,
        threads: ThreadConfig,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let set = WorkerSet {
            workers: Vec::new(),
            limits,
            completed_by_retired: 0,
            largest: 0,
            started: 0,
        };
        let pool = Arc::new(Self {
            queue,
            clock,
            ctl: Ctl::default(),
            worker_set: Mutex::new(set),
            core: AtomicUsize::new(limits.core),
            maximum: AtomicUsize::new(limits.maximum),
            revision: AtomicUsize::new(0),
            threads,
            stop: Arc::default(),
            terminated: Latch::default(),
        });
        pool.clock.subscribe(Arc::<Self>::downgrade(&pool));
        pool
    }

    #[inline]
    pub(crate) fn run_state(&self) -> RunState {
        self.ctl.load().state()
    }

    /// Whether a new task should start a worker: a pool of core size 0 needs one too.
    #[inline]
    pub(crate) fn is_short_of_workers(&self) -> bool {
        self.ctl.load().workers() < self.core.load(Ordering::Relaxed).max(1)
    }

    #[inline]
    pub(crate) fn has_no_workers(&self) -> bool {
        self.ctl.load().workers() == 0
    }

    /// Starts a worker, which takes `first` and runs it. On an error, `first` is left as it was.
    ///
    /// The thread is started under the lock and counted only once it exists, so no producer ever
    /// relies on a worker that then fails to start.
    #[cold]
    pub(crate) fn add_worker(
        self: &Arc<Self>,
        first: &mut Option<Task>,
        limit: Bound,
    ) -> Result<(), RejectReason> {
        let mut set = self.worker_set.lock();
        if self.is_finished() || first.is_some() && self.run_state() > RunState::Running {
            return Err(RejectReason::Shutdown);
        }
        let limit = match limit {
            Bound::One => 1,
            Bound::Core if first.is_some() => set.limits.core.max(1),
            Bound::Core => set.limits.core,
            Bound::Maximum => set.limits.maximum,
        };
        if set.workers.len() >= limit {
            return Err(RejectReason::Saturated);
        }
        let worker =
            Worker::spawn(self, set.started + 1, first).map_err(RejectReason::ThreadStart)?;
        set.started += 1;
        set.workers.push(worker);
        set.largest = set.largest.max(set.workers.len());
        self.ctl.set_workers(set.workers.len());
        Ok(())
    }

    /// Starts an idle worker if the pool is below `limit`, and returns whether it did.
    pub(crate) fn prestart(self: &Arc<Self>, limit: Bound) -> io::Result<bool> {
        match self.add_worker(&mut None, limit) {
            Err(RejectReason::ThreadStart(error)) => Err(error),
            result => Ok(result.is_ok()),
        }
    }

    pub(crate) fn limits(&self) -> SizeLimits {
        self.worker_set.lock().limits
    }

    pub(crate) fn resize(
        self: &Arc<Self>,
        change: impl FnOnce(&mut SizeLimits),
    ) -> Result<(), ConfigError> {
        let mut set = self.worker_set.lock();
        let (old, mut new) = (set.limits, set.limits);
        change(&mut new);
        set.limits = new.validated()?;
        self.core.store(new.core, Ordering::Relaxed);
        self.maximum.store(new.maximum, Ordering::Relaxed);
        let has_surplus = set.workers.len() > new.kept();
        drop(set);

        if has_surplus && new != old {
            self.wake_idle_workers();
        }
        for _ in 0..new.core.saturating_sub(old.core).min(self.queue.len()) {
            // If no thread can be had, the present workers serve the backlog.
            if self.add_worker(&mut None, Bound::Core).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Sends every waiting worker back to decide afresh whether to stay.
    pub(super) fn wake_idle_workers(&self) {
        self.revision.fetch_add(1, Ordering::Release);
        self.queue.wake_all();
    }

    /// Whether the pool is shut down and no queued task remains to be run.
    pub(super) fn is_finished(&self) -> bool {
        match self.run_state() {
            RunState::Running => false,
            RunState::Shutdown => self.queue.len() == 0,
            _ => true,
        }
    }

    /// Moves on to `Shutdown` or `Stop`, and returns the tasks that will not run because of it.
    fn advance(&self, next: RunState) -> Vec<Task> {
        let set = self.worker_set.lock();
        // Closed first: whoever sees the new state and an empty queue can rely on its staying empty.
        let unrun = self.queue.close(next);
        self.ctl.advance(next);
        drop(set);
        self.wake_idle_workers();
        unrun
    }

    pub(crate) fn shutdown(&self) {
        drop(self.advance(RunState::Shutdown));
        self.try_terminate();
    }

    pub(crate) fn shutdown_now(&self) -> Vec<Task> {
        let mut unrun = self.advance(RunState::Stop);
        self.stop.raise();
        unrun.retain(|task| !task.is_cancelled());
        self.try_terminate();
        unrun
    }

    /// To be called when a worker has left, or a task has left the queue other than to a worker:
    /// either can be what the remaining workers, or termination, are waiting for.
    pub(crate) fn recheck_idle_workers(&self) {
        let set = self.worker_set.lock();
        let last_may_retire = set.workers.len() == 1 && set.limits.kept() == 0;
        drop(set);
        if last_may_retire || self.is_finished() {
            self.wake_idle_workers();
            self.try_terminate();
        }
    }

    fn try_terminate(&self) {
        let set = self.worker_set.lock();
        if !set.workers.is_empty() || !self.is_finished() || self.run_state() >= RunState::Tidying {
            return;
        }
        self.ctl.advance(RunState::Tidying);
        drop(set);
        if let Some(hook) = &self.threads.terminated {
            // In scope, so that a hook which waits for its own pool is refused.
            drop::<Result<(), Panic>>(self.stop.scope(hook));
        }
        let set = self.worker_set.lock();
        self.ctl.advance(RunState::Terminated);
        drop(set);
        self.terminated.open();
    }

    pub(crate) fn await_termination(&self, timeout: Duration) -> bool {
        self.run_state() == RunState::Terminated
            || !self.stop.is_in_scope() && self.terminated.wait(timeout)
    }

    /// The wait when a pool is dropped. A panicking thread skips it: tasks may be blocked on
    /// something that this thread will now never do.
    pub(crate) fn await_drop(&self) {
        if !std::thread::panicking() {
            self.await_termination(Duration::MAX);
        }
    }

    pub(crate) fn pool_size(&self) -> usize {
        self.worker_set.lock().workers.len()
    }

    pub(crate) fn stats(&self) -> Stats {
        let set = self.worker_set.lock();
        let mut stats = Stats {
            pool_size: set.workers.len(),
            largest_pool_size: set.largest,
            active: 0,
            queued: self.queue.len(),
            completed: set.completed_by_retired,
        };
        for progress in set.workers.iter().map(|worker| worker.progress()) {
            stats.active += usize::from(progress.is_active());
            stats.completed += progress.completed();
        }
        stats
    }
}

impl<Q: WorkQueue> ClockListener for Pool<Q> {
    fn clock_changed(&self) {
        self.queue.wake_all();
    }
}
