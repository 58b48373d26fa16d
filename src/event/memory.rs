//! What a daemon writes down for the next one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Event;
use crate::job::{Attempt, Cause, Job, JobIndex, MissReason, Outcome, RunId};
use crate::schedule::Time;

/// One change to the stored state. The records of one decision must be stored all or not at all.
#[derive(Clone, Debug)]
pub enum Record {
    Event(Event),
    /// A due instant became a run, which has yet to start. If the daemon dies first, it is lost.
    Accepted(Attempt),
    /// Every due instant of the job up to and including `through` is accounted for.
    Cursor {
        job: Job,
        through: Time,
    },
    Memory {
        job: Job,
        memory: std::sync::Arc<JobMemory>,
    },
}

/// What is known of a job from its earlier runs. It is stored as JSON, so fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobMemory {
    pub last_success_due: Option<Time>,
    pub last_success_at: Option<Time>,
    /// The outcomes of the latest runs, oldest first.
    pub recent: Vec<Outcome>,
    /// Failed runs since the last success.
    pub failures: u32,
    /// An alert went out, so the next success is a recovery.
    pub alerted: bool,
    /// Since when a success is expected, if there has been none.
    pub watched_since: Option<Time>,
    /// The overdue alert went out.
    pub overdue: bool,
    pub pause: Option<Pause>,
    /// For an `after` job: who has succeeded since it last ran, and for which due instant.
    pub upstream: BTreeMap<String, Time>,
    pub usage: Usage,
}

impl JobMemory {
    /// `TASKPOOL_LAST_SUCCESS_DUE` for a run. A triggered run can get ahead of an instant that is
    /// waiting out its jitter, whose window is then empty rather than backward.
    pub fn window_start(&self, due: Time) -> Option<Time> {
        self.last_success_due.map(|last| last.min(due))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    pub until: Option<Time>,
}

impl Pause {
    pub fn holds_at(self, time: Time) -> bool {
        self.until.is_none_or(|until| until > time)
    }
}

/// The instants in `(after, through]`, which run one at a time. It takes no more room for a million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub after: Time,
    pub through: Time,
    /// Later instants are not replays: they came due in the meantime and wait their turn.
    pub replays_through: Time,
    pub reason: MissReason,
}

/// Sums over a job's finished attempts, in seconds, with older attempts fading out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// How many attempts were measured.
    pub attempts: u64,
    /// Their faded count, which turns a sum into a mean.
    pub weight: f64,
    pub cpu: f64,
    /// How long they kept a worker.
    pub wall: f64,
    /// `wall` less the time spent waiting for a CPU.
    pub unhindered: f64,
}

impl Usage {
    pub fn mean_duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.wall / self.weight).ok()
    }
}

/// The stored state of a file's jobs, as a daemon finds it at start-up.
#[derive(Debug, Default)]
pub struct Recollection {
    /// By job index. `None`, or too short, for a job that is new or whose schedule changed.
    pub cursors: Vec<Option<Time>>,
    pub memories: Vec<(JobIndex, JobMemory)>,
    /// The last daemon wrote everything down before it ended.
    pub clean_stop: bool,
    /// Above every id that was handed out.
    pub next_run: u64,
    /// Runs that the last daemon left unfinished.
    pub survivors: Vec<Survivor>,
}

/// A run whose daemon died.
#[derive(Clone, Debug)]
pub struct Survivor {
    pub job: JobIndex,
    pub run: RunId,
    pub due: Time,
    pub attempt: u32,
    pub cause: Cause,
    /// When the attempt started, if it did.
    pub started: Option<Time>,
    /// The leader's id and its start in clock ticks, if it was started during this boot.
    pub process: Option<(i32, u64)>,
}
