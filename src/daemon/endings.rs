//! How triggered runs ended, kept for whoever waits for one. It needs no store.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::control::{Refusal, RunEnd};
use crate::event::EventKind;
use crate::job::{Cause, RunId};
use crate::scheduler::Record;

/// So many endings are kept. A client begins to wait within moments of its trigger.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Endings {
    runs: Mutex<Runs>,
    changed: Condvar,
}

#[derive(Default)]
struct Runs {
    /// With how the last attempt ended, which stands if its retry is dropped.
    going: BTreeMap<RunId, Option<RunEnd>>,
    ended: Vec<(RunId, RunEnd)>,
}

impl Endings {
    pub fn note(&self, record: &Record) {
        let event = match record {
            Record::Accepted(attempt) if matches!(attempt.cause, Cause::Trigger | Cause::Rerun) => {
                return drop(self.lock().going.insert(attempt.run, None));
            }
            Record::Event(event) => event,
            _ => return,
        };
        let (run, is_over) = match &event.kind {
            EventKind::Finished { attempt, retry_in, .. } => (attempt.run, retry_in.is_none()),
            EventKind::RetryDropped { attempt, .. } => (attempt.run, true),
            EventKind::Skipped { run: Some(run), .. } => (*run, true),
            _ => return,
        };
        let mut runs = self.lock();
        let Some(last) = runs.going.remove(&run) else { return };
        match event.entry().and_then(RunEnd::of).or(last) {
            Some(end) if is_over => {
                if runs.ended.len() == KEPT {
                    runs.ended.remove(0);
                }
                runs.ended.push((run, end));
                self.changed.notify_all();
            }
            last => _ = runs.going.insert(run, last),
        }
    }

    pub fn wait(&self, run: RunId, timeout: Duration) -> Result<Option<RunEnd>, Refusal> {
        let is_going = |runs: &mut Runs| runs.going.contains_key(&run);
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, is_going);
        let (runs, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        match runs.ended.iter().find(|(ended, _)| *ended == run) {
            Some((_, end)) => Ok(Some(end.clone())),
            None if wait.timed_out() => Ok(None),
            None => Err(Refusal::Failed(format!("run {run} is over; see `taskpool history`"))),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
