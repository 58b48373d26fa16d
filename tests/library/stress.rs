//! Racing producers, cancellations, resizes, failing thread starts and shutdown.
//!
//! The seed fixes the settings and each thread's choices; the interleaving is the system's.
//! `STRESS_SEEDS` sets how many seeds are tried.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use taskpool::*;

use crate::fixtures::*;

const PRODUCERS: usize = 3;
const TASKS_EACH: usize = 300;
const TASKS: usize = PRODUCERS * TASKS_EACH;

/// What became of one task. The fates must add up to exactly one.
#[derive(Debug, Default)]
struct Fate {
    ran: AtomicU8,
    rejected: AtomicU8,
    cancelled: AtomicU8,
    returned: AtomicU8,
}

thread_local! {
    /// Set on the thread that runs the tasks which `shutdown_now` returned, to tell which they are.
    static IS_AUDITOR: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

type Body = Box<dyn FnOnce() + Send>;

struct Race<'a, P> {
    seed: u64,
    pool: &'a P,
    famine: &'a Famine,
    /// Whether a policy drops tasks, which only their futures can show.
    discards: bool,
    submit: fn(&P, &mut Rng, Body) -> Result<TaskFuture<()>, Rejected>,
    resize: fn(&P, &mut Rng),
}

impl<P: ExecutorService + Sync> Race<'_, P> {
    fn run(&self, rng: &mut Rng) {
        let fates: Arc<[Fate]> = (0..TASKS).map(|_| Fate::default()).collect();
        let offered = AtomicUsize::new(0);
        let (end_at, abrupt) = (rng.usize(..=TASKS), rng.bool());
        let (futures, returned) = thread::scope(|scope| {
            let producers = Vec::from_iter((0..PRODUCERS).map(|producer| {
                let (rng, fates, offered) = (rng.fork(), &fates, &offered);
                scope.spawn(move || self.produce(producer, rng, fates, offered))
            }));
            while offered.load(SeqCst) < end_at {
                (self.resize)(self.pool, rng);
                self.famine.set(rng.u8(..8) == 0);
                thread::yield_now();
            }
            let returned = if abrupt { self.pool.shutdown_now() } else { Vec::new() };
            self.pool.shutdown();
            (Vec::from_iter(producers.into_iter().flat_map(|it| it.join().unwrap())), returned)
        });
        assert!(self.pool.await_termination(WAIT_LIMIT), "seed {}", self.seed);

        IS_AUDITOR.set(true);
        returned.into_iter().for_each(|task| task.run().unwrap());
        IS_AUDITOR.set(false);
        for (id, future) in futures {
            assert!(future.is_done(), "seed {}, task {id}", self.seed);
            if self.discards && future.is_cancelled() {
                fates[id].cancelled.store(1, SeqCst);
            }
        }
        for (id, fate @ Fate { ran, rejected, cancelled, returned }) in fates.iter().enumerate() {
            let total: u8 =
                [ran, rejected, cancelled, returned].map(|it| it.load(SeqCst)).iter().sum();
            assert_eq!(total, 1, "seed {}, task {id}: {fate:?}", self.seed);
        }
    }

    fn produce(
        &self,
        producer: usize,
        mut rng: Rng,
        fates: &Arc<[Fate]>,
        offered: &AtomicUsize,
    ) -> Vec<(usize, TaskFuture<()>)> {
        let mut futures = Vec::new();
        for id in producer * TASKS_EACH..(producer + 1) * TASKS_EACH {
            let shared = fates.clone();
            let body = move || {
                let Fate { ran, returned, .. } = &shared[id];
                if IS_AUDITOR.get() { returned } else { ran }.fetch_add(1, SeqCst);
            };
            let outcome = if self.discards || rng.bool() {
                (self.submit)(self.pool, &mut rng, Box::new(body)).map(|it| futures.push((id, it)))
            } else {
                self.pool.execute(body)
            };
            fates[id].rejected.store(outcome.is_err().into(), SeqCst);
            offered.fetch_add(1, SeqCst);
            match (rng.u8(..16), futures.iter().nth_back(rng.usize(..4))) {
                (0..4, Some((id, future))) if future.remove() => {
                    fates[*id].cancelled.fetch_add(1, SeqCst);
                }
                (4, _) => thread::yield_now(),
                _ => {}
            }
        }
        futures
    }
}

fn seeds() -> impl Iterator<Item = (u64, Rng, Famine)> {
    let count = std::env::var("STRESS_SEEDS").map_or(60, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed), Famine::default()))
}

fn restless<K>(builder: Builder<K>, rng: &mut Rng) -> Builder<K> {
    builder
        .core_pool_size(rng.usize(..3))
        .keep_alive(Duration::from_micros(rng.u64(..3) * 50))
        .allow_core_thread_timeout(rng.bool())
}

#[test]
fn every_task_of_a_plain_pool_meets_exactly_one_fate() {
    use {QueueKind::*, RejectionPolicy::*};
    for (seed, mut rng, famine) in seeds() {
        let queue = rng.choice([Unbounded, Unbounded, Bounded(1), Bounded(16), HandOff]).unwrap();
        let dropping = if queue == HandOff { Discard } else { DiscardOldest };
        let policy = rng.choice([Abort, CallerRuns, Discard, dropping]).unwrap();
        let discards = matches!(policy, Discard | DiscardOldest);
        let builder = restless(famine.on(sized(0, 4, queue)), &mut rng).rejection_policy(policy);
        let race = Race {
            seed,
            pool: &builder.build().unwrap(),
            famine: &famine,
            discards,
            submit: |pool, _, body| pool.submit(body),
            // Sizes that cross are refused, which is part of the race.
            resize: |pool, rng| {
                let _ = pool.set_core_pool_size(rng.usize(..4));
                let _ = pool.set_maximum_pool_size(rng.usize(1..6));
            },
        };
        race.run(&mut rng);
    }
}

#[test]
fn every_task_of_a_scheduled_pool_meets_exactly_one_fate() {
    for (seed, mut rng, famine) in seeds() {
        let builder = restless(famine.on(ScheduledThreadPoolExecutor::builder()), &mut rng);
        let race = Race {
            seed,
            pool: &builder.build().unwrap(),
            famine: &famine,
            discards: false,
            submit: |pool, rng, body| pool.schedule(Duration::from_micros(rng.u64(..500)), body),
            resize: |pool, rng| pool.set_core_pool_size(rng.usize(..4)),
        };
        race.run(&mut rng);
    }
}
