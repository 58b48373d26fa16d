//! Choosing the program that a command means, and the way to start it.

use std::ffi::{CStr, CString, NulError, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::environment::Environment;
use super::prepare::{self, ProcessSetup};
use super::{LaunchError, shell};
use crate::job::{Command, Launch};
use crate::sys::program;
use crate::sys::spawn::Spawn;

const DEFAULT_SHELL: &str = "/bin/sh";

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Command(Command<'a>),
    /// Words from a command line, which need not be UTF-8.
    Words(&'a [OsString]),
}

/// Everything about a process except its command line.
pub struct Spawner<'a> {
    pub environment: Environment<'a>,
    pub dir: Option<&'a Path>,
    pub setup: ProcessSetup,
    pub stdio: Option<[BorrowedFd<'a>; 3]>,
    pub new_session: bool,
}

impl Spawner<'_> {
    pub fn start(&self, program: Program, settings: &Launch) -> Result<Pid, LaunchError> {
        let script = match program {
            Program::Words(words) => return self.start_words(words),
            Program::Command(Command::Argv(words)) => {
                return self.start_words(words.split(Command::SEPARATOR));
            }
            Program::Command(Command::Script(script)) => script,
        };
        if let Some(shell) = &settings.shell {
            return self.start_words(shell.iter().map(String::as_str).chain([script]));
        }
        // Whatever goes wrong here goes wrong again below, with the shell's message and status.
        if self.setup == ProcessSetup::default()
            && self.environment.is_same_through_a_shell()
            && let Some(words) = shell::simple_words(script)
            && let Ok(pid) = self.start_words(words)
        {
            return Ok(pid);
        }
        self.start_words([DEFAULT_SHELL, "-c", script])
    }

    fn start_words(
        &self,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Pid, LaunchError> {
        let words = words.into_iter().map(|word| c_string(word.as_ref()));
        let words: Vec<CString> = words.collect::<Result<_, _>>()?;
        let environment = self.environment.entries();
        if self.setup != ProcessSetup::default() {
            let words: Vec<CString> =
                self.setup.arguments(self.dir)?.into_iter().chain(words).collect();
            let environment = prepare::add_prefix(&environment)?;
            let spawned = self.spawn(prepare::OWN_PROGRAM, &words, &borrowed(&environment), None);
            return spawned.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => LaunchError::NoProc,
                _ => error.into(),
            });
        }
        let dir = self.dir.map(|dir| c_string(dir.as_os_str())).transpose()?;
        let program = self.locate(words.first().map_or(c"", CString::as_c_str))?;
        match self.spawn(&program, &words, &environment, dir.as_deref()) {
            // A script with no `#!` line, which `execvp` and every shell give to `sh`.
            Err(error)
                if error.raw_os_error() == Some(libc::ENOEXEC)
                    && is_text(&self.path_of(&program)) =>
            {
                let shell = CString::new(DEFAULT_SHELL)?;
                let words: Vec<CString> =
                    [shell.clone(), program].into_iter().chain(words.into_iter().skip(1)).collect();
                self.spawn(&shell, &words, &environment, dir.as_deref())
            }
            spawned => spawned,
        }
        .map_err(|error| self.explain(error))
    }

    fn locate(&self, name: &CStr) -> Result<CString, LaunchError> {
        if name.to_bytes().contains(&b'/') {
            return Ok(name.to_owned());
        }
        let path_var = self.environment.get("PATH").unwrap_or(OsStr::new(program::DEFAULT_PATH));
        let name = OsStr::from_bytes(name.to_bytes());
        let found = program::find(name, path_var, self.dir).ok_or_else(|| {
            let holds_it =
                |folder| self.dir.unwrap_or(Path::new("")).join(folder).join(name).is_file();
            let exists = std::env::split_paths(path_var).any(holds_it);
            self.explain(io::Error::from_raw_os_error(if exists {
                libc::EACCES
            } else {
                libc::ENOENT
            }))
        })?;
        Ok(c_string(found.as_os_str())?)
    }

    fn path_of(&self, program: &CStr) -> PathBuf {
        self.dir.unwrap_or(Path::new("")).join(OsStr::from_bytes(program.to_bytes()))
    }

    fn spawn(
        &self,
        program: &CStr,
        words: &[CString],
        environment: &[&CStr],
        dir: Option<&CStr>,
    ) -> io::Result<Pid> {
        let (stdio, new_session) = (self.stdio, self.new_session);
        Spawn { program, arguments: &borrowed(words), environment, dir, stdio, new_session }.start()
    }

    /// `posix_spawn` gives one error number for the folder, the program and the system.
    fn explain(&self, error: io::Error) -> LaunchError {
        if let Some(dir) = self.dir
            && let Err(source) = dir.join(".").metadata()
        {
            return LaunchError::Dir { path: dir.into(), source };
        }
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => error.into(),
            _ => LaunchError::Program(error),
        }
    }
}

/// Shells refuse to read a binary for another machine as a script, and tell it by a NUL.
fn is_text(path: &Path) -> bool {
    let mut start = [0; 128];
    let length = File::open(path).and_then(|file| file.read_at(&mut start, 0));
    length.is_ok_and(|length| !start[..length].contains(&0))
}

fn c_string(text: &OsStr) -> Result<CString, NulError> {
    CString::new(text.as_bytes())
}

fn borrowed(strings: &[CString]) -> Vec<&CStr> {
    strings.iter().map(CString::as_c_str).collect()
}
