//! Doing past instants again: reruns, and turning backfills into runs.

use super::admission::accept;
use super::backfill::{Backfill, InstantRange};
use super::chain;
use super::command::{Context, Rerun};
use super::state::{JobState, Run, Upcoming};
use super::upstream::Repair;
use crate::job::{Cause, Job, Role, RunDetails, RunId};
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
    state.backfill_mut(repair.id).into_iter().for_each(|it| it.add(repair.window, Some(leader)));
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
    let may_run = |it: &Backfill| {
        it.ranges.first().is_some_and(|it| it.leader.is_none() || !state.is_paused(now))
    };
    let at = state.backfills.iter().position(may_run)?;
    let own = state.runs.iter().filter(|run| run.cause == Cause::Backfill).count();
    let has_room =
        own == state.runs.len() || state.runs.len() < job.settings().overlap.runs_at_once();
    (own < state.backfills[at].parallel as usize && has_room).then_some(at)
}

pub fn start_backfill_runs(state: &mut JobState, cx: &mut Context) {
    while let Some(at) = next_backfill(state, cx.job, cx.now) {
        let Some(InstantRange { leader, after, last: due, .. }) =
            state.backfills[at].take(cx.job.set())
        else {
            return;
        };
        let others = cx
            .job
            .schedule()
            .leaders()
            .iter()
            .filter(|it| leader.as_ref().is_some_and(|own| own != *it));
        let others = chain::look_up(&state.upstream, cx, &Vec::from_iter(others.cloned()));
        if others.iter().all(|other| other.watermark >= Some(due)) {
            let backfill = Some(state.backfills[at].progress.id);
            let details = RunDetails { backfill, role: Role::Backfill, ..RunDetails::default() };
            accept(state, cx, Upcoming { due, release: cx.now }, Cause::Backfill, details, after);
        } else {
            state.backfills[at].progress.total -= 1;
        }
        let going = going(&state.runs, &state.backfills[at]);
        state.backfills[at].recount(going);
    }
}

/// Returns the ids of the backfills that still had instants to run.
pub fn cancel_backfills(state: &mut JobState) -> Vec<RunId> {
    let cancel = |backfill: &mut Backfill| {
        backfill.cancel(going(&state.runs, backfill));
        backfill.progress.id
    };
    state.backfills.iter_mut().filter(|it| !it.ranges.is_empty()).map(cancel).collect()
}

fn going(runs: &[Run], backfill: &Backfill) -> u64 {
    runs.iter().filter(|run| run.details.backfill == Some(backfill.progress.id)).count() as u64
}
