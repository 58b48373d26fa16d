//! Random jobs, completions, requests, reloads, restarts, failing disks and wrong clocks: no due instant
//! starts twice, none vanishes, every failure is alerted, and no limit is ever passed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use taskpool::RunState;

use super::*;
use crate::job::Cause;

const YEARS: i64 = 3650 * 24 * 3600;
const WORKERS: u32 = 3;

#[derive(Clone, Debug)]
struct Spec {
    period: i64,
    /// How many of its runs may go at once.
    instances: usize,
    is_in_lock: bool,
    settings: String,
    /// Its `catch_up` and `jitter`, between which reloads switch.
    timings: [String; 2],
}

fn spec() -> impl Strategy<Value = Spec> {
    let one_of = |options: &'static [&'static str]| proptest::sample::select(options);
    let overlap = proptest::sample::select(
        &[
            ("", 1),
            ("overlap = 'queue', max_queued = 2,", 1),
            ("overlap = 'replace',", 1),
            ("overlap = 'allow', max_instances = 2,", 2),
        ][..],
    );
    let timing = (
        one_of(&["", "catch_up = 'latest',", "catch_up = 'all', catch_up_window = '5m',"]),
        one_of(&["", "jitter = '20s',", "jitter = '85s',"]),
    );
    let extras = (
        proptest::array::uniform2(
            timing.prop_map(|(catch_up, jitter)| [catch_up, jitter].concat()),
        ),
        one_of(&["", "retries = 2, retry_delay = '3s',"]),
        one_of(&["", "timeout = '8s',", "on_shutdown = 'stop',"]),
        one_of(&["1ms", "2s", "2s fail", "13s", "40s stubborn"]),
    );
    (proptest::sample::select(&[1, 7, 10, 90][..]), overlap, any::<bool>(), extras).prop_map(
        |(period, (overlap, instances), is_in_lock, (timings, retries, limit, command))| {
            let pool = if is_in_lock { "pool = 'lock'," } else { "" };
            let settings = format!(
                "{overlap} {pool} {retries} {limit} on_failure = 'page', command = '{command}'"
            );
            Spec { period, instances, is_in_lock, settings, timings }
        },
    )
}

#[derive(Clone, Debug)]
enum Step {
    Pass(u64),
    Freeze(u64),
    Jump(i64),
    Outage(u64),
    /// Rotates the jobs in the file by this many places, and picks their timings by it.
    Reload(usize),
    Trigger(usize),
    Cancel(usize),
    Pause(usize),
    Resume(usize),
    ToggleDisk,
    /// The clock is wrong by this many seconds, for this many milliseconds.
    WrongClock(i64, u64),
    /// A job is out of the file for this long, perhaps across a restart.
    Absent(usize, u64, bool),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (1..40_000u64).prop_map(Step::Pass),
        1 => (1..200_000u64).prop_map(Step::Freeze),
        1 => (1..600i64).prop_map(Step::Jump),
        1 => (0..400_000u64).prop_map(Step::Outage),
        2 => (0..5usize).prop_map(Step::Reload),
        1 => (0..5usize).prop_map(Step::Trigger),
        1 => (0..5usize).prop_map(Step::Cancel),
        1 => (0..5usize).prop_map(Step::Pause),
        1 => (0..5usize).prop_map(Step::Resume),
        1 => Just(Step::ToggleDisk),
        1 => (proptest::sample::select(&[-YEARS, -100, 100, YEARS][..]), 1..30_000u64)
            .prop_map(|(seconds, ms)| Step::WrongClock(seconds, ms)),
        1 => (0..5usize, 1..100_000u64, any::<bool>()).prop_map(|it| Step::Absent(it.0, it.1, it.2)),
    ]
}

