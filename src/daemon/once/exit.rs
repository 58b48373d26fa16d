//! The exit status of `once`, and its messages about what the command cannot report itself.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use super::signals::Interruption;
use crate::job::{Ending, Outcome};
use crate::schedule::format_duration;

const TIMED_OUT: u8 = 124;
/// `EX_TEMPFAIL`: it did not run, and may another time.
pub const NOT_RUN: u8 = 75;

pub struct ExitReporter {
    program: String,
    interruption: Interruption,
    /// Set by the last attempt.
    status: Option<u8>,
}

impl ExitReporter {
    pub fn new(words: &[OsString], interruption: Interruption) -> Self {
        let program = words.first().map(|word| word.to_string_lossy().into_owned());
        Self { program: program.unwrap_or_default(), interruption, status: None }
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
            // A failure to write to stderr cannot be reported anywhere.
            let _ = writeln!(io::stderr(), "taskpool: {}: {message}", self.program);
        }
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
