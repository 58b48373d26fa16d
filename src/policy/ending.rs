//! How runs end: an attempt is over, a retry is set up, a run is dropped or its node is lost.

use super::backfill::Backfill;
use super::command::{AttemptEnd, Context, Output};
use super::state::{JobState, Loss, NodeId, Phase, PreviousAttempt, Run, StopCause};
use super::upstream::{LeaderUpdate, Repair, Success};
use crate::event::{AlertKind, EventKind};
use crate::job::{Attempt, Cause, Ending, Outcome, Role, RunId, SkipReason};
use crate::schedule::Time;

pub fn attempt_ended(state: &mut JobState, cx: &mut Context, end: AttemptEnd) {
    let AttemptEnd { attempt, at, outcome, ending, retry_in, fair_time } = end;
    // What a repair costs says little about the job's usual runs.
    if outcome != Outcome::Lost
        && ending.start_error().is_none()
        && attempt.details.role.is_latest()
    {
        state.usage.add(&ending, fair_time);
    }
    let position = position_of(state, &attempt);
    let holder = position.and_then(|at| state.runs[at].holder());
    // A run leaves the state behind its node's back only by being lost.
    let loss = holder.map_or(Some(Loss { retry_at: None }), |holder| holder.loss);
    let is_cancelled = holder.is_some_and(|holder| holder.stop == Some(StopCause::Cancelled));
    if loss.is_some() {
        cx.outputs.push(Output::Found(attempt.clone()));
    }

    if let Some((position, delay)) = position.zip(retry_in) {
        let previous = PreviousAttempt { outcome, ending };
        queue_retry(&mut state.runs[position], previous, at + delay);
        if is_cancelled {
            end_early(state, cx, attempt.run, SkipReason::Cancelled);
        }
        return;
    }
    let has_alerts = position.is_some_and(|position| state.runs.remove(position).has_alerts);
    let is_counted = loss.is_some_and(|loss| loss.retry_at.is_none());
    if !is_counted || outcome == Outcome::Success {
        conclude(state, cx, (attempt, outcome, ending), has_alerts);
    }
}

pub fn declined(state: &mut JobState, cx: &mut Context, attempt: Attempt) {
    let Some(at) = position_of(state, &attempt) else { return };
    let Phase::Assigned(holder) = std::mem::replace(&mut state.runs[at].phase, Phase::Queued)
    else {
        return;
    };
    if holder.stop == Some(StopCause::Cancelled) {
        end_early(state, cx, attempt.run, SkipReason::Cancelled);
    }
    if holder.loss.is_some() {
        cx.outputs.push(Output::Found(attempt));
    }
}

/// Has the run's worker stop it, or drops it if it has none.
pub fn end_early(state: &mut JobState, cx: &mut Context, id: RunId, reason: SkipReason) {
    let Some(at) = state.runs.iter().position(|run| run.id == id) else { return };
    if let Some(holder) = state.runs[at].holder_mut() {
        holder.stop = Some(StopCause::Cancelled);
        return cx.outputs.push(Output::Stop(id));
    }
    let run = state.runs.remove(at);
    if run.is_ready() {
        cx.outputs.push(Output::Withdrawn(id));
    }
    let attempt = Attempt { number: run.attempt - 1, ..run.attempt_at(cx.job) };
    let Some(previous) = run.previous else {
        cx.emit(|job| EventKind::Skipped { job, due: run.due, reason, run: Some(id) });
        return pass_on(state, cx, &attempt, false);
    };
    let PreviousAttempt { outcome, ending } = *previous;
    let was_asked_for = matches!(reason, SkipReason::Cancelled | SkipReason::Replaced);
    let outcome = if was_asked_for { Outcome::Cancelled } else { outcome };
    let (dropped, last) = (attempt.clone(), ending.clone());
    cx.emit(|_| EventKind::RetryDropped { attempt: dropped, reason, outcome, ending: last });
    conclude(state, cx, (attempt, outcome, ending), run.has_alerts);
}

pub fn drop_waiting(state: &mut JobState, cx: &mut Context, reason: SkipReason) {
    for id in Vec::from_iter(state.waiting().map(|run| run.id)) {
        end_early(state, cx, id, reason);
    }
}

/// Nobody can tell a dead node from one that is cut off, so the run keeps its slot.
pub fn lose(state: &mut JobState, cx: &mut Context, id: RunId, node: NodeId) {
    let mut runs = state.runs.iter_mut();
    let Some(run) = runs.find(|run| run.id == id && run.is_held_by(node)) else { return };
    let (attempt, has_alerts) = (run.attempt_at(cx.job), run.has_alerts);
    let Some(holder) = run.holder_mut() else { return };
    holder.is_away = true;
    if holder.loss.is_some() {
        return;
    }
    let (at, outcome, ending) = (cx.now, Outcome::Lost, Ending::default());
    let is_wanted = holder.stop != Some(StopCause::Cancelled);
    let retry_in = attempt.retry_delay(outcome, &ending).filter(|_| is_wanted);
    holder.loss = Some(Loss { retry_at: retry_in.map(|delay| at + delay) });
    let end = AttemptEnd { attempt, at, outcome, ending, retry_in, fair_time: 0.0 };
    cx.outputs.push(Output::Lost(Box::new(end.clone()), holder.node_name.clone()));
    if retry_in.is_none() {
        conclude(state, cx, (end.attempt, outcome, end.ending), has_alerts);
    }
}

