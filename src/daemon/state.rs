//! The state folder, from the daemon's side: taking it, feeding the store, and letting go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::StartError;
use super::endings::Endings;
use crate::control::{Server, Service};
use crate::event::{AlertChange, EventKind};
use crate::job::RunId;
use crate::scheduler::{Inbox, Input, Record, RecoveredState};
use crate::store::{Holder, StateFolder, Store, StoreError, StoreEvent, StoredFile};

/// The name that `degraded` and `recovered` give the store.
pub(super) const PART: &str = "state";

/// Where state is to be kept.
pub enum StateChoice {
    Off,
    /// The job file's own folder, if it can be written.
    Default,
    Named(PathBuf),
}

pub struct State {
    folder: Option<StateFolder>,
    store: Option<Store>,
    server: Option<Server>,
    pub endings: Arc<Endings>,
    inbox: Inbox,
}

impl State {
    pub fn open(
        choice: &StateChoice,
        job_file: &Path,
        jobs: &StoredFile,
        inbox: &Inbox,
    ) -> Result<(Self, RecoveredState), StartError> {
        let mut state = Self {
            folder: None,
            store: None,
            server: None,
            endings: Arc::default(),
            inbox: inbox.clone(),
        };
        let (folder, is_named) = match choice {
            StateChoice::Off => return Ok((state, RecoveredState::default())),
            StateChoice::Default => (StateFolder::of_job_file(job_file), false),
            StateChoice::Named(path) => (StateFolder::named(path), true),
        };
        match folder.and_then(|folder| state.take(&folder, job_file, jobs)) {
            Ok(past) => Ok((state, past)),
            // A full disk must not keep the job that cleans it from running.
            Err(error) if error.is_disk_full() || (error.is_unwritable() && !is_named) => {
                let reason = format!("{error}; running with no history, catch-up or control");
                inbox.report(EventKind::Degraded { part: PART, reason });
                Ok((state, RecoveredState::default()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn take(
        &mut self,
        folder: &StateFolder,
        job_file: &Path,
        jobs: &StoredFile,
    ) -> Result<RecoveredState, StoreError> {
        let file = std::path::absolute(job_file).unwrap_or_else(|_| job_file.to_owned());
        let holder = Holder { pid: std::process::id(), file: file.display().to_string() };
        let inbox = self.inbox.clone();
        let (store, past) =
            Store::open(folder.clone(), holder, jobs, move |event| pass_on(event, &inbox))?;
        (self.folder, self.store) = (Some(folder.clone()), Some(store));
        self.server = Server::bind(folder.path()).inspect_err(|it| self.lose_control(it)).ok();
        Ok(past)
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(StateFolder::path)
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    /// Begins to answer on the socket, if there is one.
    pub fn serve(&mut self, service: Arc<dyn Service>) {
        if let Some(Err(error)) = self.server.as_mut().map(|server| server.serve(service)) {
            self.lose_control(&error);
        }
    }

    pub fn write(&self, records: &[Record], alerts: Vec<AlertChange>) {
        // The store first, so that whoever hears of a run's end finds it in the history.
        self.store.as_ref().inspect(|store| store.record(records, alerts));
        records.iter().for_each(|record| self.endings.note(record));
    }

    pub fn claim(&self, run: RunId) {
        self.store.iter().for_each(|store| store.claim(run));
    }

    pub fn close(&mut self) {
        // Clients read the database themselves once the socket is gone.
        self.store.iter().for_each(Store::flush);
        self.server.iter().for_each(Server::unlink);
        self.store.take().iter().for_each(Store::close);
    }

    fn lose_control(&self, error: &std::io::Error) {
        let reason = format!("cannot listen in the state folder: {error}");
        self.inbox.report(EventKind::Degraded { part: "control", reason });
    }
}

/// A start that fails, say on a port in use, must not look like a crash to the next one.
impl Drop for State {
    fn drop(&mut self) {
        if self.store.is_some() && !std::thread::panicking() {
            self.close();
        }
    }
}

fn pass_on(event: StoreEvent, inbox: &Inbox) {
    match event {
        StoreEvent::Claimed { run, synced } => inbox.input(Input::Claimed { run, synced }),
        StoreEvent::Degraded(reason) => inbox.report(EventKind::Degraded { part: PART, reason }),
        StoreEvent::Recovered => inbox.report(EventKind::Recovered { part: PART }),
        StoreEvent::Dropped { what, count } => inbox.report(EventKind::Dropped { what, count }),
    }
}
