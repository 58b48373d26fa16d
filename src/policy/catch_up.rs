//! Instants that passed while nobody could run them: which run late, which are replayed, and
//! which are reported as missed.

use std::time::Duration;

use super::admission::Instant;
use super::timing::TICK;
use super::{Policy, jitter};
use crate::event::{Backlog, EventKind};
use crate::job::{CatchUp, Cause, Job, JobIndex, MissReason};
use crate::schedule::{Span, Time};

/// The latest passed instant still runs if it is less late than this.
pub const LATE_LIMIT: Duration = Duration::from_secs(60);

/// The same for a fixed-time job after a stall: a nightly job is still wanted a little late.
const FIXED_TIME_LATE_LIMIT: Duration = Duration::from_secs(3 * 3600);

/// How many missed instants are counted one by one, shared among all jobs.
const COUNTING_BUDGET: u64 = 200_000;

#[derive(Clone, Copy)]
pub enum Lapse {
    Stall,
    /// `is_certain`: no instant after the cursor can have started without being written down.
    Downtime {
        is_certain: bool,
    },
}

/// What becomes of the instants of a lapse.
pub struct Review {
    pub latest: Time,
    /// The latest, if it still runs.
    pub late: Option<Instant>,
    /// The others.
    pub passed: Backlog,
    /// Whether `catch_up` wants any of those.
    pub is_replayed: bool,
}

impl Lapse {
    /// Looks at the job's instants from `after` up to `now`; `None` if there are none.
    pub fn review(self, job: &Job, jitter_seed: &str, after: Time, now: Time) -> Option<Review> {
        let calendar = job.schedule().calendar()?;
        let release_time = |due| due + jitter::delay(job.set(), job.index(), jitter_seed, due);
        let latest_by = |through| calendar.between(after, through, 1).map(|span| span.last);
        let latest = match latest_by(now)? {
            // Its jitter has not run out, so it is still to come.
            due if release_time(due) > now => latest_by(due - TICK)?,
            due => due,
        };
        let (late_limit, reason) = match self {
            Self::Stall if calendar.is_fixed_time() => (FIXED_TIME_LATE_LIMIT, MissReason::Stall),
            Self::Stall => (LATE_LIMIT, MissReason::Stall),
            Self::Downtime { is_certain: true } => (LATE_LIMIT, MissReason::Downtime),
            Self::Downtime { is_certain: false } => (Duration::ZERO, MissReason::Downtime),
        };
        let release = release_time(latest);
        let runs_late = now < release + late_limit;
        let through = if runs_late { latest - TICK } else { latest };
        Some(Review {
            latest,
            late: runs_late.then_some(Instant { due: latest, release, cause: Cause::Schedule }),
            passed: Backlog { after, through, replays_through: through, reason },
            is_replayed: match job.settings().catch_up {
                CatchUp::None => false,
                CatchUp::Latest { .. } => !runs_late,
                CatchUp::All { .. } => latest_by(through).is_some(),
            },
        })
    }
}

impl Review {
    /// Adds the passed instants to a job's backlog, and says so, unless they are simply missed.
    pub fn extend(&self, backlog: &mut Option<Backlog>) -> bool {
        let is_kept = self.is_replayed || backlog.is_some();
        if is_kept {
            let after = backlog.map_or(self.passed.after, |backlog| backlog.after);
            *backlog = Some(Backlog { after, ..self.passed });
        }
        is_kept
    }
}

/// A backlog, divided at the instant that is to run next.
pub struct Replay {
    /// What `catch_up` rules out.
    pub missed: Backlog,
    pub next: Option<Instant>,
    pub rest: Option<Backlog>,
}

