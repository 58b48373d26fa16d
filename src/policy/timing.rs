//! Following a job's schedule: which instant is next, and what becomes of those that have passed.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use super::admission::{accept, admit};
use super::catch_up::{Backlog, Replay, TICK};
use super::command::Context;
use super::state::{JobState, Phase, Upcoming};
use super::{chain, jitter};
use crate::event::EventKind;
use crate::job::{Attempt, CatchUp, Cause, MissReason, RunDetails};
use crate::schedule::{Calendar, Schedule, Span, Time};

/// The latest passed instant still runs if it is less late than this.
pub const LATE_LIMIT: Duration = Duration::from_secs(60);
/// The same for a fixed-time job after a stall: a nightly job is still wanted a little late.
const FIXED_TIME_LATE_LIMIT: Duration = Duration::from_secs(3 * 3600);
/// A smaller backward step of the clock is simply waited out.
const SMALLEST_STEP: Duration = Duration::from_secs(1);

/// Admits, replays or reports every instant that has come.
pub fn pass_instants(state: &mut JobState, cx: &mut Context) {
    let due = state.next.filter(|next| next.release <= cx.now);
    match (cx.job.schedule(), due) {
        (Schedule::Calendar(calendar), _) => {
            if let Some(next) = due {
                let was_down = next.release < cx.watching_since;
                let reason = if was_down { MissReason::Downtime } else { MissReason::Stall };
                pass_calendar(state, cx, calendar, reason);
            }
            replay_next(state, cx);
        }
        (&Schedule::FixedRate { period, .. }, Some(next)) => pass_rate(state, cx, next, period),
        (_, Some(next)) => {
            state.next = None;
            _ = admit(state, cx, next, Cause::Schedule, RunDetails::default());
        }
        (_, None) => {}
    }
}

pub fn pass_calendar(
    state: &mut JobState,
    cx: &mut Context,
    calendar: &Calendar,
    reason: MissReason,
) {
    let Some((after, latest)) = move_cursor(state, cx, calendar, cx.now) else { return };
    let is_indulged = reason == MissReason::Stall && calendar.is_fixed_time();
    let runs_late =
        cx.now < latest.release + if is_indulged { FIXED_TIME_LATE_LIMIT } else { LATE_LIMIT };
    let through = if runs_late { latest.due - TICK } else { latest.due };
    if after < through {
        let is_replayed = match cx.job.settings().catch_up {
            CatchUp::None => false,
            CatchUp::Latest { .. } => !runs_late,
            CatchUp::All { .. } => true,
        };
        let passed = Backlog::new(after, through, reason);
        match state.backlog.as_deref() {
            Some(&Backlog { after, .. }) => {
                state.backlog = Some(Backlog { after, ..passed }.summarised(cx.job))
            }
            None if is_replayed => state.backlog = Some(passed.summarised(cx.job)),
            None => miss_all(state, cx, passed, None),
        }
    }
    match state.backlog.as_deref() {
        _ if !runs_late => {}
        Some(&backlog) => {
            state.backlog = Some(Backlog { through: latest.due, ..backlog }.summarised(cx.job))
        }
        None => _ = admit(state, cx, latest, Cause::Schedule, RunDetails::default()),
    }
}

/// Reports the instants up to `time` as missed, since they may have run without a record.
pub fn pass_uncertain(state: &mut JobState, cx: &mut Context, time: Time, unsaved: Option<Time>) {
    let Some(calendar) = cx.job.schedule().calendar() else { return };
    let reason = uncertainty(cx);
    let backlog = state.backlog.as_ref().map(|backlog| backlog.after);
    drop_backlog(state, cx, Some(reason));
    let passed = move_cursor(state, cx, calendar, time.min(cx.now));
    if let Some((after, latest)) = passed {
        miss_all(state, cx, Backlog::new(after, latest.due, reason), None);
    }
    // Those that may have run count as served, so that a clock step cannot bring them back either.
    // After a mere crash that is only the first few: the rest may be years of a clock that is ahead.
    let after = backlog.or(passed.map(|(after, _)| after)).filter(|_| cx.never_repeats());
    if let Some((after, cursor)) = after.zip(state.cursor) {
        let last = cursor.min(unsaved.unwrap_or(after).max(after + LATE_LIMIT));
        [after + TICK, last].into_iter().for_each(|time| state.served.add(time));
        if last < cursor {
            state.served.note_gap();
        }
    }
}

