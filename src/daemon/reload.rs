//! Reading the job files again, away from the scheduler's thread.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use taskpool::{Executor, QueueKind, RunState, ThreadPoolExecutor};

use super::bad_files::BadFiles;
use super::limits::UnenforcedLimits;
use super::watch::{self, Change, FileWatch, Watches};
use crate::control::{Refusal, Reloaded};
use crate::event::EventKind;
use crate::job::JobSet;
use crate::jobfile::{LoadError, Loaded, Loader};
use crate::schedule::Zone;
use crate::scheduler::{Inbox, Message, Reload};
use crate::store::Store;
use crate::sys;

pub struct Reloader {
    /// Holding the lock keeps reloads in order.
    current: Mutex<LoadedJobs>,
    pub bad_files: BadFiles,
    inbox: Inbox,
    store: Option<Store>,
    watches: Arc<Watches>,
    unenforced: UnenforcedLimits,
    background: OnceLock<Option<ThreadPoolExecutor>>,
}

/// The jobs that the scheduler has, and the loader that knows which file gave each.
pub struct LoadedJobs {
    pub jobs: Arc<JobSet>,
    pub loader: Loader,
}

/// Reads all files, none of them halfway through a change, and has `watch` follow them.
pub fn load(loader: &mut Loader, watch: Option<&FileWatch>) -> Result<Loaded, LoadError> {
    let Some(watch) = watch.filter(|_| !loader.source().is_stream()) else {
        return loader.load(chrono::Utc::now());
    };
    loop {
        let (result, used) = watch.read_unchanged(|being_written| {
            let mut copy = loader.clone();
            copy.being_written = being_written;
            (copy.load(chrono::Utc::now()), copy)
        });
        // A file that was not watched yet may have changed since it was read.
        if !watch.set(used.dependencies()) {
            *loader = used;
            return result;
        }
    }
}

impl Reloader {
    pub fn new(
        current: LoadedJobs,
        bad_files: BadFiles,
        inbox: Inbox,
        store: Option<Store>,
        watches: Watches,
        unenforced: UnenforcedLimits,
    ) -> Self {
        let (current, watches) = (Mutex::new(current), Arc::new(watches));
        Self { current, bad_files, inbox, store, watches, unenforced, background: OnceLock::new() }
    }

    /// Tells of a load's notes and bad files, and of files that cannot be watched.
    pub fn announce(&self, loaded: &Loaded) {
        loaded
            .warnings()
            .into_iter()
            .for_each(|message| self.inbox.report(EventKind::Note { message }));
        self.unenforced.report(&loaded.jobs, &self.inbox);
        self.bad_files.update(loaded);
        if let Some(Err(error)) = self.watches.files.as_ref().map(FileWatch::follow_paths) {
            self.report_unwatched(&error);
        }
    }

    fn report_unwatched(&self, error: &io::Error) {
        self.inbox.report(EventKind::Degraded { part: "watch", reason: error.to_string() });
    }

    /// From now on, acts by itself when a watched file changes.
    pub fn follow_changes(self: &Arc<Self>) -> io::Result<()> {
        self.watch_zones(&self.current.lock().unwrap_or_else(PoisonError::into_inner).jobs);
        let reloader = Arc::clone(self);
        watch::start(Arc::clone(&self.watches), move |change| match change {
            Change::JobFiles => reloader.reload_soon(),
            Change::Zones => reloader.update_zones(),
            Change::WatchFailed(error) => reloader.report_unwatched(&error),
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
        self.watch_zones(&current.jobs);
        if let Some(jobs) = current.jobs.with_updated_zones() {
            let message = "a time zone has changed, and its jobs follow it".to_owned();
            self.inbox.report(EventKind::Note { message });
            current.loader.replace_jobs(&jobs);
            // It is refused only during shutdown.
            let _ = self.install(&mut current.jobs, jobs);
        }
    }

    /// Returns once the scheduler has the new jobs. A file with an error keeps its old ones.
    pub fn reload(&self) -> Result<Reloaded, Refusal> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.replace(&mut current);
        sys::memory::release_unused();
        result
    }

    fn replace(&self, current: &mut LoadedJobs) -> Result<Reloaded, Refusal> {
        let source = current.loader.source();
        let loaded = match source.is_stream() {
            true => {
                Err(format!("{} is not a regular file, so it cannot be read again", source.name()))
            }
            false => {
                load(&mut current.loader, self.watches.files.as_ref()).map_err(|it| it.brief())
            }
        };
        let loaded = loaded.map_err(|error| {
            self.inbox.report(EventKind::ReloadFailed { error: error.clone() });
            Refusal::BadJobFile(error)
        })?;
        let summary = self.install(&mut current.jobs, Arc::clone(&loaded.jobs))?;
        self.announce(&loaded);
        let partial =
            |error: LoadError| format!("{}; the other files were reloaded", error.brief());
        loaded.strict().map(|_| summary).map_err(|error| Refusal::BadJobFile(partial(error)))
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
