//! Choosing the program that a command means, and starting it.

use std::ffi::{CStr, CString, NulError, OsStr, OsString};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::cgroup::AttemptCgroup;
use super::environment::Environment;
use super::{LaunchError, shell};
use crate::job::{Command, Launch};
use crate::sys::program::DEFAULT_PATH;
use crate::sys::spawn::{Identity, Spawn, SpawnError, SpawnStep, borrowed};

const DEFAULT_SHELL: &CStr = c"/bin/sh";

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Command(Command<'a>),
    /// Words from a command line, which need not be UTF-8.
    Words(&'a [OsString]),
}

/// Everything about a process except its command line.
pub struct Spawner<'a> {
    pub settings: &'a Launch,
    pub environment: Environment<'a>,
    pub dir: Option<&'a Path>,
    /// `None` keeps ours.
    pub identity: Option<&'a Identity>,
    pub cgroup: Option<&'a AttemptCgroup>,
    pub stdio: Option<[BorrowedFd<'a>; 3]>,
    pub new_session: bool,
}

impl Spawner<'_> {
    pub fn start(&self, program: Program) -> Result<Pid, LaunchError> {
        let script = match program {
            Program::Words(words) => return self.start_words(words),
            Program::Command(Command::Argv(words)) => {
                return self.start_words(words.split(Command::SEPARATOR));
            }
            Program::Command(Command::Script(script)) => script,
        };
        if let Some(shell) = &self.settings.shell {
            return self.start_words(shell.iter().map(String::as_str).chain([script]));
        }
        // Whatever goes wrong here goes wrong again below, with the shell's message and status.
        if self.environment.is_same_through_a_shell()
            && let Some(words) = shell::simple_words(script)
            && let Ok(pid) = self.start_words(words)
        {
            return Ok(pid);
        }
        self.start_words([
            OsStr::from_bytes(DEFAULT_SHELL.to_bytes()),
            "-c".as_ref(),
            script.as_ref(),
        ])
    }

    fn start_words(
        &self,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Pid, LaunchError> {
        let words = words.into_iter().map(|word| c_string(word.as_ref()));
        let words: Vec<CString> = words.collect::<Result<_, _>>()?;
        let programs = self.candidates(words.first().map_or(c"", CString::as_c_str))?;
        let dir = self.dir.map(|dir| c_string(dir.as_os_str())).transpose()?;
        let cgroup_limits_memory = self.cgroup.is_some_and(AttemptCgroup::limits_memory);
        let spawn = Spawn {
            programs: &borrowed(&programs),
            arguments: &borrowed(&words),
            environment: &self.environment.entries(),
            stdio: self.stdio,
            new_session: self.new_session,
            // Only `once` passes its own streams on, and it reports no peak.
            shares_memory: self.stdio.is_none(),
            nice: self.settings.nice,
            identity: self.identity,
            dir: dir.as_deref(),
            memory_limit: self.settings.memory_limit.filter(|_| !cgroup_limits_memory),
            cgroup_procs: self.cgroup.map(AttemptCgroup::procs),
        };
        match spawn.start() {
            // A script with no `#!` line, which `execvp` and every shell give to `sh`.
            Err(SpawnError { program, source, .. })
                if source.raw_os_error() == Some(libc::ENOEXEC)
                    && is_text(&self.path_of(&programs[program])) =>
            {
                let arguments =
                    [&[DEFAULT_SHELL, &programs[program]], &spawn.arguments[1..]].concat();
                Spawn { programs: &[DEFAULT_SHELL], arguments: &arguments, ..spawn }.start()
            }
            spawned => spawned,
        }
        .map_err(|error| self.explain(error))
    }

    /// Where `name` could be. The child tries each, since it may be another user by then.
    fn candidates(&self, name: &CStr) -> Result<Vec<CString>, NulError> {
        if name.is_empty() || name.to_bytes().contains(&b'/') {
            return Ok(vec![name.to_owned()]);
        }
        let folders = self.environment.get("PATH").unwrap_or(OsStr::new(DEFAULT_PATH));
        let path = |folder: PathBuf| folder.join(OsStr::from_bytes(name.to_bytes()));
        std::env::split_paths(folders).map(|folder| c_string(path(folder).as_os_str())).collect()
    }

    fn path_of(&self, program: &CStr) -> PathBuf {
        self.dir.unwrap_or(Path::new("")).join(OsStr::from_bytes(program.to_bytes()))
    }

    fn explain(&self, SpawnError { step, source, .. }: SpawnError) -> LaunchError {
        let is_shortage = matches!(
            source.raw_os_error(),
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)
        );
        match step {
            SpawnStep::Exec if !is_shortage => LaunchError::Program(source),
            SpawnStep::Exec | SpawnStep::Fork => LaunchError::System(source),
            SpawnStep::Dir => {
                LaunchError::Dir { path: self.dir.unwrap_or(Path::new("")).into(), source }
            }
            SpawnStep::Cgroup => LaunchError::Cgroup(source),
            SpawnStep::Nice => LaunchError::Refused { what: "nice", source },
            SpawnStep::User => LaunchError::Refused { what: "user", source },
            SpawnStep::MemoryLimit => LaunchError::Refused { what: "memory_limit", source },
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
