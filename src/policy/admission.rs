//! Whether a due instant becomes a run, and when that run may ask for a worker.

use std::time::Duration;

use chrono::SubsecRound;
use taskpool::RunState;

use super::run::{Claim, Phase, Run, StopCause};
use super::{Effect, Moment, Policy};
use crate::event::{EventKind, Record};
use crate::job::{Attempt, Cause, JobIndex, MissReason, Overlap, RunId, SkipReason};
use crate::schedule::{Schedule, Time};

/// How long a claim may take before it counts as failed: an on-time run then goes ahead.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);
const REPLAY_CLAIM_PATIENCE: Duration = Duration::from_secs(60);

/// A due instant, on its way to becoming a run.
#[derive(Clone, Copy)]
pub struct Instant {
    pub due: Time,
    /// When it was meant to start.
    pub release: Time,
    pub cause: Cause,
}

/// What an instant gets, given how many runs of its job are not over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Run,
    /// Run, once the others have been stopped.
    Replace,
    Skip(SkipReason),
}

impl Ruling {
    pub fn of(overlap: Overlap, unfinished: usize) -> Self {
        match overlap {
            _ if unfinished == 0 => Self::Run,
            Overlap::Skip => Self::Skip(SkipReason::Overlap),
            Overlap::Replace => Self::Replace,
            // One of them is going, and the rest are the queue.
            Overlap::Queue { max_queued } if unfinished > max_queued as usize => {
                Self::Skip(SkipReason::MaxQueued)
            }
            Overlap::Allow { max_instances } if unfinished >= max_instances as usize => {
                Self::Skip(SkipReason::MaxInstances)
            }
            Overlap::Queue { .. } | Overlap::Allow { .. } => Self::Run,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerError {
    ShuttingDown,
    Disabled,
    Skipped(SkipReason),
}

impl Policy {
    /// Makes the job due now. It obeys `overlap` and its pool, but runs even while paused.
    pub fn trigger(&mut self, job: JobIndex, now: Moment) -> Result<(RunId, Time), TriggerError> {
        if self.state != RunState::Running {
            return Err(TriggerError::ShuttingDown);
        }
        if !self.jobs.settings(job).enabled {
            return Err(TriggerError::Disabled);
        }
        let due = now.wall.trunc_subsecs(3);
        let instant = Instant { due, release: now.wall, cause: Cause::Trigger };
        let admitted = self.decide(now, |policy| policy.try_admit(job, instant));
        admitted.map(|run| (run, due)).map_err(TriggerError::Skipped)
    }

    /// Ends every run of the job that is not over, and returns their ids.
    pub fn cancel(&mut self, job: JobIndex, now: Moment) -> Vec<RunId> {
        self.decide(now, |policy| {
            let runs = Vec::from(policy.state_of(job).runs.clone());
            for &run in &runs {
                policy.end_early(run, StopCause::Cancelled, SkipReason::Cancelled);
            }
            runs
        })
    }

    pub(super) fn admit(&mut self, job: JobIndex, instant: Instant) {
        // A refusal has been reported, and nobody is waiting to hear of it.
        let _ = self.try_admit(job, instant);
    }

    fn try_admit(&mut self, job: JobIndex, instant: Instant) -> Result<RunId, SkipReason> {
        let ruling = if instant.cause != Cause::Trigger && self.is_paused(job) {
            Ruling::Skip(SkipReason::Paused)
        } else {
            Ruling::of(self.jobs.settings(job).overlap, self.state_of(job).runs.len())
        };
        match ruling {
            Ruling::Run => {}
            Ruling::Replace => {
                for run in self.state_of(job).runs.clone() {
                    if self.runs.get(&run).is_some_and(|it| it.attempt.cause != Cause::CatchUp) {
                        self.end_early(run, StopCause::Cancelled, SkipReason::Replaced);
                    }
                }
            }
            Ruling::Skip(reason) => {
                self.skip(job, instant, reason);
                return Err(reason);
            }
        }
        Ok(self.accept(job, instant))
    }

    pub(super) fn skip(&mut self, job: JobIndex, instant: Instant, reason: SkipReason) {
        self.pass_instant(job, instant);
        let (due, run) = (instant.due, None);
        self.emit(EventKind::Skipped { job: self.jobs.job(job), due, reason, run });
    }

    /// Makes a run of the instant, whatever else is going.
    pub(super) fn accept(&mut self, job: JobIndex, instant: Instant) -> RunId {
        let is_taken = self.options.cluster && RunId(self.next_run).is_from_the_cluster();
        let id = RunId(self.next_run + u64::from(is_taken));
        self.next_run = id.0 + 1;
        let Instant { due, release, cause } = instant;
        let attempt = Attempt {
            job: self.jobs.job(job),
            run: id,
            due,
            number: 1,
            cause,
            last_success_due: None,
        };
        self.record(Record::Accepted(attempt.clone()));
        let is_on_the_calendar = self.pass_instant(job, instant);

        let mut run = Run::new(attempt, release);
        if is_on_the_calendar && self.options.claims && run.attempt.job.is_replayable() {
            let patience =
                if cause == Cause::CatchUp { REPLAY_CLAIM_PATIENCE } else { CLAIM_PATIENCE };
            run.phase = Phase::Held(Claim::Pending);
            run.set_alarm(&self.agenda, self.now.elapsed + patience);
            self.effects.push(Effect::Claim(id));
        }
        self.runs.insert(id, run);
        self.state_of(job).runs.push_back(id);
        id
    }

    /// Notes that an instant has been dealt with. Returns whether the job's schedule made it.
    fn pass_instant(&mut self, job: JobIndex, instant: Instant) -> bool {
        self.unsettled.push(job);
        let is_scheduled = matches!(instant.cause, Cause::Schedule | Cause::CatchUp);
        if is_scheduled {
            self.advance_cursor(job, instant.due);
        }
        is_scheduled
    }

    pub(super) fn claimed(&mut self, id: RunId, synced: bool) {
        let is_claiming = |run: &&mut Run| matches!(run.phase, Phase::Held(Claim::Pending));
        let Some(run) = self.runs.get_mut(&id).filter(is_claiming) else { return };
        self.agenda.clear(&mut run.alarm);
        run.phase = Phase::Held(Claim::Settled);
        let Some(job) = run.job else { return };
        self.unsettled.push(job);
        // With nothing on disk, each restart would replay it again. The backlog goes too, or new
        // instants would wait behind it for as long as the disk is full.
        if !synced && run.attempt.cause == Cause::CatchUp {
            self.abandon(id, SkipReason::Unclaimed);
            self.drop_backlog(job, Some(MissReason::Unclaimed));
        }
    }

    /// Lets a job go on after its runs changed.
    pub(super) fn settle(&mut self, job: JobIndex) {
        let Some(state) = self.states.get(&job) else { return };
        if state.runs.is_empty() {
            if state.backlog.is_some() {
                self.replay_next(job);
            } else if let Schedule::FixedDelay { delay, .. } = *self.jobs.schedule(job) {
                self.arm_elapsed(job, self.now.elapsed + delay);
            }
            return;
        }
        let at_once = self.runs_at_once(job);
        for position in 0..state.runs.len().min(at_once) {
            let id = self.state_of(job).runs[position];
            if self
                .runs
                .get(&id)
                .is_some_and(|run| matches!(run.phase, Phase::Held(Claim::Settled)))
            {
                self.enqueue(id);
            }
        }
    }

    pub(super) fn runs_at_once(&self, job: JobIndex) -> usize {
        runs_at_once(self.jobs.settings(job).overlap)
    }
}

/// How many of a job's runs, from the oldest, may go at the same time.
pub fn runs_at_once(overlap: Overlap) -> usize {
    match overlap {
        Overlap::Allow { max_instances } => max_instances as usize,
        Overlap::Skip | Overlap::Queue { .. } | Overlap::Replace => 1,
    }
}
