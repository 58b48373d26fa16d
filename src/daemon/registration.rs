//! Listing this daemon among the running ones, unless another already runs its job file.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{StartError, StateChoice};
use crate::control::{RegistryEntry, RunningDaemon};
use crate::store::StateFolder;

/// How long a daemon that was just stopped or killed is given to end.
const HANDOVER: Duration = Duration::from_millis(500);

/// What to do if another daemon runs the same file.
#[derive(Clone, Copy)]
pub enum Duplicate {
    Refuse,
    Note,
    Allow,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "taskpool (pid {pid}) is already running {file}, and a second daemon would run every job \
     twice; if you mean that, give this one a --state-dir of its own"
)]
pub struct AlreadyRunning {
    pid: u32,
    file: String,
}

/// Also returns a note, if there is something to tell the user.
pub fn register(
    file: &Path,
    state: &StateChoice,
    duplicate: Duplicate,
) -> Result<(Option<RegistryEntry>, Option<String>), StartError> {
    let folder = match state {
        StateChoice::Off => None,
        StateChoice::Default => StateFolder::of_job_file(file).ok(),
        StateChoice::Named(path) => StateFolder::named(path).ok(),
    };
    let own = RunningDaemon::this_process(file, folder.map(|it| it.path().to_owned()));
    let deadline = Instant::now() + HANDOVER;
    loop {
        // Before looking, so that of two which start together, at least one sees the other.
        let registration = match own.register() {
            Ok(registration) => registration,
            Err(error) => {
                return Ok((
                    None,
                    Some(format!("other commands and daemons cannot find this one: {error}")),
                ));
            }
        };
        let other = own
            .file
            .as_ref()
            .filter(|_| !matches!(duplicate, Duplicate::Allow))
            .and_then(|file| RunningDaemon::all().into_iter().find(|other| other.runs(file)));
        let Some(RunningDaemon { pid, file, .. }) = other else {
            return Ok((Some(registration), None));
        };
        let file = file.unwrap_or_default().display().to_string();
        if let Duplicate::Note = duplicate {
            let note =
                format!("taskpool (pid {pid}) is also running {file}, so its jobs run twice");
            return Ok((Some(registration), Some(note)));
        }
        if Instant::now() > deadline {
            return Err(AlreadyRunning { pid, file }.into());
        }
        // If each has seen the other, the one with the shorter wait goes on.
        drop(registration);
        std::thread::sleep(Duration::from_millis(
            10 + u64::from(getrandom::u32().unwrap_or(own.pid) % 90),
        ));
    }
}
