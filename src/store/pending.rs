//! Records folded into what has to be written.
//!
//! A run that starts and ends between two saves becomes one row, and a job's state is
//! written once however often they changed. That also bounds everything here but `entries`: so when
//! the disk falls behind, only lines of history are dropped, never a state.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::alerts::AlertWrites;
use crate::event::{Event, EventKind};
use crate::history::{EntryKind, HistoryEntry, PastAttempt};
use crate::job::{Attempt, JobSet, RunId};
use crate::policy::JobState;
use crate::schedule::Time;
use crate::scheduler::Record;

/// Entries that may wait to be saved, besides two for each job.
const SPARE_ENTRIES: usize = 20_000;

#[derive(Default)]
pub(super) struct PendingWrites {
    /// The jobs of the file, and since when.
    pub job_set: Option<(Arc<JobSet>, Time)>,
    pub jobs: FxHashMap<Box<str>, Arc<JobState>>,
    pub runs: FxHashMap<RunId, RunChange>,
    pub entries: Vec<HistoryEntry>,
    pub alerts: AlertWrites,
    /// Entries that there was no room for.
    pub dropped: u64,
}

pub(super) struct RunChange {
    /// The database has not heard of the run.
    is_new: bool,
    /// `None` when the run is over.
    pub active: Option<Box<HistoryEntry>>,
}

impl PendingWrites {
    pub fn is_empty(&self) -> bool {
        self.job_set.is_none()
            && self.jobs.is_empty()
            && self.runs.is_empty()
            && self.entries.is_empty()
            && self.alerts.is_empty()
    }

    /// Adds what happened after these.
    pub fn append(&mut self, later: Self, jobs: usize) {
        if self.is_empty() {
            *self = Self { dropped: self.dropped + later.dropped, ..later };
            return;
        }
        self.job_set = later.job_set.or(self.job_set.take());
        self.jobs.extend(later.jobs);
        later.runs.into_iter().for_each(|(run, change)| self.change_run(run, change));
        later.entries.into_iter().for_each(|entry| self.push(entry, jobs));
        self.alerts.append(later.alerts);
        self.dropped += later.dropped;
    }

    fn close_run(&mut self, run: RunId) {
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

    /// Has `active` show the attempt as waiting or, once it has started, as running.
    fn put_run(&mut self, attempt: &Attempt, time: Time, is_new: bool) {
        let kind = if attempt.start.is_some() { EntryKind::Running } else { EntryKind::Waiting };
        let entry = HistoryEntry::new(
            attempt.job.name(),
            time,
            attempt.due,
            kind(PastAttempt::new(attempt)),
        );
        let active = Some(Box::new(entry));
        self.change_run(attempt.run, RunChange { is_new, active });
    }

    fn push(&mut self, entry: HistoryEntry, jobs: usize) {
        if self.entries.len() < SPARE_ENTRIES + 2 * jobs {
            self.entries.push(entry);
        } else {
            self.dropped += 1;
        }
    }
}

/// Turns records into writes.
#[derive(Default)]
pub(super) struct RunTracker {
    /// Above every run id seen.
    pub next_run: u64,
    pub jobs: usize,
    pub is_cluster: bool,
}

impl RunTracker {
    pub fn fold(&mut self, record: &Record, writes: &mut PendingWrites) {
        match record {
            Record::Accepted(attempt) => {
                self.next_run = self.next_run.max(attempt.run.0 + 1);
                writes.put_run(attempt, chrono::Utc::now(), true);
            }
            Record::Withdrawn(run) => writes.close_run(*run),
            Record::State(job, state) => {
                _ = writes.jobs.insert(job.name().into(), Arc::clone(state))
            }
            Record::Event(event) => self.fold_event(event, writes),
        }
    }

    fn fold_event(&mut self, event: &Event, writes: &mut PendingWrites) {
        event.entry().into_iter().for_each(|entry| writes.push(entry, self.jobs));
        match &event.kind {
            EventKind::Ready { jobs, .. } | EventKind::Reloaded { jobs, .. } => {
                self.jobs = jobs.len();
                writes.job_set = Some((Arc::clone(jobs), event.time));
            }
            EventKind::Started { attempt, .. } => writes.put_run(attempt, event.time, false),
            // Any node may make the next attempt of a cluster's run, so here that run is over.
            EventKind::Finished { attempt, retry_in: Some(_), .. }
                if !(self.is_cluster && attempt.is_from_the_cluster()) =>
            {
                let retry = Attempt { number: attempt.number + 1, start: None, ..attempt.clone() };
                writes.put_run(&retry, event.time, false);
            }
            EventKind::Finished { attempt, .. } | EventKind::RetryDropped { attempt, .. } => {
                writes.close_run(attempt.run);
            }
            EventKind::Skipped { run: Some(run), .. } => writes.close_run(*run),
            _ => {}
        }
    }
}
