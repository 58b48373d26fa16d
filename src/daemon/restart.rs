//! `taskpool restart`, from the daemon's side: trying the new program, and then becoming it.
//!
//! To the new daemon a restart looks like a crash with nothing unsaved: it finds the running
//! attempts through their keepers.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Signal, kill_process_group};

use super::watcher::ENDING_SIGNALS;
use crate::control::{Refusal, Restarted};
use crate::jobfile::Source;
use crate::scheduler::Input;
use crate::sys::spawn::{Spawn, borrowed};
use crate::sys::{descriptors, own_program, signals};

// The next four pass between versions, so they never change.
/// `check`, or `resume`.
const STAGE: &str = "TASKPOOL_RESTART";
/// The path that the first daemon of this process was started by.
const PROGRAM: &str = "TASKPOOL_RESTART_PROGRAM";
/// Why the old program is running again.
const FAILURE: &str = "TASKPOOL_RESTART_FAILURE";
/// What a program that passes the check prints. A status of 0 could come from any program.
const CHECK_PASSED: &str = "taskpool can take over";

/// Less than a client waits for its answer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_CHECK_OUTPUT: u64 = 1 << 20;

/// Why `run` was started.
#[derive(Clone, Copy, PartialEq)]
pub enum StartMode {
    Fresh,
    /// A daemon asks whether this program could take its place.
    Check,
    /// It has taken that place.
    Resume,
}

impl StartMode {
    pub fn from_environment() -> Self {
        match std::env::var(STAGE).as_deref() {
            Ok("check") => Self::Check,
            Ok("resume") => Self::Resume,
            _ => Self::Fresh,
        }
    }
}

pub struct Restarter {
    /// Stored by the signal handler itself, since the thread that passes signals on may be late.
    ending_signal: Arc<AtomicUsize>,
    is_under_way: AtomicBool,
    can_read_file_again: bool,
}

impl Restarter {
    pub fn new(source: &Source) -> io::Result<Self> {
        if StartMode::from_environment() == StartMode::Resume && std::env::var_os(FAILURE).is_some()
        {
            // It was run as `/proc/self/exe`, and commands find a daemon by its name.
            let _ = rustix::thread::set_name(c"taskpool");
        }
        let ending_signal = Arc::default();
        for signal in ENDING_SIGNALS {
            signal_hook::flag::register_usize(signal, Arc::clone(&ending_signal), signal as usize)?;
        }
        Ok(Self {
            ending_signal,
            is_under_way: AtomicBool::new(false),
            can_read_file_again: !source.is_stream(),
        })
    }

    /// Tries the new program, and calls `hand_over` if it would run.
    pub fn begin(&self, hand_over: impl FnOnce() -> Result<(), Refusal>) -> Result<(), Refusal> {
        if !self.can_read_file_again {
            return Err(Refusal::Failed(
                "the jobs came from a pipe, which cannot be read again".to_owned(),
            ));
        }
        if self.is_under_way.swap(true, Ordering::SeqCst) {
            return Err(Refusal::Failed("a restart is already under way".to_owned()));
        }
        let begun = check(&program()).and_then(|()| hand_over());
        begun.inspect_err(|_| self.is_under_way.store(false, Ordering::SeqCst))
    }

    /// How the restart that made this daemon went; `None` if it is yet to be replaced.
    pub fn outcome(&self) -> Result<Option<Restarted>, Refusal> {
        if self.is_under_way.load(Ordering::SeqCst) {
            return Ok(None);
        }
        match (StartMode::from_environment(), std::env::var(FAILURE)) {
            (StartMode::Resume, Ok(failure)) => Err(Refusal::Failed(failure)),
            _ => {
                let version = env!("CARGO_PKG_VERSION").to_owned();
                Ok(Some(Restarted { pid: std::process::id(), version }))
            }
        }
    }
}

/// Tells the daemon that is checking this program that it would start.
pub fn pass_check() {
    // If the daemon has stopped listening, it has given up the restart.
    let _ = writeln!(io::stdout(), "{CHECK_PASSED}");
}

/// Becomes the new program or, if that fails after all, the old one again. A request to shut down
/// that this daemon has not acted on is left to that program, as a pending signal.
pub fn replace_process(restarter: &Restarter, shutdown: Option<Input>) -> io::Error {
    signals::defer_across_exec(&ENDING_SIGNALS);
    match (restarter.ending_signal.load(Ordering::SeqCst), shutdown) {
        (0, None) => {}
        (0, Some(Input::Stop)) => signals::raise_on_main_thread(libc::SIGQUIT),
        (0, Some(_)) => signals::raise_on_main_thread(libc::SIGTERM),
        (signal, _) => signals::raise_on_main_thread(signal as i32),
    }
    descriptors::set_limit(descriptors::inherited_limit());
    let (program, arguments) = (program(), arguments());
    let error = own_program::exec(&program, &arguments, &environment("resume", None));
    let failure = cannot_run(&program, &error);
    own_program::exec(own_program::RUNNING, &arguments, &environment("resume", Some(&failure)))
}

fn check(program: &CStr) -> Result<(), Refusal> {
    let said = run_check(program).map_err(|it| Refusal::Failed(cannot_run(program, &it)))?;
    if said.lines().any(|line| line == CHECK_PASSED) {
        return Ok(());
    }
    let said = Some(said.trim()).filter(|it| !it.is_empty()).unwrap_or("it gave no reason");
    let program = program.to_string_lossy();
    Err(Refusal::Failed(format!("{program} would not start, so the old daemon goes on:\n{said}")))
}

/// Runs `program` with our own arguments, and returns what it prints.
fn run_check(program: &CStr) -> io::Result<String> {
    let ((output, theirs), input) = (UnixStream::pair()?, descriptors::empty_input()?);
    let spawn = Spawn {
        programs: &[program],
        arguments: &borrowed(&arguments()),
        environment: &borrowed(&environment("check", None)),
        stdio: Some([input.as_fd(), theirs.as_fd(), theirs.as_fd()]),
        new_session: true,
        ..Spawn::default()
    }
    .start();
    drop(theirs);
    let (pid, mut said) = (spawn.map_err(|error| error.source)?, Vec::new());
    output.set_read_timeout(Some(CHECK_TIMEOUT))?;
    if output.take(MAX_CHECK_OUTPUT).read_to_end(&mut said).is_err() {
        // Its output is still open, so its group is still there.
        let _ = kill_process_group(pid, Signal::KILL);
        return Err(io::Error::other(format!("it gave no answer in {}s", CHECK_TIMEOUT.as_secs())));
    }
    Ok(String::from_utf8_lossy(&said).into_owned())
}

fn cannot_run(program: &CStr, error: &io::Error) -> String {
    format!("cannot run {}, so the old daemon goes on: {error}", program.to_string_lossy())
}

fn program() -> CString {
    let is_resumed = StartMode::from_environment() == StartMode::Resume;
    let handed_on = std::env::var_os(PROGRAM).filter(|_| is_resumed);
    let handed_on = handed_on.and_then(|path| CString::new(path.into_vec()).ok());
    handed_on.unwrap_or_else(|| own_program::started_by().to_owned())
}

fn arguments() -> Vec<CString> {
    std::env::args_os().filter_map(|argument| CString::new(argument.into_vec()).ok()).collect()
}

fn environment(stage: &str, failure: Option<&str>) -> Vec<CString> {
    let program = std::ffi::OsString::from_vec(program().into_bytes());
    let (stage, failure) = (OsStr::new(stage), failure.map(OsStr::new));
    own_program::environment(&[(STAGE, Some(stage)), (PROGRAM, Some(&program)), (FAILURE, failure)])
}
