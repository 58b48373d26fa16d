//! What a follower knows of its leaders, and what a leader tells its followers.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::job::RunId;
use crate::schedule::Time;

/// A run names no more of the runs that started it than this.
const NAMED_RUNS: usize = 16;

/// How far a job has got, as its followers see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub watermark: Option<Time>,
    pub last_success_at: Option<Time>,
    /// It has failed since it last succeeded.
    pub is_failed: bool,
    /// The earliest due instant of its runs that are not over.
    pub working_on: Option<Time>,
}

/// Sent to each follower when a run of its leader is over, or the leader's watermark is set.
#[derive(Clone, Debug, Default)]
pub struct LeaderUpdate {
    pub progress: Progress,
    /// Set if the run succeeded for what is now the leader's watermark, or was overtaken by that.
    pub success: Option<Success>,
    /// Set if it did an instant again, and the followers are to do so too.
    pub repair: Option<Repair>,
    /// Backfills that the followers are to end too.
    pub cancelled: Vec<RunId>,
    /// One is a host's job and the other a cluster's, so the follower cannot look the leader up.
    pub is_remote: bool,
}

#[derive(Clone, Debug)]
pub struct Repair {
    /// That of the backfill, or of the rerun.
    pub id: RunId,
    /// The job that it was asked of.
    pub source: String,
    pub window: (Option<Time>, Time),
}

/// One due instant for which leaders have succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub due: Time,
    /// The watermark that it was reached from.
    pub previous: Option<Time>,
    /// How many leaders have succeeded for it, and in which runs.
    pub leaders: u32,
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upstream {
    /// Those that not every leader has reached yet, in order.
    pub(super) successes: Vec<Success>,
    /// Rounds that every leader has done, for which the follower has yet to start.
    pub owed: VecDeque<Success>,
    /// One leader that holds the follower back. Until it moves, the others need no look.
    pub waiting: Option<Wait>,
    /// The instant of a round in progress, which every leader is to reach first.
    pub(super) round: Option<Time>,
    pub(super) remote: BTreeMap<String, Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub leader: String,
    pub reason: WaitReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    Failed,
    /// Its watermark has yet to reach this.
    Behind(Time),
    /// It has a run for this instant or an earlier one.
    Working(Time),
}

impl WaitReason {
    pub(super) fn holds_for(self, leader: &Progress) -> bool {
        match self {
            Self::Failed => leader.is_failed,
            Self::Behind(time) => leader.watermark < Some(time),
            Self::Working(time) => leader.working_on.is_some_and(|due| due <= time),
        }
    }
}

impl Success {
    pub fn new(due: Time, previous: Option<Time>, run: Option<RunId>) -> Self {
        Self { due, previous, leaders: 1, runs: run.into_iter().collect() }
    }

    pub(super) fn add_runs(&mut self, runs: Vec<RunId>) {
        self.runs.extend(runs);
        self.runs.drain(..self.runs.len().saturating_sub(NAMED_RUNS));
    }
}

impl Upstream {
    pub(super) fn add(&mut self, success: Success, limit: usize) {
        match self.successes.binary_search_by_key(&success.due, |it| it.due) {
            Ok(at) => {
                let known = &mut self.successes[at];
                known.leaders += success.leaders;
                known.previous = known.previous.max(success.previous);
                known.add_runs(success.runs);
            }
            Err(at) => {
                self.successes.insert(at, success);
                // The leader that was watched may be far enough for this one.
                self.waiting.take_if(|wait| at == 0 && wait.reason != WaitReason::Failed);
            }
        }
        // The oldest says when there is work, and any later window covers those in between.
        self.successes.drain(1..1 + self.successes.len().saturating_sub(limit));
    }

    /// Takes the successes that a run for `round` builds on: those up to it, and each that carried a
    /// leader's watermark past it.
    pub(super) fn take_into(&mut self, round: &mut Success) {
        let due = round.due;
        let taken = self.successes.extract_if(.., |it| it.due <= due || it.previous < Some(due));
        taken.for_each(|success| round.add_runs(success.runs));
    }

    pub(super) fn is_held_by_a_failure(&self) -> bool {
        self.waiting.as_ref().is_some_and(|wait| wait.reason == WaitReason::Failed)
    }
}
