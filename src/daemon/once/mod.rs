//! `once`: a single command on the same policy and workers as `run`, with our streams as its own.

mod exit;
mod lock;
mod runner;
mod scheduler;
mod signals;

use std::ffi::OsString;
use std::fs::File;

use self::exit::ExitReporter;
pub use self::exit::exit_status;
pub use self::lock::NamedLock;
use self::runner::CommandRunner;
pub use self::scheduler::Start;
use self::signals::SignalListener;
use super::{StartError, cannot};
use crate::job::{Retry, Stopping};
use crate::sys::{self, children::Subreaper};

pub struct Config {
    pub words: Vec<OsString>,
    pub start: Start,
    pub stopping: Stopping,
    pub retry: Retry,
    pub lock: Option<NamedLock>,
}

/// Runs the command, and returns the status to exit with.
pub fn run(config: Config) -> Result<u8, StartError> {
    let Config { words, start, stopping, retry, lock } = config;
    sys::signals::reset_inherited();
    let on_terminal = File::open("/dev/tty").is_ok();
    let reaper = Subreaper::new().map_err(cannot("watch the command"))?;
    let signals = SignalListener::new().map_err(cannot("listen for signals"))?;

    let mut exit = ExitReporter::new(&words, signals.interruption());
    let runner = CommandRunner::new(words, on_terminal, reaper, signals.interruption(), lock)
        .map_err(cannot("watch the command"))?;
    scheduler::run(start, stopping, retry, runner, signals, &mut exit)?;
    Ok(exit.status())
}