fn file(specs: &[Spec], rotation: usize) -> String {
    let line = |position| {
        let number = (position + rotation) % specs.len();
        let Spec { period, settings, timings, .. } = &specs[number];
        let timing = &timings[rotation % 2];
        format!("j{number} = {{ every = '{period}s', {timing} {settings} }}\n")
    };
    (0..specs.len()).map(line).collect::<String>() + "[pools.lock]\nworkers = 1"
}

/// Returns the due instants that triggers made.
fn play(daemon: &mut TestDaemon, specs: &[Spec], steps: &[Step]) -> Vec<(String, Time)> {
    let name = |number: usize| format!("j{}", number % specs.len());
    let (mut triggers, mut lines) = (Vec::new(), file(specs, 0));
    for step in steps {
        match *step {
            Step::Pass(ms) => daemon.pass(Duration::from_millis(ms)),
            Step::Freeze(ms) => daemon.clock.advance(Duration::from_millis(ms)),
            Step::Jump(seconds) => drop(daemon.step_clock(seconds)),
            Step::Outage(ms) => drop(daemon.down_for(&format!("{ms}ms"))),
            Step::Reload(rotation) => {
                lines = file(specs, rotation);
                daemon.reload(&lines);
            }
            Step::Trigger(job) => {
                daemon.request(&name(job), TRIGGER);
                triggers.push((name(job), daemon.now().wall));
            }
            Step::Cancel(job) => drop(daemon.request(&name(job), Action::Cancel)),
            Step::Pause(job) => drop(daemon.request(&name(job), Action::Pause(None))),
            Step::Resume(job) => drop(daemon.request(&name(job), Action::Resume)),
            Step::ToggleDisk => daemon.surroundings.disk_is_full ^= true,
            Step::WrongClock(seconds, ms) => {
                daemon.step_clock(seconds).after(&format!("{ms}ms")).step_clock(-seconds);
            }
            Step::Absent(job, ms, restarts) => {
                let others = lines.lines().filter(|line| !line.starts_with(&name(job)));
                let others = Vec::from_iter(others).join("\n");
                daemon.reload(&format!("idle = {{ manual = true, command = '1s' }}\n{others}"));
                daemon.pass(Duration::from_millis(ms));
                restarts.then(|| daemon.down_for("1s"));
                daemon.reload(&lines);
            }
        }
    }
    triggers
}

fn check_limits(events: &[Event], specs: &[Spec], is_clock_right: bool) {
    let spec = |attempt: &Attempt| &specs[attempt.job.name()[1..].parse::<usize>().unwrap()];
    let (mut running, mut is_shutting_down) = (Vec::<&Attempt>::new(), None);
    for event in events {
        match &event.kind {
            EventKind::Ready { .. } => is_shutting_down = None,
            EventKind::State { state: RunState::Shutdown } => is_shutting_down = Some(event.time),
            EventKind::Finished { attempt, .. } => running.retain(|it| it.run != attempt.run),
            EventKind::Started { attempt, .. } => {
                running.push(attempt);
                assert!(event.time >= attempt.due || !is_clock_right, "early: {event:?}");
                assert!(
                    is_shutting_down.is_none_or(|since| attempt.due <= since) || !is_clock_right,
                    "{event:?}"
                );
                let twins = running.iter().filter(|it| it.job.name() == attempt.job.name());
                assert!(twins.count() <= spec(attempt).instances, "overlap: {event:?}");
                let in_lock = running.iter().filter(|it| spec(it).is_in_lock).count();
                assert!(in_lock <= 1 && running.len() - in_lock <= WORKERS as usize, "{event:?}");
            }
            _ => {}
        }
    }
    assert!(running.is_empty());
}

fn check_alerts(events: &[Event]) {
    let (mut unalerted, mut without_receiver) = (BTreeSet::new(), 0);
    for event in events {
        match &event.kind {
            EventKind::Finished { attempt, outcome, retry_in: None, .. }
            | EventKind::RetryDropped { attempt, outcome, .. }
                if attempt.job.settings().is_failure(*outcome) =>
            {
                unalerted.insert(attempt.run);
            }
            EventKind::Alert { run: Some((attempt, ..)), .. } => _ = unalerted.remove(&attempt.run),
            EventKind::Dropped { what: "alerts", count } => without_receiver += *count as usize,
            _ => {}
        }
    }
    assert!(unalerted.len() <= without_receiver, "{unalerted:?}");
}

