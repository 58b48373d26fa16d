//! Results, cancellation, and batches of tasks.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use taskpool::*;

use crate::fixtures::*;

type Attempt = Box<dyn FnOnce() -> Result<u32, &'static str> + Send>;

fn block_until_cancelled() -> Result<u32, &'static str> {
    CancellationToken::current().sleep(Duration::MAX).map(|()| 0).or(Err("cancelled"))
}

#[test]
fn a_future_yields_a_value_a_panic_or_a_cancellation() {
    let pool = fixed(1);
    assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);

    let failed = pool.submit(|| std::panic::panic_any(13_u8)).unwrap();
    let Err(TaskError::Panicked(panic)) = result(failed) else { panic!("expected a panic") };
    let resumed = std::panic::catch_unwind(|| panic.resume()).unwrap_err();
    assert_eq!(resumed.downcast_ref(), Some(&13_u8));

    let (task, future) = TaskFuture::pair(|| 7);
    drop(task);
    assert!(matches!(result(future), Err(TaskError::Cancelled)));
}

#[test]
fn a_timed_wait_does_not_cancel() {
    let (pool, gate) = (fixed(1), Gate::default());
    let mut future = gate.occupy_then(&pool, is_cancelled_now);
    assert!(matches!(future.join_timeout(Duration::from_millis(1)), Err(TaskError::TimedOut)));
    assert!(!future.is_done());
    gate.open();
    assert!(!future.join_timeout(WAIT_LIMIT).unwrap());
    assert!(matches!(future.join(), Err(TaskError::Taken)));
}

#[test]
fn cancelling_before_the_start_prevents_the_run_and_after_completion_fails() {
    let (pool, gate, log) = (fixed(1), Gate::default(), Log::new());
    let first = gate.occupy_then(&pool, || 7);
    let (captured, task) = (Arc::new(()), log.task("ran"));
    let held = captured.clone();
    let second = pool.submit(move || (held, task())).unwrap();
    assert!(second.cancel() && !second.cancel());
    assert_eq!(Arc::strong_count(&captured), 1, "the closure is freed at once");
    gate.open();
    finish(&pool);
    assert!(log.entries().is_empty() && second.is_cancelled());
    assert!(!first.cancel() && !first.is_cancelled());
    assert_eq!((result(first).unwrap(), pool.stats().completed), (7, 1));
}

#[test]
fn removing_affects_only_queued_tasks() {
    let (pool, gate) = (fixed(1), Gate::default());
    let running = gate.occupy_then(&pool, is_cancelled_now);
    let queued = pool.submit(|| ()).unwrap();
    assert!(!running.remove() && queued.remove());
    gate.open();
    finish(&pool);
    assert!(!running.remove());
    assert!(!result(running).unwrap() && queued.is_cancelled());

    let ((pool, _), log) = (scheduled(1), Log::new());
    let ran = pool.execute_after(Duration::ZERO, log.task("due")).unwrap();
    catch_up(&pool);
    let waiting = pool.execute_after(SECOND, log.task("taken back")).unwrap();
    assert!(pool.remove(ran).is_none());
    pool.remove(waiting).unwrap().run().unwrap();
    assert!(pool.remove(waiting).is_none());
    assert_eq!(log.entries(), ["due", "taken back"]);
}

#[test]
fn cancelling_wakes_a_blocked_task_and_spares_the_next() {
    let (pool, gate) = (fixed(1), Gate::default());
    gate.open();
    let blocked = gate.occupy_then(&pool, || {
        let (wake, woken) = mpsc::channel();
        let token = CancellationToken::current();
        let _registration = token.on_cancel(move || wake.send(()).unwrap());
        woken.recv()
    });
    let next = pool.submit(is_cancelled_now).unwrap();
    let cancel = blocked.canceller();
    let waiter = std::thread::spawn(move || blocked.join());
    assert!(cancel());
    assert!(matches!(waiter.join().unwrap(), Err(TaskError::Cancelled)));
    assert!(!result(next).unwrap());
}

#[test]
fn a_cancel_callback_runs_once_and_only_while_registered() {
    let (pool, log) = (fixed(1), Log::new());
    let token = result(pool.submit(CancellationToken::current).unwrap()).unwrap();
    drop(token.on_cancel(log.task("unregistered")));
    let _early = token.on_cancel(log.task("early"));
    assert_eq!(token.sleep(Duration::from_millis(1)), Ok(()));
    pool.shutdown_now();
    pool.shutdown_now();
    let _late = token.on_cancel(log.task("late"));
    assert_eq!(log.entries(), ["early", "late"]);
    assert!(!is_cancelled_now());
}

