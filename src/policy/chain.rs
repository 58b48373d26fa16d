//! Jobs that run `after` others: when a follower starts, and for which instant.

use super::admission::admit;
use super::command::{Context, Presence};
use super::ending;
use super::rounds::round_in_progress;
use super::state::{JobState, Upcoming};
use super::upstream::{LeaderUpdate, Progress, Success, Upstream, Wait, WaitReason};
use crate::event::EventKind;
use crate::job::{Cause, Job, Overlap, RunDetails, SkipReason};
use crate::schedule::{Time, stable_hash};

/// How many instants are kept that not every leader has reached: by a follower that serves each of
/// them, and by one that serves the newest.
const KEPT_FOR_A_QUEUE: usize = 1000;
const KEPT: usize = 16;

pub fn hear(upstream: &mut Upstream, cx: &Context, leader: &str, update: &LeaderUpdate) {
    let (mut progress, mut success) = (update.progress, update.success.clone());
    if update.is_remote {
        let known = upstream.remote.get(leader).map(|known| known.watermark);
        let is_new = known.map_or(success.is_some(), |known| known < progress.watermark);
        if cx.is_cluster && !is_new {
            // Every host reports its own success for the same instant, and the first counts.
            return;
        }
        let run = success.and_then(|success| success.runs.first().copied());
        success =
            progress.watermark.filter(|_| is_new).map(|it| Success::new(it, known.flatten(), run));
        // Nothing would tell of the end of that work.
        progress.working_on = None;
        upstream.remote.insert(leader.to_owned(), progress);
    }
    let is_queue = matches!(cx.job.settings().overlap, Overlap::Queue { .. });
    let limit =
        if is_queue || cx.presence == Presence::Elsewhere { KEPT_FOR_A_QUEUE } else { KEPT };
    if let Some(mut success) = success {
        // A sole leader's success stands for no other instant, though it overtook an earlier run.
        if cx.job.schedule().leaders().len() == 1 {
            success.previous = Some(success.due);
        }
        upstream.add(success, limit);
    }
    let is_leader = || {
        cx.presence == Presence::Elsewhere
            || cx.job.schedule().leaders().iter().any(|it| it == leader)
    };
    if progress.is_failed && is_leader() {
        upstream.waiting = Some(Wait { leader: leader.to_owned(), reason: WaitReason::Failed });
        upstream.round = None;
    }
}

/// Turns the successes that every leader has reached into rounds that the follower owes.
pub fn collect_rounds(upstream: &mut Upstream, cx: &mut Context) {
    let watched = upstream.waiting.clone();
    let is_held = |it: Wait| it.reason.holds_for(&look_up(upstream, cx, &[it.leader])[0]);
    if watched.is_some_and(is_held) {
        return;
    }
    let was_failed = upstream.is_held_by_a_failure();
    upstream.waiting = None;
    if upstream.successes.is_empty() && !was_failed {
        return;
    }
    let leaders = look_up(upstream, cx, cx.job.schedule().leaders());
    let is_held = |upstream: &mut Upstream, job, reason| wait_for(upstream, job, &leaders, reason);
    while !is_held(upstream, cx.job, WaitReason::Failed)
        && let Some(oldest) = upstream.successes.first().map(|success| success.due)
        && !is_held(upstream, cx.job, WaitReason::Behind(oldest))
        && let Some(due) = earliest_watermark(&leaders)
    {
        let round = *upstream
            .round
            .get_or_insert_with(|| round_in_progress(cx.job, &leaders).unwrap_or(due));
        if is_held(upstream, cx.job, WaitReason::Behind(round))
            || is_held(upstream, cx.job, WaitReason::Working(due))
        {
            return;
        }
        owe_through(upstream, cx, due);
    }
}

/// Starts owed rounds, for as long as `overlap` has room for them.
pub fn start_rounds(state: &mut JobState, cx: &mut Context) {
    while can_start(state, cx.job, cx.now) {
        let leaders = look_up(&state.upstream, cx, cx.job.schedule().leaders());
        if wait_for(&mut state.upstream, cx.job, &leaders, WaitReason::Failed) {
            return;
        }
        if state.upstream.owed.back().map(|round| round.due) > earliest_watermark(&leaders) {
            // A leader's watermark has been set back since.
            reconsider(&mut state.upstream, cx.job);
            return collect_rounds(&mut state.upstream, cx);
        }
        let Some(Success { due, runs, .. }) = state.upstream.owed.pop_front() else { return };
        let details = RunDetails { after: runs, ..RunDetails::default() };
        _ = admit(state, cx, Upcoming { due, release: cx.now }, Cause::After, details);
    }
}

