//! Counting what a simulation's events say.

use std::ops::Range;
use std::time::Duration;

use super::{Mark, Timeline};
use crate::event::{Event, EventKind, PoolSize};
use crate::job::{Job, JobSet, Outcome, PoolIndex};
use crate::schedule::Time;

/// A shorter wait is the pool growing, which nobody would want drawn.
const VISIBLE_WAIT: Duration = Duration::from_millis(100);

/// How many things are going at once.
#[derive(Clone, Copy, Default)]
pub struct Concurrency {
    now: u32,
    pub peak: u32,
}

#[derive(Clone, Default)]
pub struct JobTally {
    pub runs: u64,
    pub skipped: u64,
    pub missed: u64,
    pub timeouts: u64,
    /// Cut short by an outage, or replaced.
    pub stopped: u64,
    pub max_wait: Duration,
    pub concurrency: Concurrency,
}

pub struct Tally {
    /// By job index.
    pub jobs: Vec<JobTally>,
    pub main_pool: Concurrency,
    pub all_pools: Concurrency,
    /// As it was at start-up.
    pub size: Option<PoolSize>,
    pub timeline: Timeline,
    /// The span has ended: later events only close what was open.
    pub(super) is_over: bool,
}

impl Tally {
    pub(super) fn new(jobs: &JobSet, span: &Range<Time>) -> Self {
        Self {
            jobs: vec![JobTally::default(); jobs.len()],
            main_pool: Concurrency::default(),
            all_pools: Concurrency::default(),
            size: None,
            timeline: Timeline::new(jobs.len(), span.clone()),
            is_over: false,
        }
    }

    pub(super) fn count(&mut self, event: &Event) {
        let (time, is_over) = (event.time, self.is_over);
        match &event.kind {
            EventKind::Ready { size, .. } => self.size = self.size.or(Some(*size)),
            EventKind::Started { attempt, late, .. } => {
                self.of(&attempt.job).runs += u64::from(attempt.number == 1);
                self.count_wait(&attempt.job, *late, time);
                self.for_concurrency(&attempt.job, |it| {
                    it.now += 1;
                    it.peak = it.peak.max(it.now);
                });
            }
            EventKind::Finished { attempt, outcome, ending, .. } => {
                self.for_concurrency(&attempt.job, |it| it.now -= 1);
                self.timeline.add(attempt.job.index(), Mark::Running, time, ending.duration);
                if *outcome != Outcome::Success && !is_over {
                    let job = self.of(&attempt.job);
                    *if *outcome == Outcome::Timeout {
                        &mut job.timeouts
                    } else {
                        &mut job.stopped
                    } += 1;
                    self.timeline.add(attempt.job.index(), Mark::Stopped, time, Duration::ZERO);
                }
            }
            EventKind::Skipped { job, due, .. } if is_over => self.count_unserved(job, *due, time),
            EventKind::Skipped { job, due, .. } => {
                self.of(job).skipped += 1;
                self.timeline.add(job.index(), Mark::Skipped, *due, Duration::ZERO);
            }
            EventKind::Missed { job, count, first, last, .. } => {
                self.of(job).missed += count;
                let length = (*last - first).to_std().unwrap_or_default();
                self.timeline.add(job.index(), Mark::Missed, *last, length);
            }
            _ => {}
        }
    }

    /// An instant that was still waiting at the `end` of the span.
    pub(super) fn count_unserved(&mut self, job: &Job, due: Time, end: Time) {
        self.count_wait(job, (end - due).to_std().unwrap_or_default(), end);
    }

    fn count_wait(&mut self, job: &Job, wait: Duration, until: Time) {
        let max_wait = &mut self.of(job).max_wait;
        *max_wait = wait.max(*max_wait);
        if wait > VISIBLE_WAIT {
            self.timeline.add(job.index(), Mark::Waiting, until, wait);
        }
    }

    fn for_concurrency(&mut self, job: &Job, change: impl Fn(&mut Concurrency)) {
        change(&mut self.of(job).concurrency);
        change(&mut self.all_pools);
        if job.settings().pool == PoolIndex::MAIN {
            change(&mut self.main_pool);
        }
    }

    fn of(&mut self, job: &Job) -> &mut JobTally {
        &mut self.jobs[job.index().as_usize()]
    }
}