/// Why instants are missed of which nobody knows what became.
fn uncertainty(cx: &Context) -> MissReason {
    if cx.job.is_replayable() { MissReason::Unclaimed } else { MissReason::Downtime }
}

/// An attempt started though its run was never saved. What made it due must not do so again.
pub fn note_unsaved(state: &mut JobState, cx: &mut Context, attempt: &Attempt) {
    let (due, is_same) = (attempt.due, state.schedule == Some(cx.job.fingerprint()));
    match (attempt.cause, cx.job.schedule().calendar(), state.cursor) {
        (Cause::After, ..) => chain::note_served(&mut state.upstream, cx, due),
        (Cause::Schedule | Cause::CatchUp, Some(calendar), Some(cursor)) if is_same => {
            if cursor < due {
                let reason = uncertainty(cx);
                drop_backlog(state, cx, Some(reason));
                miss_all(state, cx, Backlog::new(cursor, due - TICK, reason), None);
                state.cursor = Some(due);
            } else if let Some(backlog) = state.backlog.take_if(|backlog| backlog.after < due) {
                miss_all(state, cx, Backlog { through: due - TICK, ..*backlog }, None);
                state.backlog = Some(Backlog { after: due, ..*backlog }.summarised(cx.job));
            }
            if cx.never_repeats() {
                state.served.add(due);
            }
            plan_calendar(state, cx, calendar);
        }
        _ => {}
    }
}

/// Moves the cursor to the latest instant that may start by `time`. Returns that instant, and a time
/// just before the first that the cursor passed.
fn move_cursor(
    state: &mut JobState,
    cx: &mut Context,
    calendar: &Calendar,
    time: Time,
) -> Option<(Time, Upcoming)> {
    // A clock that was set back has caught up with instants that are long accounted for.
    if let Some(reach) = state.served.reach(time).filter(|&reach| Some(reach) > state.cursor) {
        drop_backlog(state, cx, None);
        state.cursor = Some(reach.min(time));
        plan_calendar(state, cx, calendar);
    }
    let first = state.next.filter(|next| next.release <= time)?;
    let (after, second) = (first.due - TICK, state.served.next_after(calendar, first.due));
    let latest_by = |through| calendar.between(after, through, 1).map(|span| span.last);
    if second.is_none_or(|second| second > time) {
        (state.cursor, state.next) = (Some(first.due), second.map(|due| upcoming(cx, due)));
        return Some((after, first));
    }
    let mut latest = upcoming(cx, latest_by(time)?);
    if latest.release > time {
        latest = upcoming(cx, latest_by(latest.due - TICK)?);
    }
    state.cursor = Some(latest.due);
    plan_calendar(state, cx, calendar);
    Some((after, if latest.due == first.due { first } else { latest }))
}

/// Takes the next instant of an idle job's backlog, missing those that `catch_up` rules out.
fn replay_next(state: &mut JobState, cx: &mut Context) {
    let is_idle = state.live_runs().next().is_none();
    let Some(backlog) = state.backlog.take_if(|_| is_idle) else { return };
    if state.is_paused(cx.now) {
        return miss_all(state, cx, *backlog, Some(MissReason::Paused));
    }
    let Replay { missed, next, rest } = backlog.replay(cx.job, cx.now);
    miss_all(state, cx, missed, None);
    state.backlog = rest.map(|rest| rest.summarised(cx.job));
    if let Some((due, cause)) = next {
        accept(state, cx, Upcoming { due, release: cx.now }, cause, RunDetails::default(), None);
    }
}

