//! Finding the daemon, or the state, that a client command means.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::{Client, ClientError, Refusal, RunningDaemon};
use crate::history::HistoryError;
use crate::job::JobSet;
use crate::policy::Usage;
use crate::store::{LockOwner, Reader, StateFolder, StoreError};
use crate::sys;

/// Where the packaged service keeps its state.
const SERVICE_STATE: &str = "/var/lib/taskpool";

/// What a command does with the daemon that it finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It changes something, so a wrong guess would do harm.
    Act,
}

pub struct Target {
    /// `None` if no daemon has ever run.
    folder: Option<StateFolder>,
    /// The job file that led to the folder.
    file: Option<PathBuf>,
    is_named: bool,
}

impl Target {
    /// By `--state-dir`, by `-f`, by `./jobs.toml`, or because there is only one.
    pub fn find(globals: &Globals, access: Access) -> Result<Self, Failure> {
        let (file, is_named) = (globals.file_if_any(), globals.state_dir.is_some());
        let folder = match (&globals.state_dir, file) {
            (Some(named), _) => Some(StateFolder::named(named)?),
            (None, Some(file)) => {
                let own = folder_of(file)?;
                let is_guess_allowed = access == Access::Read && globals.file.is_none();
                let is_unused =
                    !own.as_ref().is_some_and(StateFolder::was_used) && daemons_of(file).is_empty();
                if is_guess_allowed
                    && is_unused
                    && let Some(only) = the_only_one(running())?
                {
                    return Ok(Self { folder: Some(only), file: None, is_named });
                }
                own
            }
            (None, None) => match running() {
                none if none.is_empty() => the_only_one(StateFolder::defaults())?,
                running => the_only_one(running)?,
            },
        };
        Ok(Self { folder, file: file.map(PathBuf::from), is_named })
    }

    /// `None` if the daemon is down.
    pub fn connect_if_up(&self) -> Result<Option<Client>, Failure> {
        let Some(folder) = &self.folder else { return Ok(None) };
        Ok(Client::connect(folder.path())?)
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        self.connect_if_up()?.ok_or_else(|| self.is_down())
    }

    /// Opens the database itself, for when the daemon is down.
    pub fn read(&self) -> Result<Reader, Failure> {
        match self.folder.as_ref().map(Reader::open) {
            None | Some(Err(StoreError::Empty { .. })) => Err(Failure::Failed(anyhow!(
                "there is no history{}, since no daemon has kept any; {}{}",
                self.whose(),
                self.advice(),
                self.service_hint()
            ))),
            Some(reader) => Ok(reader?),
        }
    }

    /// Waits until the daemon has saved its state and another could start.
    pub fn await_end(&self) {
        self.folder.iter().for_each(LockOwner::wait_for_release);
    }

    fn is_down(&self) -> Failure {
        let state =
            if self.unreachable_daemon().is_some() { "can be reached" } else { "is running" };
        let mut message = format!("no daemon {state}{}; {}", self.whose(), self.advice());
        let others = running();
        if !others.is_empty() {
            message += &format!("\nThese are running:{}", list(&others));
        }
        Failure::Failed(anyhow!(message + self.service_hint()))
    }

    /// A daemon that is meant, or runs the file that is, although it does not answer in the folder.
    fn unreachable_daemon(&self) -> Option<RunningDaemon> {
        let folder = self.folder.as_ref().map(StateFolder::path);
        RunningDaemon::all().into_iter().find(|daemon| match &self.file {
            _ if folder.is_some() && daemon.state.as_deref() == folder => true,
            Some(file) => daemon.runs(file),
            None => !self.is_named,
        })
    }

    /// Never advises a second daemon for a file, which would run every job twice.
    fn advice(&self) -> String {
        let Some(RunningDaemon { pid, state, .. }) = self.unreachable_daemon() else {
            return format!("start one with `{}`", self.start_command());
        };
        match state {
            None => format!("pid {pid} runs without state, so only signals reach it"),
            Some(state) if self.folder.as_ref().is_some_and(|it| it.path() == state) => {
                format!("pid {pid} is starting or ending, or cannot use {}", state.display())
            }
            Some(state) => format!("pid {pid} runs with --state-dir {}", state.display()),
        }
    }

