//! Attempts on the `ThreadPoolExecutor`s, one for each pool, and the way to reach each attempt.
//!
//! The scheduler starts an attempt only when its pool has room, so no task ever waits in an executor.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{
    Executor, ExecutorService, QueueKind, RejectReason, RunState, Task, ThreadPoolExecutor,
};

use crate::job::{Attempt, Ending, Outcome, RunId};
use crate::keeper::Receipt;
use crate::process::{LaunchError, ProcessControl, SignalRequest};
use crate::schedule::Time;
use crate::scheduler::{Inbox, Input, KEEP_ALIVE, Message, PoolStatus};

/// A pool with a larger core lets those threads retire too. Each of a pool's first runs starts one,
/// so a core of thousands would otherwise fill up with idle threads.
const LARGEST_KEPT_CORE: usize = 64;
const STACK_BYTES: usize = 512 * 1024;

/// Carries out attempts, on a worker.
pub trait AttemptRunner: Send + Sync + 'static {
    /// `None` if it was asked to detach, and has left the attempt running.
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> Option<AttemptResult>;

    /// The same, for an attempt that an earlier daemon started.
    fn adopt(&self, _run: RunId, _context: &AttemptContext) -> Option<AttemptResult> {
        Some(AttemptResult::lost(Duration::ZERO))
    }
}

pub struct AttemptResult {
    pub ending: Ending,
    /// `None` if it ended by itself, so that its exit code decides.
    pub stopped_as: Option<Outcome>,
    /// To be confirmed when the outcome is saved.
    pub receipt: Option<Receipt>,
}

impl AttemptResult {
    pub fn lost(duration: Duration) -> Self {
        Self { stopped_as: Some(Outcome::Lost), ..Ending { duration, ..Ending::default() }.into() }
    }
}

impl From<Ending> for AttemptResult {
    fn from(ending: Ending) -> Self {
        Self { ending, stopped_as: None, receipt: None }
    }
}

/// What the scheduler's thread and a worker share during one attempt.
pub struct AttemptContext {
    pub control: ProcessControl,
    pub inbox: Inbox,
    run: RunId,
    announced: OnceLock<()>,
    receipt: Mutex<Option<Receipt>>,
}

impl AttemptContext {
    pub fn started(&self, pid: i32, at: Time) {
        self.inbox.input(Input::Started { run: self.run, pid, at });
    }

    fn report(&self, result: Option<AttemptResult>) {
        let Some(AttemptResult { ending, stopped_as, receipt }) = result else {
            return self.inbox.post(Message::Detached(self.run));
        };
        *self.receipt.lock().unwrap_or_else(PoisonError::into_inner) = receipt;
        self.inbox.input(Input::Exited { run: self.run, ending, stopped_as });
    }

    /// Waits until every sink has the `started` event, so that no output gets ahead of it.
    pub fn await_announcement(&self) {
        self.announced.wait();
    }
}

pub struct WorkerPools {
    /// By name; `None` is the main pool.
    pools: FxHashMap<Option<String>, ThreadPoolExecutor>,
    /// Those that a reload has removed, and those that watch an earlier daemon's processes.
    retired: Vec<ThreadPoolExecutor>,
    runner: Arc<dyn AttemptRunner>,
    inbox: Inbox,
    contexts: FxHashMap<RunId, Arc<AttemptContext>>,
    is_detaching: bool,
}

impl WorkerPools {
    pub fn new(runner: Arc<dyn AttemptRunner>, inbox: Inbox) -> io::Result<Self> {
        let main = executor(&inbox)?;
        main.prestart_core_thread()?;
        let pools = FxHashMap::from_iter([(None, main)]);
        Ok(Self {
            pools,
            retired: Vec::new(),
            runner,
            inbox,
            contexts: FxHashMap::default(),
            is_detaching: false,
        })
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
            self.inbox.input(not_started(run, error));
        }
    }

    /// There may be more such processes than their pool now has workers, so each gets a thread apart.
    pub fn adopt(&mut self, run: RunId) {
        let runner = Arc::clone(&self.runner);
        let task = self.task(run, move |context| runner.adopt(run, context));
        self.note_announced(run);
        match executor(&self.inbox).and_then(|pool| hand_over(task, &pool).map(|()| pool)) {
            Ok(pool) => self.retire(pool),
            Err(error) => self.inbox.input(not_started(run, error)),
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

    /// The worker is done with the attempt.
    pub fn release(&mut self, run: RunId) -> Option<Receipt> {
        self.contexts.remove(&run)?.receipt.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Has every attempt left to the next daemon, as soon as it has started.
    pub fn detach(&mut self) {
        self.is_detaching = true;
        self.contexts.values().for_each(|context| context.control.detach());
    }

    pub fn is_idle(&self) -> bool {
        self.contexts.is_empty()
    }

    fn retire(&mut self, pool: ThreadPoolExecutor) {
        pool.shutdown();
        self.retired.retain(|pool| pool.run_state() < RunState::Terminated);
        self.retired.push(pool);
    }

    fn task(
        &mut self,
        run: RunId,
        work: impl FnOnce(&AttemptContext) -> Option<AttemptResult> + Send + 'static,
    ) -> Task {
        let (control, inbox) = (ProcessControl::default(), self.inbox.clone());
        if self.is_detaching {
            control.detach();
        }
        let (announced, receipt) = Default::default();
        let context = Arc::new(AttemptContext { control, inbox, run, announced, receipt });
        self.contexts.insert(run, Arc::clone(&context));
        Task::new(move || {
            // A bug in one attempt must not leave its job running for ever in the scheduler's eyes.
            let result = catch_unwind(AssertUnwindSafe(|| work(&context)));
            context
                .report(result.unwrap_or_else(|_| Some(failure(io::Error::other("a bug")).into())));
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

fn not_started(run: RunId, error: io::Error) -> Input {
    Input::Exited { run, ending: failure(error), stopped_as: None }
}

fn failure(error: io::Error) -> Ending {
    LaunchError::System(error).into_ending()
}