/// A run that is still waiting for its worker when a leader fails goes back to being owed.
pub fn withdraw_if_failed(state: &mut JobState, cx: &mut Context) {
    while state.upstream.is_held_by_a_failure()
        && let Some(run) =
            state.waiting().filter(|run| run.cause == Cause::After && run.attempt == 1).last()
    {
        let (id, round) = (
            run.id,
            Success { runs: run.details.after.clone(), ..Success::new(run.due, None, None) },
        );
        state.upstream.owed.push_front(round);
        ending::end_early(state, cx, id, SkipReason::Merged);
    }
}

pub fn can_start(state: &JobState, job: &Job, now: Time) -> bool {
    let overlap = job.settings().overlap;
    !state.upstream.owed.is_empty()
        && !state.upstream.is_held_by_a_failure()
        && !state.is_paused(now)
        && (overlap == Overlap::Replace || state.live_runs().count() < overlap.runs_at_once())
}

/// The instant up to which every leader has done its work.
pub fn due(upstream: &Upstream, cx: &mut Context) -> Option<Time> {
    earliest_watermark(&look_up(upstream, cx, cx.job.schedule().leaders()))
}

/// A run for `due` has come about in another way, and does all that was owed up to then.
pub fn note_served(upstream: &mut Upstream, cx: &mut Context, due: Time) {
    upstream.take_into(&mut Success::new(due, None, None));
    upstream.owed.retain(|round| round.due != due);
    let later = upstream.owed.iter().filter(|round| round.due > due).count();
    drop_owed(upstream, cx, later, SkipReason::Merged);
    upstream.round = None;
    upstream.waiting.take_if(|wait| wait.reason != WaitReason::Failed);
}

/// Reports all but the newest `kept` of the owed rounds as skipped.
pub fn drop_owed(upstream: &mut Upstream, cx: &mut Context, kept: usize, reason: SkipReason) {
    for Success { due, .. } in upstream.owed.drain(..upstream.owed.len().saturating_sub(kept)) {
        cx.emit(|job| EventKind::Skipped { job, due, reason, run: None });
    }
}

/// The leaders are not those, or not where they were, when the owed rounds were worked out.
pub fn reconsider(upstream: &mut Upstream, job: &Job) {
    for round in std::mem::take(&mut upstream.owed) {
        upstream.add(Success { previous: Some(round.due), ..round }, usize::MAX);
    }
    upstream.remote.retain(|leader, _| job.schedule().leaders().contains(leader));
    (upstream.waiting, upstream.round) = (None, None);
}

pub fn look_up(upstream: &Upstream, cx: &mut Context, leaders: &[String]) -> Vec<Progress> {
    let found = (cx.leaders)(leaders).into_iter().zip(leaders);
    found
        .map(|(it, name)| it.or_else(|| upstream.remote.get(name).copied()).unwrap_or_default())
        .collect()
}

fn earliest_watermark(leaders: &[Progress]) -> Option<Time> {
    leaders.iter().map(|leader| leader.watermark).min()?
}

/// Watches a leader that `reason` holds for, and returns whether there is one.
///
/// The choice is in effect random. In whatever order 10,000 leaders finish, all of them are then
/// looked at only about ten times.
fn wait_for(upstream: &mut Upstream, job: &Job, leaders: &[Progress], reason: WaitReason) -> bool {
    let held_by =
        job.schedule().leaders().iter().zip(leaders).filter(|(_, it)| reason.holds_for(it));
    let Some((leader, _)) = held_by.min_by_key(|(name, _)| stable_hash(&[name.as_bytes()])) else {
        return false;
    };
    upstream.waiting = Some(Wait { leader: leader.clone(), reason });
    upstream.round.take_if(|_| reason == WaitReason::Failed);
    true
}

fn owe_through(upstream: &mut Upstream, cx: &mut Context, due: Time) {
    let (leaders, overlap) = (cx.job.schedule().leaders().len(), cx.job.settings().overlap);
    let (kept, reason) = match overlap {
        Overlap::Queue { max_queued } => (max_queued as usize, SkipReason::MaxQueued),
        _ => (1, SkipReason::Merged),
    };
    let mut rounds: Vec<Success> = Vec::new();
    while upstream.successes.first().is_some_and(|first| first.due <= due) {
        let mut round = upstream.successes.remove(0);
        upstream.take_into(&mut round);
        // An instant of only some of the leaders is no round of its own, unless each is to be served.
        let is_partial =
            |it: &mut Success| reason == SkipReason::Merged && (it.leaders as usize) < leaders;
        if let Some(earlier) = rounds.pop_if(is_partial) {
            let later = std::mem::replace(&mut round.runs, earlier.runs);
            round.add_runs(later);
        }
        rounds.push(round);
    }
    if let Some(last) = rounds.last_mut() {
        last.due = due;
        upstream.take_into(last);
    }
    upstream.owed.extend(rounds);
    upstream.round = None;
    drop_owed(upstream, cx, kept, reason);
}
