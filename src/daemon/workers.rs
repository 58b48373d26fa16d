//! Attempts on the `ThreadPoolExecutor`, each with a way to reach it.
//!
//! The policy has already applied every limit, so whatever arrives here gets a thread at once.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use taskpool::{Executor, QueueKind, ThreadPoolExecutor};

use super::Inbox;
use crate::job::{Attempt, Ending, RunId, Stream};
use crate::policy::{Input, KEEP_ALIVE};
use crate::process::{LaunchError, OutputSink, ProcessControl, Running, SignalRequest};

/// More than any machine gives threads for; the real limits are the policy's.
const THREAD_LIMIT: usize = 1 << 16;
const STACK_BYTES: usize = 512 * 1024;

/// Carries out attempts, on a worker.
pub trait AttemptRunner: Send + Sync + 'static {
    /// Returns how it ended, and whether an order to stop reached it.
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> (Ending, bool);
}

/// What the deciding thread and a worker share during one attempt.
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
    executor: ThreadPoolExecutor,
    core: usize,
    runner: Arc<dyn AttemptRunner>,
    inbox: Inbox,
    contexts: FxHashMap<RunId, Arc<AttemptContext>>,
}

impl Workers {
    pub fn new(runner: Arc<dyn AttemptRunner>, inbox: Inbox) -> io::Result<Self> {
        let executor = ThreadPoolExecutor::builder()
            .core_pool_size(1)
            .maximum_pool_size(THREAD_LIMIT)
            .keep_alive(KEEP_ALIVE)
            .queue(QueueKind::Unbounded)
            .thread_name("worker")
            .stack_size(STACK_BYTES)
            .build()
            .map_err(io::Error::other)?;
        executor.prestart_core_thread()?;
        Ok(Self { executor, core: 1, runner, inbox, contexts: FxHashMap::default() })
    }

    pub fn start(&mut self, attempt: Attempt) {
        let runner = Arc::clone(&self.runner);
        self.execute(attempt.run, move |context| runner.run(&attempt, context));
    }

    pub fn adopt(&mut self, run: RunId, pid: i32, start_ticks: u64) {
        self.execute(run, move |context| {
            match Running::adopt(pid, start_ticks, &context.control) {
                Ok(Some(running)) => {
                    let exit = running.supervise(&mut Unread);
                    (exit.ending, exit.was_stopped)
                }
                Ok(None) => (Ending::default(), false),
                Err(error) => failure(error),
            }
        });
    }

    fn execute(
        &mut self,
        run: RunId,
        work: impl FnOnce(&AttemptContext) -> (Ending, bool) + Send + 'static,
    ) {
        let (control, inbox) = (ProcessControl::default(), self.inbox.clone());
        let context = Arc::new(AttemptContext { control, inbox, run, announced: OnceLock::new() });
        self.contexts.insert(run, Arc::clone(&context));
        let exited = move |(ending, was_stopped)| Input::Exited { run, ending, was_stopped };
        let task = move || {
            // A bug in one attempt must not leave its job running for ever in the policy's eyes.
            let result = catch_unwind(AssertUnwindSafe(|| work(&context)));
            context
                .inbox
                .input(exited(result.unwrap_or_else(|_| failure(io::Error::other("a bug")))));
        };
        let executed = self.ensure_thread().and_then(|()| {
            self.executor.execute(task).map_err(|rejected| io::Error::other(rejected.to_string()))
        });
        if let Err(error) = executed {
            self.inbox.input(exited(failure(error)));
        }
    }

    /// Started here rather than by `execute`, which would queue the task if no thread can be had.
    fn ensure_thread(&mut self) -> io::Result<()> {
        self.set_core(self.core.max(self.contexts.len()));
        while self.executor.pool_size() < self.contexts.len()
            && self.executor.prestart_core_thread()?
        {}
        Ok(())
    }

    /// The attempt is over. Threads beyond `wanted` may retire once they have been idle a while.
    pub fn release(&mut self, run: RunId, wanted: u32) {
        self.contexts.remove(&run);
        self.set_core(self.core.min(self.contexts.len().max(wanted as usize)));
    }

    fn set_core(&mut self, core: usize) {
        if core != self.core && self.executor.set_core_pool_size(core).is_ok() {
            self.core = core;
        }
    }

    pub fn note_announced(&self, run: RunId) {
        if let Some(context) = self.contexts.get(&run) {
            context.announced.get_or_init(|| ());
        }
    }

    pub fn order(&self, run: RunId, order: SignalRequest) {
        if let Some(context) = self.contexts.get(&run) {
            context.control.send(order);
        }
    }

    pub fn order_all(&self, order: SignalRequest) {
        self.contexts.values().for_each(|context| context.control.send(order));
    }
}

fn failure(error: io::Error) -> (Ending, bool) {
    (LaunchError::System(error).into_ending(), false)
}
