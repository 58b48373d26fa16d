//! Reading the job file again, away from the scheduler's thread.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use taskpool::{Executor, QueueKind, RunState, ThreadPoolExecutor};

use crate::control::{Refusal, Reloaded};
use crate::event::EventKind;
use crate::job::JobSet;
use crate::jobfile::{self, Source};
use crate::scheduler::{Inbox, Message, Reload};
use crate::store::Store;
use crate::sys;

pub struct Reloader {
    source: Source,
    /// The jobs that the scheduler has. Holding the lock keeps reloads in order.
    current: Mutex<Arc<JobSet>>,
    inbox: Inbox,
    store: Option<Store>,
    background: OnceLock<Option<ThreadPoolExecutor>>,
}

impl Reloader {
    pub fn new(source: Source, jobs: Arc<JobSet>, inbox: Inbox, store: Option<Store>) -> Self {
        Self { source, current: Mutex::new(jobs), inbox, store, background: OnceLock::new() }
    }

    /// Returns once the scheduler has the new jobs. On any error it keeps the old ones.
    pub fn reload(&self) -> Result<Reloaded, Refusal> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.replace(&mut current);
        sys::memory::release_unused();
        sys::memory::forget_peak();
        result
    }

    fn replace(&self, current: &mut Arc<JobSet>) -> Result<Reloaded, Refusal> {
        let loaded = jobfile::load(&self.source, chrono::Utc::now()).map_err(|error| {
            self.inbox.report(EventKind::ReloadFailed { error: error.brief() });
            Refusal::BadJobFile(error.brief())
        })?;
        let mut reload =
            Box::new(Reload::new(current, Arc::clone(&loaded.jobs), chrono::Utc::now()));
        if let Some(store) = self.store.as_ref().filter(|_| !reload.added.is_empty()) {
            // A store that cannot be read is no reason to keep the old jobs.
            let added = reload.added.iter().copied();
            let recalled = store.reader().and_then(|it| it.states(&loaded.jobs, added));
            reload.recalled = recalled.unwrap_or_default();
        }
        let summary = Reloaded {
            jobs: loaded.jobs.len(),
            added: reload.added.len(),
            removed: reload.removed(),
            changed: reload.changed,
        };
        let state = self.inbox.ask(|responder| Message::Reload(reload, responder));
        if state != Some(RunState::Running) {
            return Err(Refusal::ShuttingDown);
        }
        loaded
            .warnings()
            .into_iter()
            .for_each(|message| self.inbox.report(EventKind::Note { message }));
        *current = loaded.jobs;
        Ok(summary)
    }

    /// Reloads on another thread. A request is dropped when one is waiting that will read the
    /// same file.
    pub fn reload_soon(self: &Arc<Self>) {
        let background = self.background.get_or_init(|| {
            let builder = ThreadPoolExecutor::builder().core_pool_size(0).maximum_pool_size(1);
            let builder = builder.queue(QueueKind::Bounded(1)).keep_alive(Duration::from_millis(1));
            builder.thread_name("reload").build().ok()
        });
        let reloader = Arc::clone(self);
        // The outcome is reported as an event.
        let task = move || drop(reloader.reload());
        let is_on_its_way = background.as_ref().is_some_and(|background| {
            background.execute(task).is_ok() || background.pool_size() > 0
        });
        if !is_on_its_way {
            let error = "cannot start a thread to read the job file".to_owned();
            self.inbox.report(EventKind::ReloadFailed { error });
        }
    }
}
