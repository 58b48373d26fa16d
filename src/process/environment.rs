//! A job's environment: ours or a login's, with the job's own variables on top.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::LaunchError;
use super::env_file::EnvFile;
use super::shell;
use crate::sys::program::DEFAULT_PATH;
use crate::sys::user::User;

/// More than this cannot be passed to a program anyway.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Set by a service manager for the daemon, and not for its jobs.
const SERVICE_VARIABLES: &[&[u8]] = &[
    b"NOTIFY_SOCKET",
    b"WATCHDOG_PID",
    b"WATCHDOG_USEC",
    b"LISTEN_PID",
    b"LISTEN_FDS",
    b"LISTEN_FDNAMES",
];

/// `NAME=value` strings by name.
#[derive(Default)]
pub struct Variables {
    entries: BTreeMap<Vec<u8>, CString>,
    /// A shell would drop or change one of them.
    has_odd_name: bool,
}

impl Variables {
    /// Our own environment, less whatever configures taskpool.
    pub fn inherited() -> Self {
        let mut variables = Self::default();
        for (name, value) in std::env::vars_os() {
            let name = name.as_bytes();
            // With the namespace, a job's own `taskpool trigger` finds the daemon that runs it.
            let is_ours = name.starts_with(b"TASKPOOL_") && name != b"TASKPOOL_NAMESPACE";
            if !is_ours && !SERVICE_VARIABLES.contains(&name) {
                // What came from an environment has no NUL.
                let _ = variables.set(name, value);
            }
        }
        // A shell corrects a stale `PWD`, so a command that skips the shell needs the same.
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let stated = variables.get("PWD").map(Path::new).filter(|path| path.is_absolute());
        if stated.and_then(identity) != identity(Path::new("."))
            && let Ok(dir) = std::env::current_dir()
        {
            let _ = variables.set("PWD", dir);
        }
        variables
    }

    pub fn set(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<OsStr>,
    ) -> Result<(), LaunchError> {
        let name = name.as_ref();
        let entry = CString::new([name, b"=", value.as_ref().as_bytes()].concat())?;
        self.has_odd_name |= !shell::passes_on(name);
        self.entries.insert(name.to_vec(), entry);
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        let entry = self.entries.get(name.as_bytes())?;
        Some(OsStr::from_bytes(&entry.as_bytes()[name.len() + 1..]))
    }
}

/// The environment of one process. The inherited part is built once and only borrowed.
pub struct Environment<'a> {
    inherited: Option<&'a Variables>,
    pub own: Variables,
}

impl<'a> Environment<'a> {
    pub fn on_top_of(inherited: &'a Variables) -> Self {
        Self { inherited: Some(inherited), own: Variables::default() }
    }

    pub fn login(user: &User) -> Result<Self, LaunchError> {
        let mut own = Variables::default();
        own.set("HOME", &user.home)?;
        own.set("USER", &user.name)?;
        own.set("LOGNAME", &user.name)?;
        own.set("SHELL", "/bin/sh")?;
        own.set("PATH", DEFAULT_PATH)?;
        Ok(Self { inherited: None, own })
    }

    /// Copies those of `names` that `ours` has.
    pub fn pass(&mut self, ours: &Variables, names: &[String]) -> Result<(), LaunchError> {
        let mut found = names.iter().filter_map(|name| Some((name, ours.get(name)?)));
        found.try_for_each(|(name, value)| self.own.set(name, value))
    }

    pub fn add_env_file(&mut self, path: &Path) -> Result<(), LaunchError> {
        let text = read_text("env_file", path)?;
        let mut file = EnvFile::new(&text);
        while let Some((name, value)) = (file.next_assignment(|name| self.get(name)))
            .map_err(|error| LaunchError::EnvFile { path: path.into(), line: file.line(), error })?
        {
            self.own.set(name, value)?;
        }
        Ok(())
    }

    /// Sets `name` from the file at `path`, and returns the value so that it can be masked.
    pub fn add_secret(&mut self, name: &str, path: &Path) -> Result<String, LaunchError> {
        let value = read_text("secret", path)?.trim_end_matches('\n').to_owned();
        self.own.set(name, &value)?;
        Ok(value)
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.own.get(name).or_else(|| self.inherited?.get(name))
    }

    pub fn is_same_through_a_shell(&self) -> bool {
        let has_odd_name =
            self.own.has_odd_name || self.inherited.is_some_and(|it| it.has_odd_name);
        !has_odd_name && self.get("PATH").is_some()
    }

    pub fn entries(&self) -> Vec<&CStr> {
        let inherited = self.inherited.iter().flat_map(|inherited| &inherited.entries);
        let kept = inherited.filter(|(name, _)| !self.own.entries.contains_key(*name));
        kept.chain(&self.own.entries).map(|(_, entry)| entry.as_c_str()).collect()
    }
}

/// The text of a small file, whichever editor saved it.
fn read_text(what: &'static str, path: &Path) -> Result<String, LaunchError> {
    let text = read_small_file(path)
        .and_then(|bytes| {
            // UTF-16 with no byte order mark passes for UTF-8, but is full of NULs.
            let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
        })
        .map_err(|source| LaunchError::File { what, path: path.into(), source })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer, where no timeout or signal could reach the run.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe, which cannot be read again for each run"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}
