//! SHUTDOWN and STOP, and knowing when the daemon is done.

use std::time::Duration;

use taskpool::{Deadline, RunState};

use super::run::{Phase, Run, StopCause};
use super::{Alarm, Effect, Membership, Policy};
use crate::event::EventKind;
use crate::job::{OnShutdown, Outcome, SkipReason};

/// A SHUTDOWN that takes this long would look like a hang if nothing were said.
const LINGERING: Duration = Duration::from_secs(1);

/// How the daemon's life has gone, as far as its exit status cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Clean,
    /// It ran out of jobs, and not every run succeeded.
    RunFailed,
    /// STOP cut a run short.
    Interrupted,
}

impl Policy {
    /// `Some` once nothing is going and nothing more will.
    pub fn verdict(&self) -> Option<Verdict> {
        let is_member = matches!(self.membership, Membership::Member { .. });
        (self.is_done() && !is_member).then_some(self.verdict)
    }

    pub(super) fn is_done(&self) -> bool {
        let may_go_on = self.state == RunState::Running
            && (self.armed > 0 || self.options.stay || self.has_manual_job);
        self.runs.is_empty() && !may_go_on
    }

    pub(super) fn note_for_verdict(&mut self, outcome: Outcome) {
        match (self.state, outcome) {
            (_, Outcome::Success) => {}
            (RunState::Running, _) => self.verdict = Verdict::RunFailed,
            (RunState::Stop, Outcome::Interrupted | Outcome::Lost) => {
                self.verdict = Verdict::Interrupted
            }
            _ => {}
        }
    }

    pub(super) fn shut_down(&mut self) {
        if self.state != RunState::Running {
            return;
        }
        self.enter(RunState::Shutdown);
        // A daemon that is told to end is not judged by how its jobs fared.
        self.verdict = Verdict::Clean;
        self.jobs.indices().for_each(|job| self.disarm(job));
        for state in self.states.values_mut() {
            // The cursor is still behind it, so the next start finds it again.
            state.backlog = None;
            self.agenda.clear(&mut state.overdue_alarm);
        }
        // Newest first, so that dropping one run does not move a queued one to the front.
        for id in self.run_ids().into_iter().rev() {
            if self.runs.get(&id).is_some_and(|run| !self.outlives_shutdown(run)) {
                self.end_early(id, StopCause::Interrupted, SkipReason::Shutdown);
            }
        }
        self.agenda.set(Deadline::Elapsed(self.now.elapsed + LINGERING), Alarm::Lingering);
        if let Some(grace) = self.options.grace {
            self.agenda.set(Deadline::Elapsed(self.now.elapsed + grace), Alarm::GraceOver);
        }
    }

    pub(super) fn report_lingering(&mut self) {
        let Some(oldest) = self.run_ids().first().and_then(|id| self.runs.get(id)) else { return };
        if self.state == RunState::Shutdown {
            let job = oldest.attempt.job.name();
            let runs = match self.runs.len() - 1 {
                0 => format!("`{job}`"),
                more => format!("`{job}` and {more} more"),
            };
            let message =
                format!("waiting for {runs} to finish; a second Ctrl-C or TERM stops jobs");
            self.emit(EventKind::Note { message });
        }
    }

    fn outlives_shutdown(&self, run: &Run) -> bool {
        let is_with_a_pool = match (&run.phase, run.job) {
            (Phase::Running(_) | Phase::Waiting(_), _) => true,
            // Only its claim keeps it from the pool.
            (Phase::Held(_), Some(job)) => self.states.get(&job).is_some_and(|state| {
                state.runs.iter().take(self.runs_at_once(job)).any(|&id| id == run.attempt.run)
            }),
            (Phase::Held(_), None) | (Phase::Retrying, _) => false,
        };
        is_with_a_pool && run.attempt.job.settings().on_shutdown == OnShutdown::Wait
    }

    pub(super) fn stop(&mut self) {
        if self.state == RunState::Stop {
            return self.effects.extend(self.run_ids().into_iter().map(Effect::Kill));
        }
        self.shut_down();
        self.enter(RunState::Stop);
        for id in self.run_ids() {
            self.end_early(id, StopCause::Interrupted, SkipReason::Shutdown);
        }
    }

    fn enter(&mut self, state: RunState) {
        self.state = state;
        self.emit(EventKind::State { state });
    }
}
