//! Turning a cluster job's due instants into runs, skips and misses.

use std::time::Duration;

use chrono::SubsecRound;

use super::Visit;
use crate::event::{AlertKind, Backlog, EventKind, Owner, SharedRun};
use crate::history::EntryKind;
use crate::job::{Cause, Job, MissReason, RunId, SkipReason};
use crate::policy::admission::{Instant, Ruling};
use crate::policy::catch_up::{self, Lapse, Replay};
use crate::policy::{chain, health, jitter};
use crate::schedule::{Schedule, Span, Time};

impl Visit<'_> {
    /// Does all that the passing of time calls for.
    pub(super) fn advance(&mut self) {
        self.free_expired_slots();
        let Some(job) = self.own_job() else {
            if self.row.owner == Owner::Nobody {
                self.wind_up();
            }
            return;
        };
        self.follow_schedule(&job);
        if self.row.state.memory.pause.is_some() && !self.is_paused() {
            self.resume();
        }
        self.check_overdue(&job);
        if self.row.fresh_run.is_some() {
            match *job.schedule() {
                Schedule::Calendar(_) => self.pass_instants(&job),
                Schedule::FixedDelay { delay, .. } => self.pass_delay(&job, delay),
                _ => self.follow_if_ready(&job),
            }
        }
    }

    /// When [`Self::advance`] next has something to do for the job's schedule.
    pub(super) fn next_alarm(&self, job: &Job) -> Option<Time> {
        let state = &self.row.state;
        let can_replay = state.backlog.is_some() && state.runs.is_empty();
        let can_follow = chain::due_after(job.schedule(), &state.memory).is_some();
        let alarms = [
            (can_replay || can_follow).then_some(self.turn.now),
            state.next_due.map(|due| self.release_time(job, due)),
            state.memory.pause.and_then(|pause| pause.until),
            health::overdue_at(job.settings(), &state.memory),
        ];
        alarms.into_iter().flatten().min()
    }

    /// No file has the job any more. It keeps its cursor, so that if the nodes that had it are
    /// only down, they can account for the gap.
    fn wind_up(&mut self) {
        let waiting = self.row.state.runs.iter().filter(|run| run.holder.is_none());
        for run in waiting.map(|run| run.run).collect::<Vec<_>>() {
            self.end_early(run, SkipReason::Removed);
        }
        if self.job.as_ref().is_some_and(|job| !super::is_for_the_cluster(job)) {
            self.row.state.schedule = None;
        }
    }

    /// A schedule that is new counts from now. The cursor never moves back.
    fn follow_schedule(&mut self, job: &Job) {
        let (now, fingerprint) = (self.turn.now.trunc_subsecs(3), job.schedule().fingerprint());
        match self.row.state.schedule.replace(fingerprint) {
            Some(former) if former == fingerprint => return,
            Some(_) => self.miss_former_schedule(),
            None => {}
        }
        let state = &mut self.row.state;
        state.backlog = None;
        state.next_due = match job.schedule() {
            Schedule::Calendar(calendar) => {
                calendar.next_after(*state.cursor.insert(state.cursor.unwrap_or(now).max(now)))
            }
            Schedule::FixedDelay { .. } if state.runs.is_empty() => Some(now),
            _ => None,
        };
    }

    /// Of a schedule that has left with its nodes, only the first instant that passed is known.
    fn miss_former_schedule(&mut self) {
        if let Some(due) = self.row.state.next_due.filter(|&due| due <= self.turn.now) {
            let span = Span { first: due, last: due, count: 1, at_least: true };
            self.miss_span(span, MissReason::Downtime);
        }
    }

    fn pass_instants(&mut self, job: &Job) {
        let (turn, state) = (self.turn, &mut self.row.state);
        let lapse = match state.next_due {
            Some(due) if due < turn.connected_since => Lapse::Downtime { is_certain: true },
            _ => Lapse::Stall,
        };
        let after = state.cursor.unwrap_or(turn.now);
        if let Some(review) = lapse.review(job, turn.cluster, after, turn.now) {
            state.cursor = Some(review.latest);
            state.next_due = job.schedule().calendar().and_then(|it| it.next_after(review.latest));
            if !review.extend(&mut state.backlog) {
                self.miss(job, review.passed, None);
            }
            match (review.late, &mut self.row.state.backlog) {
                (Some(instant), Some(backlog)) => backlog.through = instant.due,
                (Some(instant), None) => _ = self.admit(job, instant),
                (None, _) => {}
            }
        }
        self.replay_next(job);
    }

    fn replay_next(&mut self, job: &Job) {
        let is_idle = self.row.state.runs.is_empty();
        let Some(backlog) = self.row.state.backlog.take_if(|_| is_idle) else { return };
        if self.is_paused() {
            return self.miss(job, backlog, Some(MissReason::Paused));
        }
        let Replay { missed, next, rest } = Replay::of(job, backlog, self.turn.now);
        self.miss(job, missed, None);
        self.row.state.backlog = rest;
        next.and_then(|instant| self.accept(job, instant));
    }

    fn pass_delay(&mut self, job: &Job, delay: Duration) {
        let is_due = |&due: &Time| self.release_time(job, due) <= self.turn.now;
        if let Some(due) = self.row.state.next_due.filter(is_due) {
            self.row.state.next_due = None;
            let release = self.release_time(job, due);
            _ = self.admit(job, Instant { due, release, cause: Cause::Schedule });
        }
        if self.row.state.next_due.is_none() {
            self.count_delay_from(self.turn.now, delay);
        }
    }

    pub(super) fn count_delay_from(&mut self, end: Time, delay: Duration) {
        if self.row.state.runs.is_empty() {
            // Rounded up, so that the pause is never short.
            let due = (end + delay + Duration::from_nanos(999_999)).trunc_subsecs(3);
            self.row.state.next_due = Some(due);
        }
    }

    fn follow_if_ready(&mut self, job: &Job) {
        let state = &mut self.row.state;
        if let Some(due) = chain::due_after(job.schedule(), &state.memory) {
            state.memory.upstream.clear();
            state.cursor = state.cursor.max(Some(due));
            _ = self.admit(job, Instant { due, release: self.turn.now, cause: Cause::After });
        }
    }

    /// A refusal has been reported, so only `trigger` needs to look at the result.
    pub(super) fn admit(&mut self, job: &Job, instant: Instant) -> Result<RunId, SkipReason> {
        let ruling = if instant.cause != Cause::Trigger && self.is_paused() {
            Ruling::Skip(SkipReason::Paused)
        } else {
            Ruling::of(job.settings().overlap, self.row.state.runs.len())
        };
        if ruling == Ruling::Replace {
            let earlier = self.row.state.runs.iter().filter(|run| run.cause != Cause::CatchUp);
            for run in earlier.map(|run| run.run).collect::<Vec<_>>() {
                self.end_early(run, SkipReason::Replaced);
            }
        }
        let accepted = match ruling {
            Ruling::Run | Ruling::Replace => self.accept(job, instant).ok_or(SkipReason::Unclaimed),
            Ruling::Skip(reason) => Err(reason),
        };
        accepted.inspect_err(|&reason| self.skip(instant.due, reason, None))
    }

    fn accept(&mut self, job: &Job, Instant { due, release, cause }: Instant) -> Option<RunId> {
        let run = self.row.fresh_run.take()?;
        self.row.state.runs.push(SharedRun {
            run,
            due,
            attempt: 1,
            cause,
            release,
            last_success_due: None,
            pool: job.pool().map(str::to_owned),
            is_delayed: false,
            holder: None,
        });
        Some(run)
    }

    pub(super) fn skip(&mut self, due: Time, reason: SkipReason, run: Option<RunId>) {
        self.write_down(due, EntryKind::Skipped { reason, run });
        self.emit(|job| EventKind::Skipped { job, due, reason, run });
    }

    fn miss(&mut self, job: &Job, backlog: Backlog, reason: Option<MissReason>) {
        for (span, reason) in catch_up::misses(job, backlog, reason) {
            self.miss_span(span, reason);
        }
    }

    fn miss_span(&mut self, Span { first, last, count, at_least }: Span, reason: MissReason) {
        self.write_down(last, EntryKind::Missed { reason, count, at_least, first });
        self.emit(|job| EventKind::Missed { job, reason, count, at_least, first, last });
    }

    fn check_overdue(&mut self, job: &Job) {
        let (memory, now) = (&mut self.row.state.memory, self.turn.now);
        if health::expected_period(job.settings()).is_some() {
            memory.watched_since.get_or_insert(now);
        }
        if health::overdue_at(job.settings(), memory).is_some_and(|time| time <= now) {
            let (alert, failures) = (AlertKind::Overdue, health::mark_overdue(memory));
            self.emit(|job| EventKind::Alert { job, alert, failures, run: None });
        }
    }

    fn is_paused(&self) -> bool {
        self.row.state.memory.pause.is_some_and(|pause| pause.holds_at(self.turn.now))
    }

    fn release_time(&self, job: &Job, due: Time) -> Time {
        due + jitter::delay(job.set(), job.index(), self.turn.cluster, due)
    }
}
