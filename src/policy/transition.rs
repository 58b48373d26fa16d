//! The one function that changes a job's state, and the time at which it is next needed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::command::{Command, Context, Output, Presence, StartUp};
use super::state::{Holder, JobState, Phase, Run};
use super::{actions, admission, chain, definition, ending, repair, timing};
use crate::event::EventKind;
use crate::job::{Attempt, Cause, Job, MissReason, SkipReason};
use crate::schedule::{Schedule, Time};

/// Runs that have waited through a longer outage are dropped.
const LONGEST_OUTAGE: Duration = Duration::from_secs(24 * 3600);
/// How often [`JobState::attended`] is brought up to date.
const ATTENDANCE_PERIOD: Duration = Duration::from_secs(3600);

/// Carries out the command, and then all that the time calls for.
pub fn apply(state: &mut JobState, command: Command, cx: &mut Context) {
    let had_runs = state.live_runs().next().is_some();
    let idle_since = if let Command::Ended(end) = &command { end.at.min(cx.now) } else { cx.now };
    state.watermark.forget_future(cx.now);
    if state.attended.is_some_and(|time| time + LONGEST_OUTAGE < cx.watching_since) {
        ending::drop_waiting(state, cx, SkipReason::Expired);
    }
    match command {
        Command::Running(attempt, holder) => return note_running(state, cx, &attempt, *holder),
        Command::StartUp(start_up) => return start(state, cx, start_up),
        Command::Inherit(other) => inherit(state, &other, cx.now),
        Command::ClockStepped(step) => {
            timing::shift_elapsed(state, cx, step);
            // What the step has made due is left to the timers, which keep it in order.
            return reload(state, cx);
        }
        Command::Load => reload(state, cx),
        Command::Tick => {}
        Command::Act(action) => {
            let reply = actions::act(state, cx, action);
            cx.outputs.push(Output::Reply(reply));
        }
        Command::Assign(id, holder) => {
            let watermark = state.watermark.at(cx.now);
            if let Some(run) = state.runs.iter_mut().find(|run| run.id == id) {
                if run.attempt == 1 && !run.cause.is_repair() {
                    // A trigger can get ahead of an instant that is waiting out its jitter, whose
                    // window is then empty rather than backward.
                    run.last_success_due = watermark.map(|mark| mark.min(run.due));
                }
                run.phase = Phase::Assigned(holder);
            }
        }
        Command::Stopping(id, cause) => {
            let run = state.runs.iter_mut().find(|run| run.id == id);
            run.and_then(Run::holder_mut).map(|holder| holder.stop.get_or_insert(cause));
        }
        Command::Requeue(id) => {
            state
                .runs
                .iter_mut()
                .filter(|run| run.id == id)
                .for_each(|it| it.phase = Phase::Queued);
        }
        Command::Declined(attempt) => ending::declined(state, cx, attempt),
        Command::Ended(end) => ending::attempt_ended(state, cx, *end),
        Command::Lose(id, node) => ending::lose(state, cx, id, node),
        Command::Drop(id, reason) => {
            ending::end_early(state, cx, id, reason);
            // Otherwise new instants would wait behind the backlog for as long as the disk is full.
            if reason == SkipReason::Unclaimed {
                timing::drop_backlog(state, cx, Some(MissReason::Unclaimed));
            }
        }
        Command::Announce(mut update) => {
            update.progress = state.progress(cx.now);
            cx.outputs.push(Output::ToFollowers(update));
        }
        Command::Leader(_, _) if matches!(cx.presence, Presence::Disabled | Presence::Removed) => {}
        Command::Leader(leader, update) => {
            chain::hear(&mut state.upstream, cx, &leader, &update);
            update.repair.iter().for_each(|repair| repair::follow(state, &leader, repair));
            repair::cancel_backfills(state, cx, |id| update.cancelled.contains(&id));
            chain::withdraw_if_failed(state, cx);
        }
        Command::HandBack(other) => {
            other
                .watermark
                .at(cx.now)
                .into_iter()
                .for_each(|due| state.watermark.raise(due, cx.now));
            state.pause = other.pause;
        }
    }
    ending::free_lost_slots(state, cx, cx.now);
    definition::follow(state, cx);
    if had_runs {
        plan_delay(state, cx, idle_since);
    }
    advance(state, cx);
}

/// When [`apply`] next has something to do for the job.
pub fn wake_time(state: &JobState, job: &Job, presence: Presence, now: Time) -> Option<Time> {
    let expiries = state.runs.iter().filter_map(Run::slot_expiry);
    let any_presence = expiries.chain(state.absent_since.map(|it| it + definition::ABSENCE_LIMIT));
    if presence != Presence::Enabled {
        return any_presence.min();
    }
    let first = state.runs.iter().take(state.runs_at_once(job));
    let runs = first.filter_map(|run| match run.phase {
        Phase::Queued => Some(run.release),
        _ => run.delay_report_time(),
    });
    let can_replay = state.backlog.is_some() && state.live_runs().next().is_none();
    let can_start =
        chain::can_start(state, job, now) || repair::next_backfill(state, job, now).is_some();
    let times = [
        (can_replay || can_start).then_some(now),
        state.next.map(|next| next.release),
        state.pause.and_then(|pause| pause.until),
        state.health.overdue_at(job.settings(), now),
        state.attended.map(|time| time + ATTENDANCE_PERIOD),
    ];
    times.into_iter().flatten().chain(runs).chain(any_presence).min()
}

