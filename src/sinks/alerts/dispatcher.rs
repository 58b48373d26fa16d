//! The threads that work through the lanes, so that a receiver that hangs holds up only its own.
//!
//! One thread starts each try when its time comes, and ends when nothing is waiting.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use taskpool::{CancellationToken, Executor, ExecutorService, ThreadPoolExecutor};

use super::delivery::{Delivery, Route};
use super::health::ChannelHealth;
use super::lane::{Lane, SendError};
use super::sender::Sender;
use crate::event::EventKind;
use crate::job::JobSet;
use crate::sinks::Reporter;
use crate::sinks::console::counted;

const WORKERS: usize = 128;
const WORKERS_PER_RECEIVER: usize = 8;

/// For hooks and pings. Other deliveries are merged rather than dropped.
const WAITING_PER_RECEIVER: usize = 2048;

/// A flush gives up when no try has ended for the first of these, and in any case after the second.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Dispatcher {
    sender: Sender,
    report: Reporter,
    queues: Mutex<Queues>,
    /// Wakes the timer thread.
    changed: Condvar,
    try_ended: Condvar,
}

#[derive(Default)]
pub struct Queues {
    /// By the two parts of a [`Route`]. No lane is empty.
    receivers: FxHashMap<u64, FxHashMap<u64, Lane>>,
    pub jobs: Arc<JobSet>,
    pub health: ChannelHealth,
    pool: Option<Arc<ThreadPoolExecutor>>,
    has_timer: bool,
    is_closing: bool,
    /// Both have yet to be reported.
    pub dropped: u64,
    left_in_store: u64,
}

impl Queues {
    pub fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.receivers.values().flat_map(|lanes| lanes.values()).flat_map(Lane::deliveries)
    }

    /// `is_late` if its receiver should have had it already.
    pub fn push(&mut self, mut delivery: Delivery, is_late: bool) {
        let Some(route) = delivery.reroute(&self.jobs) else { return self.discard(&delivery) };
        let lanes = self.receivers.entry(route.receiver).or_default();
        let waiting = || lanes.values().map(|lane| lane.deliveries().len()).sum::<usize>();
        if !delivery.notification.channel.is_stored() && waiting() >= WAITING_PER_RECEIVER {
            return self.discard(&delivery);
        }
        let lane = lanes.entry(route.lane).or_insert_with(|| Lane::new(Instant::now()));
        if is_late {
            lane.mark_behind();
        }
        lane.push(delivery).inspect(|oldest| self.discard(oldest));
    }

    pub fn reload(&mut self, jobs: &Arc<JobSet>) {
        self.jobs = Arc::clone(jobs);
        self.health.clear();
        self.reroute();
    }

    /// Gives what has failed so far the receivers of the current file, and a try at once.
    fn reroute(&mut self) {
        let is_stuck = |_: &u64, lane: &mut Lane| lane.is_behind() && !lane.is_sending();
        let lanes = self.receivers.values_mut().flat_map(|lanes| lanes.extract_if(is_stuck));
        let stuck = Vec::from_iter(lanes.flat_map(|(_, lane)| lane.into_deliveries()));
        self.receivers.retain(|_, lanes| !lanes.is_empty());
        stuck.into_iter().for_each(|delivery| self.push(delivery, true));
    }

    fn discard(&mut self, delivery: &Delivery) {
        delivery.remove_from_store();
        self.dropped += delivery.notification.count();
    }

    /// Leaves the deliveries to the next daemon, if it can find them.
    fn abandon(&mut self, lane: Lane) {
        for delivery in lane.into_deliveries() {
            match delivery.store {
                Some(_) => self.left_in_store += delivery.notification.count(),
                None => self.discard(&delivery),
            }
        }
    }

    fn take_lane(&mut self, route: Route) -> Option<Lane> {
        let lanes = self.receivers.get_mut(&route.receiver)?;
        let lane = lanes.remove(&route.lane);
        if lanes.is_empty() {
            self.receivers.remove(&route.receiver);
        }
        lane
    }

    /// The tries that can begin now, and when the next one can.
    fn begin_tries(&mut self, now: Instant) -> (Vec<(Route, Vec<Delivery>)>, Option<Instant>) {
        let (mut tries, mut next) = (Vec::new(), None::<Instant>);
        for (&receiver, lanes) in &mut self.receivers {
            let busy = lanes.values().filter(|lane| lane.is_sending()).count();
            for _ in busy..WORKERS_PER_RECEIVER {
                let times =
                    lanes.iter_mut().filter_map(|it| Some((it.1.next_try(self.is_closing)?, it)));
                let Some((time, (&key, lane))) = times.min_by_key(|(time, _)| *time) else { break };
                if time > now {
                    next = next.into_iter().chain([time]).min();
                    break;
                }
                tries.push((Route { receiver, lane: key }, lane.begin_try()));
            }
        }
        (tries, next)
    }
}

