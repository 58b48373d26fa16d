//! What a daemon tells the keepers that it made itself. They are the same program, so unlike the
//! rest of the protocol this may change freely.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::label::AttemptLabel;
use crate::job::{Command, Dir, Env, Launch, Stopping};
use crate::process::{
    Attach, Capture, CredentialMask, DelegatedCgroup, LaunchError, LaunchRequest, Launcher,
    Program, Running,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct KeeperConfig {
    /// Where its socket and its spool file go. With none, it keeps no records.
    pub folder: Option<Bytes>,
    /// The soft limit on descriptors that jobs get.
    pub descriptor_limit: Option<u64>,
    pub cgroup: Option<DelegatedCgroup>,
}

#[derive(Serialize, Deserialize)]
pub struct StartRequest {
    /// With none, no record is kept and the output is discarded.
    pub label: Option<AttemptLabel>,
    /// Whether the ending is to carry the end of the output, for an alert.
    pub wants_tail: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) stop_signal: i32,
    pub(super) kill_after: Duration,
    command: CommandLine,
    launch: LaunchFields,
    variables: Vec<(String, String)>,
    stdin: Bytes,
}

#[derive(Serialize, Deserialize)]
enum CommandLine {
    Script(String),
    Argv(String),
    Words(Vec<OsString>),
}

impl StartRequest {
    pub fn new(request: &LaunchRequest, stopping: Stopping) -> Self {
        Self {
            label: None,
            wants_tail: false,
            timeout: stopping.timeout,
            stop_signal: stopping.signal.number(),
            kill_after: stopping.kill_after,
            command: match request.program {
                Program::Command(Command::Script(text)) => CommandLine::Script(text.to_owned()),
                Program::Command(Command::Argv(text)) => CommandLine::Argv(text.to_owned()),
                Program::Words(words) => CommandLine::Words(words.to_vec()),
            },
            launch: request.settings.into(),
            variables: request.variables.to_vec(),
            stdin: match request.attach {
                Attach::Captured { stdin } => stdin.into(),
                Attach::Inherited { .. } => Bytes::default(),
            },
        }
    }

    /// Also returns the mask for the tail, if one is wanted.
    pub(super) fn launch(
        self,
        launcher: &Launcher,
    ) -> Result<(Running, Capture, Option<CredentialMask>), LaunchError> {
        let settings = self.launch.into();
        // Before the start, since the run may replace its own `env_file`.
        let mask = self.wants_tail.then(|| launcher.credential_mask(&settings));
        let (running, capture) = launcher.start(&LaunchRequest {
            program: match &self.command {
                CommandLine::Script(text) => Program::Command(Command::Script(text)),
                CommandLine::Argv(text) => Program::Command(Command::Argv(text)),
                CommandLine::Words(words) => Program::Words(words),
            },
            settings: &settings,
            variables: &self.variables,
            attach: Attach::Captured { stdin: &self.stdin.into_vec() },
        })?;
        Ok((running, capture, mask))
    }
}

/// A [`Launch`], but for its `stdin`, in a form that JSON can carry.
#[derive(Serialize, Deserialize)]
struct LaunchFields {
    dir: Option<Bytes>,
    starts_at_home: bool,
    shell: Option<Vec<String>>,
    env: Vec<(String, String)>,
    env_file: Option<Bytes>,
    secrets: Vec<(String, Bytes)>,
    user: Option<String>,
    pass_env: Vec<String>,
    nice: Option<i8>,
    memory_limit: Option<u64>,
    cpu_limit: Option<u32>,
}

impl From<&Launch> for LaunchFields {
    fn from(launch: &Launch) -> Self {
        let Launch {
            dir,
            shell,
            stdin: _,
            env,
            env_file,
            secrets,
            user,
            pass_env,
            nice,
            memory_limit,
            cpu_limit,
        } = launch;
        Self {
            dir: if let Dir::Path(path) = dir { Some(Bytes::of_path(path)) } else { None },
            starts_at_home: *dir == Dir::Home,
            shell: shell.clone(),
            env: env.assignments().map(|(name, value)| (name.into(), value.into())).collect(),
            env_file: env_file.as_deref().map(Bytes::of_path),
            secrets: secrets.iter().map(|(name, it)| (name.clone(), Bytes::of_path(it))).collect(),
            user: user.clone(),
            pass_env: pass_env.clone(),
            nice: *nice,
            memory_limit: *memory_limit,
            cpu_limit: *cpu_limit,
        }
    }
}

impl From<LaunchFields> for Launch {
    fn from(fields: LaunchFields) -> Self {
        Self {
            dir: match fields.dir {
                Some(path) => Dir::Path(path.into_path().into()),
                None if fields.starts_at_home => Dir::Home,
                None => Dir::Inherited,
            },
            shell: fields.shell,
            stdin: None,
            env: Env::default().with(fields.env),
            env_file: fields.env_file.map(Bytes::into_path),
            secrets: fields.secrets.into_iter().map(|(name, it)| (name, it.into_path())).collect(),
            user: fields.user,
            pass_env: fields.pass_env,
            nice: fields.nice,
            memory_limit: fields.memory_limit,
            cpu_limit: fields.cpu_limit,
        }
    }
}

/// A path or an input, which need not be UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub enum Bytes {
    Text(String),
    Other(Vec<u8>),
}

impl Bytes {
    pub fn of_path(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }

    pub fn into_path(self) -> PathBuf {
        OsString::from_vec(self.into_vec()).into()
    }

    fn into_vec(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Other(bytes) => bytes,
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        String::from_utf8(bytes.to_vec()).map_or_else(|it| Self::Other(it.into_bytes()), Self::Text)
    }
}
