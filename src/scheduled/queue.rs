//! The blocking side of the delayed queue: leader/follower waiting (see `../executor/wakeups.md`).

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ScheduledFutureTask;
use super::timers::{TaskKey, Timers};
use crate::clock::{Clock, ClockListener, Deadline};
use crate::sync::{Condvar, Mutex, MutexGuard, wait};

/// A priority queue that hands out each task when it is due, by time and then sequence number.
///
/// Wall and elapsed deadlines can be mixed. They are kept to the nanosecond for 584 years from
/// 1970 or from the clock's origin: an earlier one becomes 1970, and a later one is never due.
///
/// Of the threads blocked in [`take`](Self::take), one (the leader) waits for the head's time and
/// the others wait untimed. While no thread is blocked, no operation makes a system call.
///
/// ```
/// use std::sync::Arc;
/// use std::time::{Duration, SystemTime};
/// use taskpool::{Deadline, DelayedWorkQueue, ManualClock, Period, ScheduledFutureTask};
///
/// let clock = Arc::new(ManualClock::new(SystemTime::now()));
/// let queue = DelayedWorkQueue::new(clock.clone());
/// let hour = Duration::from_secs(3600);
/// queue.offer(ScheduledFutureTask::new(Deadline::Elapsed(hour), Period::Once, 0, "backup"));
///
/// assert!(queue.poll().is_none());
/// clock.advance(hour);
/// assert_eq!(queue.poll().map(|task| task.into_work()), Some("backup"));
/// ```
pub struct DelayedWorkQueue<T> {
    monitor: Arc<Monitor<T>>,
    clock: Arc<dyn Clock>,
}

struct Monitor<T> {
    state: Mutex<QueueState<T>>,
    available: Condvar,
}

pub(super) struct QueueState<T> {
    pub(super) timers: Timers<T>,
    /// Identifies the thread that waits for the head's time. An earlier head clears it.
    leader: Option<u64>,
    last_leader_id: u64,
    waiting: usize,
    woken: bool,
}

impl<T: Send> ClockListener for Monitor<T> {
    fn clock_changed(&self) {
        if self.state.lock().waiting > 0 {
            self.available.notify_all();
        }
    }
}

impl<T: Send + 'static> DelayedWorkQueue<T> {
    /// An empty queue that keeps time by `clock`.
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        let state = QueueState {
            timers: Timers::new(),
            leader: None,
            last_leader_id: 0,
            waiting: 0,
            woken: false,
        };
        let monitor = Arc::new(Monitor { state: Mutex::new(state), available: Condvar::new() });
        clock.subscribe(Arc::<Monitor<T>>::downgrade(&monitor));
        Self { monitor, clock }
    }

    /// Adds a task.
    ///
    /// # Panics
    ///
    /// If the queue already holds 2<sup>30</sup> tasks.
    pub fn offer(&self, task: ScheduledFutureTask<T>) -> TaskKey {
        self.offer_locked(self.lock(), task)
    }

    /// Takes a task out, due or not. Returns `None` if it has already left the queue.
    pub fn remove(&self, key: TaskKey) -> Option<ScheduledFutureTask<T>> {
        self.lock().timers.remove(key)
    }

    /// Takes the head if it is due.
    pub fn poll(&self) -> Option<ScheduledFutureTask<T>> {
        let mut state = self.lock();
        let head = state.timers.head(&*self.clock).filter(|head| head.delay.is_zero())?;
        state.timers.remove(head.key)
    }

    /// Blocks until the head is due and takes it, or returns `None` on [`wake`](Self::wake).
    pub fn take(&self) -> Option<ScheduledFutureTask<T>> {
        self.take_unless(None, |state| std::mem::take(&mut state.woken))
    }

    /// Makes one current [`take`](Self::take), or else the next, return `None` at once, even if
    /// tasks are due. Calls that no `take` has answered yet count as one.
    pub fn wake(&self) {
        let mut state = self.lock();
        if !std::mem::replace(&mut state.woken, true) {
            self.notify_one(state);
        }
    }

    /// Makes blocked threads look at the clock again, after a step or a resume.
    pub fn clock_changed(&self) {
        self.monitor.clock_changed();
    }

    /// The time until the head is due: zero if it is overdue, `None` if the queue is empty.
    pub fn next_delay(&self) -> Option<Duration> {
        self.lock().timers.head(&*self.clock).map(|head| head.delay)
    }

    /// The number of tasks, due or not.
    pub fn len(&self) -> usize {
        self.lock().timers.len()
    }

    /// Whether there are no tasks.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes room for `additional` more tasks.
    pub fn reserve(&self, additional: usize) {
        self.lock().timers.reserve(additional);
    }

    pub(super) fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, QueueState<T>> {
        self.monitor.state.lock()
    }

    #[inline]
    pub(super) fn offer_locked(
        &self,
        mut state: MutexGuard<'_, QueueState<T>>,
        task: ScheduledFutureTask<T>,
    ) -> TaskKey {
        let (key, is_first) = state.timers.insert(task);
        if is_first {
            // The leader may be waiting for a later time.
            state.leader = None;
            self.notify_one(state);
        }
        key
    }

    /// Like `take`, but gives up at `until`, or when `give_up` says so before a wait.
    pub(super) fn take_unless(
        &self,
        until: Option<Deadline>,
        give_up: impl Fn(&mut QueueState<T>) -> bool,
    ) -> Option<ScheduledFutureTask<T>> {
        let clock = &*self.clock;
        let mut state = self.lock();
        let task = loop {
            if give_up(&mut state) {
                break None;
            }
            let head = match state.timers.head(clock) {
                Some(head) if head.delay.is_zero() => break state.timers.remove(head.key),
                head => head,
            };
            let mut limit = until.map(|until| until.remaining(clock));
            if limit == Some(Duration::ZERO) {
                break None;
            }
            let mut leader_id = None;
            if let (Some(head), None) = (head, state.leader) {
                state.last_leader_id += 1;
                leader_id = Some(state.last_leader_id);
                state.leader = leader_id;
                let check =
                    clock.jump_check_interval().filter(|_| state.timers.has_wall_deadlines());
                limit = [limit, Some(head.delay), check].into_iter().flatten().min();
            }
            state.waiting += 1;
            state =
                wait(&self.monitor.available, state, limit.and_then(|it| clock.timeout_for(it)));
            state.waiting -= 1;
            if state.leader == leader_id {
                state.leader = None;
            }
        };
        // Followers wait untimed, so one of them must become the leader.
        if state.leader.is_none() && state.timers.len() > 0 {
            self.notify_one(state);
        }
        task
    }

    /// Unlocks first, so that the woken thread does not block again on the mutex.
    fn notify_one(&self, state: MutexGuard<'_, QueueState<T>>) {
        let anyone_waits = state.waiting > 0;
        drop(state);
        if anyone_waits {
            self.monitor.available.notify_one();
        }
    }
}

impl<T: Send + 'static> fmt::Debug for DelayedWorkQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayedWorkQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}