    fn service_hint(&self) -> &'static str {
        match sys::user::is_root() {
            _ if self.is_named || !Path::new(SERVICE_STATE).is_dir() => "",
            true => "\nFor the system service, add --state-dir /var/lib/taskpool",
            false => "\nFor the system service, use sudo",
        }
    }

    fn whose(&self) -> String {
        match (&self.folder, &self.file) {
            (Some(folder), _) if self.is_named => format!(" in {}", folder.path().display()),
            (_, Some(file)) => format!(" for {}", file.display()),
            _ => String::new(),
        }
    }

    fn start_command(&self) -> String {
        let last = self.folder.as_ref().and_then(LockOwner::of).map(|holder| holder.file.into());
        let file = self.file.clone().or(last).unwrap_or_else(|| "FILE".into());
        let mut command = format!("taskpool run {}", file.display());
        if let Some(folder) = self.folder.as_ref().filter(|_| self.is_named) {
            command += &format!(" --state-dir {}", folder.path().display());
        }
        command
    }
}

/// Sends a request that has one reply to the daemon that the flags mean.
pub fn ask(globals: &Globals, request: &Request) -> Result<Response, Failure> {
    let access = if matches!(request, Request::Dashboard | Request::Watermark { set: None, .. }) {
        Access::Read
    } else {
        Access::Act
    };
    Ok(Target::find(globals, access)?.connect()?.ask(request)?)
}

/// For a reply of another kind than the request calls for.
pub fn unexpected() -> Failure {
    ClientError::Garbled.into()
}

/// What earlier runs of a job file have cost, by job index. It is blank where there is none, or
/// where the state cannot be read.
pub fn usages(globals: &Globals, file: &Path, jobs: &JobSet) -> Vec<Usage> {
    let folder = match &globals.state_dir {
        Some(named) => StateFolder::named(named).ok(),
        None => folder_of(file).ok().flatten(),
    };
    let stored = folder.and_then(|it| Reader::open(&it).ok()?.states(jobs, jobs.indices()).ok());
    let mut usages = vec![Usage::default(); jobs.len()];
    for (job, state) in stored.unwrap_or_default() {
        usages[job.as_usize()] = state.usage;
    }
    usages
}

/// The folder of the daemon that runs `file`, or else its default one, if the user has a home.
fn folder_of(file: &Path) -> Result<Option<StateFolder>, Failure> {
    let default = match StateFolder::of_job_file(file) {
        Ok(folder) if is_up(&folder) => return Ok(Some(folder)),
        Err(StoreError::NoHome) => None,
        folder => Some(folder?),
    };
    Ok(the_only_one(folders_of(daemons_of(file)))?.or(default))
}

fn daemons_of(file: &Path) -> Vec<RunningDaemon> {
    RunningDaemon::all().into_iter().filter(|daemon| daemon.runs(file)).collect()
}

fn folders_of(daemons: Vec<RunningDaemon>) -> Vec<StateFolder> {
    daemons.into_iter().filter_map(|daemon| StateFolder::named(&daemon.state?).ok()).collect()
}

fn is_up(folder: &StateFolder) -> bool {
    matches!(Client::connect(folder.path()), Ok(Some(_)))
}

fn the_only_one(mut found: Vec<StateFolder>) -> Result<Option<StateFolder>, Failure> {
    if found.len() > 1 {
        let several = match running().is_empty() {
            true => "no daemon is running, and several have left their state",
            false => "several daemons are running",
        };
        return Err(Failure::Failed(anyhow!("{several}; say which you mean:{}", list(&found))));
    }
    Ok(found.pop())
}

/// A default folder's daemon may not be registered: it may be older, or have no `/proc`.
fn running() -> Vec<StateFolder> {
    let mut folders = folders_of(RunningDaemon::all());
    folders.extend(StateFolder::defaults().into_iter().filter(is_up));
    let real_path = |folder: &StateFolder| folder.path().canonicalize().ok();
    folders.sort_by_cached_key(real_path);
    folders.dedup_by_key(|folder| real_path(folder));
    folders
}

/// A line for each folder, with the flag that chooses it.
fn list(folders: &[StateFolder]) -> String {
    let line = |folder: &StateFolder| match LockOwner::of(folder).map(|holder| holder.file) {
        Some(file) if StateFolder::of_job_file(file.as_ref()).is_ok_and(|it| it == *folder) => {
            format!("\n  -f {file}")
        }
        Some(file) => format!("\n  --state-dir {}  ({file})", folder.path().display()),
        None => format!("\n  --state-dir {}", folder.path().display()),
    };
    folders.iter().map(line).collect()
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<HistoryError> for Failure {
    fn from(error: HistoryError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownJob { .. } | Refusal::Invalid(_) => Self::Usage(refusal.into()),
            Refusal::BadJobFile(errors) => {
                Self::Usage(anyhow!("the job file has errors, so the old jobs go on:\n{errors}"))
            }
            _ => Self::Failed(refusal.into()),
        }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => refusal.into(),
            error => Self::Failed(error.into()),
        }
    }
}
