//! Starts each attempt of the command, on our own streams and terminal.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use super::exit::NOT_RUN;
use super::lock::NamedLock;
use super::signals::Interruption;
use crate::daemon::workers::{AttemptContext, AttemptResult, AttemptRunner};
use crate::job::{Attempt, Ending};
use crate::process::{Attach, LaunchRequest, Launcher, Program};
use crate::scheduler::Input;
use crate::sys::children::Subreaper;
use crate::sys::descriptors::Wakeup;

pub struct CommandRunner {
    launcher: Launcher,
    /// `once` needs no keeper: it is the command's parent itself.
    reaper: Subreaper,
    wakeup: Arc<Wakeup>,
    words: Vec<OsString>,
    on_terminal: bool,
    interruption: Interruption,
    lock: Option<NamedLock>,
    /// Taken when the command is first due, and kept through its retries.
    held_lock: OnceLock<File>,
}

impl CommandRunner {
    pub fn new(
        words: Vec<OsString>,
        on_terminal: bool,
        reaper: Subreaper,
        interruption: Interruption,
        lock: Option<NamedLock>,
    ) -> io::Result<Self> {
        Ok(Self {
            reaper,
            wakeup: Arc::new(Wakeup::new()?),
            launcher: Launcher::new(),
            words,
            on_terminal,
            interruption,
            lock,
            held_lock: OnceLock::new(),
        })
    }

    fn check_not_interrupted(&self) -> Result<(), Ending> {
        let unstarted = |status: u8| Ending { exit_code: Some(status.into()), ..Ending::default() };
        self.interruption.status().map(unstarted).map_or(Ok(()), Err)
    }

    fn take_lock(&self) -> Result<(), Ending> {
        let Some(lock @ NamedLock { folder, name }) =
            self.lock.as_ref().filter(|_| self.held_lock.get().is_none())
        else {
            return Ok(());
        };
        let (exit_code, error) = match lock.try_take() {
            Ok(Some(file)) => {
                self.held_lock.get_or_init(|| file);
                return Ok(());
            }
            Ok(None) => (NOT_RUN.into(), format!("not run, since the lock `{name}` is held")),
            Err(error) => (1, format!("cannot make a lock in {}: {error}", folder.display())),
        };
        Err(Ending { exit_code: Some(exit_code), error: Some(error), ..Ending::default() })
    }
}

impl AttemptRunner for CommandRunner {
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> Option<AttemptResult> {
        if let Err(ending) = self.check_not_interrupted().and_then(|()| self.take_lock()) {
            context.inbox.input(Input::Shutdown);
            return Some(ending.into());
        }
        let request = LaunchRequest {
            program: Program::Words(&self.words),
            settings: &attempt.job.settings().launch,
            variables: &attempt.variables(),
            attach: Attach::Inherited { on_terminal: self.on_terminal },
        };
        context.control.attach(Arc::clone(&self.wakeup));
        match self.launcher.start(&request) {
            Ok((running, _)) => {
                let exit = running.wait(&context.control, &self.wakeup, &self.reaper);
                Some(AttemptResult { stopped_as: exit.stopped_as, ..exit.ending.into() })
            }
            Err(error) => Some(error.into_ending().into()),
        }
    }
}
