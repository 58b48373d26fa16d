//! Reading the job file again, away from the scheduler's thread.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use taskpool::{Executor, QueueKind, RunState, ThreadPoolExecutor};

use super::watch::{self, Change, Watches};
use crate::control::{Refusal, Reloaded};
use crate::event::EventKind;
use crate::job::JobSet;
use crate::jobfile::{self, Loaded, Source};
use crate::schedule::Zone;
use crate::scheduler::{Inbox, Message, Reload};
use crate::store::Store;
use crate::sys;

pub struct Reloader {
    source: Source,
    /// The jobs that the scheduler has. Holding the lock keeps reloads in order.
    current: Mutex<Arc<JobSet>>,
    inbox: Inbox,
    store: Option<Store>,
    watches: Arc<Watches>,
    background: OnceLock<Option<ThreadPoolExecutor>>,
}

impl Reloader {
    pub fn new(
        source: Source,
        jobs: Arc<JobSet>,
        inbox: Inbox,
        store: Option<Store>,
        watches: Watches,
    ) -> Self {
        let (current, watches) = (Mutex::new(jobs), Arc::new(watches));
        Self { source, current, inbox, store, watches, background: OnceLock::new() }
    }

    /// From now on, acts by itself when a watched file changes.
    pub fn follow_changes(self: &Arc<Self>) -> io::Result<()> {
        self.watch_zones(&self.current.lock().unwrap_or_else(PoisonError::into_inner));
        let reloader = Arc::clone(self);
        watch::start(Arc::clone(&self.watches), move |change| match change {
            Change::JobFiles => reloader.reload_soon(),
            Change::Zones => reloader.update_zones(),
            Change::WatchFailed(error) => {
                reloader
                    .inbox
                    .report(EventKind::Degraded { part: "watch", reason: error.to_string() });
            }
        })
    }

    fn watch_zones(&self, jobs: &JobSet) {
        if let Some(watch) = &self.watches.zones {
            watch.set_paths(jobs.zones().into_iter().filter_map(Zone::file));
        }
    }

    /// The job file is not read: it may hold edits that nobody has asked to load.
    fn update_zones(&self) {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        self.watch_zones(&current);
        if let Some(jobs) = current.with_updated_zones() {
            let message = "a time zone has changed, and its jobs follow it".to_owned();
            self.inbox.report(EventKind::Note { message });
            // It is refused only during shutdown.
            let _ = self.install(&mut current, jobs);
        }
    }

    fn load(&self) -> Result<Loaded, String> {
        let (name, load) = (self.source.name(), || jobfile::load(&self.source, chrono::Utc::now()));
        let loaded = match &self.watches.files {
            _ if self.source.is_stream() => {
                return Err(format!("{name} is not a regular file, so it cannot be read again"));
            }
            Some(watch) => watch.read_unchanged(load),
            None => Some(load()),
        };
        let loaded = loaded.ok_or_else(|| format!("another program is still writing {name}"))?;
        loaded.map_err(|error| error.brief())
    }

    /// Returns once the scheduler has the new jobs. On any error it keeps the old ones.
    pub fn reload(&self) -> Result<Reloaded, Refusal> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.replace(&mut current);
        sys::memory::release_unused();
        result
    }

    fn replace(&self, current: &mut Arc<JobSet>) -> Result<Reloaded, Refusal> {
        let loaded = self.load().map_err(|error| {
            self.inbox.report(EventKind::ReloadFailed { error: error.clone() });
            Refusal::BadJobFile(error)
        })?;
        let summary = self.install(current, Arc::clone(&loaded.jobs))?;
        loaded
            .warnings()
            .into_iter()
            .for_each(|message| self.inbox.report(EventKind::Note { message }));
        Ok(summary)
    }

    fn install(&self, current: &mut Arc<JobSet>, jobs: Arc<JobSet>) -> Result<Reloaded, Refusal> {
        let mut reload = Box::new(Reload::new(current, Arc::clone(&jobs), chrono::Utc::now()));
        if let Some(store) = self.store.as_ref().filter(|_| !reload.added.is_empty()) {
            // A store that cannot be read is no reason to keep the old jobs.
            let added = reload.added.iter().copied();
            let recalled = store.reader().and_then(|it| it.states(&jobs, added));
            reload.recalled = recalled.unwrap_or_default();
        }
        let summary = Reloaded {
            jobs: jobs.len(),
            added: reload.added.len(),
            removed: reload.removed(),
            changed: reload.changed,
        };
        let state = self.inbox.ask(|responder| Message::Reload(reload, responder));
        if state != Some(RunState::Running) {
            return Err(Refusal::ShuttingDown);
        }
        self.watch_zones(&jobs);
        *current = jobs;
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
