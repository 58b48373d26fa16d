//! The scheduler on a manual clock.

mod accounting;
mod catch_up;
mod clocks;
mod ending;
mod health;
mod overlap;
mod owed;
mod pipelines;
mod reload;
mod repair;
mod time;
mod workers;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::{ClusterOutput, Input, Options, Reload, Sizing};
use crate::event::{Event, EventKind};
use crate::job::{Attempt, JobSet, Workers};
use crate::jobfile::{self, Source};
use crate::policy::{Action, Reply, Rerun};
use crate::schedule::{Time, parse_duration, stable_hash};
use crate::simulate::{FakeProcess, FakeStore, Simulator, Surroundings};

const START: &str = "2027-03-01T00:00:00Z";
pub const TRIGGER: Action = Action::Trigger(BTreeMap::new());

/// Plays each job as its command says: a duration, then any of `fail` (always), `fail-N` (the first
/// N attempts of all), `fail@N` (its first run for second N), `stubborn`, `cpu`, `light` (4% of a CPU), and `random`, which draws a shorter time and an outcome.
#[derive(Default)]
pub struct FakeJobs {
    pub events: Vec<Event>,
    pub attempts: Vec<Attempt>,
    pub for_cluster: Vec<ClusterOutput>,
    disk_is_full: bool,
}

impl Surroundings for FakeJobs {
    fn start(&mut self, attempt: &Attempt) -> FakeProcess {
        let crate::job::Command::Script(script) = attempt.job.command() else { unreachable!() };
        let words: Vec<&str> = script.split(' ').collect();
        let failures = words.iter().find_map(|word| word.strip_prefix("fail-")?.parse().ok());
        let earlier =
            || self.attempts.iter().filter(|it| it.job.name() == attempt.job.name()).count();
        let is_repeat = || {
            self.attempts
                .iter()
                .any(|it| (it.job.name(), it.due) == (attempt.job.name(), attempt.due))
        };
        let fails = words.contains(&"fail")
            || failures.is_some_and(|count: usize| earlier() < count)
            || (words.contains(&&*format!("fail@{}", (attempt.due - start()).num_seconds()))
                && !is_repeat());
        self.attempts.push(attempt.clone());
        let which = format!("{} {} {}", attempt.job.name(), attempt.due, attempt.number);
        let draw = words.contains(&"random").then(|| stable_hash(&[which.as_bytes()]));
        let (longest, fails) = (span(words[0]), fails || draw.is_some_and(|draw| draw % 3 == 0));
        FakeProcess {
            duration: draw.map_or(longest, |it| {
                Duration::from_micros(1 + (it >> 8) % longest.as_micros() as u64)
            }),
            cpu_share: match words.last() {
                Some(&"light") => 0.04,
                _ => f64::from(words.contains(&"cpu")),
            },
            exit_code: fails.into(),
            ignores_stop: words.contains(&"stubborn"),
        }
    }

    fn observe(&mut self, event: Event) {
        self.events.push(event);
    }

    fn tell_cluster(&mut self, output: ClusterOutput) {
        self.for_cluster.push(output);
    }

    fn can_save(&mut self) -> bool {
        !self.disk_is_full
    }
}

pub type TestDaemon = Simulator<FakeJobs>;

pub fn span(text: &str) -> Duration {
    parse_duration(text).unwrap()
}

pub fn start() -> Time {
    START.parse().unwrap()
}

/// Jobs from the lines of a `[jobs]` table, which may be followed by other tables.
pub fn jobs(lines: &str) -> Arc<JobSet> {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, format!("[defaults]\ntimezone = 'UTC'\n[jobs]\n{lines}")).unwrap();
    let source = Source { path: file.path().into(), trust_file: true, ..Source::default() };
    jobfile::load(&source, start()).unwrap_or_else(|error| panic!("{error}")).jobs
}

pub fn rerun(attempt: &Attempt) -> Action {
    let (window, details) = ((attempt.last_success_due, attempt.due), (*attempt.details).clone());
    Action::Rerun(Rerun { run: attempt.run, window, details })
}

