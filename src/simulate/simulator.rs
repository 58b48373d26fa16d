//! The real scheduler on a manual clock, with fake processes and a fake store.
//!
//! This is what `simulate` runs, and what the scheduler's tests drive.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use taskpool::{Clock, ManualClock};

use crate::event::{Event, EventKind};
use crate::job::{Attempt, Ending, JobSet, Outcome, RunId};
use crate::policy::{JobState, TICK};
use crate::schedule::Time;
use crate::scheduler::{ClusterOutput, Effect, Input, Moment, Options, Record, RecoveredState};
use crate::scheduler::{Scheduler, TimerQueue};

/// The world around the scheduler.
pub trait Surroundings {
    fn start(&mut self, attempt: &Attempt) -> FakeProcess;
    fn observe(&mut self, event: Event);

    /// Whether what is written now reaches the disk.
    fn can_save(&mut self) -> bool {
        true
    }

    fn tell_cluster(&mut self, _output: ClusterOutput) {}
}

#[derive(Clone, Copy, Default)]
pub struct FakeProcess {
    pub duration: Duration,
    pub cpu_share: f64,
    pub exit_code: i32,
    /// It goes on until it is killed.
    pub ignores_stop: bool,
}

/// What the next daemon would find.
#[derive(Default)]
pub struct FakeStore {
    pub states: FxHashMap<String, Arc<JobState>>,
    /// Those that the disk has refused so far.
    unsaved: FxHashMap<String, Arc<JobState>>,
    next_run: u64,
}

pub struct Simulator<S> {
    pub surroundings: S,
    pub scheduler: Scheduler,
    pub clock: Arc<ManualClock>,
    options: Options,
    timers: Arc<TimerQueue>,
    /// Each with when it began, and whether it has been asked to stop.
    processes: FxHashMap<RunId, (FakeProcess, Duration, Option<Outcome>)>,
    /// When each attempt ends if left alone, with when it began: one that was stopped stays here.
    endings: BinaryHeap<Reverse<(Duration, RunId, Duration)>>,
    store: FakeStore,
    answers: Vec<Input>,
}

impl<S: Surroundings> Simulator<S> {
    /// Starts up at `start`. An instant that is due at that very moment runs.
    pub fn new(
        jobs: Arc<JobSet>,
        mut store: FakeStore,
        options: Options,
        start: Time,
        surroundings: S,
    ) -> Self {
        let clock = Arc::new(ManualClock::new(start.into()));
        store.add_new_jobs(&jobs, start - TICK);
        let (scheduler, timers) = store.start_scheduler(jobs, None, options.clone(), &clock);
        let (processes, endings, answers) = Default::default();
        let mut simulator = Self {
            surroundings,
            scheduler,
            clock,
            options,
            timers,
            processes,
            endings,
            store,
            answers,
        };
        simulator.carry_out();
        simulator
    }

    pub fn now(&self) -> Moment {
        Moment::of(&*self.clock)
    }

    /// Lets `span` pass. What is due at its very end is left for the next call.
    pub fn pass(&mut self, span: Duration) {
        let end = self.clock.elapsed() + span;
        while let Some(delay) =
            self.next_delay().filter(|&delay| delay < end - self.clock.elapsed())
        {
            self.clock.advance(delay);
            self.step();
        }
        self.clock.advance(end - self.clock.elapsed());
    }

    /// How long it is until a process ends or a timer is due.
    pub fn next_delay(&self) -> Option<Duration> {
        let ending = self
            .endings
            .peek()
            .map(|Reverse((time, ..))| time.saturating_sub(self.clock.elapsed()));
        ending.into_iter().chain(self.timers.next_delay()).min()
    }

    /// Deals with one thing that is due. An end comes first, so that a run as long as its period does
    /// not overlap the next.
    pub fn step(&mut self) {
        if self.endings.peek().is_some_and(|Reverse((time, ..))| *time <= self.clock.elapsed()) {
            self.end_next_process();
        } else if let Some(timer) = self.timers.poll() {
            self.input(Input::Timer(timer.into_work()));
        }
    }

    /// Stops the daemon, and kills its runs.
    pub fn halt(&mut self) {
        self.input(Input::Stop);
        self.input(Input::Stop);
    }

    /// Starts a new daemon, `span` after [`Self::halt`].
    pub fn restart_after(&mut self, span: Duration) {
        self.restart_with(Arc::clone(self.scheduler.jobs()), span);
    }

    pub fn restart_with(&mut self, jobs: Arc<JobSet>, span: Duration) {
        self.store.save(self.surroundings.can_save());
        let stopped = self.now().wall;
        self.clock.advance(span);
        let uncertain_until =
            (!std::mem::take(&mut self.store.unsaved).is_empty()).then_some(stopped);
        (self.scheduler, self.timers) =
            self.store.start_scheduler(jobs, uncertain_until, self.options.clone(), &self.clock);
        self.carry_out();
    }

    pub fn input(&mut self, input: Input) {
        self.scheduler.handle(input, self.now());
        self.carry_out();
    }

