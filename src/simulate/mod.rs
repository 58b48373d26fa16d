//! What a job file would do over a stretch of time: the real scheduler, on a manual clock.

mod simulator;
mod svg;
mod tally;
mod timeline;

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use self::simulator::{FakeProcess, FakeStore, Simulator, Surroundings};
pub use self::svg::svg;
pub use self::tally::{JobTally, Tally};
pub use self::timeline::{Mark, Timeline};
use crate::event::Event;
use crate::job::{Attempt, JobSet, Workers};
use crate::policy::{JobState, Usage};
use crate::schedule::Time;
use crate::scheduler::{Options, Sizing};

/// How long a job is taken to last when nothing is known of it.
pub const ASSUMED_DURATION: Duration = Duration::from_secs(1);

pub struct Scenario {
    pub jobs: Arc<JobSet>,
    /// By job index.
    pub behaviours: Vec<Behaviour>,
    pub span: Range<Time>,
    /// When the daemon is down. They may overlap, or reach outside the span.
    pub outages: Vec<Range<Time>>,
    pub sizing: Sizing,
    pub jitter_seed: String,
}

/// What is known of a job's runs. All of them succeed, unless they time out.
#[derive(Clone, Copy)]
pub struct Behaviour {
    pub given: Option<Duration>,
    pub usage: Usage,
}

impl Behaviour {
    pub fn duration(&self) -> Duration {
        self.given.or(self.usage.mean_duration()).unwrap_or(ASSUMED_DURATION)
    }

    /// Where the duration comes from.
    pub fn source(&self) -> &'static str {
        match (self.given, self.usage.mean_duration()) {
            (Some(_), _) => "given",
            (None, Some(_)) => "history",
            (None, None) => "assumed",
        }
    }
}

pub struct Forecast {
    pub tally: Tally,
    /// The smallest main pool in which no run waits for a worker.
    pub workers_needed: u32,
}

impl Scenario {
    /// `log` gets every event, in order.
    pub fn forecast(&self, log: Option<&mut dyn FnMut(&Event)>) -> Forecast {
        // With a worker for everybody nothing waits, so that run's peak is just enough.
        let unlimited = Some(Workers::Exactly(NonZeroU32::MAX));
        let unlimited = Sizing { workers: unlimited, max_workers: None, ..self.sizing };
        let peak = || self.simulate(unlimited, None).main_pool.peak.max(1);
        std::thread::scope(|scope| {
            let beside = std::thread::Builder::new().spawn_scoped(scope, peak);
            let tally = self.simulate(self.sizing, log);
            let workers_needed = beside.ok().and_then(|it| it.join().ok()).unwrap_or_else(peak);
            Forecast { tally, workers_needed }
        })
    }

    fn simulate(&self, sizing: Sizing, log: Option<&mut dyn FnMut(&Event)>) -> Tally {
        let jitter_seed = self.jitter_seed.clone();
        // Only a restart reads what was saved.
        let has_store = !self.outages.is_empty();
        let options =
            Options { sizing, grace: None, jitter_seed, has_store, stay: true, cluster: false };
        let mut store = FakeStore::default();
        for (job, &Behaviour { usage, .. }) in self.jobs.iter().zip(&self.behaviours) {
            store
                .states
                .insert(job.name().to_owned(), Arc::new(JobState { usage, ..JobState::default() }));
        }
        let observer = Observer {
            processes: self.processes(),
            tally: Tally::new(&self.jobs, &self.span),
            log,
        };
        let mut simulator =
            Simulator::new(Arc::clone(&self.jobs), store, options, self.span.start, observer);
        for outage in self.merged_outages() {
            simulator.pass(simulator.now().until(outage.start));
            simulator.surroundings.tally.timeline.add_outage(outage.clone());
            simulator.halt();
            if outage.end >= self.span.end {
                return simulator.surroundings.tally;
            }
            simulator.restart_after(simulator.now().until(outage.end));
        }
        simulator.pass(simulator.now().until(self.span.end));
        // This only shows what is still going or waiting; it is no part of the scenario.
        (simulator.surroundings.tally.is_over, simulator.surroundings.log) = (true, None);
        simulator.halt();
        // With a store, what waits is kept rather than reported.
        let status = simulator.scheduler.status(simulator.now());
        for job in status.jobs {
            for run in
                job.state.iter().flat_map(|state| state.waiting()).filter(|it| it.attempt == 1)
            {
                simulator.surroundings.tally.count_unserved(
                    &self.jobs.job(job.index),
                    run.due,
                    status.time,
                );
            }
        }
        simulator.surroundings.tally
    }

    fn processes(&self) -> Vec<FakeProcess> {
        let process = |(job, behaviour): (_, &Behaviour)| {
            let Usage { cpu, unhindered, .. } = behaviour.usage;
            let codes = self.jobs.settings(job).success_codes.as_ref();
            FakeProcess {
                duration: behaviour.duration(),
                cpu_share: if unhindered > 0.0 { (cpu / unhindered).clamp(0.0, 1.0) } else { 0.0 },
                exit_code: codes.and_then(|codes| codes.first()).map_or(0, |&code| code.into()),
                ignores_stop: false,
            }
        };
        self.jobs.indices().zip(&self.behaviours).map(process).collect()
    }

    fn merged_outages(&self) -> Vec<Range<Time>> {
        let mut outages = self.outages.clone();
        outages.retain(|outage| outage.end > self.span.start && outage.start < self.span.end);
        outages.sort_by_key(|outage| outage.start);
        outages.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        outages
    }
}

struct Observer<'a> {
    processes: Vec<FakeProcess>,
    tally: Tally,
    log: Option<&'a mut dyn FnMut(&Event)>,
}

impl Surroundings for Observer<'_> {
    fn start(&mut self, attempt: &Attempt) -> FakeProcess {
        self.processes[attempt.job.index().as_usize()]
    }

    fn observe(&mut self, event: Event) {
        self.tally.count(&event);
        if let Some(log) = &mut self.log {
            log(&event);
        }
    }
}