#[test]
fn a_future_wakes_whichever_async_task_polled_it_last() {
    struct Named(&'static str, Log<&'static str>);
    impl Wake for Named {
        fn wake(self: Arc<Self>) {
            self.1.push(self.0);
        }
    }
    let (pool, gate, log) = (fixed(1), Gate::default(), Log::new());
    let mut future = gate.occupy_then(&pool, || 7);
    let mut poll = |name| {
        let waker = Waker::from(Arc::new(Named(name, log.clone())));
        Pin::new(&mut future).poll(&mut Context::from_waker(&waker))
    };
    assert!(poll("first").is_pending() && poll("second").is_pending());
    gate.open();
    finish(&pool);
    assert!(matches!(poll("third"), Poll::Ready(Ok(7))));
    assert_eq!(log.entries(), ["second"]);
}

#[test]
fn a_task_that_waits_for_itself_gets_an_error() {
    let (pool, (send, own), (answer, answered)) = (fixed(1), mpsc::channel(), mpsc::channel());
    let future = pool.submit(move || answer.send(own.recv().map(TaskFuture::join)).unwrap());
    send.send(future.unwrap()).unwrap();
    assert!(matches!(answered.recv_timeout(WAIT_LIMIT), Ok(Ok(Err(TaskError::Deadlock)))));
}

#[test]
fn invoke_all_returns_every_outcome_in_order() {
    let results = fixed(3).invoke_all([4, 0, 2].map(|divisor| move || 8 / divisor), None).unwrap();
    assert!(matches!(results[..], [Ok(2), Err(TaskError::Panicked(_)), Ok(4)]));
}

#[test]
fn a_batch_that_times_out_or_is_rejected_leaves_nothing_running() {
    let (tasks, timeout) = ([block_until_cancelled; 3], Some(Duration::from_millis(5)));
    let pool = fixed(2);
    let results = pool.invoke_all(tasks, timeout).unwrap();
    assert!(results.len() == 3 && results.iter().all(|it| matches!(it, Err(TaskError::Cancelled))));
    assert!(matches!(pool.invoke_any(tasks, timeout), Err(InvokeAnyError::TimedOut)));
    finish(&pool);

    let pool = sized(1, 1, QueueKind::HandOff).build().unwrap();
    assert!(pool.invoke_all(tasks, None).is_err());
    assert!(matches!(pool.invoke_any(tasks, None), Err(InvokeAnyError::Rejected(_))));
    finish(&pool);
}

#[test]
fn invoke_any_returns_the_first_success_and_cancels_the_rest() {
    let pool = fixed(2);
    let tasks: [Attempt; 3] =
        [Box::new(block_until_cancelled), Box::new(|| Err("no")), Box::new(|| Ok(7))];
    assert_eq!(pool.invoke_any(tasks, None).unwrap(), 7);
    finish(&pool);
}

#[test]
fn invoke_any_says_why_nothing_succeeded() {
    let pool = fixed(1);
    assert!(matches!(pool.invoke_any(Vec::<Attempt>::new(), None), Err(InvokeAnyError::NoTasks)));
    let tasks: [Attempt; 2] = [Box::new(|| Err("no")), Box::new(|| panic!("worse"))];
    let Err(InvokeAnyError::AllFailed { errors, aborted }) = pool.invoke_any(tasks, None) else {
        panic!("both tasks should have failed");
    };
    assert_eq!(errors, ["no"]);
    assert_eq!(aborted[0].to_string(), "the task panicked: worse");
}

#[test]
fn invoke_any_ends_when_its_tasks_are_discarded() {
    let pool = sized(1, 1, QueueKind::HandOff).rejection_policy(RejectionPolicy::Discard);
    let (pool, gate) = (pool.build().unwrap(), Gate::default());
    gate.occupy(&pool);
    let outcome = pool.invoke_any([block_until_cancelled; 2], Some(WAIT_LIMIT));
    assert!(
        matches!(outcome, Err(InvokeAnyError::AllFailed { aborted, .. }) if aborted.len() == 2)
    );
    gate.open();
}

#[test]
fn errors_cross_threads_and_executors_can_be_trait_objects() {
    let pool: Arc<dyn ExecutorService + Send + Sync> = Arc::new(fixed(1));
    pool.shutdown();
    let rejected = pool.execute_task(Task::new(|| ())).unwrap_err();
    let errors: [Box<dyn std::error::Error + Send + Sync>; 2] =
        [rejected.into(), TaskError::Cancelled.into()];
    let messages = std::thread::spawn(move || errors.map(|it| it.to_string())).join().unwrap();
    assert_eq!(messages, ["task rejected: the pool has been shut down", "the task was cancelled"]);
}
