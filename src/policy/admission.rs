//! Whether a due instant becomes a run, and when that run may ask for a worker.

use super::command::{Context, Output};
use super::ending;
use super::state::{JobState, Phase, Run, Upcoming};
use crate::event::EventKind;
use crate::job::{Cause, Overlap, RunId, SkipReason};

/// Applies the pause and `overlap`. A refusal is reported as a skip.
pub fn admit(
    state: &mut JobState,
    cx: &mut Context,
    instant: Upcoming,
    cause: Cause,
) -> Result<RunId, SkipReason> {
    let (overlap, unfinished) = (cx.job.settings().overlap, state.runs.len());
    let refusal = match overlap {
        _ if cause != Cause::Trigger && state.is_paused(cx.now) => Some(SkipReason::Paused),
        _ if unfinished == 0 => None,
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
        let earlier = state.runs.iter().filter(|run| run.cause != Cause::CatchUp);
        for id in Vec::from_iter(earlier.map(|run| run.id)) {
            ending::end_early(state, cx, id, SkipReason::Replaced);
        }
    }
    Ok(accept(state, cx, instant, cause))
}

/// Makes a run of the instant, whatever else is going.
pub fn accept(state: &mut JobState, cx: &mut Context, instant: Upcoming, cause: Cause) -> RunId {
    note_served(state, cx, instant, cause);
    let (id, Upcoming { due, release }) = ((cx.new_run_id)(), instant);
    let (last_success_due, phase, previous) = (None, Phase::Queued, None);
    let (pool, has_alerts) = (cx.job.pool().map(str::to_owned), cx.job.settings().alerts.is_some());
    let mut run = Run {
        id,
        due,
        cause,
        attempt: 1,
        release,
        last_success_due,
        pool,
        phase,
        previous,
        has_alerts,
    };
    cx.outputs.push(Output::Accepted(run.attempt_at(cx.job)));
    if state.runs.len() < cx.job.settings().overlap.runs_at_once() {
        make_ready(&mut run, cx, is_scheduled(cause) && cx.job.is_replayable());
    }
    // Most jobs never have a second run, and a hundred thousand of them may have this one.
    state.runs.reserve_exact(usize::from(state.runs.is_empty()));
    state.runs.push(run);
    id
}

/// Lets those queued runs ask for a worker whose turn and time have come.
pub fn release_queued(state: &mut JobState, cx: &mut Context) {
    let at_once = cx.job.settings().overlap.runs_at_once();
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
