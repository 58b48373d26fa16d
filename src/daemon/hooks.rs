//! Running the commands of alerts as their jobs are run, within a time limit.

use std::sync::Arc;
use std::time::Duration;

use taskpool::CancellationToken;

use crate::job::{StopSignal, Stopping};
use crate::keeper::{Followed, Keepers, NotStarted, StartRequest};
use crate::process::{Attach, LaunchRequest, ProcessControl, Program, SignalRequest};
use crate::schedule::format_duration;
use crate::sinks::alerts::{HookProgram, HookRunner, Invocation};

const TIMEOUT: Duration = Duration::from_secs(60);

const KEEPER_DIED: &str = "the process that watched it died";

pub struct Hooks {
    keepers: Arc<Keepers>,
}

impl Hooks {
    pub fn new(keepers: Arc<Keepers>) -> Self {
        Self { keepers }
    }

    fn run_to_end(&self, request: &LaunchRequest, control: &ProcessControl) -> Result<(), String> {
        let stopping =
            Stopping { timeout: Some(TIMEOUT), signal: StopSignal::Kill, ..Stopping::default() };
        // With no label its output is discarded, since that often quotes its URL or token.
        let mut hook = self.keepers.start(StartRequest::new(request, stopping)).map_err(
            |cause| match cause {
                NotStarted::Failed(error) => error.to_string(),
                NotStarted::KeeperDied => KEEPER_DIED.to_owned(),
            },
        )?;
        let Followed::Ended(ended) = hook.follow(control, &mut ()) else {
            return Err(KEEPER_DIED.to_owned());
        };
        self.keepers.reuse(hook, &ended);
        match (ended.ending.error, ended.ending.exit_code) {
            _ if ended.stopped_as.is_some() => {
                Err(format!("it was killed after {}", format_duration(TIMEOUT)))
            }
            (Some(error), _) => Err(error),
            (None, Some(0)) => Ok(()),
            (None, code) => Err(format!("it ended with exit status {}", code.unwrap_or(1))),
        }
    }
}

impl HookRunner for Hooks {
    fn run(&self, invocation: Invocation<'_>, token: &CancellationToken) -> Result<(), String> {
        let mut variables =
            invocation.attempt.map(|attempt| attempt.variables()).unwrap_or_default();
        variables
            .extend(invocation.variables.into_iter().map(|(name, value)| (name.into(), value)));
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
        let to_kill = Arc::clone(&control);
        let _on_cancel = token.on_cancel(move || to_kill.send(SignalRequest::Kill));
        self.run_to_end(&request, &control)
    }
}