/// How often each instant of each job was accounted for. Misses count only within `range`.
fn tally(events: &[Event], specs: &[Spec], range: Range<Time>) -> BTreeMap<(String, Time), i32> {
    let mut tally = BTreeMap::new();
    for event in events {
        let (job, first, last) = match &event.kind {
            EventKind::Finished { attempt, .. } if attempt.number == 1 => {
                (&attempt.job, attempt.due, attempt.due)
            }
            EventKind::Skipped { job, due, .. } => (job, *due, *due),
            EventKind::Missed { job, first, last, .. } => (job, *first, range.end.min(*last)),
            _ => continue,
        };
        let period = specs[job.name()[1..].parse::<usize>().unwrap()].period;
        let before_range =
            if first < last { (range.start - first).num_seconds().max(0) / period } else { 0 };
        let dues = (before_range..).map(|n| first + chrono::TimeDelta::seconds(n * period));
        for due in dues.take_while(|due| *due <= last) {
            *tally.entry((job.name().to_owned(), due)).or_default() += 1;
        }
    }
    tally
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_instant_starts_twice_none_vanishes_and_every_failure_is_alerted(
        specs in proptest::collection::vec(spec(), 1..5),
        steps in proptest::collection::vec(step(), 1..30),
    ) {
        let mut daemon = daemon_with(with_workers(WORKERS), &file(&specs, 0));
        let triggers = play(&mut daemon, &specs, &steps);
        let checked_until = daemon.now().wall;
        // Long enough for every backlog to be run, or to leave its window. The reload ends what is owed.
        daemon.after("15m").reload("idle = { manual = true, command = '1s' }").after("1h").halt();
        assert!(daemon.scheduler.verdict().is_some());
        let FakeJobs { events, attempts, .. } = &daemon.surroundings;
        let is_clock_right = !steps.iter().any(|step| matches!(step, Step::WrongClock(..)));
        check_limits(events, &specs, is_clock_right);
        check_alerts(events);

        // Only a job with `catch_up` is promised not to follow a clock that goes back.
        let may_repeat = |job: &str| {
            let timings = &specs[job[1..].parse::<usize>().unwrap()].timings;
            !is_clock_right && timings.iter().any(|timing| !timing.contains("catch_up"))
        };
        let mut started = BTreeSet::new();
        for it in attempts.iter().filter(|it| it.cause != Cause::Trigger && !may_repeat(it.job.name())) {
            assert!(started.insert((it.job.name(), it.due, it.number)), "twice: {it:?}");
        }

        let mut tally = tally(events, &specs, start()..daemon.now().wall);
        for trigger in triggers {
            *tally.entry(trigger).or_default() -= 1;
        }
        tally.retain(|_, count| *count != 0);
        // What could not be saved, or was missed under a wrong clock, is reported once more.
        let disk_failed = steps.iter().any(|step| matches!(step, Step::ToggleDisk));
        let has_restarted = steps.iter().any(|step| matches!(step, Step::Outage(_) | Step::Absent(.., true)));
        let is_exact = is_clock_right && !(disk_failed && has_restarted);
        let repeated = tally.iter().find(|&(_, &count)| count != 1);
assert!(!is_exact || repeated.is_none(), "{repeated:?}");
        for (number, spec) in specs.iter().enumerate() {
            let instants = (start().timestamp()..=checked_until.timestamp()).filter(|it| it % spec.period == 0);
            for due in instants.filter_map(|second| Time::from_timestamp(second, 0)) {
                assert!(tally.contains_key(&(format!("j{number}"), due)), "j{number} lost {due}");
            }
        }
    }
}
