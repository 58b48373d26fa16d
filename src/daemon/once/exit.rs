//! The exit status of `once`, and its messages about what the command cannot report itself.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::Duration;

use super::signals::Interruption;
use crate::job::{Ending, Outcome};
use crate::schedule::format_duration;

const TIMED_OUT: u8 = 124;
/// `EX_TEMPFAIL`: it did not run, and may another time.
pub const NOT_RUN: u8 = 75;

const PRINT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ExitReporter {
    program: String,
    interruption: Interruption,
    /// Set by the last attempt.
    status: Option<u8>,
    /// Disconnects when the latest message has been written.
    printing: Option<mpsc::Receiver<()>>,
}

impl ExitReporter {
    pub fn new(words: &[OsString], interruption: Interruption) -> Self {
        let program = words.first().map(|word| word.to_string_lossy().into_owned());
        Self { program: program.unwrap_or_default(), interruption, status: None, printing: None }
    }

    pub fn attempt_finished(
        &mut self,
        number: u32,
        outcome: Outcome,
        ending: Ending,
        retry_in: Option<Duration>,
    ) {
        let status = exit_status(outcome, ending.exit_code);
        self.status = retry_in.is_none().then_some(status);

        let problem = match outcome {
            Outcome::Timeout => {
                Some(format!("timed out after {}", format_duration(ending.duration)))
            }
            _ if self.program.contains(' ') && ending.exit_code == Some(127) => {
                ending.error.map(|it| it + "; there is no shell, so write -- sh -c 'COMMAND'")
            }
            _ => ending.error,
        };
        let retry = retry_in.filter(|_| self.interruption.status().is_none()).map(|delay| {
            let delay = format_duration(delay);
            format!("attempt {number} ended with status {status}; retrying in {delay}")
        });
        for message in problem.into_iter().chain(retry) {
            self.print(format!("taskpool: {}: {message}\n", self.program));
        }
    }

    /// Writes on another thread, since the command may have filled a pipe that nobody reads.
    /// Messages are dropped for as long as an earlier one is stuck.
    fn print(&mut self, line: String) {
        if self.printing.as_ref().is_some_and(|it| it.try_recv() == Err(TryRecvError::Empty)) {
            return;
        }
        let (done, printing) = mpsc::channel();
        // A failure to write to stderr cannot be reported anywhere.
        let _ = thread::Builder::new().spawn(move || {
            let _ = io::stderr().write_all(line.as_bytes());
            drop(done);
        });
        let _ = printing.recv_timeout(PRINT_TIMEOUT);
        self.printing = Some(printing);
    }

    pub fn status(&self) -> u8 {
        self.status.or(self.interruption.status()).unwrap_or(NOT_RUN)
    }
}

/// The status that stands for a finished attempt, for a command that ends as its job did.
pub fn exit_status(outcome: Outcome, exit_code: Option<i32>) -> u8 {
    match outcome {
        Outcome::Timeout => TIMED_OUT,
        _ => exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1),
    }
}
