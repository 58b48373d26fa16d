//! Gates, logs and pools with which tests put events in order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use taskpool::*;

/// How long to wait for something that must happen. Only a failing test waits it out.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);
pub const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_LIMIT, "the condition never came true");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Blocks tasks until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        let open = self.0.0.lock().unwrap();
        assert!(*self.0.1.wait_timeout_while(open, WAIT_LIMIT, |open| !*open).unwrap().0);
    }

    /// Keeps one of the pool's workers busy until the gate opens, and then runs `after`.
    pub fn occupy_then<T: Send + 'static>(
        &self,
        pool: &impl ExecutorService,
        after: impl FnOnce() -> T + Send + 'static,
    ) -> TaskFuture<T> {
        let (gate, (started, has_started)) = (self.clone(), mpsc::channel());
        let future = pool.submit(move || {
            started.send(()).unwrap();
            gate.wait();
            after()
        });
        let future = future.unwrap();
        has_started.recv_timeout(WAIT_LIMIT).unwrap();
        future
    }

    pub fn occupy(&self, pool: &impl ExecutorService) -> TaskFuture<()> {
        self.occupy_then(pool, || ())
    }
}

/// What happened, in order.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn task(&self, entry: T) -> impl Fn() + Send + Sync + use<T>
    where
        T: Sync,
    {
        let log = self.clone();
        move || log.push(entry.clone())
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// While it is set, a pool built with [`Famine::on`] cannot start threads.
#[derive(Clone, Default)]
pub struct Famine(Arc<AtomicBool>);

impl Famine {
    pub fn set(&self, starving: bool) {
        self.0.store(starving, Ordering::SeqCst);
    }

    pub fn on<K>(&self, builder: Builder<K>) -> Builder<K> {
        let starving = self.0.clone();
        builder.thread_factory(move |thread| match starving.load(Ordering::SeqCst) {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(thread),
        })
    }
}

pub fn origin() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

pub fn manual_clock() -> Arc<ManualClock> {
    Arc::new(ManualClock::new(origin()))
}

pub fn sized(core: usize, maximum: usize, queue: QueueKind) -> Builder<Immediate> {
    ThreadPoolExecutor::builder().core_pool_size(core).maximum_pool_size(maximum).queue(queue)
}

pub fn fixed(size: usize) -> ThreadPoolExecutor {
    ThreadPoolExecutor::fixed(size).unwrap()
}

pub fn scheduled_on(clock: &Arc<ManualClock>, core: usize) -> Builder<Scheduled> {
    ScheduledThreadPoolExecutor::builder().core_pool_size(core).clock(clock.clone())
}

pub fn scheduled(core: usize) -> (ScheduledThreadPoolExecutor, Arc<ManualClock>) {
    let clock = manual_clock();
    (scheduled_on(&clock, core).build().unwrap(), clock)
}

/// On a scheduled pool of one worker, returns once all that was due has run.
pub fn catch_up(pool: &impl ExecutorService) {
    result(pool.submit(|| ()).unwrap()).unwrap();
}

#[track_caller]
pub fn finish(pool: &impl ExecutorService) {
    pool.shutdown();
    assert!(pool.await_termination(WAIT_LIMIT));
}

pub fn result<T>(mut future: TaskFuture<T>) -> Result<T, TaskError> {
    future.join_timeout(WAIT_LIMIT)
}

pub fn is_cancelled_now() -> bool {
    CancellationToken::current().is_cancelled()
}