fn advance(state: &mut JobState, cx: &mut Context) {
    if cx.presence == Presence::Enabled {
        admission::report_delays(state, cx);
        chain::collect_rounds(&mut state.upstream, cx);
    }
    if cx.presence == Presence::Enabled && cx.is_open {
        if !state.is_paused(cx.now) {
            actions::resume(state, cx);
        }
        if let Some((alert, failures)) = state.health.check_overdue(cx.job.settings(), cx.now) {
            cx.emit(|job| EventKind::Alert { job, alert, failures, run: None, is_saved: false });
        }
        timing::follow_clock_back(state, cx);
        admission::release_queued(state, cx);
        timing::pass_instants(state, cx);
        chain::start_rounds(state, cx);
        repair::start_backfill_runs(state, cx);
        if state.next.is_none() {
            plan_delay(state, cx, cx.now);
        }
    }
    let is_recent = |time: &Time| *time <= cx.now && cx.now < *time + ATTENDANCE_PERIOD;
    let attended = state.attended.filter(is_recent).unwrap_or(cx.now);
    let has_waiting_runs = state.waiting().next().is_some();
    state.attended = has_waiting_runs.then_some(attended);
    if state.runs.is_empty() {
        state.runs = Vec::new();
    }
}

/// A `fixed_delay` counts from when its job last fell idle.
fn plan_delay(state: &mut JobState, cx: &Context, idle_since: Time) {
    if let Schedule::FixedDelay { delay, .. } = *cx.job.schedule()
        && state.live_runs().next().is_none()
        && cx.presence == Presence::Enabled
    {
        timing::plan_at(state, cx, idle_since + delay);
    }
}

/// Works out again what was derived from the definition and the clock.
fn reload(state: &mut JobState, cx: &mut Context) {
    definition::follow(state, cx);
    if cx.presence != Presence::Enabled {
        return;
    }
    let settings = cx.job.settings();
    match cx.job.schedule() {
        Schedule::Calendar(calendar) => {
            timing::follow_clock_back(state, cx);
            timing::plan_calendar(state, cx, calendar);
        }
        &Schedule::FixedDelay { delay, initial_delay } => {
            let latest = cx.now + delay.max(initial_delay);
            if state.next.is_some_and(|next| next.due > latest) {
                timing::plan_at(state, cx, latest);
            }
        }
        _ => {}
    }
    // A time that was set under a clock that was ahead must not put a run off for years.
    for run in &mut state.runs {
        let longest_wait = if run.attempt > 1 { settings.retry.max_delay } else { Duration::ZERO };
        run.release = run.release.min(cx.now + longest_wait);
    }
}

fn start(state: &mut JobState, cx: &mut Context, start_up: StartUp) {
    let is_elapsed = !matches!(cx.job.schedule(), Schedule::Calendar(_) | Schedule::After(_));
    if start_up.starts_over {
        // A schedule that changed while no daemon ran has missed nothing.
        state.next = None;
        state.schedule.take_if(|_| is_elapsed && cx.presence == Presence::Enabled);
    }
    reload(state, cx);
    if cx.presence != Presence::Enabled {
        return advance(state, cx);
    }
    if let Some(time) = start_up.uncertain_until {
        timing::pass_uncertain(state, cx, time, start_up.unsaved_until);
    }
    advance(state, cx);
    let is_owed_a_run = state.waiting().next().is_some() || state.backlog.is_some();
    if start_up.starts_over && cx.job.settings().run_at_start && !is_owed_a_run {
        actions::run_now(state, cx, Cause::Startup, BTreeMap::new());
    }
}

fn note_running(state: &mut JobState, cx: &mut Context, attempt: &Attempt, holder: Holder) {
    match ending::position_of(state, attempt).and_then(|at| state.runs[at].holder_mut()) {
        Some(known) => *known = Holder { stop: known.stop, loss: known.loss, ..holder },
        // There the run has given up its slot, and another may have it by now.
        None if cx.is_cluster => {}
        None => {
            let known = state.runs.extract_if(.., |run| run.id == attempt.run).next();
            if known.is_none() {
                timing::note_unsaved(state, cx, attempt);
            }
            let mut run = Run::assigned(attempt, holder);
            run.has_alerts |= known.is_some_and(|known| known.has_alerts);
            let at = state.runs.partition_point(|run| run.id < attempt.run);
            state.runs.insert(at, run);
        }
    }
}

fn inherit(state: &mut JobState, other: &JobState, now: Time) {
    if *state == JobState::default() {
        // Run ids belong to their host, which accounts for those runs itself.
        *state = JobState { next: None, runs: Vec::new(), ..other.clone() };
        state.schedule.take_if(|_| state.cursor.is_none());
    } else if state.watermark.at(now).is_none() {
        state.watermark = other.watermark.clone();
    }
}
