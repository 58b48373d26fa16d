//! What the policy holds about each job.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use taskpool::TaskKey;

use super::Policy;
use super::workload::Evidence;
use crate::event::{Backlog, JobMemory, Record};
use crate::job::{JobIndex, RunId};
use crate::schedule::Time;

/// A job's next due instant, and its task on the queue.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub due: Time,
    pub task: TaskKey,
}

#[derive(Default)]
pub struct JobState {
    /// Runs that are not over, oldest first.
    pub runs: VecDeque<RunId>,
    pub backlog: Option<Backlog>,
    /// For a schedule on the elapsed clock, the reading that the upcoming instant stands for.
    pub anchor: Duration,
    pub memory: Arc<JobMemory>,
    /// What the job counts for in the census, once it has been measured.
    pub evidence: Option<Evidence>,
    pub pause_alarm: Option<TaskKey>,
    pub overdue_alarm: Option<TaskKey>,
}

impl Policy {
    pub(super) fn state_of(&mut self, job: JobIndex) -> &mut JobState {
        self.states.entry(job).or_default()
    }

    pub(super) fn memory(&self, job: JobIndex) -> Option<&JobMemory> {
        self.states.get(&job).map(|state| &*state.memory)
    }

    /// Changes a job's memory and has it written down.
    pub(super) fn remember<T>(
        &mut self,
        job: JobIndex,
        change: impl FnOnce(&mut JobMemory) -> T,
    ) -> T {
        let memory = &mut self.state_of(job).memory;
        let result = change(Arc::make_mut(memory));
        let memory = Arc::clone(memory);
        self.record(Record::Memory { job: self.jobs.job(job), memory });
        result
    }

    /// Has it written down that the job's instants up to `through` are accounted for.
    pub(super) fn advance_cursor(&mut self, job: JobIndex, through: Time) {
        if self.jobs.schedule(job).calendar().is_some() {
            self.record(Record::Cursor { job: self.jobs.job(job), through });
        }
    }
}
