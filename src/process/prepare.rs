//! The step between spawn and program, for what `posix_spawn` cannot set: user, niceness, limits.
//!
//! taskpool starts itself under [`NAME`], changes its own process, and replaces itself with the job.

use std::ffi::{CStr, CString, NulError, OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use rustix::process::{Resource, Rlimit, setpriority_process, setrlimit};

use super::LaunchError;
use crate::sys::{self, user::User};

/// The `argv[0]` that selects this step.
pub const NAME: &str = "taskpool-prepare";

pub(super) const OWN_PROGRAM: &CStr = c"/proc/self/exe";

/// Put before each of the job's variables, so that one like `LD_PRELOAD` cannot act on this step,
/// which may still be root.
const VARIABLE_PREFIX: &[u8] = b"JOB_";

#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct ProcessSetup {
    pub user: Option<String>,
    pub nice: Option<i8>,
    pub memory_limit: Option<u64>,
}

impl ProcessSetup {
    /// The words that go before the job's own.
    pub fn arguments(&self, dir: Option<&Path>) -> Result<[CString; 3], LaunchError> {
        let setup = serde_json::to_vec(self).map_err(io::Error::from)?;
        let dir = dir.unwrap_or(Path::new(".")).as_os_str().as_bytes();
        Ok([CString::new(NAME)?, CString::new(setup)?, CString::new(dir)?])
    }

    fn apply(&self) -> Result<(), LaunchError> {
        let refused = |what| move |source| LaunchError::Refused { what, source };
        // Before the user setup: only root may lower niceness.
        if let Some(nice) = self.nice {
            setpriority_process(None, nice.into())
                .map_err(io::Error::from)
                .map_err(refused("nice"))?;
        }
        let user = self.user.as_deref().map(find_user).transpose()?;
        if let Some(user) = user {
            sys::user::become_user(&user).map_err(refused("user"))?;
        }
        Ok(())
    }
}

pub(super) fn find_user(name: &str) -> Result<User, LaunchError> {
    sys::user::lookup(name)?.ok_or_else(|| LaunchError::UnknownUser(name.to_owned()))
}

pub(super) fn add_prefix(environment: &[&CStr]) -> Result<Vec<CString>, NulError> {
    environment
        .iter()
        .map(|entry| CString::new([VARIABLE_PREFIX, entry.to_bytes()].concat()))
        .collect()
}

/// Becomes the job that `arguments` describe, or says why not.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let Err(error) = become_job(arguments);
    let _ = writeln!(io::stderr(), "taskpool: {error}");
    ExitCode::from(error.exit_code())
}

fn become_job(arguments: &[OsString]) -> Result<std::convert::Infallible, LaunchError> {
    let [setup, dir, program, arguments @ ..] = arguments else {
        return Err(io::Error::from(io::ErrorKind::InvalidInput).into());
    };
    let setup: ProcessSetup = serde_json::from_slice(setup.as_bytes()).map_err(io::Error::from)?;
    setup.apply()?;
    // Entered as the job's user, so that root's permissions do not apply.
    std::env::set_current_dir(dir)
        .map_err(|source| LaunchError::Dir { path: dir.into(), source })?;

    let mut command = Command::new(program);
    command.args(arguments).env_clear();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.as_bytes().strip_prefix(VARIABLE_PREFIX) {
            command.env(OsStr::from_bytes(name), value);
        }
    }
    if let Some(bytes) = setup.memory_limit {
        // Not the address space, of which runtimes such as Go's and Java's reserve far more than
        // they use.
        setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) })
            .map_err(|errno| LaunchError::Refused { what: "memory_limit", source: errno.into() })?;
    }
    Err(LaunchError::Program(command.exec()))
}
