//! Giving waiting runs their workers, and growing the main pool when none comes free.

use std::time::Duration;

use taskpool::Deadline;

use super::pool::PoolId;
use super::run::{Execution, Phase};
use super::{Alarm, Effect, Policy};
use crate::event::{EventKind, PoolSize, ResizeReason};
use crate::job::RunId;

/// A run that has held its worker this long is no short job, and stops counting against the core.
const LONG_RUN: Duration = Duration::from_millis(40);

/// While no worker comes free, the pool doubles this often.
const GROWTH_STEP: Duration = Duration::from_millis(8);

/// Workers above the core size retire when they have been idle this long.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A longer wait for a worker is reported.
pub const REPORTED_WAIT: Duration = Duration::from_secs(1);

/// A `delayed` event names no more jobs than this.
pub const NAMED_HOLDERS: usize = 16;

impl Policy {
    /// Puts a run in its pool's line.
    pub(super) fn enqueue(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let ticket = self.pools.ticket(&run.attempt);
        self.pools.line_up(&ticket, self.now.elapsed);
        run.phase = Phase::Waiting(ticket);
        self.newly_waiting.push(id);
    }

    pub(super) fn dispatch(&mut self) {
        let busy_before = self.pools.get(PoolId::MAIN).busy();
        for pool in self.pools.ids() {
            if self.pools.get(pool).waiting() > 0 {
                self.dispatch_in(pool);
            }
        }
        // Most runs get a worker at once, and never need this alarm.
        for id in self.newly_waiting.drain(..) {
            if let Some(run) =
                self.runs.get_mut(&id).filter(|it| matches!(it.phase, Phase::Waiting(_)))
            {
                run.set_alarm(&self.agenda, self.now.elapsed + REPORTED_WAIT);
            }
        }
        self.report_size(busy_before);
    }

    fn dispatch_in(&mut self, id: PoolId) {
        let (limit, cpu_limit) = match id {
            PoolId::MAIN => (self.main_limit(), self.options.sizing.cpu_limit(self.jobs.file())),
            named => (self.pools.get(named).workers, u32::MAX),
        };
        while let Some(run) = self.pools.get(id).next_in_line(cpu_limit) {
            if self.pools.get(id).busy() >= limit {
                let may_grow = id == PoolId::MAIN && limit < self.size.max_workers;
                if may_grow && self.pools.growth_alarm.is_none() {
                    let time = Deadline::Elapsed(self.now.elapsed + GROWTH_STEP);
                    self.pools.growth_alarm = Some(self.agenda.set(time, Alarm::Grow));
                }
                return;
            }
            self.start(run);
        }
    }

    /// How many runs the main pool may have going now.
    pub(super) fn main_limit(&self) -> u32 {
        let pool = self.pools.get(PoolId::MAIN);
        let Some(long_ago) = self.now.elapsed.checked_sub(LONG_RUN) else {
            return self.size.workers;
        };
        let beside_long_runs = self.size.workers.saturating_add(pool.held_since(long_ago));
        // Waiting for each batch to prove long would take seconds to get through hundreds of runs.
        let is_stuck = pool.last_progress <= long_ago;
        let settled = pool.held_since(self.now.elapsed - GROWTH_STEP);
        let doubled = if is_stuck { 2 * settled } else { 0 };
        beside_long_runs.max(doubled).min(self.size.max_workers)
    }

    pub(super) fn start(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Phase::Waiting(ticket) = run.phase else { return };
        let seat = self.pools.seat(&ticket, self.now.elapsed);
        run.phase = Phase::Running(Execution::new(seat, self.now.wall));
        // Read now, since a queued run follows one that may have succeeded; kept for retries.
        if run.attempt.number == 1 && !run.is_shared {
            let state = run.job.and_then(|job| self.states.get(&job));
            run.attempt.last_success_due =
                state.and_then(|state| state.memory.window_start(run.attempt.due));
        }
        match run.attempt.job.settings().stopping.timeout {
            Some(timeout) => run.set_alarm(&self.agenda, self.now.elapsed + timeout),
            None => self.agenda.clear(&mut run.alarm),
        }
        self.effects.push(Effect::Start(run.attempt.clone()));
    }

    pub(super) fn report_delay(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id) else { return };
        let Phase::Waiting(ticket) = run.phase else { return };
        let holders = self.pools.get(ticket.pool).holders().take(NAMED_HOLDERS);
        let held_by =
            holders.filter_map(|it| Some(self.runs.get(&it)?.attempt.job.clone())).collect();
        self.emit(EventKind::Delayed { attempt: run.attempt.clone(), held_by });
    }

    /// Reports new heights above the core size, and the return to it, but not each step between.
    fn report_size(&mut self, busy_before: u32) {
        let busy = self.pools.get(PoolId::MAIN).busy();
        let core = self.size.workers;
        if busy > self.grown_to.unwrap_or(core) && busy > busy_before {
            self.grown_to = Some(busy);
            let size = PoolSize { workers: busy, ..self.size };
            self.emit(EventKind::Resized { size, reason: ResizeReason::Waiting });
        }
        if busy > core {
            self.agenda.clear(&mut self.pools.shrink_alarm);
        } else if self.grown_to.is_some() && self.pools.shrink_alarm.is_none() {
            let time = Deadline::Elapsed(self.now.elapsed + KEEP_ALIVE);
            self.pools.shrink_alarm = Some(self.agenda.set(time, Alarm::Shrink));
        }
    }

    pub(super) fn report_shrinking(&mut self) {
        (self.pools.shrink_alarm, self.grown_to) = (None, None);
        self.emit(EventKind::Resized { size: self.size, reason: ResizeReason::Idle });
    }
}
