//! Saying, once, which of the jobs' limits this host cannot enforce.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::event::EventKind;
use crate::job::{JobSet, Launch};
use crate::process::{CgroupError, DelegatedCgroup};
use crate::scheduler::Inbox;

pub struct UnenforcedLimits {
    cause: String,
    /// Whether the limit cannot be enforced, and that is still to be said.
    memory: AtomicBool,
    cpu: AtomicBool,
}

impl UnenforcedLimits {
    pub fn new(cgroup: &Result<DelegatedCgroup, CgroupError>) -> Self {
        Self {
            cause: match cgroup {
                Ok(_) => "taskpool's cgroup lacks a controller".to_owned(),
                Err(error) => error.to_string(),
            },
            memory: (!cgroup.as_ref().is_ok_and(|it| it.has_memory)).into(),
            cpu: (!cgroup.as_ref().is_ok_and(|it| it.has_cpu)).into(),
        }
    }

    /// Makes a note of those that these jobs are the first to use.
    pub fn report(&self, jobs: &JobSet, inbox: &Inbox) {
        let is_news = |is_unsaid: &AtomicBool, has_limit: fn(&Launch) -> bool| {
            jobs.indices().any(|index| has_limit(&jobs.settings(index).launch))
                && is_unsaid.swap(false, Ordering::Relaxed)
        };
        let effects = [
            is_news(&self.memory, |launch| launch.memory_limit.is_some())
                .then_some("`memory_limit` bounds each process and not their sum"),
            is_news(&self.cpu, |launch| launch.cpu_limit.is_some())
                .then_some("`cpu_limit` is not enforced"),
        ];
        let effects: Vec<&str> = effects.into_iter().flatten().collect();
        if !effects.is_empty() {
            let message = format!("{}, so {}", self.cause, effects.join(", and "));
            inbox.report(EventKind::Note { message });
        }
    }
}
