//! What a job file would do over a stretch of time: the real policy, on a manual clock.

mod svg;
mod tally;
mod timeline;

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use self::svg::svg;
pub use self::tally::{JobTally, Tally};
pub use self::timeline::{Mark, Timeline};
use crate::event::{Event, JobMemory, Usage};
use crate::job::{Attempt, JobSet, Workers};
use crate::policy::{Act, Cast, Options, Rehearsal, Sizing};
use crate::schedule::Time;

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
        let peak = || self.play(unlimited, None).main_pool.peak.max(1);
        std::thread::scope(|scope| {
            let beside = std::thread::Builder::new().spawn_scoped(scope, peak);
            let tally = self.play(self.sizing, log);
            let workers_needed = beside.ok().and_then(|it| it.join().ok()).unwrap_or_else(peak);
            Forecast { tally, workers_needed }
        })
    }

    fn play(&self, sizing: Sizing, log: Option<&mut dyn FnMut(&Event)>) -> Tally {
        let jitter_seed = self.jitter_seed.clone();
        let options =
            Options { sizing, grace: None, jitter_seed, claims: false, stay: true, cluster: false };
        let memories = (self.jobs.indices().zip(&self.behaviours))
            .filter(|(_, behaviour)| behaviour.usage.attempts > 0)
            .map(|(job, it)| (job, JobMemory { usage: it.usage, ..JobMemory::default() }))
            .collect();
        let cast = Players { acts: self.acts(), tally: Tally::new(&self.jobs, &self.span), log };
        let jobs = Arc::clone(&self.jobs);
        let mut rehearsal = Rehearsal::new(jobs, memories, options, self.span.start, cast);
        for outage in self.merged_outages() {
            rehearsal.pass(rehearsal.now().until(outage.start));
            rehearsal.cast.tally.timeline.add_outage(outage.clone());
            rehearsal.halt();
            if outage.end >= self.span.end {
                return rehearsal.cast.tally;
            }
            rehearsal.restart_after(rehearsal.now().until(outage.end));
        }
        rehearsal.pass(rehearsal.now().until(self.span.end));
        // This only shows what is still going or waiting; it is no part of the scenario.
        (rehearsal.cast.tally.is_over, rehearsal.cast.log) = (true, None);
        rehearsal.halt();
        rehearsal.cast.tally
    }

    fn acts(&self) -> Vec<Act> {
        let act = |(job, behaviour): (_, &Behaviour)| {
            let Usage { cpu, unhindered, .. } = behaviour.usage;
            let codes = self.jobs.settings(job).success_codes.as_ref();
            Act {
                duration: behaviour.duration(),
                cpu_share: if unhindered > 0.0 { (cpu / unhindered).clamp(0.0, 1.0) } else { 0.0 },
                exit_code: codes.and_then(|codes| codes.first()).map_or(0, |&code| code.into()),
                ignores_stop: false,
            }
        };
        self.jobs.indices().zip(&self.behaviours).map(act).collect()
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

struct Players<'a> {
    acts: Vec<Act>,
    tally: Tally,
    log: Option<&'a mut dyn FnMut(&Event)>,
}

impl Cast for Players<'_> {
    fn act(&mut self, attempt: &Attempt) -> Act {
        self.acts[attempt.job.index().as_usize()]
    }

    fn observe(&mut self, event: Event) {
        self.tally.count(&event);
        if let Some(log) = &mut self.log {
            log(&event);
        }
    }
}
