//! What an operator's requests do to a job.

use std::collections::BTreeMap;

use chrono::SubsecRound;

use super::command::{Action, Context, Output, Reply};
use super::state::{JobState, Pause, Upcoming};
use super::upstream::LeaderUpdate;
use super::{admission, chain, ending, repair};
use crate::event::EventKind;
use crate::job::{Cause, Role, RunDetails, SkipReason};
use crate::schedule::Time;

pub fn act(state: &mut JobState, cx: &mut Context, action: Action) -> Reply {
    let starts_runs = matches!(action, Action::Trigger(_) | Action::Rerun(_) | Action::Backfill(_));
    match action {
        _ if starts_runs && !cx.is_open => Reply::ShuttingDown,
        _ if starts_runs && !cx.job.settings().enabled => Reply::Disabled,
        Action::Trigger(params) => run_now(state, cx, Cause::Trigger, params),
        Action::Rerun(rerun) => {
            Reply::Triggered { due: rerun.window.1, run: repair::rerun(state, cx, rerun) }
        }
        Action::Backfill(backfill) => {
            let id = (cx.new_run_id)();
            repair::add(state, id, backfill);
            act(state, cx, Action::ShowBackfill(id))
        }
        Action::ShowBackfill(id) => Reply::Backfill(state.backfill_mut(id).map(|it| it.progress)),
        Action::Watermark(time) => {
            if let Some(time) = time {
                state.watermark.set(time);
                let update =
                    LeaderUpdate { progress: state.progress(cx.now), ..LeaderUpdate::default() };
                cx.outputs.push(Output::ToFollowers(Box::new(update)));
            }
            Reply::Watermark(state.watermark.at(cx.now))
        }
        Action::Cancel => {
            chain::drop_owed(&mut state.upstream, cx, 0, SkipReason::Cancelled);
            let runs = Vec::from_iter(state.runs.iter().map(|run| run.id));
            repair::cancel_backfills(state, cx, |_| true);
            runs.iter().for_each(|&run| ending::end_early(state, cx, run, SkipReason::Cancelled));
            // The operator vouches that a lost run is over, which `overlap = "replace"` cannot.
            ending::free_lost_slots(state, cx, Time::MAX_UTC);
            Reply::Cancelled(runs)
        }
        Action::Pause(duration) => {
            let until = duration.map(|duration| cx.now.trunc_subsecs(3) + duration);
            state.pause = Some(Pause { until });
            cx.emit(|job| EventKind::Paused { job, until });
            Reply::Paused { until }
        }
        Action::Resume => Reply::Resumed { was_paused: resume(state, cx) },
    }
}

/// Returns whether the job was paused.
pub fn resume(state: &mut JobState, cx: &mut Context) -> bool {
    let was_paused = state.pause.take().is_some();
    if was_paused {
        cx.emit(|job| EventKind::Resumed { job });
    }
    was_paused
}

/// For a follower, "now" is as far as its leaders have got.
pub fn run_now(
    state: &mut JobState,
    cx: &mut Context,
    cause: Cause,
    params: BTreeMap<String, String>,
) -> Reply {
    let declared = &cx.job.settings().params;
    if let Some(name) = params.keys().find(|name| !declared.contains_key(*name)) {
        return Reply::UnknownParam {
            name: name.clone(),
            known: declared.keys().cloned().collect(),
        };
    }
    let is_follower = !cx.job.schedule().leaders().is_empty();
    let leaders_due = is_follower.then(|| chain::due(&state.upstream, cx)).flatten();
    let role = match leaders_due {
        _ if params.iter().any(|(name, value)| declared.get(name) != Some(value)) => Role::Custom,
        None if is_follower => Role::Unbounded,
        _ => Role::Usual,
    };
    let due = leaders_due.unwrap_or(cx.now.trunc_subsecs(3));
    let (instant, details) =
        (Upcoming { due, release: cx.now }, RunDetails { params, role, ..RunDetails::default() });
    match admission::admit(state, cx, instant, cause, details) {
        Ok(run) => {
            if is_follower && role == Role::Usual {
                chain::note_served(&mut state.upstream, cx, due);
            }
            Reply::Triggered { run, due }
        }
        Err(reason) => Reply::Skipped(reason),
    }
}
