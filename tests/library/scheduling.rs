//! One-shot tasks on the scheduled pool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use taskpool::*;

use crate::fixtures::*;

const NANOSECOND: Duration = Duration::from_nanos(1);

#[test]
fn nothing_runs_early() {
    let (pool, clock) = scheduled(1);
    let futures = [pool.schedule(SECOND, || ()), pool.schedule_at(origin() + SECOND, || ())];
    let futures = futures.map(Result::unwrap);
    clock.advance(SECOND - NANOSECOND);
    catch_up(&pool);
    assert_eq!(futures.each_ref().map(TaskFuture::delay), [Some(NANOSECOND); 2]);
    clock.advance(NANOSECOND);
    futures.into_iter().for_each(|future| result(future).unwrap());
}

#[test]
fn nothing_runs_early_in_real_time() {
    let (pool, start) = (ScheduledThreadPoolExecutor::new(2), Instant::now());
    let delays = (0..20).rev().map(Duration::from_millis);
    let futures = delays.map(|delay| (delay, pool.schedule(delay, Instant::now).unwrap()));
    for (delay, future) in futures.collect::<Vec<_>>() {
        assert!(result(future).unwrap() >= start + delay);
    }
}

#[test]
fn order_is_by_time_then_sequence_number_and_a_periodic_task_keeps_its_number() {
    let ((pool, clock), log) = (scheduled(1), Log::new());
    pool.schedule(2 * SECOND, log.task("older")).unwrap();
    pool.schedule_at_fixed_rate(SECOND, SECOND, log.task("periodic")).unwrap();
    pool.schedule(2 * SECOND, log.task("newer")).unwrap();
    for _ in 0..2 {
        clock.advance(SECOND);
        catch_up(&pool);
    }
    assert_eq!(log.entries(), ["periodic", "older", "periodic", "newer"]);
}

#[test]
fn a_clock_step_moves_wall_deadlines_and_leaves_delays_alone() {
    let (pool, clock) = scheduled(1);
    let delayed = pool.schedule(10 * SECOND, || ()).unwrap();
    let at = pool.schedule_at(origin() + 20 * SECOND, || ()).unwrap();
    clock.set_wall(origin() - 100 * SECOND);
    assert_eq!(at.delay(), Some(120 * SECOND));
    clock.set_wall(origin() + 20 * SECOND);
    result(at).unwrap();
    assert_eq!(delayed.delay(), Some(10 * SECOND));
    delayed.cancel();
}

#[test]
fn a_zero_period_is_refused_and_a_huge_delay_blocks_nothing() {
    let pool = ScheduledThreadPoolExecutor::new(1);
    for refused in [
        pool.schedule_at_fixed_rate(SECOND, Duration::ZERO, || ()),
        pool.schedule_with_fixed_delay(SECOND, Duration::ZERO, || ()),
    ] {
        assert!(matches!(refused.unwrap_err().reason(), RejectReason::ZeroPeriod));
    }
    let (log, now) = (Log::new(), Deadline::Wall(origin() - 1_000_000_000 * SECOND));
    let huge = Period::FixedRate(Duration::MAX);
    let futures = [
        pool.schedule(Duration::MAX, log.task("never")),
        pool.schedule_at(origin() + u32::MAX * SECOND * 50, log.task("never")),
        pool.schedule_at_fixed_rate(Duration::ZERO, Duration::MAX, log.task("once")),
        pool.schedule_with_fixed_delay(Duration::ZERO, Duration::MAX, log.task("once")),
        pool.schedule_periodic(now, huge, RepeatPolicy::default(), log.task("once")),
    ];
    result(pool.schedule(Duration::from_millis(2), || ()).unwrap()).unwrap();
    assert_eq!(log.entries(), ["once"; 3]);
    assert!(futures.into_iter().all(|future| future.unwrap().cancel()));
}

#[test]
fn shutdown_cancels_periodic_tasks_and_keeps_delayed_ones() {
    let (pool, clock) = scheduled(2);
    let periodic = pool.schedule_at_fixed_rate(SECOND, SECOND, || ()).unwrap();
    let delayed = pool.schedule(SECOND, || 7).unwrap();
    pool.shutdown();
    assert!(periodic.is_cancelled() && !pool.is_terminated());
    assert!(pool.schedule(SECOND, || ()).is_err());
    clock.advance(SECOND);
    assert_eq!(result(delayed).unwrap(), 7);
    assert!(pool.await_termination(WAIT_LIMIT));
}

#[test]
fn both_shutdown_rules_can_be_switched() {
    let (clock, gate, log) = (manual_clock(), Gate::default(), Log::new());
    let pool = scheduled_on(&clock, 1).continue_periodic_after_shutdown(true);
    let pool = pool.run_delayed_after_shutdown(false).build().unwrap();
    gate.occupy(&pool);
    let due = pool.submit(|| ()).unwrap();
    let delayed = pool.schedule(SECOND, || ()).unwrap();
    let periodic = pool.schedule_at_fixed_rate(SECOND, SECOND, log.task(())).unwrap();
    pool.shutdown();
    gate.open();
    assert!(delayed.is_cancelled() && result(due).is_ok());
    for runs in 1..=3 {
        clock.advance(SECOND);
        eventually(|| log.entries().len() == runs);
    }
    assert!(periodic.cancel() && pool.await_termination(WAIT_LIMIT));
}

#[test]
fn cancelling_frees_the_task_and_lets_a_shut_down_pool_end() {
    let ((pool, _), captured) = (scheduled(2), Arc::new(()));
    let futures = [captured.clone(), captured.clone()].map(|it| pool.schedule(SECOND, || it));
    pool.shutdown();
    for (future, left) in futures.into_iter().zip([1, 0]) {
        assert!(future.unwrap().cancel());
        assert_eq!((pool.stats().queued, Arc::strong_count(&captured)), (left, left + 1));
    }
    assert!(pool.await_termination(WAIT_LIMIT));
}

#[test]
fn a_scheduled_pool_can_be_resized() {
    let ((pool, _), gate) = (scheduled(1), Gate::default());
    gate.occupy(&pool);
    let waiting = pool.submit(|| ()).unwrap();
    pool.set_core_pool_size(2);
    result(waiting).unwrap();
    pool.set_core_pool_size(0);
    eventually(|| pool.pool_size() == 1);
    gate.open();
    catch_up(&pool);
}
