//! From a job's command and settings to a started process.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Uid, geteuid};

use super::credentials::CredentialMask;
use super::environment::{Environment, Variables};
use super::mask::Mask;
use super::spawner::Spawner;
use super::tree::Tree;
use super::{Capture, DelegatedCgroup, LaunchError, Program, Running};
use crate::job::{Dir, Launch};
use crate::sys;
use crate::sys::user::User;

/// One process to start.
pub struct LaunchRequest<'a> {
    pub program: Program<'a>,
    pub settings: &'a Launch,
    /// Set last, over everything else.
    pub variables: &'a [(String, String)],
    pub attach: Attach<'a>,
}

/// What the process's standard streams are connected to.
#[derive(Clone, Copy)]
pub enum Attach<'a> {
    /// It reads `stdin`, and its output is captured.
    Captured { stdin: &'a [u8] },
    /// It gets ours. On a terminal it also stays in our session, to keep the keyboard.
    Inherited { on_terminal: bool },
}

/// Starts processes. It holds what they all share, so that little is built once one is due.
pub struct Launcher {
    inherited: Variables,
    empty_input: OnceLock<OwnedFd>,
    /// Where attempts that have limits get a cgroup.
    pub cgroup: Option<DelegatedCgroup>,
}

impl Launcher {
    pub fn new() -> Self {
        Self { inherited: Variables::inherited(), empty_input: OnceLock::new(), cgroup: None }
    }

    /// The caller is a subreaper, and has no other attempt going.
    pub fn start(&self, request: &LaunchRequest) -> Result<(Running, Capture), LaunchError> {
        let settings = request.settings;
        let user = settings.user.as_deref().map(find_user).transpose()?;
        let (mut environment, mask) = self.environment(request, user.as_ref())?;
        let dir = starting_dir(&settings.dir, &environment);
        if let Some(dir) = &dir {
            environment.own.set("PWD", dir)?;
        }
        let other_user = user.filter(|user| user.uid != geteuid().as_raw());
        let identity = other_user.as_ref().map(User::identity).transpose();
        let identity = identity.map_err(|source| LaunchError::Refused { what: "user", source })?;
        let new_session = !matches!(request.attach, Attach::Inherited { on_terminal: true });
        let tree = Tree::new(new_session);
        let cgroup = self.cgroup.as_ref().and_then(|it| it.create_child(settings).transpose());
        let cgroup = cgroup.transpose().map_err(LaunchError::Cgroup)?;
        let mut spawner = Spawner {
            environment,
            settings,
            dir: dir.as_deref(),
            identity: identity.as_ref(),
            cgroup: cgroup.as_ref(),
            stdio: None,
            new_session,
        };
        let began = Instant::now();

        let stdin = match request.attach {
            Attach::Captured { stdin } => stdin,
            Attach::Inherited { .. } => {
                let pid = spawner.start(request.program)?;
                return Ok((Running::new(pid, began, tree, cgroup), Capture::none()));
            }
        };
        let text_input = (!stdin.is_empty()).then(|| input_file(stdin)).transpose()?;
        let input = text_input.as_ref().map_or_else(|| self.empty_input(), |it| Ok(it.as_fd()))?;
        let (stdout, stdout_writer) = output_pipe(other_user.as_ref())?;
        let (stderr, stderr_writer) = output_pipe(other_user.as_ref())?;
        spawner.stdio = Some([input, stdout_writer.as_fd(), stderr_writer.as_fd()]);
        let pid = spawner.start(request.program)?;
        drop((stdout_writer, stderr_writer));
        Ok((Running::new(pid, began, tree, cgroup), Capture::new(stdout, stderr, mask)))
    }

    fn environment(
        &self,
        request: &LaunchRequest,
        user: Option<&User>,
    ) -> Result<(Environment<'_>, Mask), LaunchError> {
        let settings = request.settings;
        let mut environment = match user {
            Some(user) => Environment::login(user)?,
            None => Environment::on_top_of(&self.inherited),
        };
        environment.pass(&self.inherited, &settings.pass_env)?;
        if let Some(path) = &settings.env_file {
            environment.add_env_file(path)?;
        }
        for (name, value) in settings.env.assignments() {
            environment.own.set(name, value)?;
        }
        let mut mask = Mask::default();
        for (name, path) in &settings.secrets {
            mask.add(&environment.add_secret(name, path)?);
        }
        for (name, value) in request.variables {
            environment.own.set(name, value)?;
        }
        Ok((environment, mask))
    }

    /// Hides the credentials among the variables that a process with these settings would get.
    /// A user or a file that cannot be read now is left out.
    pub fn credential_mask(&self, settings: &Launch) -> CredentialMask {
        let login = |name| Environment::login(&find_user(name).ok()?).ok();
        let login = settings.user.as_deref().and_then(login);
        let mut environment = login.unwrap_or_else(|| Environment::on_top_of(&self.inherited));
        let _ = environment.pass(&self.inherited, &settings.pass_env);
        let _ = settings.env_file.as_ref().map(|path| environment.add_env_file(path));
        let entries = environment.entries();
        let variables = entries.iter().filter_map(|entry| entry.to_str().ok()?.split_once('='));
        let mut mask = CredentialMask::default();
        variables.for_each(|(name, value)| mask.add_variable(name, value));
        settings.env.assignments().for_each(|(name, value)| mask.add_variable(name, value));
        mask
    }

    fn empty_input(&self) -> io::Result<BorrowedFd<'_>> {
        if let Some(input) = self.empty_input.get() {
            return Ok(input.as_fd());
        }
        let input = sys::descriptors::empty_input()?;
        Ok(self.empty_input.get_or_init(|| input).as_fd())
    }
}

fn find_user(name: &str) -> Result<User, LaunchError> {
    sys::user::lookup(name)?.ok_or_else(|| LaunchError::UnknownUser(name.to_owned()))
}

fn starting_dir(dir: &Dir, environment: &Environment) -> Option<PathBuf> {
    match dir {
        Dir::Inherited => None,
        Dir::Path(path) => Some(path.to_path_buf()),
        Dir::Home => {
            let stated = environment.get("HOME").map(PathBuf::from);
            let home = stated.or_else(|| Some(sys::user::current().ok()??.home));
            // System users often have a home such as `/nonexistent`, and cron runs their jobs.
            Some(home.filter(|home| home.is_dir()).unwrap_or_else(|| "/".into()))
        }
    }
}

/// A file in memory rather than a pipe, so that nobody has to feed a job that is not reading.
fn input_file(text: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create(c"stdin", MemfdFlags::CLOEXEC)?);
    file.write_all_at(text, 0)?;
    Ok(file)
}

fn output_pipe(owner: Option<&User>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    if let Some(owner) = owner {
        // So that `> /dev/stderr` works for that user. If we may not, changing user fails too.
        let _ = rustix::fs::fchown(&writer, Some(Uid::from_raw(owner.uid)), None);
    }
    Ok((reader, writer))
}