    pub fn carry_out(&mut self) {
        let now = self.now();
        loop {
            for effect in self.scheduler.effects() {
                let answer = match effect {
                    Effect::Start(attempt) => {
                        let (run, process) = (attempt.run, self.surroundings.start(&attempt));
                        self.processes.insert(run, (process, now.elapsed, None));
                        self.endings.push(Reverse((
                            now.elapsed + process.duration,
                            run,
                            now.elapsed,
                        )));
                        Some(Input::Started { run, pid: 0, at: now.wall })
                    }
                    Effect::Stop { run, signal, outcome } => match self.processes.get_mut(&run) {
                        Some((process, _, stopped_as)) if process.ignores_stop => {
                            *stopped_as = Some(outcome);
                            None
                        }
                        _ => self.processes.remove(&run).map(|(it, began, _)| {
                            exit(run, (it, began, Some(outcome)), Some(signal.number()), now)
                        }),
                    },
                    Effect::Kill(run) => self
                        .processes
                        .remove(&run)
                        .map(|it| exit(run, it, Some(libc::SIGKILL), now)),
                    Effect::Claim(run) => {
                        Some(Input::Claimed { run, synced: self.surroundings.can_save() })
                    }
                    Effect::Cluster(output) => {
                        self.surroundings.tell_cluster(*output);
                        None
                    }
                    Effect::Record(record) => {
                        self.store.write(record, &mut self.surroundings);
                        None
                    }
                    // Fake processes need no threads, and none outlives its daemon.
                    Effect::SizePools(_)
                    | Effect::ShutDownPools
                    | Effect::StopPools
                    | Effect::Adopt(_) => None,
                };
                self.answers.extend(answer);
            }
            if self.answers.is_empty() {
                return;
            }
            self.answers.drain(..).for_each(|answer| self.scheduler.handle(answer, now));
        }
    }

    fn end_next_process(&mut self) {
        if let Some(Reverse((_, run, began))) = self.endings.pop()
            && self.processes.get(&run).is_some_and(|&(_, since, _)| since == began)
            && let Some(process) = self.processes.remove(&run)
        {
            self.input(exit(run, process, None, self.now()));
        }
    }
}

impl FakeStore {
    fn write(&mut self, record: Record, surroundings: &mut impl Surroundings) {
        match record {
            Record::Event(event) => {
                if let EventKind::Reloaded { jobs, .. } = &event.kind {
                    self.add_new_jobs(jobs, event.time);
                }
                surroundings.observe(event);
            }
            Record::Accepted(attempt) => self.next_run = self.next_run.max(attempt.run.0 + 1),
            Record::Withdrawn(_) => {}
            Record::State(job, state) => {
                self.unsaved.insert(job.name().to_owned(), state);
                self.save(surroundings.can_save());
            }
        }
    }

    fn save(&mut self, can_save: bool) {
        if can_save {
            self.states.extend(self.unsaved.drain());
        }
    }

    /// The scheduler saves no state for an idle job whose schedule is new.
    fn add_new_jobs(&mut self, jobs: &Arc<JobSet>, cursor: Time) {
        for job in jobs.iter().filter(|job| job.schedule().calendar().is_some()) {
            let (state, schedule) =
                (self.states.entry(job.name().to_owned()).or_default(), job.fingerprint());
            if !job.settings().enabled && state.is_idle() {
                *state = Arc::default();
            } else if state.schedule.is_none()
                || (state.schedule != Some(schedule) && state.is_idle())
            {
                let state = Arc::make_mut(state);
                (state.schedule, state.cursor) = (Some(schedule), Some(cursor));
            }
        }
    }

    fn start_scheduler(
        &self,
        jobs: Arc<JobSet>,
        uncertain_until: Option<Time>,
        options: Options,
        clock: &Arc<ManualClock>,
    ) -> (Scheduler, Arc<TimerQueue>) {
        let mut past = RecoveredState {
            clean_stop: true,
            uncertain_until,
            next_run: self.next_run,
            ..RecoveredState::default()
        };
        for (name, state) in &self.states {
            match jobs.index_of(name) {
                Some(job) => past.states.push((job, JobState::clone(state))),
                None => _ = past.absent.insert(name.clone(), JobState::clone(state)),
            }
        }
        let timers = Arc::new(TimerQueue::new(Arc::<ManualClock>::clone(clock)));
        (Scheduler::start(jobs, past, options, Arc::clone(&timers), Moment::of(&**clock)), timers)
    }
}

fn exit(
    run: RunId,
    (process, began, stopped_as): (FakeProcess, Duration, Option<Outcome>),
    signal: Option<i32>,
    now: Moment,
) -> Input {
    let duration = now.elapsed - began;
    let ending = Ending {
        exit_code: Some(signal.map_or(process.exit_code, |signal| 128 + signal)),
        signal,
        duration,
        cpu: duration.mul_f64(process.cpu_share),
        ..Ending::default()
    };
    Input::Exited { run, ending, stopped_as }
}
