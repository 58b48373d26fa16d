//! The worker loop that both pools share: take a task, run it, and decide when to retire.

use std::io;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::pool::{IdleWait, Pool, WorkQueue};
use super::{Panic, RunState, Task};
use crate::clock::Deadline;
use crate::sync::atomic::{AtomicU64, Ordering, fence};
use crate::sync::{Condvar, Mutex};

/// Counts the starts and the ends of a worker's tasks, so it is odd during one.
#[derive(Clone, Copy)]
pub(super) struct Progress(u64);

impl Progress {
    pub(super) fn is_active(self) -> bool {
        self.0 % 2 == 1
    }

    pub(super) fn completed(self) -> u64 {
        self.0 / 2
    }
}

pub(super) struct Worker {
    /// Here rather than in the thread's closure, which is lost if the thread cannot start.
    first: Mutex<Option<Task>>,
    progress: CachePadded<AtomicU64>,
    wakeup: Arc<Condvar>,
}

impl Worker {
    pub(super) fn spawn<Q: WorkQueue>(
        pool: &Arc<Pool<Q>>,
        number: usize,
        first: &mut Option<Task>,
    ) -> io::Result<Arc<Self>> {
        let thread = pool.threads.builder(number)?;
        let worker = Arc::new(Self {
            first: Mutex::new(first.take()),
            progress: CachePadded::default(),
            wakeup: Arc::default(),
        });
        let (own, pool) = (worker.clone(), pool.clone());
        match thread.spawn(move || own.run_worker(&pool)) {
            Ok(_detached) => Ok(worker),
            Err(error) => {
                *first = worker.first.lock().take();
                Err(error)
            }
        }
    }

    pub(super) fn progress(&self) -> Progress {
        Progress(self.progress.load(Ordering::Acquire))
    }

    fn run_worker<Q: WorkQueue>(&self, pool: &Pool<Q>) {
        pool.queue.prepare_thread();
        let served = pool.stop.scope(|| {
            if let Some(hook) = &pool.threads.on_thread_start {
                Panic::contain(hook);
            }
            let first = self.first.lock().take();
            if let Some(task) = first {
                self.run_task(pool, task);
            }
            while let Some(task) = self.next_task(pool) {
                self.run_task(pool, task);
            }
        });
        // Panics of tasks and hooks are caught, so this one is the clock's, which a worker needs.
        if let Err(panic) = served {
            panic.resume();
        }
        pool.recheck_idle_workers();
    }

    #[inline]
    fn run_task<Q>(&self, pool: &Pool<Q>, task: Task) {
        if task.is_cancelled() {
            return Panic::contain(|| drop(task));
        }
        // No other thread writes this, so it needs no read-modify-write.
        let progress = self.progress.load(Ordering::Relaxed);
        self.progress.store(progress + 1, Ordering::Release);
        if let Some(hook) = &pool.threads.before_execute {
            Panic::contain(hook);
        }
        // The outer catch is for the destructors of a result or a closure that nobody wants.
        let outcome = Panic::catch(|| task.run()).flatten();
        if let Some(hook) = &pool.threads.after_execute {
            Panic::contain(|| hook(outcome.as_ref().err()));
        }
        self.progress.store(progress + 2, Ordering::Release);
    }

    /// Returns `None` once this worker has left the pool.
    #[inline]
    fn next_task<Q: WorkQueue>(&self, pool: &Pool<Q>) -> Option<Task> {
        let status = pool.ctl.load();
        if status.state() < RunState::Stop
            && status.workers() <= pool.maximum.load(Ordering::Relaxed)
            && let Some(task) = pool.queue.poll()
        {
            return Some(task);
        }
        self.wait_or_retire(pool)
    }

    fn wait_or_retire<Q: WorkQueue>(&self, pool: &Pool<Q>) -> Option<Task> {
        let clock = &*pool.clock;
        let mut idle_since = None;
        let mut has_waited = false;
        loop {
            let decided_at = pool.revision.load(Ordering::Acquire);
            let mut set = pool.worker_set.lock();
            let (workers, limits) = (set.workers.len(), set.limits);
            let mut until = (workers > limits.kept()).then(|| {
                let since = *idle_since.get_or_insert_with(|| clock.elapsed());
                Deadline::Elapsed(since.saturating_add(limits.keep_alive))
            });
            let timed_out = has_waited && until.is_some_and(|it| it.remaining(clock).is_zero());
            let is_finished = pool.is_finished();

            if is_finished || timed_out || workers > limits.maximum {
                pool.ctl.set_workers(workers - 1);
                // Either a producer sees that no worker is left, or this check sees its task.
                fence(Ordering::SeqCst);
                if is_finished || workers > 1 || pool.queue.len() == 0 {
                    set.workers.retain(|worker| !std::ptr::eq(&**worker, self));
                    set.completed_by_retired += self.progress().completed();
                    return None;
                }
                pool.ctl.set_workers(workers);
                until = None;
            }
            drop(set);

            let idle = IdleWait {
                until,
                clock,
                wakeup: &self.wakeup,
                revision: &pool.revision,
                decided_at,
            };
            if let Some(task) = pool.queue.take(&idle) {
                return Some(task);
            }
            has_waited = true;
        }
    }
}
