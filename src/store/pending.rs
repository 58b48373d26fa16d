//! Records folded into what has to be written.
//!
//! A run that starts and ends between two saves becomes one row, and a job's cursor and memory are
//! written once however often they changed. That also bounds everything here but `entries`: so when
//! the disk falls behind, only lines of history are dropped, never a cursor or a claim.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::event::{Event, EventKind, JobMemory, Record};
use crate::history::{EntryKind, HistoryEntry, PastAttempt, PastEnding};
use crate::job::{Job, JobSet, RunId};
use crate::schedule::Time;

/// Entries that may wait to be saved, besides two for each job.
const SPARE_ENTRIES: usize = 20_000;

#[derive(Default)]
pub(super) struct PendingWrites {
    /// The jobs of the file, and since when.
    pub job_set: Option<(Arc<JobSet>, Time)>,
    pub jobs: FxHashMap<Box<str>, JobChange>,
    pub runs: FxHashMap<RunId, RunChange>,
    pub entries: Vec<HistoryEntry>,
    /// Entries that there was no room for.
    pub dropped: u64,
}

#[derive(Default)]
pub(super) struct JobChange {
    /// With the job, whose schedule the cursor belongs to.
    pub cursor: Option<(Job, Time)>,
    pub memory: Option<Arc<JobMemory>>,
}

pub(super) struct RunChange {
    /// The database has not heard of the run.
    is_new: bool,
    /// `None` when the run is over.
    pub active: Option<Box<ActiveRow>>,
}

pub(super) struct ActiveRow {
    pub entry: HistoryEntry,
    pub pid: Option<i32>,
}

impl PendingWrites {
    pub fn is_empty(&self) -> bool {
        self.job_set.is_none()
            && self.jobs.is_empty()
            && self.runs.is_empty()
            && self.entries.is_empty()
    }

    /// Adds what happened after these.
    pub fn append(&mut self, later: Self, jobs: usize) {
        if self.is_empty() {
            *self = Self { dropped: self.dropped + later.dropped, ..later };
            return;
        }
        self.job_set = later.job_set.or(self.job_set.take());
        for (name, change) in later.jobs {
            let known = self.jobs.entry(name).or_default();
            known.cursor = change.cursor.or(known.cursor.take());
            known.memory = change.memory.or(known.memory.take());
        }
        later.runs.into_iter().for_each(|(run, change)| self.change_run(run, change));
        later.entries.into_iter().for_each(|entry| self.push(entry, jobs));
        self.dropped += later.dropped;
    }

    pub fn close_run(&mut self, run: RunId) {
        self.change_run(run, RunChange { is_new: false, active: None });
    }

    fn change_run(&mut self, run: RunId, change: RunChange) {
        match self.runs.entry(run) {
            Entry::Occupied(known) if known.get().is_new && change.active.is_none() => {
                known.remove();
            }
            Entry::Occupied(mut known) => known.get_mut().active = change.active,
            Entry::Vacant(unknown) => drop(unknown.insert(change)),
        }
    }

    fn advance_run(&mut self, run: RunId, is_new: bool, entry: HistoryEntry, pid: Option<i32>) {
        self.change_run(
            run,
            RunChange { is_new, active: Some(Box::new(ActiveRow { entry, pid })) },
        );
    }

    fn job(&mut self, job: &Job) -> &mut JobChange {
        self.jobs.entry(job.name().into()).or_default()
    }

    fn push(&mut self, entry: HistoryEntry, jobs: usize) {
        if self.entries.len() < SPARE_ENTRIES + 2 * jobs {
            self.entries.push(entry);
        } else {
            self.dropped += 1;
        }
    }
}

/// Turns records into writes, remembering what a later record does not repeat.
#[derive(Default)]
pub(super) struct RunTracker {
    /// When, and on which worker, each attempt that is going started.
    pub starts: FxHashMap<RunId, (Time, Option<u32>)>,
    /// Above every run id seen.
    pub next_run: u64,
    pub jobs: usize,
}

impl RunTracker {
    pub fn fold(&mut self, record: &Record, writes: &mut PendingWrites) {
        match record {
            Record::Accepted(attempt) => {
                self.next_run = self.next_run.max(attempt.run.0 + 1);
                let waiting = EntryKind::Waiting(PastAttempt::new(attempt, None));
                let entry =
                    HistoryEntry::new(attempt.job.name(), chrono::Utc::now(), attempt.due, waiting);
                writes.advance_run(attempt.run, true, entry, None);
            }
            Record::Cursor { job, through } => {
                writes.job(job).cursor = Some((job.clone(), *through));
            }
            Record::Memory { job, memory } => writes.job(job).memory = Some(Arc::clone(memory)),
            Record::Event(event) => self.fold_event(event, writes),
        }
    }

    fn fold_event(&mut self, &Event { time, ref kind }: &Event, writes: &mut PendingWrites) {
        match kind {
            EventKind::Ready { jobs, .. } | EventKind::Reloaded { jobs, .. } => {
                self.jobs = jobs.len();
                writes.job_set = Some((Arc::clone(jobs), time));
            }
            EventKind::Started { attempt, pid, worker, .. } => {
                let start = (time, Some(*worker));
                self.starts.insert(attempt.run, start);
                let running = EntryKind::Running(PastAttempt::new(attempt, Some(start)));
                let entry = HistoryEntry::new(attempt.job.name(), time, attempt.due, running);
                writes.advance_run(attempt.run, false, entry, Some(*pid));
            }
            EventKind::Finished { attempt, outcome, ending, retry_in } => {
                let finished = EntryKind::Finished {
                    attempt: PastAttempt::new(attempt, self.starts.remove(&attempt.run)),
                    end: PastEnding::new(*outcome, ending),
                };
                writes.push(
                    HistoryEntry::new(attempt.job.name(), time, attempt.due, finished),
                    self.jobs,
                );
                if retry_in.is_some() {
                    let next = PastAttempt {
                        number: attempt.number + 1,
                        ..PastAttempt::new(attempt, None)
                    };
                    let entry = HistoryEntry::new(
                        attempt.job.name(),
                        time,
                        attempt.due,
                        EntryKind::Waiting(next),
                    );
                    writes.advance_run(attempt.run, false, entry, None);
                } else {
                    writes.close_run(attempt.run);
                }
            }
            EventKind::RetryDropped { attempt, .. } => writes.close_run(attempt.run),
            &EventKind::Skipped { ref job, due, reason, run } => {
                writes.push(
                    HistoryEntry::new(job.name(), time, due, EntryKind::Skipped { reason, run }),
                    self.jobs,
                );
                run.into_iter().for_each(|run| writes.close_run(run));
            }
            &EventKind::Missed { ref job, reason, count, at_least, first, last } => {
                let missed = EntryKind::Missed { reason, count, at_least, first };
                writes.push(HistoryEntry::new(job.name(), time, last, missed), self.jobs);
            }
            _ => {}
        }
    }
}
