//! How triggered runs ended, kept for whoever waits for one. It needs no store.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::control::{Refusal, RunEnd};
use crate::event::{EventKind, Record};
use crate::job::{Cause, RunId};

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
            Record::Accepted(attempt) if attempt.cause == Cause::Trigger => {
                return drop(self.lock().going.insert(attempt.run, None));
            }
            Record::Event(event) => &event.kind,
            _ => return,
        };
        match event {
            EventKind::Finished { attempt, outcome, ending, retry_in }
                if attempt.cause == Cause::Trigger =>
            {
                let end = RunEnd::Finished {
                    run: attempt.run,
                    attempt: attempt.number,
                    outcome: *outcome,
                    exit_code: ending.exit_code,
                    duration_ms: ending.duration.as_millis() as u64,
                    error: ending.error.clone(),
                };
                self.lock().going.insert(attempt.run, Some(end));
                if retry_in.is_none() {
                    self.end(attempt.run, None);
                }
            }
            EventKind::RetryDropped { attempt, .. } => self.end(attempt.run, None),
            &EventKind::Skipped { run: Some(run), reason, .. } => {
                self.end(run, Some(RunEnd::Skipped { reason }));
            }
            _ => {}
        }
    }

    pub fn wait(&self, run: RunId, patience: Duration) -> Result<Option<RunEnd>, Refusal> {
        let is_going = |runs: &mut Runs| runs.going.contains_key(&run);
        let waited = self.changed.wait_timeout_while(self.lock(), patience, is_going);
        let (runs, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
        match runs.ended.iter().find(|(ended, _)| *ended == run) {
            Some((_, end)) => Ok(Some(end.clone())),
            None if timeout.timed_out() => Ok(None),
            None => Err(Refusal::Failed(format!("run {run} is over; see `taskpool history`"))),
        }
    }

    fn end(&self, run: RunId, instead: Option<RunEnd>) {
        let mut runs = self.lock();
        if let Some(end) = runs.going.remove(&run).and_then(|last| instead.or(last)) {
            if runs.ended.len() == KEPT {
                runs.ended.remove(0);
            }
            runs.ended.push((run, end));
            self.changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
