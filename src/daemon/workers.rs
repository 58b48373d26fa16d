//! Attempts on the `ThreadPoolExecutor`s, one for each pool, and the way to reach each attempt.
//!
//! The scheduler starts an attempt only when its pool has room, so no task ever waits in an executor.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{
    Executor, ExecutorService, QueueKind, RejectReason, RunState, Task, ThreadPoolExecutor,
};

use crate::job::{Attempt, Ending, RunId, Stream};
use crate::process::{LaunchError, OutputSink, ProcessControl, Running, SignalRequest};
use crate::scheduler::{Inbox, Input, KEEP_ALIVE, Message, PoolStatus};

/// A pool with a larger core lets those threads retire too. Each of a pool's first runs starts one,
/// so a core of thousands would otherwise fill up with idle threads.
const LARGEST_KEPT_CORE: usize = 64;
const STACK_BYTES: usize = 512 * 1024;

/// Carries out attempts, on a worker.
pub trait AttemptRunner: Send + Sync + 'static {
    /// Returns how it ended, and whether an order to stop reached it.
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> (Ending, bool);
}

/// What the scheduler's thread and a worker share during one attempt.
pub struct AttemptContext {
    pub control: ProcessControl,
    pub inbox: Inbox,
    run: RunId,
    announced: OnceLock<()>,
}

impl AttemptContext {
    pub fn started(&self, running: &Running) {
        let (run, pid, at) = (self.run, running.pid(), chrono::Utc::now());
        self.inbox.input(Input::Started { run, pid, at });
    }

    /// Waits until every sink has the `started` event, so that no output gets ahead of it.
    pub fn await_announcement(&self) {
        self.announced.wait();
    }
}

/// The sink of a process whose output is not ours to read.
pub struct Unread;

impl OutputSink for Unread {
    fn write(&mut self, _: Stream, _: &[u8]) {}
}

pub struct Workers {
    /// By name; `None` is the main pool.
    pools: FxHashMap<Option<String>, ThreadPoolExecutor>,
    /// Those that a reload has removed, and those that watch an earlier daemon's processes.
    retired: Vec<ThreadPoolExecutor>,
    runner: Arc<dyn AttemptRunner>,
    inbox: Inbox,
    contexts: FxHashMap<RunId, Arc<AttemptContext>>,
}

impl Workers {
    pub fn new(runner: Arc<dyn AttemptRunner>, inbox: Inbox) -> io::Result<Self> {
        let main = executor(&inbox)?;
        main.prestart_core_thread()?;
        let pools = FxHashMap::from_iter([(None, main)]);
        Ok(Self { pools, retired: Vec::new(), runner, inbox, contexts: FxHashMap::default() })
    }

    pub fn resize(&mut self, sizes: Vec<PoolStatus>) {
        let mut before = std::mem::take(&mut self.pools);
        for size in sizes.into_iter().filter(|size| size.workers > 0) {
            let Ok(pool) = before.remove(&size.name).map_or_else(|| executor(&self.inbox), Ok)
            else {
                continue;
            };
            let (core, maximum) = (size.workers as usize, size.max_workers as usize);
            // In this order the core is never above the maximum, so none of them fails.
            _ = pool.set_maximum_pool_size(maximum.max(pool.maximum_pool_size()));
            _ = pool.set_core_pool_size(core);
            _ = pool.set_maximum_pool_size(maximum);
            pool.allow_core_thread_timeout(core > LARGEST_KEPT_CORE);
            self.pools.insert(size.name, pool);
        }
        before.into_values().for_each(|pool| self.retire(pool));
    }

    pub fn start(&mut self, attempt: Attempt) {
        let (runner, run, pool) =
            (Arc::clone(&self.runner), attempt.run, attempt.job.pool().map(str::to_owned));
        let task = self.task(run, move |context| runner.run(&attempt, context));
        let pool = self.pools.get(&pool).ok_or_else(|| io::Error::other("its pool is gone"));
        if let Err(error) = pool.and_then(|pool| hand_over(task, pool)) {
            self.inbox.input(exited(run, failure(error)));
        }
    }

