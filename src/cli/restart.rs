//! `taskpool restart`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::screen::confirm;
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::{ClientError, Restarted};
use crate::sys::procfs;

/// How long the old daemon may take to save its state, and the new one to load it.
const READY_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  install new/taskpool /usr/local/bin/ && taskpool restart")]
pub struct Args {}

pub fn main(globals: &Globals) -> Result<ExitCode, Failure> {
    let target = Target::find(globals, Access::Act)?;
    let client = target.connect()?;
    let daemon = client.daemon_pid().filter(|&pid| is_alive(pid));
    let Response::Restarting = client.ask(&Request::Restart)? else { return Err(unexpected()) };
    let deadline = Instant::now() + READY_TIMEOUT;
    while Instant::now() < deadline && daemon.is_none_or(is_alive) {
        if let Some(restarted) = ask_outcome(&target)? {
            let sentence =
                format!("restarted: version {}, pid {}", restarted.version, restarted.pid);
            return confirm(globals, &restarted, sentence);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(Failure::Failed(anyhow!(
        "the new daemon did not become ready; its own output says why. Running jobs go on"
    )))
}

/// `None` while the old daemon answers, or none does.
fn ask_outcome(target: &Target) -> Result<Option<Restarted>, Failure> {
    match target.connect_if_up()?.map(|client| client.ask(&Request::RestartOutcome)) {
        Some(Ok(Response::Restarted(restarted))) => Ok(Some(restarted)),
        None | Some(Ok(Response::Restarting) | Err(ClientError::Gone)) => Ok(None),
        Some(Ok(_)) => Err(unexpected()),
        Some(Err(error)) => Err(error.into()),
    }
}

fn is_alive(pid: i32) -> bool {
    procfs::stat(pid).is_some_and(|stat| !stat.is_zombie)
}
