//! Shutting down, stopping, terminating and dropping.

use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use taskpool::QueueKind::{Bounded, Unbounded};
use taskpool::*;

use crate::fixtures::*;

#[test]
fn the_five_states_only_advance_and_repeated_calls_are_harmless() {
    let (task, hook) = (Gate::default(), Gate::default());
    let in_hook = hook.clone();
    let pool = sized(1, 1, Unbounded).terminated(move || in_hook.wait()).build().unwrap();
    let stays_in = |state| {
        for _ in 0..2 {
            if state >= RunState::Stop {
                assert!(pool.shutdown_now().is_empty());
            }
            pool.shutdown();
            assert_eq!(pool.run_state(), state);
        }
    };
    task.occupy(&pool);
    assert_eq!(pool.run_state(), RunState::Running);
    stays_in(RunState::Shutdown);
    stays_in(RunState::Stop);
    task.open();
    eventually(|| pool.run_state() == RunState::Tidying);
    stays_in(RunState::Tidying);
    assert!(pool.is_shutdown() && !pool.is_terminated());
    hook.open();
    assert!(pool.await_termination(WAIT_LIMIT));
    stays_in(RunState::Terminated);
}

#[test]
fn shutdown_refuses_new_work_finishes_queued_work_and_interrupts_nobody() {
    for queue in [Unbounded, Bounded(1)] {
        let (pool, gate) = (sized(1, 1, queue).build().unwrap(), Gate::default());
        let running = gate.occupy_then(&pool, is_cancelled_now);
        let queued = pool.submit(is_cancelled_now).unwrap();
        pool.shutdown();
        assert!(matches!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Shutdown));
        gate.open();
        assert_eq!([running, queued].map(|it| result(it).unwrap()), [false; 2]);
    }
}

#[test]
fn shutdown_wakes_idle_workers() {
    let (plain, (timed, _)) = (fixed(3), scheduled(3));
    assert_eq!(plain.prestart_all_core_threads().unwrap(), 3);
    assert_eq!(timed.prestart_all_core_threads().unwrap(), 3);
    finish(&plain);
    finish(&timed);
    assert_eq!((plain.pool_size(), timed.pool_size()), (0, 0));
    assert!(!plain.prestart_core_thread().unwrap());
}

#[test]
fn shutdown_now_returns_unstarted_tasks_and_interrupts_running_ones() {
    for queue in [Unbounded, Bounded(9)] {
        let (pool, gate, log) = (sized(1, 1, queue).build().unwrap(), Gate::default(), Log::new());
        gate.open();
        let running = gate.occupy_then(&pool, || CancellationToken::current().sleep(Duration::MAX));
        let futures = [1, 2, 3].map(|number| pool.submit(log.task(number)).unwrap());
        futures[1].cancel();
        let unstarted = pool.shutdown_now();
        assert_eq!(result(running).unwrap(), Err(Cancelled));
        assert!(pool.await_termination(WAIT_LIMIT));
        assert_eq!((unstarted.len(), log.entries()), (2, vec![]));
        unstarted.into_iter().for_each(|task| task.run().unwrap());
        assert_eq!(log.entries(), [1, 3]);
    }
}

#[test]
fn shutdown_now_returns_delayed_tasks_in_due_order() {
    let ((pool, _), log) = (scheduled(1), Log::new());
    pool.schedule(3 * SECOND, log.task(3)).unwrap();
    let periodic = pool.schedule_at_fixed_rate(SECOND, SECOND, log.task(1)).unwrap();
    pool.schedule_at(origin() + 2 * SECOND, log.task(2)).unwrap();
    pool.shutdown_now().into_iter().for_each(|task| task.run().unwrap());
    assert_eq!(log.entries(), [1, 2, 3]);
    assert!(periodic.is_cancelled() && pool.await_termination(WAIT_LIMIT));
}

#[test]
fn terminated_runs_once_before_waiters_return_even_on_an_unused_pool() {
    for workers in [0, 3] {
        let log = Log::new();
        let pool = sized(workers, 3, Unbounded).terminated(log.task("hook")).build().unwrap();
        pool.prestart_all_core_threads().unwrap();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    assert!(pool.await_termination(WAIT_LIMIT));
                    log.push("waiter");
                });
                scope.spawn(|| pool.shutdown());
            }
        });
        drop(pool);
        assert_eq!(log.entries(), ["hook", "waiter", "waiter"]);
    }
}

#[test]
fn await_termination_never_times_out_early() {
    let (pool, gate, timeout) = (fixed(2), Gate::default(), Duration::from_millis(30));
    gate.occupy(&pool);
    catch_up(&pool);
    // The idle worker's exit falls into the wait.
    pool.shutdown();
    let start = Instant::now();
    assert!(!pool.await_termination(timeout));
    assert!(start.elapsed() >= timeout);
    gate.open();
    assert!(pool.await_termination(Duration::MAX));
    assert!(pool.await_termination(Duration::ZERO));
}

#[test]
fn dropping_a_pool_runs_every_accepted_task_first() {
    let (pool, log) = (fixed(1), Log::new());
    (0..1000).for_each(|number| pool.execute(log.task(number)).unwrap());
    drop(pool);
    assert_eq!(log.entries().len(), 1000);
}

#[test]
fn dropping_a_scheduled_pool_runs_due_tasks_and_reports_the_others() {
    let log = Log::new();
    let reports = log.clone();
    let pool = scheduled_on(&manual_clock(), 1).on_report(move |it| reports.push(it.to_string()));
    let (pool, gate) =
        (pool.continue_periodic_after_shutdown(true).build().unwrap(), Gate::default());
    gate.occupy(&pool);
    let due = pool.submit(|| ()).unwrap();
    let later = pool.schedule(SECOND, || ()).unwrap();
    let periodic = pool.schedule_at_fixed_rate(SECOND, SECOND, || ()).unwrap();
    let dropper = thread::spawn(move || drop(pool));
    assert!(matches!(result(later), Err(TaskError::Cancelled)));
    gate.open();
    dropper.join().unwrap();
    assert!(result(due).is_ok() && periodic.is_cancelled());
    assert_eq!(log.entries(), ["a scheduled pool was dropped before 1 of its tasks came due"]);
}

#[test]
fn a_pool_can_be_awaited_and_dropped_by_its_own_task() {
    let (pool, gate) = (Arc::new(fixed(1)), Gate::default());
    let own = pool.clone();
    let awaited = gate.occupy_then(&*pool, move || own.await_termination(Duration::MAX));
    let queued = pool.submit(|| 7).unwrap();
    drop(pool);
    gate.open();
    assert_eq!((result(awaited).unwrap(), result(queued).unwrap()), (false, 7));
}

#[test]
fn the_terminated_hook_can_use_its_pool() {
    let (own, log) = (Arc::new(OnceLock::<Weak<ThreadPoolExecutor>>::new()), Log::new());
    let (slot, seen) = (own.clone(), log.clone());
    let hook = move || {
        let pool = slot.get().unwrap().upgrade().unwrap();
        seen.push((pool.stats().pool_size, pool.await_termination(Duration::MAX)));
    };
    let pool = Arc::new(sized(1, 1, Unbounded).terminated(hook).build().unwrap());
    own.set(Arc::downgrade(&pool)).unwrap();
    finish(&*pool);
    assert_eq!(log.entries(), [(0, false)]);
}
