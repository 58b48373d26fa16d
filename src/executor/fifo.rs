//! The plain pool's first-in, first-out queues, and how idle workers sleep (see `wakeups.md`).

use std::collections::VecDeque;
use std::sync::Arc;

use concurrent_queue::ConcurrentQueue;
use crossbeam_utils::CachePadded;

use super::pool::{IdleWait, WorkQueue};
use super::{RunState, Task};
use crate::sync::atomic::{AtomicBool, Ordering, fence};
use crate::sync::{Condvar, Mutex, MutexGuard, wait};

/// How many tasks can wait for a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QueueKind {
    /// Any number. The fastest kind; the pool never grows past its core size and never saturates.
    #[default]
    Unbounded,
    /// This many, besides those that an idle worker is about to take.
    Bounded(usize),
    /// None: a task is accepted only if an idle worker is waiting. The same as `Bounded(0)`.
    HandOff,
}

impl QueueKind {
    pub(super) fn capacity(self) -> Option<usize> {
        match self {
            Self::Unbounded => None,
            Self::Bounded(capacity) => Some(capacity),
            Self::HandOff => Some(0),
        }
    }
}

/// How often a worker tries the lock-free queue before it sleeps, and how long it stays away from
/// it in between: some 10 µs in all, which spares a busy producer a system call for each task.
const POLLS: usize = if cfg!(loom) { 1 } else { 4 };
const SPINS_BETWEEN_POLLS: usize = 128;

struct LockFree {
    tasks: ConcurrentQueue<Task>,
    /// A hint that a worker is at the head. Workers that fight over it are several times slower
    /// than one that has it to itself. It excludes nobody, so loom need not see it.
    head_is_busy: CachePadded<std::sync::atomic::AtomicBool>,
}

impl LockFree {
    #[inline]
    fn poll(&self) -> Option<Task> {
        for _ in 0..POLLS {
            if !self.head_is_busy.load(Ordering::Relaxed) {
                self.head_is_busy.store(true, Ordering::Relaxed);
                let task = self.tasks.pop();
                self.head_is_busy.store(false, Ordering::Relaxed);
                if task.is_ok() {
                    return task.ok();
                }
            }
            (0..SPINS_BETWEEN_POLLS).for_each(|_| std::hint::spin_loop());
        }
        None
    }
}

enum Storage {
    LockFree(Box<LockFree>),
    /// In `FifoState::tasks`, where room, idle workers and cancelled tasks can be counted exactly.
    Locked {
        capacity: usize,
    },
}

#[derive(Default)]
struct FifoState {
    tasks: VecDeque<Task>,
    closed: bool,
    has_cancelled: bool,
    /// Workers that will look at the queue before they do anything else: asleep, or just woken.
    waiting: usize,
    /// A stack, so that light work keeps to a few warm workers and lets the others retire.
    sleepers: Vec<Arc<Condvar>>,
}

impl FifoState {
    fn remove_cancelled(&mut self) {
        if std::mem::take(&mut self.has_cancelled) {
            self.tasks.retain(|task| !task.is_cancelled());
        }
    }
}

pub(super) struct FifoQueue {
    storage: Storage,
    state: Mutex<FifoState>,
    /// Whether `FifoState::sleepers` has any, for producers that hold no lock.
    anyone_sleeps: CachePadded<AtomicBool>,
}

impl FifoQueue {
    pub(super) fn new(kind: QueueKind) -> Self {
        let storage = match kind.capacity() {
            None => Storage::LockFree(Box::new(LockFree {
                tasks: ConcurrentQueue::unbounded(),
                head_is_busy: CachePadded::default(),
            })),
            Some(capacity) => Storage::Locked { capacity },
        };
        Self { storage, state: Mutex::default(), anyone_sleeps: CachePadded::default() }
    }

    /// Gives the task back if the queue is full or closed. After a success, the caller's next
    /// loads are ordered against the fence of a worker that goes to sleep or retires.
    #[inline]
    pub(super) fn offer(&self, task: Task) -> Result<(), Task> {
        match &self.storage {
            Storage::LockFree(storage) => {
                storage.tasks.push(task).map_err(|refused| refused.into_inner())?;
                fence(Ordering::SeqCst);
                if self.anyone_sleeps.load(Ordering::Relaxed) {
                    self.wake_one(self.state.lock());
                }
                Ok(())
            }
            Storage::Locked { capacity } => self.offer_locked(task, *capacity, false).map(drop),
        }
    }

