//! Why a process could not be started.

use std::ffi::NulError;
use std::io;
use std::path::PathBuf;

use super::env_file::SyntaxError;
use crate::job::Ending;

/// No message quotes the command or a variable's value.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("cannot run the program: {0}")]
    Program(io::Error),
    #[error("cannot enter {}: {source}", path.display())]
    Dir { path: PathBuf, source: io::Error },
    #[error("cannot read the {what} {}: {source}", path.display())]
    File { what: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot read line {line} of the env_file {}: {error}", path.display())]
    EnvFile { path: PathBuf, line: usize, error: SyntaxError },
    #[error("there is no user `{0}`")]
    UnknownUser(String),
    #[error("cannot apply `{what}`: {source}")]
    Refused { what: &'static str, source: io::Error },
    #[error("cannot give it a cgroup for its limits: {0}")]
    Cgroup(io::Error),
    #[error("an argument or variable holds a NUL byte")]
    Nul,
    #[error("cannot start a process: {0}")]
    System(#[from] io::Error),
}

impl From<NulError> for LaunchError {
    fn from(_: NulError) -> Self {
        Self::Nul
    }
}

impl LaunchError {
    /// As a shell has it: 127 for a program that is not found, else 126.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Program(error) if error.kind() == io::ErrorKind::NotFound => 127,
            _ => 126,
        }
    }

    pub fn into_ending(self) -> Ending {
        let exit_code = Some(self.exit_code().into());
        Ending { exit_code, error: Some(self.to_string()), ..Ending::default() }
    }
}
