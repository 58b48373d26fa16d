//! Random jobs, completions, requests, reloads and clock jumps: every due instant is still one
//! run, one skip or one miss, and no limit is ever passed.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use taskpool::RunState;

use super::*;
use crate::job::Cause;
use crate::policy::Policy;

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
            let settings = format!("{overlap} {pool} {retries} {limit} command = '{command}'");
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
fn play(world: &mut World, specs: &[Spec], steps: &[Step]) -> Vec<(String, Time)> {
    let name = |number: usize| format!("j{}", number % specs.len());
    let mut triggers = Vec::new();
    for step in steps {
        match *step {
            Step::Pass(ms) => world.pass(Duration::from_millis(ms)),
            Step::Freeze(ms) => world.clock.advance(Duration::from_millis(ms)),
            Step::Jump(seconds) => drop(world.step_clock(seconds)),
            Step::Outage(ms) => drop(world.down_for(&format!("{ms}ms"))),
            Step::Reload(rotation) => drop(world.reload(&file(specs, rotation))),
            Step::Trigger(job) => {
                let _ = world.request(&name(job), Policy::trigger);
                triggers.push((name(job), world.now().wall));
            }
            Step::Cancel(job) => drop(world.request(&name(job), Policy::cancel)),
            Step::Pause(job) => world.request(&name(job), |it, job, now| it.pause(job, None, now)),
            Step::Resume(job) => drop(world.request(&name(job), Policy::resume)),
            Step::ToggleDisk => world.cast.disk_is_full ^= true,
        }
    }
    triggers
}

fn check_limits(events: &[Event], specs: &[Spec]) {
    let spec = |attempt: &Attempt| &specs[attempt.job.name()[1..].parse::<usize>().unwrap()];
    let (mut running, mut is_shutting_down) = (Vec::<&Attempt>::new(), None);
    for event in events {
        match &event.kind {
            EventKind::Ready { .. } => is_shutting_down = None,
            EventKind::State { state: RunState::Shutdown } => is_shutting_down = Some(event.time),
            EventKind::Finished { attempt, .. } => running.retain(|it| it.run != attempt.run),
            EventKind::Started { attempt, .. } => {
                running.push(attempt);
                assert!(event.time >= attempt.due, "early: {event:?}");
                assert!(is_shutting_down.is_none_or(|since| attempt.due <= since), "{event:?}");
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

/// How often each instant of each job was accounted for.
fn tally(events: &[Event], specs: &[Spec]) -> BTreeMap<(String, Time), i32> {
    let mut tally = BTreeMap::new();
    let mut runs = BTreeSet::new();
    for event in events {
        let (job, first, count) = match &event.kind {
            EventKind::Started { attempt, .. } if attempt.number == 1 => {
                assert!(runs.insert(attempt.run) && attempt.cause != Cause::Startup);
                (&attempt.job, attempt.due, 1)
            }
            EventKind::Skipped { job, due, .. } => (job, *due, 1),
            EventKind::Missed { job, first, count, .. } => (job, *first, *count as i64),
            _ => continue,
        };
        let period = specs[job.name()[1..].parse::<usize>().unwrap()].period;
        for due in (0..count).map(|n| first + chrono::TimeDelta::seconds(n * period)) {
            *tally.entry((job.name().to_owned(), due)).or_default() += 1;
        }
    }
    tally
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_due_instant_is_one_run_one_skip_or_one_miss(
        specs in proptest::collection::vec(spec(), 1..5),
        steps in proptest::collection::vec(step(), 1..30),
    ) {
        let mut world = world_with(with_workers(WORKERS), &file(&specs, 0));
        let triggers = play(&mut world, &specs, &steps);
        // Long enough for every backlog to be run, or to leave its window.
        let checked_until = world.now().wall;
        world.after("15m").send(Input::Shutdown).after("1h");
        assert!(world.policy.verdict().is_some());
        check_limits(&world.cast.events, &specs);

        let mut tally = tally(&world.cast.events, &specs);
        for trigger in triggers {
            *tally.entry(trigger).or_default() -= 1;
        }
        tally.retain(|_, count| *count != 0);
        assert!(tally.values().all(|&count| count == 1), "{tally:?}");
        for (number, spec) in specs.iter().enumerate() {
            let instants = (start().timestamp()..=checked_until.timestamp()).filter(|it| it % spec.period == 0);
            for due in instants.filter_map(|second| Time::from_timestamp(second, 0)) {
                assert!(tally.contains_key(&(format!("j{number}"), due)), "j{number} lost {due}");
            }
        }
    }
}
