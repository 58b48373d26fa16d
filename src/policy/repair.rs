//! Doing past instants again: reruns, and turning backfills into runs.

use super::admission::accept;
use super::backfill::{Backfill, InstantRange};
use super::command::{Context, Output, Rerun};
use super::followers::chain_to;
use super::state::{JobState, Run, Upcoming};
use super::upstream::{LeaderUpdate, Progress, Repair};
use super::{chain, ending};
use crate::job::{Cause, Job, Role, RunDetails, RunId, SkipReason};
use crate::schedule::Time;

/// So many backfills that are over are kept, for whoever waits for one.
const KEPT_WHEN_OVER: usize = 4;

pub fn rerun(state: &mut JobState, cx: &mut Context, rerun: Rerun) -> RunId {
    let Rerun { run, window: (after, due), details } = rerun;
    let is_older = state.health.latest_due > Some(due) || state.live_runs().any(|it| it.due > due);
    let role = match details.role {
        Role::Usual | Role::Older if is_older => Role::Older,
        Role::Older => Role::Usual,
        role => role,
    };
    let details = RunDetails { rerun_of: Some(run), backfill: None, role, ..details };
    accept(state, cx, Upcoming { due, release: cx.now }, Cause::Rerun, details, after)
}

/// A leader has done an instant again, and so the follower is to.
pub fn follow(state: &mut JobState, leader: &str, repair: &Repair) {
    if state.backfill_mut(repair.id).is_none() {
        add(state, repair.id, Backfill::new(&repair.source, 1, true));
    }
    for backfill in state.backfills.iter_mut().filter(|it| it.progress.id == repair.id) {
        backfill.hear(leader, repair.window);
        if backfill.is_cancelled {
            backfill.cancel(going(&state.runs, backfill));
        }
    }
}

pub fn add(state: &mut JobState, id: RunId, mut backfill: Backfill) {
    backfill.progress.id = id;
    let over = state.backfills.iter().filter(|it| it.progress.is_over()).count();
    let excess = over.saturating_sub(KEPT_WHEN_OVER - 1);
    state.backfills.extract_if(.., |it| it.progress.is_over()).take(excess).for_each(drop);
    state.backfills.push(backfill);
}

/// The backfill whose next instant may become a run: nothing live waits, and there is room.
pub fn next_backfill(state: &JobState, job: &Job, now: Time) -> Option<usize> {
    // An operator's own request runs while the job is paused, as a trigger does.
    let may_run =
        |it: &Backfill| !it.ranges.is_empty() && (it.done_by.is_empty() || !state.is_paused(now));
    let at = state.backfills.iter().position(may_run)?;
    let own = state.runs.iter().filter(|run| run.cause == Cause::Backfill).count();
    let has_room =
        own == state.runs.len() || state.runs.len() < job.settings().overlap.runs_at_once();
    (own < state.backfills[at].parallel as usize && has_room).then_some(at)
}

pub fn start_backfill_runs(state: &mut JobState, cx: &mut Context) {
    while let Some(at) = next_backfill(state, cx.job, cx.now) {
        let Some(InstantRange { after, last: due, .. }) = state.backfills[at].take(cx.job.set())
        else {
            return;
        };
        if leaders_have_done(state, cx, &state.backfills[at], due) {
            let backfill = Some(state.backfills[at].progress.id);
            let details = RunDetails { backfill, role: Role::Backfill, ..RunDetails::default() };
            accept(state, cx, Upcoming { due, release: cx.now }, Cause::Backfill, details, after);
        } else {
            // It comes back if the last of its leaders does it.
            state.backfills[at].progress.total -= 1;
        }
        let going = going(&state.runs, &state.backfills[at]);
        state.backfills[at].recount(going);
    }
}

/// A leader that the backfill passes through must have done the instant again. Any other must have
/// got that far.
fn leaders_have_done(state: &JobState, cx: &mut Context, backfill: &Backfill, due: Time) -> bool {
    let (jobs, leaders) = (cx.job.set(), cx.job.schedule().leaders());
    let others = Vec::from_iter(leaders.iter().filter(|it| !backfill.is_done_by(it, due)).cloned());
    let is_on_the_way =
        |leader: &String| chain_to(jobs, leader).any(|job| jobs.name(job) == backfill.source);
    let has_got_there = |leader: &Progress| leader.watermark >= Some(due);
    !others.iter().any(is_on_the_way)
        && chain::look_up(&state.upstream, cx, &others).iter().all(has_got_there)
}

/// Ends the backfills that `is_meant` picks, with their runs, and has the followers do the same.
pub fn cancel_backfills(state: &mut JobState, cx: &mut Context, is_meant: impl Fn(RunId) -> bool) {
    let mut cancelled = Vec::new();
    for backfill in
        state.backfills.iter_mut().filter(|it| !it.is_cancelled && is_meant(it.progress.id))
    {
        backfill.cancel(going(&state.runs, backfill));
        cancelled.push(backfill.progress.id);
    }
    let is_part = |run: &&Run| run.details.backfill.is_some_and(|id| cancelled.contains(&id));
    for run in Vec::from_iter(state.runs.iter().filter(is_part).map(|run| run.id)) {
        ending::end_early(state, cx, run, SkipReason::Cancelled);
    }
    if !cancelled.is_empty() {
        let update =
            LeaderUpdate { progress: state.progress(cx.now), cancelled, ..LeaderUpdate::default() };
        cx.outputs.push(Output::ToFollowers(Box::new(update)));
    }
}

/// The job can no longer run, so what is left of its backfills counts as failed.
pub fn give_up_backfills(state: &mut JobState) {
    for backfill in state.backfills.iter_mut().filter(|it| !it.ranges.is_empty()) {
        backfill.cancel(going(&state.runs, backfill));
    }
}

fn going(runs: &[Run], backfill: &Backfill) -> u64 {
    runs.iter().filter(|run| run.details.backfill == Some(backfill.progress.id)).count() as u64
}
