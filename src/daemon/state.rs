//! The state folder, from the daemon's side: taking it, feeding the store, and letting go.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::StartError;
use super::endings::Endings;
use crate::control::{Server, Service};
use crate::event::{AlertChange, EventKind};
use crate::job::RunId;
use crate::scheduler::{Inbox, Input, Record, RecoveredState};
use crate::store::{
    LockOwner, Reader, StateFolder, Store, StoreError, StoreEvent, StoredFile, UnrecordedRuns,
};

/// The name that `degraded` and `recovered` give the store.
pub(super) const PART: &str = "state";

/// Where state is to be kept.
pub enum StateChoice {
    Off,
    /// The job file's own folder, if it can be written.
    Default,
    Named(PathBuf),
}

impl StateChoice {
    /// Fails if the state is from a later version, as it is after a downgrade.
    pub fn check_version(&self, job_file: &Path) -> Result<(), StoreError> {
        let folder = match self {
            Self::Off => return Ok(()),
            Self::Default => StateFolder::of_job_file(job_file),
            Self::Named(path) => StateFolder::named(path),
        };
        match Reader::open(&folder?) {
            Err(newer @ StoreError::Newer { .. }) => Err(newer),
            _ => Ok(()),
        }
    }
}

pub struct State {
    folder: Option<StateFolder>,
    store: Option<Store>,
    /// The store's thread makes the socket anew if the folder is deleted.
    server: Arc<Mutex<Option<Server>>>,
    /// Dropping it waits for the answers that are under way.
    closed_server: Option<Server>,
    unrecorded: Option<UnrecordedRuns>,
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
            server: Arc::default(),
            closed_server: None,
            unrecorded: None,
            endings: Arc::default(),
            inbox: inbox.clone(),
        };
        let (folder, is_named) = match choice {
            StateChoice::Off => {
                state.unrecorded =
                    StateFolder::of_job_file(job_file).ok().map(UnrecordedRuns::begin);
                return Ok((state, RecoveredState::default()));
            }
            StateChoice::Default => (StateFolder::of_job_file(job_file), false),
            StateChoice::Named(path) => (StateFolder::named(path), true),
        };
        let is_optional = !is_named && !folder.as_ref().is_ok_and(StateFolder::may_hold_state);
        match folder.and_then(|folder| state.take(&folder, job_file, jobs)) {
            Ok(past) => Ok((state, past)),
            // A full disk must not keep the job that cleans it from running.
            Err(error) if error.is_disk_full() || (error.is_unwritable() && is_optional) => {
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
        let holder = LockOwner { pid: std::process::id(), file: file.display().to_string() };
        let (inbox, server) = (self.inbox.clone(), Arc::clone(&self.server));
        let (store, past) = Store::open(folder.clone(), holder, jobs, move |event| {
            pass_on(event, &inbox, &server)
        })?;
        (self.folder, self.store) = (Some(folder.clone()), Some(store));
        *lock(&self.server) =
            Server::bind(folder.path()).inspect_err(|it| lose_control(it, &self.inbox)).ok();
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
        if let Some(Err(error)) = lock(&self.server).as_mut().map(|server| server.serve(service)) {
            lose_control(&error, &self.inbox);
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

    /// They read the database themselves once the socket is gone.
    pub fn turn_clients_away(&mut self) {
        self.store.iter().for_each(Store::flush);
        if let Some(server) = lock(&self.server).take() {
            server.unlink();
            self.closed_server = Some(server);
        }
    }

    /// Returns whether everything was saved, and reports it if not.
    pub fn close(&mut self) -> bool {
        self.turn_clients_away();
        let Some(Err(error)) = self.store.take().as_ref().map(Store::close) else { return true };
        let reason = format!("{error}; the daemon ends with its state unsaved");
        self.inbox.report(EventKind::Degraded { part: PART, reason });
        false
    }

    /// Call it when no more requests come, and the scheduler has answered those that did.
    pub fn await_answers(&self) {
        self.closed_server.iter().for_each(Server::await_small_answers);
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

fn lock(server: &Mutex<Option<Server>>) -> MutexGuard<'_, Option<Server>> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

fn lose_control(error: &std::io::Error, inbox: &Inbox) {
    let reason = format!("cannot listen in the state folder: {error}");
    inbox.report(EventKind::Degraded { part: "control", reason });
}

fn pass_on(event: StoreEvent, inbox: &Inbox, server: &Mutex<Option<Server>>) {
    match event {
        StoreEvent::Claimed { run, synced } => inbox.input(Input::Claimed { run, synced }),
        StoreEvent::Degraded(reason) => inbox.report(EventKind::Degraded { part: PART, reason }),
        StoreEvent::Recovered => inbox.report(EventKind::Recovered { part: PART }),
        StoreEvent::FolderRestored => {
            if let Some(Err(error)) = lock(server).as_mut().map(Server::rebind) {
                lose_control(&error, inbox);
            }
        }
        StoreEvent::Dropped { what, count } => inbox.report(EventKind::Dropped { what, count }),
    }
}
