//! Pending deliveries, queued so that a receiver that hangs holds up only its own.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use taskpool::{CancellationToken, Executor, ExecutorService, ThreadPoolExecutor};

use super::delivery::Delivery;
use super::sender::Sender;

const WORKERS: usize = 128;
const WORKERS_PER_RECEIVER: usize = 8;
const WAITING_PER_RECEIVER: usize = 2048;
const WAITING_PER_LANE: usize = 256;

/// `close` gives up when no delivery has ended for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Dispatcher {
    sender: Sender,
    pool: ThreadPoolExecutor,
    receivers: Mutex<FxHashMap<u64, Receiver<Delivery>>>,
    progress: Condvar,
}

impl Dispatcher {
    pub fn new(sender: Sender) -> Arc<Self> {
        let pool = ThreadPoolExecutor::builder()
            .thread_name("alerts")
            .core_pool_size(WORKERS)
            .allow_core_thread_timeout(true)
            .keep_alive(Duration::from_millis(200))
            .build()
            .expect("these sizes are valid");
        Arc::new(Self { sender, pool, receivers: Mutex::default(), progress: Condvar::new() })
    }

    pub fn submit(self: &Arc<Self>, delivery: Delivery) {
        let route = delivery.route;
        let needs_worker =
            self.lock().entry(route.receiver).or_default().push(route.lane, delivery);
        let dispatcher = Arc::clone(self);
        if needs_worker && self.pool.execute(move || dispatcher.serve(route.receiver)).is_err() {
            // No thread can be started. The next delivery tries again, or `close` reports this one.
            self.lock().entry(route.receiver).or_default().workers -= 1;
        }
    }

    fn serve(&self, key: u64) {
        let (mut served, token) = (None, CancellationToken::current());
        loop {
            let mut receivers = self.lock();
            let Some(receiver) = receivers.get_mut(&key) else { return };
            let next = receiver.next_after(served);
            let dropped = std::mem::take(&mut receiver.dropped);
            // Reported under the lock, or `close` could see an empty queue and return first.
            self.sender.report_dropped(dropped);
            if receiver.unfinished == 0 && receiver.workers == 0 {
                receivers.remove(&key);
            }
            drop(receivers);
            if served.is_some() {
                self.progress.notify_all();
            }
            let Some((lane, delivery)) = next else { return };
            self.sender.deliver(&delivery, &token);
            served = Some(lane);
        }
    }

    /// Waits until all is delivered, nothing moves any more, or `deadline`. Then gives up.
    pub fn close(&self, deadline: Instant) {
        self.sender.shorten_delays();
        let mut receivers = self.lock();
        while receivers.values().any(|receiver| receiver.unfinished > 0) {
            let timeout = STALL_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()));
            let waited = self.progress.wait_timeout(receivers, timeout);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            receivers = guard;
            if wait.timed_out() || timeout.is_zero() {
                break;
            }
        }
        let abandoned = receivers.drain().map(|(_, it)| it.unfinished as u64 + it.dropped).sum();
        drop(receivers);
        self.sender.report_dropped(abandoned);
        self.pool.shutdown_now();
        // Long enough for hooks to be killed. A request cannot be, and ends with the process.
        self.pool.await_termination(Duration::from_millis(500));
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<u64, Receiver<Delivery>>> {
        self.receivers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One receiver's lanes, which take turns. A lane is either in `ready` or with one worker.
struct Receiver<T> {
    lanes: FxHashMap<u64, VecDeque<T>>,
    ready: VecDeque<u64>,
    workers: usize,
    /// Waiting or under way.
    unfinished: usize,
    /// Refused by a full queue, and not yet reported.
    dropped: u64,
}

impl<T> Default for Receiver<T> {
    fn default() -> Self {
        Self {
            lanes: FxHashMap::default(),
            ready: VecDeque::new(),
            workers: 0,
            unfinished: 0,
            dropped: 0,
        }
    }
}

impl<T> Receiver<T> {
    /// Returns whether the caller must start a worker, which is then counted.
    fn push(&mut self, lane: u64, item: T) -> bool {
        if self.unfinished >= WAITING_PER_RECEIVER {
            self.dropped += 1;
        } else {
            let waiting = self.lanes.entry(lane).or_insert_with(|| {
                self.ready.push_back(lane);
                VecDeque::new()
            });
            waiting.push_back(item);
            if waiting.len() > WAITING_PER_LANE {
                // The latest message matters most: it may be the recovery.
                waiting.pop_front();
                self.dropped += 1;
            } else {
                self.unfinished += 1;
            }
        }
        let needs_worker = self.workers < self.lanes.len().min(WORKERS_PER_RECEIVER);
        self.workers += usize::from(needs_worker);
        needs_worker
    }

    /// A worker gives back the lane that it `served`, and gets its next item or retires.
    fn next_after(&mut self, served: Option<u64>) -> Option<(u64, T)> {
        if let Some(lane) = served {
            self.unfinished -= 1;
            if self.lanes.get(&lane).is_some_and(|waiting| !waiting.is_empty()) {
                self.ready.push_back(lane);
            } else {
                self.lanes.remove(&lane);
            }
        }
        let lane = self.ready.pop_front();
        let next = lane.and_then(|lane| Some((lane, self.lanes.get_mut(&lane)?.pop_front()?)));
        self.workers -= usize::from(next.is_none());
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_is_served_in_order_by_one_worker_while_others_pass_it() {
        let mut receiver = Receiver::default();
        assert!(receiver.push(1, "start"));
        assert_eq!(receiver.next_after(None), Some((1, "start")));
        assert!(!receiver.push(1, "end"));
        assert!(receiver.push(2, "other"));
        assert_eq!(receiver.next_after(None), Some((2, "other")));
        assert_eq!(receiver.next_after(Some(2)), None);
        assert_eq!(receiver.next_after(Some(1)), Some((1, "end")));
        assert_eq!(receiver.next_after(Some(1)), None);
        assert_eq!((receiver.workers, receiver.unfinished, receiver.lanes.len()), (0, 0, 0));
    }

    #[test]
    fn a_receiver_gets_only_its_share_of_workers_and_memory() {
        let mut receiver = Receiver::default();
        let lanes = 0..WAITING_PER_RECEIVER as u64 + 5;
        assert_eq!(lanes.filter(|&lane| receiver.push(lane, ())).count(), WORKERS_PER_RECEIVER);
        assert_eq!((receiver.unfinished, receiver.dropped), (WAITING_PER_RECEIVER, 5));
    }

    #[test]
    fn a_full_lane_drops_its_oldest() {
        let mut receiver = Receiver::default();
        for item in 0..WAITING_PER_LANE + 3 {
            receiver.push(1, item);
        }
        assert_eq!((receiver.dropped, receiver.next_after(None)), (3, Some((1, 3))));
    }
}