impl Dispatcher {
    pub fn new(sender: Sender, report: Reporter, jobs: Arc<JobSet>) -> Arc<Self> {
        let queues = Mutex::new(Queues { jobs, ..Queues::default() });
        Arc::new(Self {
            sender,
            report,
            queues,
            changed: Condvar::new(),
            try_ended: Condvar::new(),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the queues, and sees to it that what is in them gets sent.
    pub fn update(self: &Arc<Self>, change: impl FnOnce(&mut Queues)) {
        let mut queues = self.lock();
        change(&mut queues);
        self.report_dropped(&mut queues);
        if queues.has_timer {
            self.changed.notify_one();
        } else if !queues.receivers.is_empty() {
            // If no thread can be started, the next change or the flush tries again.
            let (dispatcher, thread) = (Arc::clone(self), std::thread::Builder::new());
            let started = thread.name("alerts".into()).spawn(move || dispatcher.run_timer());
            queues.has_timer = started.is_ok();
        }
    }

    /// Waits until all is delivered, or has had its last tries, or nothing moves any more.
    pub fn flush(self: &Arc<Self>) {
        self.update(|queues| queues.is_closing = true);
        let (deadline, mut queues) = (Instant::now() + FLUSH_TIMEOUT, self.lock());
        let mut is_moving = true;
        while is_moving && !queues.receivers.is_empty() {
            let timeout = STALL_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()));
            let waited = self.try_ended.wait_timeout(queues, timeout);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            (queues, is_moving) = (guard, !wait.timed_out() && !timeout.is_zero());
        }
        let lanes = std::mem::take(&mut queues.receivers).into_values().flatten();
        lanes.for_each(|(_, lane)| queues.abandon(lane));
        self.report_dropped(&mut queues);
        if let count @ 1.. = std::mem::take(&mut queues.left_in_store) {
            let message = format!("kept {} to try again", counted(count, "undelivered alert"));
            (self.report)(EventKind::Note { message });
        }
        let pool = queues.pool.take().inspect(|pool| _ = pool.shutdown_now());
        drop(queues);
        self.changed.notify_one();
        // Long enough for hooks to be killed. A request cannot be, and ends with the process.
        pool.inspect(|pool| _ = pool.await_termination(Duration::from_millis(500)));
    }

    /// Waits until no try is going or due, for `timeout` at most.
    pub fn await_tries(&self, timeout: Duration) {
        let is_busy = |queues: &mut Queues| {
            let mut lanes = queues.receivers.values().flat_map(|lanes| lanes.values());
            lanes.any(|lane| lane.next_try(false).is_none_or(|time| time <= Instant::now()))
        };
        drop(self.try_ended.wait_timeout_while(self.lock(), timeout, is_busy));
    }

    /// Starts no more tries. Those that are going are left to it: a hook outlives the daemon.
    pub fn detach(&self) {
        let mut queues = self.lock();
        let lanes =
            queues.receivers.values_mut().flat_map(|it| it.extract_if(|_, it| !it.is_sending()));
        Vec::from_iter(lanes).into_iter().for_each(|(_, lane)| queues.abandon(lane));
        self.report_dropped(&mut queues);
    }

    fn run_timer(self: Arc<Self>) {
        let mut queues = self.lock();
        while !queues.receivers.is_empty() {
            let (tries, next) = queues.begin_tries(Instant::now());
            if tries.is_empty() {
                let timeout = next.map_or(Duration::MAX, |it| it - Instant::now());
                let waited = self.changed.wait_timeout(queues, timeout);
                queues = waited.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let pool = Arc::clone(queues.pool.get_or_insert_with(new_pool));
            // Starting threads is slow, and the scheduler's thread may want the lock.
            drop(queues);
            for (route, batch) in tries {
                let (dispatcher, sent) = (Arc::clone(&self), batch.clone());
                if pool.execute(move || dispatcher.try_once(route, sent)).is_err() {
                    let cause = "no thread can be started".to_owned();
                    let error = SendError { cause, retry_after: Some(Duration::ZERO) };
                    self.end_try(&mut self.lock(), route, batch, Err(error));
                }
            }
            queues = self.lock();
        }
        queues.has_timer = false;
    }

    fn try_once(&self, route: Route, mut batch: Vec<Delivery>) {
        let token = CancellationToken::current();
        let result = self.sender.send(&mut batch, &token);
        let mut queues = self.lock();
        // A flush has accounted for one that it cut short.
        if !token.is_cancelled() {
            self.end_try(&mut queues, route, batch, result);
        }
    }

    /// Reports under the lock, or a flush could see empty queues and return first.
    fn end_try(
        &self,
        queues: &mut Queues,
        route: Route,
        batch: Vec<Delivery>,
        result: Result<(), SendError>,
    ) {
        let Some(mut lane) = queues.take_lane(route) else { return };
        let Some(first) = batch.first().cloned() else { return };
        let channel = first.notification.channel;
        let event = match &result {
            Ok(()) => {
                lane.succeed(Instant::now());
                queues.health.succeed(channel, route)
            }
            Err(error) => {
                let setback = lane.fail(batch, error, Instant::now(), chrono::Utc::now());
                setback
                    .expired
                    .iter()
                    .filter(|_| channel.is_stored())
                    .for_each(|it| queues.discard(it));
                setback
                    .is_news
                    .then(|| queues.health.fail(&first.notification, route, &error.cause))
            }
        };
        event.into_iter().for_each(&*self.report);
        if result.is_err() && queues.is_closing && lane.is_hopeless() {
            queues.abandon(lane);
        } else if !lane.deliveries().is_empty() {
            let is_outdated =
                |it: &Delivery| !it.outlives_job && !std::ptr::eq(it.job.set(), &*queues.jobs);
            let has_missed_reload =
                result.is_err() && channel.is_stored() && lane.deliveries().iter().any(is_outdated);
            queues.receivers.entry(route.receiver).or_default().insert(route.lane, lane);
            if has_missed_reload {
                queues.reroute();
            }
        }
        self.report_dropped(queues);
        self.changed.notify_one();
        self.try_ended.notify_all();
    }

    fn report_dropped(&self, queues: &mut Queues) {
        if let count @ 1.. = std::mem::take(&mut queues.dropped) {
            (self.report)(EventKind::Dropped { what: "alerts", count });
        }
    }
}

fn new_pool() -> Arc<ThreadPoolExecutor> {
    let pool = ThreadPoolExecutor::builder()
        .thread_name("alerts")
        .core_pool_size(WORKERS)
        .allow_core_thread_timeout(true)
        .keep_alive(Duration::from_millis(200));
    Arc::new(pool.build().expect("these sizes are valid"))
}
