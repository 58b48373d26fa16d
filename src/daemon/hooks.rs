//! Running the commands of alerts as their jobs are run, within a time limit.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use taskpool::CancellationToken;

use crate::job::Stream;
use crate::process::{
    Attach, BackgroundOutput, LaunchRequest, Launcher, OutputSink, ProcessControl, Program,
    SignalRequest,
};
use crate::schedule::format_duration;
use crate::sinks::alerts::{HookProgram, HookRunner, Invocation};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Hooks {
    launcher: LazyLock<Launcher>,
    background: BackgroundOutput,
    timeout: Duration,
}

impl Default for Hooks {
    fn default() -> Self {
        let launcher = LazyLock::new(Launcher::new as fn() -> Launcher);
        Self { launcher, background: BackgroundOutput::default(), timeout: TIMEOUT }
    }
}

impl Hooks {
    fn run_to_end(&self, request: &LaunchRequest, control: &ProcessControl) -> Result<(), String> {
        let running = self.launcher.start(request, control).map_err(|error| error.to_string())?;
        let exit = running.supervise(&mut Discard);
        if exit.capture.is_open() {
            // `sendmail` often leaves the sending to a child. If this fails, its pipes just close.
            let _ = self.background.adopt(exit.capture, Box::new(Discard));
        }
        match exit.ending.exit_code {
            _ if exit.was_stopped => {
                Err(format!("it was killed after {}", format_duration(self.timeout)))
            }
            Some(0) => Ok(()),
            Some(code) => Err(format!("it ended with exit status {code}")),
            None => Err(exit.ending.error.unwrap_or_default()),
        }
    }
}

impl HookRunner for Hooks {
    fn run(&self, invocation: Invocation<'_>, token: &CancellationToken) -> Result<(), String> {
        let mut variables = invocation.attempt.map(LaunchRequest::variables_of).unwrap_or_default();
        variables.extend(invocation.variables);
        let request = LaunchRequest {
            program: match invocation.program {
                HookProgram::Command(command) => Program::Command(command),
                HookProgram::Words(words) => Program::Words(words),
            },
            settings: invocation.settings,
            variables: &variables,
            attach: Attach::Captured { stdin: invocation.stdin },
        };
        let control = Arc::new(ProcessControl::default());
        let kill = || {
            let control = Arc::clone(&control);
            move || control.send(SignalRequest::Kill)
        };
        let _on_cancel = token.on_cancel(kill());
        let (_running, ended) = mpsc::channel::<()>();
        let (timeout, kill) = (self.timeout, kill());
        let watchdog = move || {
            if ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                kill();
            }
        };
        let spawned = thread::Builder::new().name("hook-timeout".into()).spawn(watchdog);
        spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
        self.run_to_end(&request, &control)
    }
}

/// A hook's output often quotes its URL or token, so it is never shown.
struct Discard;

impl OutputSink for Discard {
    fn write(&mut self, _stream: Stream, _lines: &[u8]) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Command, Launch};

    #[test]
    fn a_hook_that_hangs_is_killed_at_its_time_limit() {
        let (command, settings) = (Command::Script("sleep 999; true"), &Launch::default());
        let hooks = Hooks { timeout: Duration::from_millis(50), ..Hooks::default() };
        let program = HookProgram::Command(command);
        let invocation =
            Invocation { program, settings, attempt: None, variables: vec![], stdin: b"" };
        let result = hooks.run(invocation, &CancellationToken::current());
        assert_eq!(result.unwrap_err(), "it was killed after 50ms");
    }
}