impl Replay {
    pub fn of(job: &Job, backlog: Backlog, now: Time) -> Self {
        let nothing = Self { missed: backlog, next: None, rest: None };
        let Some(calendar) = job.schedule().calendar() else { return nothing };
        let Backlog { after, through, replays_through, .. } = backlog;
        let due = match job.settings().catch_up {
            CatchUp::All { window } => calendar.next_after(after.max(now - window)),
            CatchUp::Latest { window } => (calendar.between(after, through, 1))
                .map(|span| span.last)
                .filter(|&due| due > replays_through || window.is_none_or(|it| due > now - it)),
            CatchUp::None => None,
        };
        let Some(due) = due.filter(|&due| due <= through) else { return nothing };
        let is_replay = due <= replays_through;
        // Under `all`, a run that is late only because of replays must not cost the next instant.
        let is_waited_for = is_replay || matches!(job.settings().catch_up, CatchUp::All { .. });
        let cause = if is_replay { Cause::CatchUp } else { Cause::Schedule };
        Self {
            missed: Backlog { through: due - TICK, ..backlog },
            next: Some(Instant { due, release: now, cause }),
            rest: is_waited_for.then_some(Backlog { after: due, ..backlog }),
        }
    }
}

/// All of a backlog as missed instants, for a new reason or its own.
pub fn misses(
    job: &Job,
    backlog: Backlog,
    new_reason: Option<MissReason>,
) -> impl Iterator<Item = (Span, MissReason)> {
    let Backlog { after, through, replays_through, reason } = backlog;
    let border = if new_reason.is_some() { through } else { replays_through.min(through) };
    let limit = (COUNTING_BUDGET / job.set().len() as u64).max(10);
    let parts = [
        (after, border, new_reason.unwrap_or(reason)),
        (after.max(border), through, MissReason::Behind),
    ];
    parts.into_iter().filter(|(after, through, _)| after < through).filter_map(
        move |(after, through, reason)| {
            Some((job.schedule().calendar()?.between(after, through, limit)?, reason))
        },
    )
}

impl Policy {
    /// Deals with every instant of a calendar job from `after` up to now, and arms the next.
    pub(super) fn account_for_lapse(&mut self, job: JobIndex, after: Time, lapse: Lapse) {
        let seed = &self.options.jitter_seed;
        let review = lapse.review(&self.jobs.job(job), seed, after, self.now.wall);
        self.arm_after(job, review.as_ref().map_or(after, |review| review.latest));
        let Some(review) = review else { return };
        if review.extend(&mut self.state_of(job).backlog) {
            self.unsettled.push(job);
        } else {
            self.miss_all(job, review.passed, None);
        }
        if let Some(instant) = review.late {
            self.admit_in_turn(job, instant);
        }
    }

    /// Admits a calendar instant, unless earlier ones are still to be replayed.
    pub(super) fn admit_in_turn(&mut self, job: JobIndex, instant: Instant) {
        match self.states.get_mut(&job).and_then(|state| state.backlog.as_mut()) {
            Some(backlog) => backlog.through = backlog.through.max(instant.due),
            None => {
                self.admit(job, instant);
            }
        }
    }

    /// Takes the next instant of an idle job's backlog, missing those that `catch_up` rules out.
    pub(super) fn replay_next(&mut self, job: JobIndex) {
        if self.is_paused(job) {
            return self.drop_backlog(job, Some(MissReason::Paused));
        }
        let Some(backlog) = self.state_of(job).backlog.take() else { return };
        let Replay { missed, next, rest } = Replay::of(&self.jobs.job(job), backlog, self.now.wall);
        self.miss_all(job, missed, None);
        self.state_of(job).backlog = rest;
        if let Some(instant) = next {
            self.accept(job, instant);
        }
    }

    /// Reports all that is left of a job's backlog as missed, for a new reason or its own.
    pub(super) fn drop_backlog(&mut self, job: JobIndex, reason: Option<MissReason>) {
        if let Some(backlog) = self.states.get_mut(&job).and_then(|it| it.backlog.take()) {
            self.miss_all(job, backlog, reason);
        }
    }

    fn miss_all(&mut self, job: JobIndex, backlog: Backlog, reason: Option<MissReason>) {
        for (span, reason) in misses(&self.jobs.job(job), backlog, reason) {
            self.miss(job, span, reason);
        }
    }

    pub(super) fn miss(&mut self, job: JobIndex, span: Span, reason: MissReason) {
        let Span { first, last, count, at_least } = span;
        self.advance_cursor(job, last);
        self.emit(EventKind::Missed {
            job: self.jobs.job(job),
            reason,
            count,
            at_least,
            first,
            last,
        });
    }
}
