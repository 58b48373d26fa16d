//! What an operator asks of a cluster job, through any node.

use std::time::Duration;

use chrono::SubsecRound;

use super::Visit;
use crate::event::{EventKind, Pause};
use crate::job::{Cause, RunId, SkipReason};
use crate::policy::admission::Instant;
use crate::schedule::Time;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Trigger,
    Cancel,
    Pause(Option<Duration>),
    Resume,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Triggered { run: RunId, due: Time },
    Skipped(SkipReason),
    Cancelled(Vec<RunId>),
    Paused { until: Option<Time> },
    Resumed { was_paused: bool },
}

impl Visit<'_> {
    pub(super) fn obey(&mut self, order: Order) {
        let now = self.turn.now.trunc_subsecs(3);
        self.decisions.answer = match order {
            Order::Trigger => self.job.clone().map(|job| {
                let instant = Instant { due: now, release: self.turn.now, cause: Cause::Trigger };
                let admitted = self.admit(&job, instant);
                admitted.map_or_else(Answer::Skipped, |run| Answer::Triggered { run, due: now })
            }),
            Order::Cancel => Some(Answer::Cancelled(self.cancel())),
            Order::Pause(duration) => {
                let until = duration.map(|duration| now + duration);
                self.row.state.memory.pause = Some(Pause { until });
                self.emit(|job| EventKind::Paused { job, until });
                Some(Answer::Paused { until })
            }
            Order::Resume => Some(Answer::Resumed { was_paused: self.resume() }),
        };
    }

    /// The operator vouches that a lost run is over, which `overlap = "replace"` cannot.
    fn cancel(&mut self) -> Vec<RunId> {
        let runs: Vec<RunId> = self.row.state.runs.iter().map(|run| run.run).collect();
        self.row.state.runs.retain(|run| !run.is_away());
        runs.iter().for_each(|&run| self.end_early(run, SkipReason::Cancelled));
        runs
    }

    pub(super) fn resume(&mut self) -> bool {
        let was_paused = self.row.state.memory.pause.take().is_some();
        if was_paused {
            self.emit(|job| EventKind::Resumed { job });
        }
        was_paused
    }
}
