//! How a subcommand fails: what is printed, and the exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::daemon::StartError;
use crate::jobfile::LoadError;
use crate::sinks::console::palette::BAD;

pub enum Failure {
    /// A bad command line: status 2.
    Usage(anyhow::Error),
    /// A bad job file or command line, with its whole report: status 2.
    Explained(String),
    /// Anything else: status 1.
    Failed(anyhow::Error),
    /// The reader closed our output, as `head` does. That is no error.
    ReaderLeft,
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let red = BAD.bold();
        let (message, status) = match self {
            Self::ReaderLeft => return ExitCode::SUCCESS,
            Self::Explained(report) => (report, 2),
            Self::Usage(error) => (format!("{red}error:{red:#} {error:#}"), 2),
            Self::Failed(error) => (format!("{red}error:{red:#} {error:#}"), 1),
        };
        // A failure to write to stderr cannot be reported anywhere.
        let _ = writeln!(anstream::stderr(), "{}", message.trim_end());
        ExitCode::from(status)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// For writes to stdout. Other I/O errors need `anyhow::Context` to say what was being done.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::Failed(anyhow::Error::new(error).context("cannot write the output")),
        }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Self::Explained(error.into_diagnostics().styled())
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::JobFile(error) => error.into(),
            // Its message already has the cause, which `anyhow` would print again.
            error => Self::Failed(anyhow::Error::msg(error.to_string())),
        }
    }
}
