//! Why a file could not be loaded.

use std::io;

use super::diagnostics::Diagnostics;

pub(super) const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read {path}: {cause}{}", hint(cause))]
    Unreadable { path: String, cause: io::Error },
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

fn hint(cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::NotFound {
        "; `taskpool init` writes a starter file"
    } else {
        ""
    }
}

impl LoadError {
    /// The error as diagnostics, even if it is about no line in particular.
    pub fn into_diagnostics(self) -> Diagnostics {
        match self {
            Self::Invalid(errors) => errors,
            other => Diagnostics::of_whole_file(other.to_string()),
        }
    }

    /// Places and causes on one line, with no text from the file that could be a secret.
    pub fn brief(&self) -> String {
        match self {
            Self::Invalid(errors) => errors.summary().join("; "),
            other => other.to_string(),
        }
    }
}
