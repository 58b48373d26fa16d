//! Where a new task goes: a new worker, the queue, or the rejection policy.

use std::sync::Barrier;
use std::thread;

use taskpool::QueueKind::{Bounded, HandOff, Unbounded};
use taskpool::*;

use crate::fixtures::*;

/// A pool whose one worker is busy and whose queue holds the task that logs "old".
fn saturated(
    policy: RejectionPolicy,
) -> (ThreadPoolExecutor, Gate, Log<&'static str>, TaskFuture<()>) {
    let pool = sized(1, 1, Bounded(1)).rejection_policy(policy).build().unwrap();
    let (gate, log) = (Gate::default(), Log::new());
    gate.occupy(&pool);
    let old = pool.submit(log.task("old")).unwrap();
    (pool, gate, log, old)
}

#[test]
fn impossible_sizes_are_refused_when_building_and_resizing() {
    let inverted = ConfigError::CoreAboveMaximum { core: 3, maximum: 2 };
    assert_eq!(sized(0, 0, Unbounded).build().unwrap_err(), ConfigError::ZeroMaximum);
    assert_eq!(sized(3, 2, Unbounded).build().unwrap_err(), inverted);

    let pool = fixed(2);
    assert_eq!(pool.set_maximum_pool_size(0), Err(ConfigError::ZeroMaximum));
    assert_eq!(pool.set_core_pool_size(3), Err(inverted));
    assert!(pool.set_maximum_pool_size(1).is_err());
    assert_eq!((pool.core_pool_size(), pool.maximum_pool_size()), (2, 2));
}

#[test]
fn settings_that_would_loop_or_panic_later_are_refused() {
    for queue in [HandOff, Bounded(0)] {
        let builder = sized(1, 1, queue).rejection_policy(RejectionPolicy::DiscardOldest);
        assert_eq!(builder.build().unwrap_err(), ConfigError::NothingToDiscard);
    }
    let builder = ThreadPoolExecutor::builder().thread_name("a\0b");
    assert_eq!(builder.build().unwrap_err(), ConfigError::NulInThreadName);
}

#[test]
fn huge_limits_cost_nothing() {
    let pool = sized(0, usize::MAX, Bounded(usize::MAX)).keep_alive(std::time::Duration::MAX);
    catch_up(&pool.build().unwrap());
}

#[test]
fn threads_start_on_demand_and_prestarting_stops_at_core() {
    let pool = sized(3, 5, Unbounded).build().unwrap();
    assert_eq!(pool.pool_size(), 0);
    assert!(pool.prestart_core_thread().unwrap());
    assert_eq!(pool.prestart_all_core_threads().unwrap(), 2);
    assert!(!pool.prestart_core_thread().unwrap());
    assert_eq!(pool.pool_size(), 3);
}

#[test]
fn below_core_a_task_starts_a_worker_even_if_one_is_idle() {
    let pool = sized(2, 2, Unbounded).thread_name("etl").build().unwrap();
    pool.prestart_core_thread().unwrap();
    let name = pool.submit(|| thread::current().name().map(str::to_owned)).unwrap();
    assert_eq!(result(name).unwrap().as_deref(), Some("etl-2"));
}

#[test]
fn at_core_tasks_are_queued_and_run_in_order() {
    for queue in [Unbounded, Bounded(100)] {
        let (pool, gate, log) = (sized(1, 4, queue).build().unwrap(), Gate::default(), Log::new());
        gate.occupy(&pool);
        (0..100).for_each(|number| pool.execute(log.task(number)).unwrap());
        assert_eq!((pool.pool_size(), pool.stats().queued), (1, 100));
        gate.open();
        finish(&pool);
        assert_eq!(log.entries(), Vec::from_iter(0..100));
    }
}

#[test]
fn a_full_queue_grows_the_pool_and_the_new_worker_runs_that_task_first() {
    let (pool, gate, log) = (sized(1, 2, Bounded(1)).build().unwrap(), Gate::default(), Log::new());
    gate.occupy(&pool);
    let queued = pool.submit(log.task("queued")).unwrap();
    pool.execute(log.task("overflow")).unwrap();
    result(queued).unwrap();
    assert_eq!((pool.pool_size(), log.entries()), (2, vec!["overflow", "queued"]));
    gate.open();
}

