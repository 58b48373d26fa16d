//! Why a file could not be loaded.

use std::io;

use super::diagnostics::{Diagnostics, Severity};
use super::permissions::PermissionError;

pub(super) const MAX_BYTES: u64 = 64 << 20;
pub(super) const MAX_TOTAL_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {path}: {cause}; `taskpool init` writes a starter file")]
    NoMainFile { path: String, cause: io::Error },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("another program is still writing {path}")]
    BeingWritten { path: String },
    #[error("{path} has no jobs; with --watch, taskpool would wait for some")]
    NoJobs { path: String },
    #[error("{path} is refused: {cause}")]
    Refused { path: String, cause: PermissionError },
    #[error("with {path}, the files add up to more than the limit of {} MiB", MAX_TOTAL_BYTES >> 20)]
    TooLargeInAll { path: String },
    #[error(
        "the job file would be larger than the limit of {} MiB: \
         move the variables above the first job",
        MAX_BYTES >> 20
    )]
    TranslationTooLarge,
    #[error("{path} is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge { path: String },
    #[error("{path}:{line}: the file is not UTF-8 text: save it as UTF-8")]
    NotUtf8 { path: String, line: usize },
    #[error(
        "anyone may write to {path}, and its commands would run as root: \
         remove that permission with `chmod o-w`, or pass --trust-file"
    )]
    WorldWritable { path: String },
    #[error("{path} is a job file already; if it is a crontab, pass `--format crontab`")]
    NotACrontab { path: String },
    #[error("{0}")]
    Invalid(Diagnostics),
}

impl LoadError {
    /// The error as diagnostics, even if it is about no line in particular.
    pub fn into_diagnostics(self) -> Diagnostics {
        match self {
            Self::Invalid(errors) => errors,
            other => Diagnostics::of_whole_file(Severity::Error, other.to_string()),
        }
    }

    /// Places and causes on one line, with no text from the file that could be a secret.
    pub fn brief(&self) -> String {
        match self {
            Self::Invalid(errors) => errors.brief(),
            other => other.to_string(),
        }
    }
}
