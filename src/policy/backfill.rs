//! Past instants that an operator has asked for. They become runs one at a time, behind live ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::{JobSet, RunId};
use crate::schedule::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    #[serde(flatten)]
    pub progress: BackfillProgress,
    /// The job that it was asked of, whose calendar the ranges are of.
    pub source: String,
    /// The instants that have yet to become runs, in order.
    pub ranges: Vec<InstantRange>,
    /// For a follower, the instants that each leader has done again.
    pub done_by: BTreeMap<String, Vec<InstantRange>>,
    pub parallel: u32,
    pub runs_followers: bool,
    /// It stays so, since a follower may go on hearing of instants.
    pub is_cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackfillProgress {
    pub id: RunId,
    pub total: u64,
    pub succeeded: u64,
    /// Also those that were cancelled or dropped.
    pub failed: u64,
}

/// Consecutive instants of a calendar.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstantRange {
    /// The instant before `first`, where its window starts.
    pub after: Option<Time>,
    pub first: Time,
    pub last: Time,
}

impl BackfillProgress {
    pub fn new(id: RunId, total: u64) -> Self {
        Self { id, total, succeeded: 0, failed: 0 }
    }

    pub fn is_over(&self) -> bool {
        self.succeeded + self.failed >= self.total
    }
}

impl Backfill {
    /// It has no instants yet. Its id is given when the job accepts it.
    pub fn new(source: &str, parallel: u32, runs_followers: bool) -> Self {
        let progress = BackfillProgress::new(RunId(0), 0);
        let (source, (ranges, done_by, is_cancelled)) = (source.to_owned(), Default::default());
        Self { progress, source, ranges, done_by, parallel, runs_followers, is_cancelled }
    }

    /// Adds an instant, with the start of its window. Where two chains meet, it may be here already:
    /// its run has yet to start, and so will see the work of both.
    pub fn add(&mut self, window: (Option<Time>, Time)) {
        self.progress.total += u64::from(insert(&mut self.ranges, window));
    }

    /// A leader has done the window again.
    pub(super) fn hear(&mut self, leader: &str, window: (Option<Time>, Time)) {
        insert(self.done_by.entry(leader.to_owned()).or_default(), window);
        self.add(window);
    }

    pub(super) fn is_done_by(&self, leader: &str, due: Time) -> bool {
        self.done_by.get(leader).is_some_and(|ranges| position(ranges, due).is_ok())
    }

    /// Takes the oldest instant, as a range of one.
    pub(super) fn take(&mut self, jobs: &JobSet) -> Option<InstantRange> {
        let range = self.ranges.first_mut()?;
        if range.first == range.last {
            return Some(self.ranges.remove(0));
        }
        let taken = InstantRange { last: range.first, ..*range };
        let calendar = jobs.index_of(&self.source).and_then(|job| jobs.schedule(job).calendar());
        // If the schedule has changed since, the windows still cover the whole range.
        let next = calendar.and_then(|calendar| calendar.next_after(taken.last));
        (range.after, range.first) =
            (Some(taken.last), next.map_or(range.last, |it| it.min(range.last)));
        Some(taken)
    }

    /// Brings the total into line with what is really left, when `going` runs are not over.
    pub(super) fn recount(&mut self, going: u64) {
        let BackfillProgress { total, succeeded, failed, .. } = &mut self.progress;
        let begun = *succeeded + *failed + going;
        *total = if self.ranges.is_empty() { begun } else { (*total).max(begun + 1) };
    }

    /// Gives up the instants that have not become runs.
    pub(super) fn cancel(&mut self, going: u64) {
        (self.ranges, self.is_cancelled) = (Vec::new(), true);
        self.progress.failed = self.progress.total.saturating_sub(self.progress.succeeded + going);
    }
}

/// Where the range is that has `due`, or else where it would go.
fn position(ranges: &[InstantRange], due: Time) -> Result<usize, usize> {
    let at = ranges.partition_point(|range| range.last < due);
    if ranges.get(at).is_some_and(|range| range.first <= due) { Ok(at) } else { Err(at) }
}

/// Returns whether the instant is new.
fn insert(ranges: &mut Vec<InstantRange>, (after, due): (Option<Time>, Time)) -> bool {
    let Err(at) = position(ranges, due) else { return false };
    ranges.insert(at, InstantRange { after, first: due, last: due });
    for next in [at + 1, at].into_iter().filter(|&next| next > 0) {
        if ranges.get(next).is_some_and(|it| it.after == Some(ranges[next - 1].last)) {
            ranges[next - 1].last = ranges.remove(next).last;
        }
    }
    true
}