    /// Like `offer`, but makes room by taking out the oldest task, which it returns.
    pub(super) fn displace(&self, task: Task) -> Result<Option<Task>, Task> {
        match self.storage {
            Storage::LockFree(_) => self.offer(task).map(|()| None),
            Storage::Locked { capacity } => self.offer_locked(task, capacity, true),
        }
    }

    fn offer_locked(&self, task: Task, capacity: usize, evict: bool) -> Result<Option<Task>, Task> {
        let mut state = self.state.lock();
        let room = capacity.saturating_add(state.waiting);
        if state.tasks.len() >= room {
            state.remove_cancelled();
        }
        let is_full = state.tasks.len() >= room;
        if state.closed || is_full && !evict {
            return Err(task);
        }
        let oldest = if is_full { state.tasks.pop_front() } else { None };
        state.tasks.push_back(task);
        self.wake_one(state);
        Ok(oldest)
    }

    /// Notes that a queued task may have been cancelled, so that its room can be had back.
    pub(super) fn note_cancellation(&self) {
        self.state.lock().has_cancelled = true;
    }

    pub(super) fn pop(&self) -> Option<Task> {
        self.pop_locked(&mut self.state.lock())
    }

    fn pop_locked(&self, state: &mut FifoState) -> Option<Task> {
        match &self.storage {
            Storage::LockFree(storage) => storage.tasks.pop().ok(),
            Storage::Locked { .. } => state.tasks.pop_front(),
        }
    }

    fn wake_one(&self, mut state: MutexGuard<'_, FifoState>) {
        let Some(sleeper) = state.sleepers.pop() else { return };
        self.publish_sleepers(&state);
        drop(state);
        sleeper.notify_one();
    }

    fn publish_sleepers(&self, state: &FifoState) {
        self.anyone_sleeps.store(!state.sleepers.is_empty(), Ordering::Relaxed);
    }
}

impl WorkQueue for FifoQueue {
    #[inline]
    fn poll(&self) -> Option<Task> {
        match &self.storage {
            Storage::LockFree(storage) => storage.poll(),
            // No spinning: the worker hurries on to `take`, where it counts as waiting.
            Storage::Locked { .. } => self.pop(),
        }
    }

    fn take(&self, idle: &IdleWait<'_>) -> Option<Task> {
        let mut state = self.state.lock();
        state.waiting += 1;
        let task = loop {
            state.sleepers.push(idle.wakeup.clone());
            self.publish_sleepers(&state);
            // Either a producer sees this sleeper, or the pop sees its task.
            fence(Ordering::SeqCst);
            let task = self.pop_locked(&mut state);
            let remaining = idle.until.map(|until| until.remaining(idle.clock));
            let leaves =
                task.is_some() || idle.is_outdated() || remaining.is_some_and(|it| it.is_zero());
            if !leaves {
                state =
                    wait(idle.wakeup, state, remaining.and_then(|it| idle.clock.timeout_for(it)));
            }
            if let Some(own) = state.sleepers.iter().rposition(|it| Arc::ptr_eq(it, idle.wakeup)) {
                state.sleepers.remove(own);
                self.publish_sleepers(&state);
            }
            if leaves {
                break task;
            }
        };
        state.waiting -= 1;
        task
    }

    fn wake_all(&self) {
        for sleeper in &self.state.lock().sleepers {
            sleeper.notify_one();
        }
    }

    fn close(&self, next: RunState) -> Vec<Task> {
        let mut state = self.state.lock();
        state.closed = true;
        if let Storage::LockFree(storage) = &self.storage {
            storage.tasks.close();
        }
        if next < RunState::Stop {
            return Vec::new();
        }
        std::iter::from_fn(|| self.pop_locked(&mut state)).collect()
    }

    fn len(&self) -> usize {
        match &self.storage {
            Storage::LockFree(storage) => storage.tasks.len(),
            Storage::Locked { .. } => {
                let mut state = self.state.lock();
                state.remove_cancelled();
                state.tasks.len()
            }
        }
    }
}
