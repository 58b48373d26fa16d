//! Instants that passed while nobody could run them, and which of them `catch_up` replays.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{CatchUp, Cause, Job, MissReason};
use crate::schedule::{Span, Time};

/// Due instants are whole milliseconds, so "after `due - TICK`" means "from `due` on".
pub const TICK: Duration = Duration::from_millis(1);
/// How many missed instants are counted one by one, shared among all jobs.
const COUNTING_BUDGET: u64 = 200_000;
/// The same for a backlog's summary, which is counted again after each replay.
const SUMMARY_LIMIT: u64 = 1000;

/// The instants in `(after, through]`, which run one at a time. It takes no more room for a million.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub after: Time,
    pub through: Time,
    /// Later instants are not replays: they came due in the meantime and wait their turn.
    pub replays_through: Time,
    pub reason: MissReason,
    /// What is reported as missed if the schedule changes, when nothing is left to count them by.
    #[serde(default)]
    pub summary: Option<Span>,
}

/// A backlog, divided at the instant that is to run next.
pub struct Replay {
    /// What `catch_up` rules out.
    pub missed: Backlog,
    pub next: Option<(Time, Cause)>,
    pub rest: Option<Backlog>,
}

impl Backlog {
    pub fn new(after: Time, through: Time, reason: MissReason) -> Self {
        Self { after, through, replays_through: through, reason, summary: None }
    }

    /// The backlog as it is kept in a job's state.
    pub fn summarised(self, job: &Job) -> Box<Self> {
        let summary = count(job, self.after, self.through, SUMMARY_LIMIT);
        Box::new(Self { summary, ..self })
    }

    pub fn replay(self, job: &Job, now: Time) -> Replay {
        let nothing = Replay { missed: self, next: None, rest: None };
        let Some(calendar) = job.schedule().calendar() else { return nothing };
        let Self { after, through, replays_through, .. } = self;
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
        Replay {
            missed: Self { through: due - TICK, ..self },
            next: Some((due, if is_replay { Cause::CatchUp } else { Cause::Schedule })),
            rest: is_waited_for.then_some(Self { after: due, ..self }),
        }
    }

    /// All of it as missed instants, for a new reason or its own.
    pub fn misses(
        self,
        job: &Job,
        new_reason: Option<MissReason>,
    ) -> [Option<(Span, MissReason)>; 2] {
        let Self { after, through, replays_through, reason, .. } = self;
        let border = if new_reason.is_some() { through } else { replays_through.min(through) };
        let parts = [
            (after, border, new_reason.unwrap_or(reason)),
            (after.max(border), through, MissReason::Behind),
        ];
        parts.map(|(after, through, reason)| Some((count(job, after, through, u64::MAX)?, reason)))
    }
}

fn count(job: &Job, after: Time, through: Time, limit: u64) -> Option<Span> {
    let limit = (COUNTING_BUDGET / job.set().len() as u64).clamp(10, limit);
    job.schedule().calendar().filter(|_| after < through)?.between(after, through, limit)
}