fn pass_rate(state: &mut JobState, cx: &mut Context, first: Upcoming, period: Duration) {
    let due = |periods: u64| {
        first.due + Duration::from_nanos(periods.saturating_mul(period.as_nanos() as u64))
    };
    let instant = |periods| if periods == 0 { first } else { upcoming(cx, due(periods)) };
    let mut passed =
        ((cx.now - first.due).to_std().unwrap_or_default().as_nanos() / period.as_nanos()) as u64;
    passed -= u64::from(passed > 0 && instant(passed).release > cx.now);
    let latest = instant(passed);
    state.next = Some(instant(passed + 1));
    let latest_runs = cx.now < latest.release + LATE_LIMIT;
    let count = passed + u64::from(!latest_runs);
    if count > 0 {
        let span = Span { first: first.due, last: due(count - 1), count, at_least: false };
        miss(state, cx, span, MissReason::Stall);
    }
    if latest_runs {
        _ = admit(state, cx, latest, Cause::Schedule, RunDetails::default());
    }
}

/// Finds the instant that follows the cursor.
///
/// One that is already planned keeps its jitter: drawing it again after a reload could give an
/// earlier time, and make a run that is on time look missed.
pub fn plan_calendar(state: &mut JobState, cx: &Context, calendar: &Calendar) {
    let due = state.served.next_after(calendar, *state.cursor.get_or_insert(cx.now));
    if due != state.next.map(|next| next.due) {
        state.next = due.map(|due| upcoming(cx, due));
    }
}

/// Plans an instant of a schedule that counts elapsed time.
pub fn plan_at(state: &mut JobState, cx: &Context, time: Time) {
    let due = time.trunc_subsecs(3);
    state.next = Some(Upcoming { due, release: time + jitter::delay(cx.job, cx.jitter_seed, due) });
}

/// If the cursor is ahead of the clock, the schedule goes on from the present.
pub fn follow_clock_back(state: &mut JobState, cx: &Context) {
    if let Some(calendar) = cx.job.schedule().calendar()
        && state.cursor > Some(cx.now + SMALLEST_STEP)
    {
        // What the backlog holds comes due again, now or when the clock gets there.
        state.cursor = Some(state.backlog.take().map_or(cx.now, |it| it.after.min(cx.now)));
        state.served.note_gap();
        plan_calendar(state, cx, calendar);
    }
}

/// Times that stand for an elapsed duration move with the wall clock, so that the duration holds.
pub fn shift_elapsed(state: &mut JobState, cx: &Context, step: TimeDelta) {
    if let Some(next) = state.next.as_mut().filter(|_| cx.job.schedule().calendar().is_none()) {
        *next = Upcoming { due: (next.due + step).trunc_subsecs(3), release: next.release + step };
    }
    state.attended = state.attended.map(|time| time + step);
    for run in &mut state.runs {
        run.release += step;
        if let Phase::Ready { since, .. } = &mut run.phase {
            *since += step;
        }
    }
}

/// Reports all that is left of the backlog as missed, for a new reason or its own.
pub fn drop_backlog(state: &mut JobState, cx: &mut Context, reason: Option<MissReason>) {
    if let Some(backlog) = state.backlog.take() {
        miss_all(state, cx, *backlog, reason);
    }
}

fn miss_all(state: &mut JobState, cx: &mut Context, backlog: Backlog, reason: Option<MissReason>) {
    for (span, reason) in backlog.misses(cx.job, reason).into_iter().flatten() {
        miss(state, cx, span, reason);
    }
}

pub fn miss(state: &mut JobState, cx: &mut Context, span: Span, reason: MissReason) {
    let Span { first, last, count, at_least } = span;
    state.served.note_gap();
    cx.emit(|job| EventKind::Missed { job, reason, count, at_least, first, last });
}

fn upcoming(cx: &Context, due: Time) -> Upcoming {
    Upcoming::new(cx.job, cx.jitter_seed, due)
}
