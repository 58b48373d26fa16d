//! The real policy on a manual clock, with pretend processes and a pretend store.
//!
//! This is what `simulate` runs, and what the policy's tests drive.

mod notebook;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{Clock, ManualClock};

use self::notebook::Notebook;
use super::timing::TICK;
use super::{AlarmQueue, Effect, Input, Moment, Options, Policy};
use crate::event::{Event, JobMemory};
use crate::job::{Attempt, Ending, JobIndex, JobSet, RunId};
use crate::schedule::Time;

/// Plays the world's part.
pub trait Cast {
    fn act(&mut self, attempt: &Attempt) -> Act;

    fn observe(&mut self, event: Event);

    /// Whether a claim reaches the disk.
    fn syncs(&mut self) -> bool {
        true
    }
}

/// What a pretend process does.
#[derive(Clone, Copy, Default)]
pub struct Act {
    pub duration: Duration,
    pub cpu_share: f64,
    pub exit_code: i32,
    /// It goes on until it is killed.
    pub ignores_stop: bool,
}

struct Process {
    act: Act,
    began: Duration,
    was_stopped: bool,
}

pub struct Rehearsal<C> {
    pub cast: C,
    pub(super) policy: Policy,
    pub(super) clock: Arc<ManualClock>,
    alarms: Arc<AlarmQueue>,
    processes: FxHashMap<RunId, Process>,
    /// When each attempt ends if left alone, with when it began: one that was stopped stays here.
    endings: BinaryHeap<Reverse<(Duration, RunId, Duration)>>,
    notebook: Notebook,
    answers: Vec<Input>,
}

impl<C: Cast> Rehearsal<C> {
    /// Starts up at `start`. An instant that is due at that very moment runs.
    pub fn new(
        jobs: Arc<JobSet>,
        memories: Vec<(JobIndex, JobMemory)>,
        options: Options,
        start: Time,
        cast: C,
    ) -> Self {
        let clock = Arc::new(ManualClock::new(start.into()));
        let notebook = Notebook::new(&jobs, memories, start - TICK);
        let (policy, alarms) = start_up(jobs, &notebook, options, &clock);
        let (processes, endings, answers) = Default::default();
        let mut rehearsal =
            Self { cast, policy, clock, alarms, processes, endings, notebook, answers };
        rehearsal.carry_out();
        rehearsal
    }

    pub fn now(&self) -> Moment {
        Moment::of(&*self.clock)
    }

    /// Lets `span` pass. What is due at its very end is left for the next call.
    pub fn pass(&mut self, span: Duration) {
        let end = self.clock.elapsed() + span;
        loop {
            let now = self.clock.elapsed();
            let alarm = self.alarms.next_delay().map_or(end, |delay| now.saturating_add(delay));
            let ending = self.endings.peek().map_or(end, |Reverse((time, ..))| *time).max(now);
            let next = alarm.min(ending).min(end);
            self.clock.advance(next - now);
            if next == end {
                return;
            }
            // An end comes first, so that a run as long as its period does not overlap the next.
            if next == ending {
                self.end_next_process();
            } else if let Some(alarm) = self.alarms.poll() {
                self.input(Input::Alarm(alarm));
            }
        }
    }

    /// Stops the daemon, and kills its runs.
    pub fn halt(&mut self) {
        self.input(Input::Stop);
        self.input(Input::Stop);
    }

    /// Starts a new daemon, `span` after [`Self::halt`].
    pub fn restart_after(&mut self, span: Duration) {
        self.clock.advance(span);
        let (jobs, options) = (Arc::clone(&self.policy.jobs), self.policy.options.clone());
        (self.policy, self.alarms) = start_up(jobs, &self.notebook, options, &self.clock);
        self.carry_out();
    }

    pub(super) fn input(&mut self, input: Input) {
        self.policy.handle(input, self.now());
        self.carry_out();
    }

    fn end_next_process(&mut self) {
        if let Some(Reverse((_, run, began))) = self.endings.pop()
            && self.processes.get(&run).is_some_and(|process| process.began == began)
            && let Some(exited) = exit(&mut self.processes, run, None, self.clock.elapsed())
        {
            self.input(exited);
        }
    }

    pub(super) fn carry_out(&mut self) {
        let now = self.policy.now;
        loop {
            for effect in self.policy.effects.drain(..) {
                let answer = match effect {
                    Effect::Start(attempt) => {
                        let (run, act, began) = (attempt.run, self.cast.act(&attempt), now.elapsed);
                        self.processes.insert(run, Process { act, began, was_stopped: false });
                        self.endings.push(Reverse((began + act.duration, run, began)));
                        Some(Input::Started { run, pid: 0, at: now.wall })
                    }
                    Effect::Stop { run, signal } => match self.processes.get_mut(&run) {
                        Some(process) if process.act.ignores_stop => {
                            process.was_stopped = true;
                            None
                        }
                        _ => exit(&mut self.processes, run, Some(signal.number()), now.elapsed),
                    },
                    Effect::Kill(run) => {
                        exit(&mut self.processes, run, Some(libc::SIGKILL), now.elapsed)
                    }
                    Effect::Claim(run) => Some(Input::Claimed { run, synced: self.cast.syncs() }),
                    // No process outlives a pretend daemon, and it is in no cluster.
                    Effect::Adopt { .. } | Effect::Tell(_) => None,
                    Effect::Record(record) => {
                        self.notebook
                            .write(record)
                            .into_iter()
                            .for_each(|it| self.cast.observe(it));
                        None
                    }
                };
                self.answers.extend(answer);
            }
            if self.answers.is_empty() {
                return;
            }
            self.answers.drain(..).for_each(|answer| self.policy.handle(answer, now));
        }
    }
}

fn start_up(
    jobs: Arc<JobSet>,
    notebook: &Notebook,
    options: Options,
    clock: &Arc<ManualClock>,
) -> (Policy, Arc<AlarmQueue>) {
    let alarms = Arc::new(AlarmQueue::new(Arc::<ManualClock>::clone(clock)));
    let now = Moment::of(&**clock);
    let past = notebook.recall(&jobs);
    (Policy::start_up(jobs, past, options, Arc::clone(&alarms), now), alarms)
}

fn exit(
    processes: &mut FxHashMap<RunId, Process>,
    run: RunId,
    signal: Option<i32>,
    now: Duration,
) -> Option<Input> {
    let Process { act, began, was_stopped } = processes.remove(&run)?;
    let duration = now - began;
    let ending = Ending {
        exit_code: Some(signal.map_or(act.exit_code, |signal| 128 + signal)),
        signal,
        duration,
        cpu: duration.mul_f64(act.cpu_share),
        ..Ending::default()
    };
    Some(Input::Exited { run, ending, was_stopped: was_stopped || signal.is_some() })
}
