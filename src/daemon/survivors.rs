//! Taking over the attempts of earlier daemons, from the records of their keepers.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use super::attempt::JobRunner;
use super::output::Destinations;
use crate::event::EventKind;
use crate::job::{Attempt, AttemptStart, JobSet, RunId};
use crate::keeper::{AttemptLabel, FoundAttempt, Keepers, Receipt};
use crate::scheduler::{RecoveredState, Survivor, SurvivorStatus};
use crate::store::{Reader, SavedAttempt};

/// What can be deleted once the scheduler's first decision is saved.
#[derive(Default)]
pub struct Leftovers {
    receipts: Vec<(RunId, Receipt)>,
    dead_keepers: Vec<PathBuf>,
}

impl Leftovers {
    /// Call it after that decision has been handed over.
    pub fn delete_when_saved(self, keepers: Arc<Keepers>, destinations: &Destinations) {
        let Self { receipts, dead_keepers } = self;
        receipts.into_iter().for_each(|(run, it)| destinations.confirm_when_saved(run, it));
        if let Some(store) = &destinations.store {
            store.after_save(Box::new(move || {
                keepers.folder.iter().for_each(|folder| folder.mark_complete(&dead_keepers));
            }));
        }
    }
}

/// Passes on the output that is new, and adds the attempts to `past`.
pub fn take_over(runner: &JobRunner, jobs: &Arc<JobSet>, past: &mut RecoveredState) -> Leftovers {
    let (Some(folder), Some(store)) = (&runner.keepers.folder, &runner.destinations.store) else {
        return Leftovers::default();
    };
    let inventory = folder.take_inventory();
    past.has_all_survivors = inventory.is_complete && past.is_intact;
    for problem in inventory.problems {
        let message =
            format!("an earlier run may count as lost, since its record cannot be read: {problem}");
        runner.destinations.inbox.report(EventKind::Note { message });
    }
    let reader = (!inventory.attempts.is_empty()).then(|| store.reader().ok()).flatten();
    let mut leftovers = Leftovers { receipts: Vec::new(), dead_keepers: inventory.dead };
    for found in inventory.attempts {
        let AttemptLabel { job, run, attempt, .. } = &found.label;
        // What cannot be read is better saved twice than not at all.
        let saved = reader.as_ref().and_then(|it: &Reader| it.saved(job, *run, *attempt).ok());
        past.survivors.extend(resume(
            found,
            saved.unwrap_or_default(),
            runner,
            jobs,
            &mut leftovers,
        ));
    }
    leftovers
}

/// `None` if every database has the attempt's outcome.
fn resume(
    found: FoundAttempt,
    saved: SavedAttempt,
    runner: &JobRunner,
    jobs: &Arc<JobSet>,
    leftovers: &mut Leftovers,
) -> Option<Survivor> {
    let attempt = attempt_of(&found, jobs);
    let FoundAttempt { started, output: pieces, printed, ended, live, mut receipt, .. } = found;
    let mut output = runner.destinations.open(&attempt);
    output.resume(saved.output_bytes, printed);
    if let count @ 1.. = output.unprinted_gap(&pieces) {
        runner.destinations.inbox.report(EventKind::Dropped { what: "bytes of output", count });
    }
    pieces.iter().for_each(|piece| output.write_at_once(piece.into()));

    let Some(ended) = ended else {
        // A run that is recorded as lost, since its keeper once gave no answer, is left to it.
        let kept = live.filter(|_| !saved.has_ended)?;
        let mut survivors = runner.survivors.lock().unwrap_or_else(PoisonError::into_inner);
        survivors.insert(attempt.run, (kept, output, receipt));
        let pid = started.leader.map_or(0, |leader| leader.pid);
        return Some(Survivor { attempt, status: SurvivorStatus::Running { pid } });
    };
    let is_saved = found.is_outcome_saved || saved.has_ended;
    if is_saved {
        output.discard_withheld();
    }
    output.end(&ended, || true);
    if let Some(kept) = live {
        let outcome = receipt.for_outcome();
        let whole = std::mem::replace(&mut receipt, outcome);
        runner.destinations.follow_background(kept, output, Some(whole));
    }
    leftovers.receipts.push((attempt.run, receipt));
    let may_be_news =
        !found.is_outcome_saved && (!is_saved || runner.destinations.is_granted(&attempt));
    let (at, ending, stopped_as) = (ended.time, ended.ending, ended.stopped_as);
    let status = SurvivorStatus::Ended { at, ending, stopped_as, is_saved };
    may_be_news.then_some(Survivor { attempt, status })
}

/// The attempt is judged, and printed, by the settings that it was started with.
fn attempt_of(found: &FoundAttempt, jobs: &Arc<JobSet>) -> Attempt {
    let AttemptLabel {
        job,
        run,
        attempt,
        due,
        cause,
        last_success_due,
        details,
        success_codes,
        log,
    } = found.label.clone();
    let job = jobs.variant_of(&job, |it| (it.success_codes, it.log) = (success_codes, log));
    let start = found
        .started
        .leader
        .as_ref()
        .map(|_| AttemptStart { time: found.started.time, worker: None });
    Attempt { job, run, due, number: attempt, cause, last_success_due, start, details }
}
