//! Whether a due instant becomes a run, and when that run may ask for a worker.

use std::sync::Arc;

use super::command::{Context, Output};
use super::ending;
use super::state::{JobState, Phase, Run, Upcoming};
use crate::event::EventKind;
use crate::job::{Cause, Overlap, RunDetails, RunId, SkipReason};
use crate::schedule::Time;

/// Applies the pause and `overlap`. A refusal is reported as a skip.
pub fn admit(
    state: &mut JobState,
    cx: &mut Context,
    instant: Upcoming,
    cause: Cause,
    details: RunDetails,
) -> Result<RunId, SkipReason> {
    let (overlap, unfinished) = (cx.job.settings().overlap, state.live_runs().count());
    let is_held_up = is_held_up(state, instant);
    let refusal = match overlap {
        _ if cause != Cause::Trigger && state.is_paused(cx.now) => Some(SkipReason::Paused),
        _ if unfinished == 0 || is_held_up => None,
        Overlap::Skip => Some(SkipReason::Overlap),
        // One of them is going, and the rest are the queue.
        Overlap::Queue { max_queued } if unfinished > max_queued as usize => {
            Some(SkipReason::MaxQueued)
        }
        Overlap::Allow { max_instances } if unfinished >= max_instances as usize => {
            Some(SkipReason::MaxInstances)
        }
        Overlap::Queue { .. } | Overlap::Allow { .. } | Overlap::Replace => None,
    };
    if let Some(reason) = refusal {
        note_served(state, cx, instant, cause);
        cx.emit(|job| EventKind::Skipped { job, due: instant.due, reason, run: None });
        return Err(reason);
    }
    if overlap == Overlap::Replace {
        let earlier = state.live_runs().filter(|run| run.cause != Cause::CatchUp);
        for id in Vec::from_iter(earlier.map(|run| run.id)) {
            ending::end_early(state, cx, id, SkipReason::Replaced);
        }
    }
    let id = accept(state, cx, instant, cause, details, None);
    state.runs.last_mut().into_iter().for_each(|run| run.was_held_up = is_held_up);
    Ok(id)
}

/// Whether it is only a repair's fault that the instant finds the job busy. A job whose runs take
/// longer than its period would have skipped the instant anyway.
fn is_held_up(state: &JobState, instant: Upcoming) -> bool {
    let is_in_time =
        |last: &Run| state.usage.mean_duration().is_none_or(|it| last.due + it < instant.due);
    state.runs.first().is_some_and(|first| first.cause.is_repair() || first.was_held_up)
        && state.live_runs().next_back().is_none_or(is_in_time)
        && state.live_runs().count() < Overlap::DEFAULT_MAX_QUEUED as usize
}

/// Makes a run of the instant, whatever else is going.
pub fn accept(
    state: &mut JobState,
    cx: &mut Context,
    instant: Upcoming,
    cause: Cause,
    mut details: RunDetails,
    last_success_due: Option<Time>,
) -> RunId {
    note_served(state, cx, instant, cause);
    for (name, default) in &cx.job.settings().params {
        details.params.entry(name.clone()).or_insert_with(|| default.clone());
    }
    let needs_claim = (is_scheduled(cause) && cx.job.is_replayable()) || cause.is_repair();
    let run = Run {
        id: (cx.new_run_id)(),
        due: instant.due,
        cause,
        attempt: 1,
        release: instant.release,
        last_success_due,
        pool: cx.job.pool().map(str::to_owned),
        phase: Phase::Queued,
        previous: None,
        has_alerts: cx.job.settings().alerts.is_some(),
        was_held_up: false,
        details: Arc::new(details),
    };
    let (id, at) = (run.id, state.runs.len());
    cx.outputs.push(Output::Accepted(run.attempt_at(cx.job)));
    // Most jobs never have a second run, and a hundred thousand of them may have this one.
    state.runs.reserve_exact(usize::from(at == 0));
    state.runs.push(run);
    if at < state.runs_at_once(cx.job) {
        make_ready(&mut state.runs[at], cx, needs_claim);
    }
    id
}

/// Lets those queued runs ask for a worker whose turn and time have come.
pub fn release_queued(state: &mut JobState, cx: &mut Context) {
    let at_once = state.runs_at_once(cx.job);
    for (position, run) in state.runs.iter_mut().enumerate() {
        if run.holder().is_none() && run.pool.as_deref() != cx.job.pool() {
            run.pool = cx.job.pool().map(str::to_owned);
        }
        match run.phase {
            // The saved state says that it is owed, so after a crash it would start once more.
            Phase::Queued if position < at_once && run.release <= cx.now => {
                make_ready(run, cx, true)
            }
            // A reload has made `overlap` stricter.
            Phase::Ready { .. } if position >= at_once => {
                run.phase = Phase::Queued;
                cx.outputs.push(Output::Withdrawn(run.id));
            }
            _ => {}
        }
    }
}

pub fn report_delays(state: &mut JobState, cx: &mut Context) {
    for run in &mut state.runs {
        if run.delay_report_time().is_some_and(|time| time <= cx.now)
            && let Phase::Ready { is_delayed, .. } = &mut run.phase
        {
            *is_delayed = true;
            cx.outputs.push(Output::Delayed(run.attempt_at(cx.job)));
        }
    }
}

fn make_ready(run: &mut Run, cx: &mut Context, needs_claim: bool) {
    run.phase = Phase::Ready { since: cx.now, is_delayed: false };
    cx.outputs.push(Output::Ready { run: run.id, needs_claim });
}

fn is_scheduled(cause: Cause) -> bool {
    matches!(cause, Cause::Schedule | Cause::CatchUp)
}

fn note_served(state: &mut JobState, cx: &Context, instant: Upcoming, cause: Cause) {
    if is_scheduled(cause) && cx.job.schedule().calendar().is_some() && cx.never_repeats() {
        state.served.add(instant.due);
    }
}
