//! A periodic task. It is queued again only when a run has ended, so it cannot overlap itself.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::repeat::next_due;
use super::timer_queue::{OfferKind, TimerQueue};
use super::{OnPanic, Period, RepeatPolicy, Report, ScheduledFutureTask, TaskKey};
use crate::clock::Deadline;
use crate::executor::{
    CompactTask, Panic, Pool, Promise, QueueHandle, RejectReason, Rejected, Runnable, Task,
    TaskFuture,
};
use crate::sync::Mutex;

pub(super) struct Recurring {
    pool: Arc<Pool<TimerQueue>>,
    promise: Arc<Promise<()>>,
    period: Period,
    policy: RepeatPolicy,
    sequence_number: u64,
    /// Held while queueing, so that a cancellation either is seen there or finds the new key.
    next_run: Mutex<NextRun>,
}

struct NextRun {
    due: Deadline,
    key: Option<TaskKey>,
}

impl Recurring {
    pub(super) fn start(
        pool: &Arc<Pool<TimerQueue>>,
        first: Deadline,
        period: Period,
        policy: RepeatPolicy,
        mut body: impl FnMut() + Send + 'static,
    ) -> Result<TaskFuture<()>, Rejected> {
        if let Period::FixedRate(Duration::ZERO) | Period::FixedDelay(Duration::ZERO) = period {
            return Err(Rejected::new(Task::new(body), RejectReason::ZeroPeriod));
        }
        let promise = Promise::new(move || {
            body();
            ControlFlow::Continue(())
        });
        let task = Arc::new(Self {
            pool: pool.clone(),
            promise: promise.clone(),
            period,
            policy,
            sequence_number: pool.queue.next_sequence_number(),
            next_run: Mutex::new(NextRun { due: first, key: None }),
        });
        task.enqueue(first, OfferKind::New)?;
        Ok(TaskFuture::new(promise, task, 0))
    }

    fn enqueue(self: &Arc<Self>, due: Deadline, kind: OfferKind) -> Result<(), Rejected> {
        let mut next_run = self.next_run.lock();
        if self.promise.is_done() {
            return Ok(());
        }
        let work = CompactTask::from_work(QueuedRepeat(Some(self.clone())));
        let task = ScheduledFutureTask::new(due, self.period.clone(), self.sequence_number, work);
        let key = self.pool.queue.offer(task, kind)?;
        *next_run = NextRun { due, key: Some(key) };
        drop(next_run);
        self.pool.ensure_worker(key).map(drop)
    }

    fn run(self: &Arc<Self>) -> Result<(), Panic> {
        let RepeatPolicy { missed_ticks, on_panic: action } = self.policy;
        let outcome = self.promise.run(action == OnPanic::Continue);
        if let Err(panic) = outcome.clone() {
            let sequence_number = self.sequence_number;
            self.pool.queue.report(&Report::PeriodicTaskPanicked {
                sequence_number,
                panic,
                action,
            });
        }
        if !self.promise.is_done() {
            let due = self.next_run.lock().due;
            match next_due(due, &self.period, missed_ticks, &*self.pool.clock) {
                // Dropping a rejected run cancels the future.
                Ok(Some(next)) => drop(self.enqueue(next, OfferKind::Repeat)),
                end => self.promise.finish(end.map(drop)),
            }
        }
        outcome
    }

    fn key(&self) -> Option<TaskKey> {
        self.next_run.lock().key
    }
}

impl QueueHandle for Recurring {
    fn release(&self, _ticket: u64) {
        drop(self.key().and_then(|key| self.pool.remove(key)));
    }

    fn delay(&self, _ticket: u64) -> Option<Duration> {
        self.pool.delay_of(self.key()?)
    }
}

/// One coming run. Dropping it unrun cancels the whole task.
struct QueuedRepeat(Option<Arc<Recurring>>);

impl Runnable for QueuedRepeat {
    fn run(&mut self) -> Result<(), Panic> {
        self.0.take().map_or(Ok(()), |task| task.run())
    }

    fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_none_or(|task| task.promise.is_cancelled())
    }
}

impl Drop for QueuedRepeat {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.promise.cancel(false);
        }
    }
}