#[test]
fn a_full_queue_at_the_maximum_rejects() {
    let (pool, gate) = (sized(1, 2, Bounded(1)).build().unwrap(), Gate::default());
    gate.occupy(&pool);
    pool.execute(|| ()).unwrap();
    gate.occupy(&pool);
    assert!(matches!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Saturated));
    assert_eq!(pool.pool_size(), 2);
    gate.open();
}

#[test]
fn a_hand_off_accepts_only_while_a_worker_is_waiting() {
    let (pool, gate, log) = (sized(1, 1, HandOff).build().unwrap(), Gate::default(), Log::new());
    gate.occupy(&pool);
    assert!(pool.execute(log.task("busy")).is_err());
    gate.open();
    eventually(|| pool.execute(log.task("idle")).is_ok());
    finish(&pool);
    assert_eq!(log.entries(), ["idle"]);
}

#[test]
fn core_zero_still_runs_queued_work() {
    let (pool, gate) = (sized(0, 4, Unbounded).build().unwrap(), Gate::default());
    gate.occupy(&pool);
    let queued = pool.submit(|| 7).unwrap();
    gate.open();
    assert_eq!((result(queued).unwrap(), pool.stats().largest_pool_size), (7, 1));
}

#[test]
fn a_task_that_races_with_shutdown_runs_once_or_is_rejected() {
    for round in 0..200 {
        let pool = sized(round % 3, 2, [Unbounded, Bounded(4)][round % 2]).build().unwrap();
        let (log, start) = (Log::new(), Barrier::new(2));
        let accepted: Vec<_> = thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                pool.shutdown();
            });
            start.wait();
            (0..50).filter(|&number| pool.execute(log.task(number)).is_ok()).collect()
        });
        assert!(pool.await_termination(WAIT_LIMIT));
        let mut ran = log.entries();
        ran.sort_unstable();
        assert_eq!(ran, accepted);
    }
}

#[test]
fn abort_gives_the_task_back() {
    let (pool, gate, log, _) = saturated(RejectionPolicy::Abort);
    let rejected = pool.execute(log.task("new")).unwrap_err();
    assert_eq!(rejected.to_string(), "task rejected: every worker is busy and the queue is full");
    rejected.into_task().run().unwrap();
    assert_eq!(log.entries(), ["new"]);
    gate.open();
}

#[test]
fn caller_runs_uses_the_callers_thread_except_after_shutdown() {
    let (pool, gate, log, _) = saturated(RejectionPolicy::CallerRuns);
    let runner = pool.submit(|| thread::current().id()).unwrap();
    assert_eq!(result(runner).unwrap(), thread::current().id());
    pool.shutdown();
    assert!(matches!(pool.execute(log.task("late")).unwrap_err().reason(), RejectReason::Shutdown));
    assert!(log.entries().is_empty());
    gate.open();
}

#[test]
fn discard_drops_the_new_task_and_discard_oldest_the_head() {
    for (policy, survivor) in
        [(RejectionPolicy::Discard, "old"), (RejectionPolicy::DiscardOldest, "new")]
    {
        let (pool, gate, log, old) = saturated(policy);
        let new = pool.submit(log.task("new")).unwrap();
        let discarded = if survivor == "old" { new } else { old };
        assert!(matches!(result(discarded), Err(TaskError::Cancelled)));
        gate.open();
        finish(&pool);
        assert_eq!(log.entries(), [survivor]);
    }
}

#[test]
fn a_custom_handler_gets_the_task_and_the_pool() {
    let (pool, gate, ..) = saturated(RejectionPolicy::custom(|rejected, pool| {
        pool.set_maximum_pool_size(2).unwrap();
        pool.execute_task(rejected.into_task())
    }));
    assert_eq!(result(pool.submit(|| 7).unwrap()).unwrap(), 7);
    assert_eq!(pool.pool_size(), 2);
    gate.open();
}

#[test]
fn a_cancelled_task_gives_up_its_room_in_a_bounded_queue() {
    let (pool, gate, log, old) = saturated(RejectionPolicy::Abort);
    assert!(old.cancel());
    pool.execute(log.task("new")).unwrap();
    gate.open();
    finish(&pool);
    assert_eq!(log.entries(), ["new"]);
}

#[test]
fn workloads_size_a_pool() {
    assert_eq!((Workload::CpuBound.pool_size(4), Workload::IoBound.pool_size(4)), (5, 9));
}
