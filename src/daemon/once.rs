//! `once`: a single command on the same policy and workers as `run`, with our streams as its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::decider::{Decider, Journal};
use super::inbox::Message;
use super::watcher::Notices;
use super::workers::{AttemptContext, AttemptRunner, Unread};
use super::{Inbox, StartError, cannot, lock};
use crate::event::{Event, EventKind, Recollection, Record};
use crate::job::{
    Attempt, CatchUp, Command, Ending, FileSettings, JobSetBuilder, Outcome, Retry, Settings,
    Stopping, Workers,
};
use crate::policy::{Input, Options, Sizing};
use crate::process::{Attach, LaunchRequest, Launcher, Program, SignalRequest};
use crate::schedule::{Calendar, Schedule, Time, Zone, format_duration};
use crate::sys;

pub const TIMED_OUT: u8 = 124;
/// `EX_TEMPFAIL`: it did not run, and may another time.
pub const NOT_RUN: u8 = 75;

pub struct Config {
    pub words: Vec<OsString>,
    pub start: Start,
    pub stopping: Stopping,
    pub retry: Retry,
    pub lock: Option<Lock>,
}

#[derive(Clone, Copy)]
pub enum Start {
    In(Duration),
    At(Time),
}

pub struct Lock {
    pub folder: PathBuf,
    pub name: String,
}

/// Runs the command, and returns the status to exit with.
pub fn run(config: Config) -> Result<u8, StartError> {
    sys::init::split_if_pid_1().map_err(cannot("start under PID 1"))?;
    sys::signals::reset_inherited();
    sys::memory::share_one_heap();
    let (inbox, mail) = Inbox::new();
    let mut signals = vec![SIGTERM, SIGINT, SIGQUIT, SIGHUP];
    // Under `nohup`, a hang-up must not reach the command.
    signals.retain(|&signal| signal != SIGHUP || !sys::signals::is_ignored(signal));
    let mut others = vec![SIGUSR1, SIGUSR2];
    let on_terminal = File::open("/dev/tty").is_ok();
    if on_terminal && config.stopping.timeout.is_some() {
        // The command gets no session of its own, so nothing else ties its orphans to it.
        sys::orphans::adopt();
        others.push(SIGCHLD);
    }
    let notices =
        Notices::of(&[&signals[..], &others].concat()).map_err(cannot("listen for signals"))?;
    let interruption = Interruption::by(&signals).map_err(cannot("listen for signals"))?;

    let (schedule, cursor) = match config.start {
        Start::In(delay) => (Schedule::Startup { delay }, None),
        Start::At(time) => (
            Schedule::Calendar(Arc::new(Calendar::at(time))),
            Some(time - Duration::from_millis(1)),
        ),
    };
    let settings = Settings {
        stopping: config.stopping,
        retry: config.retry,
        // However late the machine wakes, the command still runs.
        catch_up: CatchUp::Latest { window: None },
        ..Settings::new(Zone::utc())
    };
    let mut jobs = JobSetBuilder::default();
    jobs.push("once", Command::Argv(""), &schedule, &settings);
    let past = Recollection { cursors: vec![cursor], clean_stop: true, ..Recollection::default() };
    let sizing =
        Sizing { cpus: 1, workers: Some(Workers::Exactly(NonZeroU32::MIN)), max_workers: None };
    let options = Options {
        sizing,
        grace: None,
        jitter_seed: String::new(),
        claims: false,
        stay: false,
        cluster: false,
    };

    let program = config.words.first().map(|word| word.to_string_lossy().into_owned());
    let mut narrator = Narrator {
        program: program.unwrap_or_default(),
        interruption: interruption.clone(),
        status: None,
    };
    let runner = CommandRunner {
        launcher: Launcher::new(),
        words: config.words,
        on_terminal,
        interruption: interruption.clone(),
        lock: config.lock,
        held_lock: OnceLock::new(),
    };
    let mut decider =
        Decider::new(jobs.build(FileSettings::default()), past, options, mail, runner)
            .map_err(cannot("start the worker"))?;
    // The command starts while the next thread does. Signals wait for it in their pipe.
    decider.carry_out(&mut narrator);
    let forwarding = forward_signals(notices, inbox.clone());
    if forwarding.is_err() {
        inbox.input(Input::Stop);
    }
    decider.run(&mut narrator);
    // The process is about to end, and dropping would wait for the idle worker to end first.
    std::mem::forget(decider);
    forwarding.map_err(cannot("listen for signals"))?;
    Ok(narrator.status.or(interruption.status()).unwrap_or(NOT_RUN))
}