/// Lost runs that cannot be going any more by `time` give up their slots, or go on to their retries.
pub fn free_lost_slots(state: &mut JobState, cx: &mut Context, time: Time) {
    let mut cancelled = Vec::new();
    state.runs.retain_mut(|run| {
        let is_expired = run.slot_expiry().is_some_and(|expiry| expiry <= time);
        let Some(holder) = run.holder().filter(|_| is_expired) else { return true };
        let Some(retry_at) = holder.loss.and_then(|loss| loss.retry_at) else { return false };
        cancelled.extend((holder.stop == Some(StopCause::Cancelled)).then_some(run.id));
        let previous = PreviousAttempt { outcome: Outcome::Lost, ending: Ending::default() };
        queue_retry(run, previous, retry_at);
        true
    });
    cancelled.into_iter().for_each(|id| end_early(state, cx, id, SkipReason::Cancelled));
}

/// Where the run is whose worker has this very attempt.
pub fn position_of(state: &JobState, attempt: &Attempt) -> Option<usize> {
    let is_it = |run: &Run| run.id == attempt.run && run.attempt == attempt.number;
    state.runs.iter().position(|run| is_it(run) && run.holder().is_some())
}

fn queue_retry(run: &mut Run, previous: PreviousAttempt, release: Time) {
    (run.attempt, run.release) = (run.attempt + 1, release);
    (run.phase, run.previous) = (Phase::Queued, Some(Box::new(previous)));
}

/// A run is over, after at least one attempt. It is judged by the definition that the attempt had.
fn conclude(
    state: &mut JobState,
    cx: &mut Context,
    end: (Attempt, Outcome, Ending),
    had_alerts: bool,
) {
    let (attempt, outcome) = (end.0.clone(), end.1);
    let (job, is_failure) = (attempt.job.clone(), attempt.job.settings().is_failure(outcome));
    let alert = if attempt.details.role.is_latest() {
        state.health.latest_due = Some(attempt.due);
        state.health.add(job.settings(), outcome, cx.now)
    } else {
        // It is no part of a streak, and must still be heard of: once for a whole backfill.
        let backfill = attempt.details.backfill.and_then(|id| state.backfill_mut(id));
        let is_first = backfill.is_none_or(|backfill| backfill.progress.failed == 0);
        (is_failure && is_first && job.settings().alerts.is_some())
            .then_some((AlertKind::Failure, 1))
    };
    if let Some((alert, failures)) = alert {
        cx.emit(|_| EventKind::Alert { job, alert, failures, run: Some(end), is_saved: false });
    } else if had_alerts && job.settings().alerts.is_none() && is_failure {
        cx.emit(|_| EventKind::Dropped { what: "alerts", count: 1 });
    }
    pass_on(state, cx, &attempt, outcome == Outcome::Success);
}

/// Moves the watermark, counts the run in its backfill, and tells the followers.
fn pass_on(state: &mut JobState, cx: &mut Context, attempt: &Attempt, has_succeeded: bool) {
    let (&Attempt { run, due, last_success_due, .. }, role) = (attempt, attempt.details.role);
    let mut update = LeaderUpdate::default();
    let previous = state.watermark.at(cx.now);
    // A window that starts beyond the watermark, which was set back meanwhile, would leave a gap.
    let moves = matches!(role, Role::Usual | Role::Older)
        && last_success_due <= previous
        && previous < Some(due);
    let backfill = attempt.details.backfill.and_then(|id| state.backfill_mut(id));
    let repaired = match backfill {
        Some(Backfill { progress, source, runs_followers, .. }) => {
            *if has_succeeded { &mut progress.succeeded } else { &mut progress.failed } += 1;
            runs_followers.then(|| (progress.id, source.clone()))
        }
        None => {
            let is_repair =
                attempt.cause == Cause::Rerun && !matches!(role, Role::Custom | Role::Unbounded);
            is_repair.then(|| (run, attempt.job.name().to_owned()))
        }
    };
    // Followers hear of two more successes. One that is triggered by hand may do the same instant
    // again, and overlapping runs can end out of order.
    let is_usual = role == Role::Usual && attempt.cause != Cause::Rerun;
    let repeats = previous == Some(due);
    let is_overtaken = previous > Some(due) && attempt.job.settings().overlap.runs_at_once() > 1;
    if has_succeeded && (moves || (is_usual && (repeats || is_overtaken))) {
        state.watermark.raise(due, cx.now);
        update.success = Some(Success::new(due, previous.min(Some(due)), Some(run)));
    } else if has_succeeded {
        update.repair =
            repaired.map(|(id, source)| Repair { id, source, window: (last_success_due, due) });
    }
    update.progress = state.progress(cx.now);
    cx.outputs.push(Output::ToFollowers(Box::new(update)));
}
