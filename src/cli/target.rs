//! Finding the daemon, or the state, that a client command means.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::anyhow;

use super::{Failure, Globals};
use crate::control::protocol::{Reply, Request};
use crate::control::{Client, ClientError, Refusal};
use crate::history::HistoryError;
use crate::job::JobSet;
use crate::policy::Usage;
use crate::store::{Holder, Reader, StateFolder, StoreError};

pub struct Target {
    /// `None` if no daemon has ever run.
    folder: Option<StateFolder>,
    /// The job file that led to the folder.
    file: Option<PathBuf>,
    is_named: bool,
}

impl Target {
    /// By `--state-dir`, by `-f`, by `./jobs.toml` if it has ever run, or because there is only one.
    pub fn find(globals: &Globals) -> Result<Self, Failure> {
        let (file, is_named) = (globals.file_if_any(), globals.state_dir.is_some());
        let folder = match (&globals.state_dir, file) {
            (Some(named), _) => Some(StateFolder::named(named)?),
            (None, Some(file)) if globals.file.is_some() => Some(StateFolder::of_job_file(file)?),
            (None, file) => match file.and_then(|file| StateFolder::of_job_file(file).ok()) {
                Some(folder) if folder.was_used() => Some(folder),
                own => {
                    let mut found = running();
                    // Beside a job file, what other files have left is of no interest.
                    if found.is_empty() && file.is_none() {
                        found = StateFolder::defaults();
                    }
                    match the_only_one(found)? {
                        None => own,
                        folder => return Ok(Self { folder, file: None, is_named }),
                    }
                }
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
                "there is no history{}, since no daemon has run; start one with `{}`{}",
                self.whose(),
                self.start_command(),
                self.service_hint()
            ))),
            Some(reader) => Ok(reader?),
        }
    }

    /// Waits until the daemon has saved its state and another could start.
    pub fn await_end(&self) {
        self.folder.iter().for_each(Holder::wait_for_release);
    }

    fn is_down(&self) -> Failure {
        let (whose, command) = (self.whose(), self.start_command());
        let mut message = format!("no daemon is running{whose}; start one with `{command}`");
        let others = running();
        if !others.is_empty() {
            message += &format!("\nThese are running:{}", list(&others));
        }
        Failure::Failed(anyhow!(message + self.service_hint()))
    }

    /// The packaged service is never chosen unasked: a mistake there would stop the whole machine's jobs.
    fn service_hint(&self) -> &'static str {
        if self.is_named || !std::path::Path::new("/var/lib/taskpool").is_dir() {
            return "";
        }
        "\nFor the system service, add --state-dir /var/lib/taskpool"
    }

    fn whose(&self) -> String {
        match (&self.folder, &self.file) {
            (Some(folder), _) if self.is_named => format!(" in {}", folder.path().display()),
            (_, Some(file)) => format!(" for {}", file.display()),
            _ => String::new(),
        }
    }

    fn start_command(&self) -> String {
        let last = self.folder.as_ref().and_then(Holder::of).map(|holder| holder.file.into());
        let file = self.file.clone().or(last).unwrap_or_else(|| "FILE".into());
        let mut command = format!("taskpool run {}", file.display());
        if let Some(folder) = self.folder.as_ref().filter(|_| self.is_named) {
            command += &format!(" --state-dir {}", folder.path().display());
        }
        command
    }
}

/// Sends a request that has one reply to the daemon that the flags mean.
pub fn ask(globals: &Globals, request: &Request) -> Result<Reply, Failure> {
    Ok(Target::find(globals)?.connect()?.ask(request)?)
}

/// For a reply of another kind than the request calls for.
pub fn unexpected() -> Failure {
    ClientError::Garbled.into()
}

/// What earlier runs of a job file have cost, by job index. It is blank where there is none, or
/// where the state cannot be read.
pub fn usages(globals: &Globals, file: &std::path::Path, jobs: &JobSet) -> Vec<Usage> {
    let folder = match &globals.state_dir {
        Some(named) => StateFolder::named(named),
        None => StateFolder::of_job_file(file),
    };
    let stored = folder.and_then(|folder| Reader::open(&folder)?.states(jobs, jobs.indices()));
    let mut usages = vec![Usage::default(); jobs.len()];
    for (job, state) in stored.unwrap_or_default() {
        usages[job.as_usize()] = state.usage;
    }
    usages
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

fn running() -> Vec<StateFolder> {
    let mut folders = StateFolder::defaults();
    folders.retain(|folder| matches!(Client::connect(folder.path()), Ok(Some(_))));
    folders
}

fn list(folders: &[StateFolder]) -> String {
    folders.iter().fold(String::new(), |mut list, folder| {
        // Memory takes every write.
        let _ = match Holder::of(folder) {
            Some(holder) => write!(list, "\n  -f {}", holder.file),
            None => write!(list, "\n  --state-dir {}", folder.path().display()),
        };
        list
    })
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
            Refusal::UnknownJob { .. } => Self::Usage(refusal.into()),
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
