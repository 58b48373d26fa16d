//! Bringing a job's state into line with the file: the job is new, changed, disabled, gone or back.

use std::time::Duration;

use chrono::SubsecRound;

use super::admission::admit;
use super::catch_up::TICK;
use super::command::{Context, Presence};
use super::state::{JobState, Upcoming};
use super::{chain, ending, repair, timing};
use crate::event::EventKind;
use crate::job::{Cause, MissReason, RunDetails, SkipReason};
use crate::schedule::{Schedule, Span};

/// For this long, a job that has left the file keeps its pause and its place in its schedule.
pub const ABSENCE_LIMIT: Duration = Duration::from_secs(3600);

pub fn follow(state: &mut JobState, cx: &mut Context) {
    if state.absent_since.take_if(|since| *since + ABSENCE_LIMIT <= cx.now).is_some() {
        leave_schedule(state, cx);
        state.pause = None;
    }
    match cx.presence {
        Presence::Enabled => return follow_schedule(state, cx),
        Presence::Elsewhere | Presence::HeldOut => return,
        Presence::Disabled => {
            state.absent_since = None;
            leave_schedule(state, cx);
        }
        Presence::Removed if state.schedule.is_some() || state.pause.is_some() => {
            // A backlog has no gaps, so with one the instant waits for the job's return too.
            state.absent_since.get_or_insert(cx.now);
            if state.backlog.is_none() {
                skip_pending(state, cx, timing::LATE_LIMIT);
            }
            state.next = None;
        }
        Presence::Removed | Presence::Orphaned => {}
    }
    if cx.presence != Presence::Orphaned {
        repair::give_up_backfills(state);
    }
    if state.schedule.is_none() {
        forget_leaders(state, cx);
    }
    ending::drop_waiting(state, cx, SkipReason::Removed);
}

fn follow_schedule(state: &mut JobState, cx: &mut Context) {
    let (fingerprint, calendar) = (cx.job.fingerprint(), cx.job.schedule().calendar());
    let was_absent = state.absent_since.take().is_some();
    if state.schedule == Some(fingerprint) {
        match calendar.filter(|_| was_absent) {
            Some(calendar) => {
                timing::plan_calendar(state, cx, calendar);
                timing::pass_calendar(state, cx, calendar, MissReason::Downtime);
            }
            None if was_absent => begin_schedule(state, cx),
            None => {}
        }
        return;
    }
    // An instant may be due and not yet admitted, behind its jitter or behind other jobs' timers.
    let is_kept = |next: &mut Upcoming| {
        let is_pending = next.due <= cx.now && cx.now < next.release + timing::LATE_LIMIT;
        is_pending && calendar.is_some_and(|it| it.next_after(next.due - TICK) == Some(next.due))
    };
    let kept = state.next.take_if(is_kept);
    leave_schedule(state, cx);
    state.schedule = Some(fingerprint);
    match cx.job.schedule() {
        Schedule::After(_) => chain::reconsider(&mut state.upstream, cx.job),
        _ => forget_leaders(state, cx),
    }
    begin_schedule(state, cx);
    if let Some(Upcoming { due, .. }) = kept {
        _ = admit(
            state,
            cx,
            Upcoming { due, release: cx.now },
            Cause::Schedule,
            RunDetails::default(),
        );
    }
}

/// A schedule that is new counts from now.
fn begin_schedule(state: &mut JobState, cx: &Context) {
    match *cx.job.schedule() {
        Schedule::Calendar(ref calendar) => {
            state.cursor = Some(cx.now.trunc_subsecs(3));
            timing::plan_calendar(state, cx, calendar);
        }
        // It is planned when the run that is going has ended.
        Schedule::FixedDelay { .. } if !state.runs.is_empty() => {}
        Schedule::FixedRate { initial_delay, .. } | Schedule::FixedDelay { initial_delay, .. } => {
            timing::plan_at(state, cx, cx.now + initial_delay);
        }
        Schedule::Startup { delay } if cx.watching_since + delay >= cx.now => {
            timing::plan_at(state, cx, cx.watching_since + delay);
        }
        Schedule::Startup { .. } | Schedule::After(_) | Schedule::Manual => {}
    }
}

fn forget_leaders(state: &mut JobState, cx: &mut Context) {
    chain::drop_owed(&mut std::mem::take(&mut state.upstream), cx, 0, SkipReason::Removed);
}

/// Accounts for what the former schedule still owed, which needs no knowledge of that schedule.
fn leave_schedule(state: &mut JobState, cx: &mut Context) {
    if let Some((span, reason)) = state.backlog.take().and_then(|it| Some((it.summary?, it.reason)))
    {
        timing::miss(state, cx, span, reason);
    }
    skip_pending(state, cx, Duration::ZERO);
    if let Some(Upcoming { due, .. }) = state.next.take().filter(|next| next.release <= cx.now) {
        // The schedule left with its nodes, and only the first instant that passed is known.
        let span = Span { first: due, last: due, count: 1, at_least: true };
        timing::miss(state, cx, span, MissReason::Downtime);
    }
    state.served.note_gap();
    (state.schedule, state.cursor) = (None, None);
}

/// Skips an instant that its jitter is delaying, or that is less than `late` past that.
fn skip_pending(state: &mut JobState, cx: &mut Context, late: Duration) {
    let is_pending = |next: &mut Upcoming| next.due <= cx.now && cx.now < next.release + late;
    if let Some(Upcoming { due, .. }) = state.next.take_if(is_pending) {
        state.cursor = state.cursor.map(|cursor| cursor.max(due));
        cx.emit(|job| EventKind::Skipped { job, due, reason: SkipReason::Removed, run: None });
    }
}