/// The last signal that asked for an end.
///
/// The handler itself notes it. Ctrl-C reaches the command when it reaches us, so the command's
/// death could otherwise be heard of first, and be retried.
#[derive(Clone, Default)]
struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    fn by(signals: &[i32]) -> io::Result<Self> {
        let interruption = Self::default();
        for &signal in signals {
            signal_hook::flag::register_usize(
                signal,
                Arc::clone(&interruption.0),
                signal as usize,
            )?;
        }
        Ok(interruption)
    }

    /// The status of a process that it had killed; `None` if none has come.
    fn status(&self) -> Option<u8> {
        let signal = self.0.load(Ordering::SeqCst);
        (signal != 0).then_some(128 + signal as u8)
    }
}

fn forward_signals(mut notices: Notices, inbox: Inbox) -> io::Result<()> {
    let forward_for_ever = move || {
        loop {
            for info in notices.wait(&inbox, None, None) {
                match info.si_signo {
                    SIGCHLD => inbox.post(Message::Question(Box::new(|_, _| sys::orphans::reap()))),
                    signal @ (SIGUSR1 | SIGUSR2) => {
                        inbox.post(Message::Forward(SignalRequest::SignalLeader(signal)));
                    }
                    signal => {
                        // No further attempt starts, but what the signal means is up to the command.
                        inbox.input(Input::Shutdown);
                        if !sys::signals::is_from_keyboard(&info) {
                            inbox.post(Message::Forward(SignalRequest::SignalTree(signal)));
                        }
                    }
                }
            }
        }
    };
    std::thread::Builder::new().name("watcher".into()).spawn(forward_for_ever).map(drop)
}

struct CommandRunner {
    launcher: Launcher,
    words: Vec<OsString>,
    on_terminal: bool,
    interruption: Interruption,
    lock: Option<Lock>,
    /// Taken when the command is first due, and kept through its retries.
    held_lock: OnceLock<File>,
}

impl CommandRunner {
    fn check_wanted(&self) -> Result<(), Ending> {
        let unstarted = |status: u8| Ending { exit_code: Some(status.into()), ..Ending::default() };
        self.interruption.status().map(unstarted).map_or(Ok(()), Err)
    }

    fn take_lock(&self) -> Result<(), Ending> {
        let Some(Lock { folder, name }) =
            self.lock.as_ref().filter(|_| self.held_lock.get().is_none())
        else {
            return Ok(());
        };
        let (exit_code, error) = match lock::try_take(folder, name) {
            Ok(Some(file)) => {
                self.held_lock.get_or_init(|| file);
                return Ok(());
            }
            Ok(None) => (NOT_RUN.into(), format!("not run, since the lock `{name}` is held")),
            Err(error) => (1, format!("cannot make a lock in {}: {error}", folder.display())),
        };
        Err(Ending { exit_code: Some(exit_code), error: Some(error), ..Ending::default() })
    }
}

impl AttemptRunner for CommandRunner {
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> (Ending, bool) {
        if let Err(ending) = self.check_wanted().and_then(|()| self.take_lock()) {
            context.inbox.input(Input::Shutdown);
            return (ending, false);
        }
        let request = LaunchRequest {
            program: Program::Words(&self.words),
            settings: &attempt.job.settings().launch,
            variables: &LaunchRequest::variables_of(attempt),
            attach: Attach::Inherited { on_terminal: self.on_terminal },
        };
        match self.launcher.start(&request, &context.control) {
            Ok(running) => {
                let exit = running.supervise(&mut Unread);
                (exit.ending, exit.was_stopped)
            }
            Err(error) => (error.into_ending(), false),
        }
    }
}

/// Keeps the exit status, and speaks only when something is wrong that the command cannot say.
struct Narrator {
    program: String,
    interruption: Interruption,
    /// Set by the last attempt.
    status: Option<u8>,
}

impl Journal for Narrator {
    fn write(&mut self, records: &mut Vec<Record>) {
        for record in records.drain(..) {
            let Record::Event(Event { kind, .. }) = record else { continue };
            let EventKind::Finished { attempt, outcome, ending, retry_in } = kind else { continue };
            let status = exit_status(outcome, ending.exit_code);
            self.status = retry_in.is_none().then_some(status);

            let trouble = match outcome {
                Outcome::Timeout => {
                    Some(format!("timed out after {}", format_duration(ending.duration)))
                }
                _ if self.program.contains(' ') && ending.exit_code == Some(127) => {
                    ending.error.map(|it| it + "; there is no shell, so write -- sh -c 'COMMAND'")
                }
                _ => ending.error,
            };
            let retry = retry_in.filter(|_| self.interruption.status().is_none()).map(|delay| {
                let (number, delay) = (attempt.number, format_duration(delay));
                format!("attempt {number} ended with status {status}; retrying in {delay}")
            });
            for message in trouble.into_iter().chain(retry) {
                // With no stderr there is nobody to tell.
                let _ = writeln!(io::stderr(), "taskpool: {}: {message}", self.program);
            }
        }
    }
}

/// The status that stands for a finished attempt, for a command that ends as its job did.
pub fn exit_status(outcome: Outcome, exit_code: Option<i32>) -> u8 {
    match outcome {
        Outcome::Timeout => TIMED_OUT,
        _ => exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1),
    }
}