    /// There may be more such processes than their pool now has workers, so each gets a thread apart.
    pub fn adopt(&mut self, run: RunId, pid: i32, start_ticks: u64) {
        let task = self.task(run, move |context| {
            match Running::adopt(pid, start_ticks, &context.control) {
                Ok(Some(running)) => {
                    let exit = running.supervise(&mut Unread);
                    (exit.ending, exit.was_stopped)
                }
                Ok(None) => (Ending::default(), false),
                Err(error) => failure(error),
            }
        });
        match executor(&self.inbox).and_then(|pool| hand_over(task, &pool).map(|()| pool)) {
            Ok(pool) => self.retire(pool),
            Err(error) => self.inbox.input(exited(run, failure(error))),
        }
    }

    pub fn shut_down(&self) {
        self.pools.values().for_each(ThreadPoolExecutor::shutdown);
    }

    pub fn stop(&self) {
        for task in self.pools.values().flat_map(ThreadPoolExecutor::shutdown_now) {
            // It was handed to a worker that had yet to wake. The scheduler waits for its end.
            _ = std::thread::Builder::new().spawn(move || task.run());
        }
    }

    /// That of the pool which is furthest from its end.
    pub fn state(&self) -> RunState {
        let pools = self.pools.values().chain(&self.retired);
        pools.map(ThreadPoolExecutor::run_state).min().unwrap_or(RunState::Terminated)
    }

    pub fn await_termination(&self) {
        self.pools
            .values()
            .chain(&self.retired)
            .for_each(|pool| _ = pool.await_termination(Duration::MAX));
    }

    /// The attempt is over.
    pub fn release(&mut self, run: RunId) {
        self.contexts.remove(&run);
    }

    fn retire(&mut self, pool: ThreadPoolExecutor) {
        pool.shutdown();
        self.retired.retain(|pool| pool.run_state() < RunState::Terminated);
        self.retired.push(pool);
    }

    fn task(
        &mut self,
        run: RunId,
        work: impl FnOnce(&AttemptContext) -> (Ending, bool) + Send + 'static,
    ) -> Task {
        let (control, inbox) = (ProcessControl::default(), self.inbox.clone());
        let context = Arc::new(AttemptContext { control, inbox, run, announced: OnceLock::new() });
        self.contexts.insert(run, Arc::clone(&context));
        Task::new(move || {
            // A bug in one attempt must not leave its job running for ever in the scheduler's eyes.
            let result = catch_unwind(AssertUnwindSafe(|| work(&context)));
            context
                .inbox
                .input(exited(run, result.unwrap_or_else(|_| failure(io::Error::other("a bug")))));
        })
    }

    pub fn note_announced(&self, run: RunId) {
        if let Some(context) = self.contexts.get(&run) {
            context.announced.get_or_init(|| ());
        }
    }

    pub fn signal(&self, run: RunId, request: SignalRequest) {
        if let Some(context) = self.contexts.get(&run) {
            context.control.send(request);
        }
    }

    pub fn signal_all(&self, request: SignalRequest) {
        self.contexts.values().for_each(|context| context.control.send(request));
    }
}

fn executor(inbox: &Inbox) -> io::Result<ThreadPoolExecutor> {
    let inbox = inbox.clone();
    ThreadPoolExecutor::builder()
        .core_pool_size(1)
        .maximum_pool_size(1)
        .keep_alive(KEEP_ALIVE)
        .queue(QueueKind::HandOff)
        .thread_name("worker")
        .stack_size(STACK_BYTES)
        .terminated(move || inbox.post(Message::PoolTidying))
        .build()
        .map_err(io::Error::other)
}

fn hand_over(mut task: Task, pool: &ThreadPoolExecutor) -> io::Result<()> {
    while let Err(rejected) = pool.execute_task(task) {
        if !matches!(rejected.reason(), RejectReason::Saturated) {
            return Err(io::Error::other(rejected.to_string()));
        }
        // A worker reports the end of its attempt a moment before it can take the next.
        task = rejected.into_task();
        std::thread::yield_now();
    }
    Ok(())
}

fn exited(run: RunId, (ending, was_stopped): (Ending, bool)) -> Input {
    Input::Exited { run, ending, was_stopped }
}

fn failure(error: io::Error) -> (Ending, bool) {
    (LaunchError::System(error).into_ending(), false)
}
