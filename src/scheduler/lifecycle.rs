//! The scheduler's way through SHUTDOWN and STOP, and how its life has gone.

use std::time::Duration;

use taskpool::RunState;

use super::protocol::{Decision, Effect};
use super::timers::Timer;
use crate::event::EventKind;
use crate::job::Outcome;

/// A SHUTDOWN that takes this long would look like a hang if nothing were said.
const SLOW_SHUTDOWN: Duration = Duration::from_secs(1);

/// How the daemon's life has gone, as far as its exit status cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clean,
    /// It ran out of jobs, and not every run succeeded.
    RunFailed,
    /// STOP cut a run short.
    Interrupted,
    /// The store could not save the last of the state.
    Unsaved,
}

pub struct Lifecycle {
    pub state: RunState,
    pub verdict: Verdict,
    are_pools_closed: bool,
}

impl Lifecycle {
    pub fn new() -> Self {
        Self { state: RunState::Running, verdict: Verdict::Clean, are_pools_closed: false }
    }

    pub fn is_running(&self) -> bool {
        self.state == RunState::Running
    }

    pub fn shut_down(&mut self, grace: Option<Duration>, decision: &mut Decision) {
        // A daemon that is told to end is not judged by how its jobs fared.
        (self.state, self.verdict) = (RunState::Shutdown, Verdict::Clean);
        decision.emit(EventKind::State { state: self.state });
        decision.set_timer(SLOW_SHUTDOWN, Timer::SlowShutdown);
        grace.map(|grace| decision.set_timer(grace, Timer::GraceOver));
    }

    pub fn stop(&mut self, decision: &mut Decision) {
        (self.state, self.are_pools_closed) = (RunState::Stop, true);
        decision.emit(EventKind::State { state: self.state });
        decision.effects.push(Effect::StopPools);
    }

    /// No run waits for a worker. An executor takes no task after its shutdown, so that waits for this.
    pub fn note_drained(&mut self, decision: &mut Decision) {
        if !self.is_running() && !std::mem::replace(&mut self.are_pools_closed, true) {
            decision.effects.push(Effect::ShutDownPools);
        }
    }

    /// Takes in how an attempt ended, and whether that was the end of its run.
    pub fn note_outcome(&mut self, outcome: Outcome, is_final: bool) {
        self.verdict = match (self.state, outcome) {
            (RunState::Running, _) if is_final && outcome != Outcome::Success => Verdict::RunFailed,
            (RunState::Stop, Outcome::Interrupted | Outcome::Lost) => Verdict::Interrupted,
            _ => self.verdict,
        };
    }

    /// Names the first of the `count` runs that SHUTDOWN is waiting for.
    pub fn report_slow_shutdown(&self, first: &str, count: usize, decision: &mut Decision) {
        if self.state == RunState::Shutdown {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let message = format!(
                "waiting for `{first}`{more} to finish; a second Ctrl-C or TERM stops jobs"
            );
            decision.emit(EventKind::Note { message });
        }
    }
}