pub fn options() -> Options {
    let sizing = Sizing { cpus: 2, workers: None, max_workers: None };
    Options {
        sizing,
        grace: None,
        jitter_seed: "host".into(),
        has_store: true,
        stay: false,
        cluster: false,
    }
}

pub fn with_workers(count: u32) -> Options {
    let workers = NonZeroU32::new(count).map(Workers::Exactly);
    Options { sizing: Sizing { workers, ..options().sizing }, ..options() }
}

fn daemon(lines: &str) -> TestDaemon {
    daemon_with(options(), lines)
}

pub fn daemon_with(options: Options, lines: &str) -> TestDaemon {
    Simulator::new(jobs(lines), FakeStore::default(), options, start(), FakeJobs::default())
}

impl TestDaemon {
    pub fn after(&mut self, text: &str) -> &mut Self {
        self.pass(span(text));
        self
    }

    fn send(&mut self, input: Input) -> &mut Self {
        self.input(input);
        self
    }

    pub fn down_for(&mut self, text: &str) -> &mut Self {
        self.halt();
        self.restart_after(span(text));
        self
    }

    /// Both clocks go on while the daemon is frozen.
    fn frozen_for(&mut self, text: &str) -> &mut Self {
        self.clock.advance(span(text));
        self
    }

    /// Only the wall clock moves, as it also does in a suspend.
    fn step_clock(&mut self, seconds: i64) -> &mut Self {
        self.clock.set_wall((self.now().wall + chrono::TimeDelta::seconds(seconds)).into());
        self.send(Input::ClockChanged)
    }

    pub fn reload(&mut self, lines: &str) -> &mut Self {
        let reload = Reload::new(self.scheduler.jobs(), jobs(lines), self.now().wall);
        self.scheduler.reload(reload, self.now());
        self.carry_out();
        self
    }

    /// Does something to a job, as a control request would.
    pub fn request(&mut self, job: &str, action: Action) -> Option<Reply> {
        let reply = self.scheduler.act(job, action, self.now());
        self.carry_out();
        reply
    }

    /// The windows that the job has been started with, in seconds from the start.
    fn windows(&self, job: &str) -> Vec<String> {
        let at = |time: Time| ((time - start()).num_milliseconds() as f64 / 1000.0).to_string();
        let window = |it: &Attempt| {
            format!("{}..{}", it.last_success_due.map(at).unwrap_or_default(), at(it.due))
        };
        self.surroundings.attempts.iter().filter(|it| it.job.name() == job).map(window).collect()
    }

    /// What happened since the last call, a line each, with times in seconds from the start.
    fn lines_so_far(&mut self) -> Vec<String> {
        std::mem::take(&mut self.surroundings.events).iter().filter_map(line).collect()
    }

    /// The same, but only the lines that have `word`.
    fn lines_with(&mut self, word: &str) -> Vec<String> {
        self.lines_so_far()
            .into_iter()
            .filter(|line| line.split(' ').any(|it| it == word))
            .collect()
    }
}

fn line(event: &Event) -> Option<String> {
    let at = |time: &Time| (*time - start()).num_milliseconds() as f64 / 1000.0;
    let what = match &event.kind {
        EventKind::Started { attempt, .. } => {
            format!("{} starts for {}", attempt.job.name(), at(&attempt.due))
        }
        EventKind::Finished { attempt, outcome, .. } => format!("{} {outcome}", attempt.job.name()),
        EventKind::Skipped { job, due, reason, .. } => {
            format!("{} skips {} {reason}", job.name(), at(due))
        }
        EventKind::Missed { job, count, first, last, reason, .. } => {
            format!("{} misses {count} from {} to {} {reason}", job.name(), at(first), at(last))
        }
        EventKind::Delayed { attempt, held_by } => {
            format!("{} delayed by {held_by:?}", attempt.job.name())
        }
        EventKind::RetryDropped { attempt, reason, .. } => {
            format!("{} drops retry {reason}", attempt.job.name())
        }
        EventKind::Alert { job, alert, failures, .. } => {
            format!("{} alert {alert} {failures}", job.name())
        }
        EventKind::Resized { size, .. } => format!("resized {}", size.workers),
        EventKind::State { state } => format!("{state:?}"),
        _ => return None,
    };
    Some(format!("{} {what}", at(&event.time)))
}
