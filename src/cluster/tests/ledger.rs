//! Random pipelines lose no row, on one host and on three nodes.
//!
//! A row is a moment in time, and a successful run passes on all the rows of its window.

use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::event::EventKind;
use crate::job::{Attempt, Cause, Outcome, Role};
use crate::policy::Backfill;
use crate::scheduler::tests::{rerun, span, with_workers};

const SOURCES: usize = 3;
const JOBS: usize = 7;
/// Every schedule has an instant in this long.
const ROUND: TimeDelta = TimeDelta::seconds(20);

#[derive(Clone, Debug)]
struct Pipeline {
    /// The settings of each job, and its leaders.
    jobs: Vec<(String, Vec<usize>)>,
}

#[derive(Clone, Debug)]
enum Trouble {
    Step(Step),
    Rerun(Index),
    /// To one node, a file in which the last job follows one more, or does not exist.
    Deploy(usize, Variant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Plain,
    OneMoreLeader,
    WithoutTheLast,
}

impl Pipeline {
    fn file(&self, variant: Variant, behaviour: &str) -> String {
        let count = JOBS - usize::from(variant == Variant::WithoutTheLast);
        let line = |(number, (settings, leaders)): (usize, &(String, Vec<usize>))| {
            let is_extended =
                variant == Variant::OneMoreLeader && number == JOBS - 1 && !leaders.contains(&0);
            let names = leaders.iter().chain(is_extended.then_some(&0)).map(|it| format!("j{it}"));
            let after = if leaders.is_empty() {
                String::new()
            } else {
                format!("after = {:?},", Vec::from_iter(names))
            };
            format!("j{number} = {{ {settings} {after} command = '{behaviour}' }}\n")
        };
        self.jobs[..count].iter().enumerate().map(line).collect()
    }
}

fn pipeline() -> impl Strategy<Value = Pipeline> {
    let schedules = [
        "every = '20s',",
        "every = '20s',",
        "cron = '3/20 * * * * *',",
        "every = '4s',",
        "every = '10s', catch_up = 'all',",
    ];
    let job = move |number: usize| {
        let is_source = number < SOURCES;
        let schedule = select(if is_source { schedules.to_vec() } else { vec![""] });
        let leaders = subsequence(Vec::from_iter(0..number), if is_source { 0..=0 } else { 1..=3 });
        let overlap = select(&["", "", "overlap = 'queue',", "overlap = 'replace',"][..]);
        let retries = select(&["", "retries = 1, retry_delay = '3s',"][..]);
        (schedule, overlap, retries, leaders).prop_map(|it| ([it.0, it.1, it.2].join(" "), it.3))
    };
    Vec::from_iter((0..JOBS).map(job)).prop_map(|jobs| Pipeline { jobs })
}

fn trouble() -> impl Strategy<Value = Trouble> {
    let actions = vec![
        TRIGGER,
        TRIGGER,
        Action::Cancel,
        Action::Pause(Some(span("50s"))),
        Action::Pause(None),
        Action::Resume,
    ];
    let variants = vec![Variant::Plain, Variant::OneMoreLeader, Variant::WithoutTheLast];
    prop_oneof![
        1 => (1..90_000_u64).prop_map(|it| Trouble::Step(Step::Restart(Duration::from_millis(it)))),
        4 => (0..JOBS - 1, select(actions)).prop_map(|(job, it)| Trouble::Step(Step::Act(format!("j{job}"), it))),
        2 => any::<Index>().prop_map(Trouble::Rerun),
        2 => (0..3_usize, select(variants)).prop_map(|(node, it)| Trouble::Deploy(node, it)),
    ]
}

/// Every attempt that has ended, in the order of their ends.
fn ledger(setup: &Setup) -> Vec<(Time, Attempt, Outcome)> {
    let events = setup.records().into_iter().flat_map(|record| &record.events);
    let mut ledger = Vec::from_iter(events.filter_map(|event| match &event.kind {
        EventKind::Finished { attempt, outcome, .. } => {
            Some((event.time, attempt.clone(), *outcome))
        }
        _ => None,
    }));
    ledger.sort_by_key(|(ended, ..)| *ended);
    ledger
}

/// How far from `start` the job had passed on every row, with no gap, at `time`.
fn passed(
    ledger: &[(Time, Attempt, Outcome)],
    job: usize,
    start: Option<Time>,
    time: Time,
) -> Option<Time> {
    let name = format!("j{job}");
    // One that was triggered ahead of its leaders may have found nothing to pass on.
    let counts = |it: &Attempt| it.job.name() == name && it.details.role != Role::Unbounded;
    let done = ledger.iter().filter(|(ended, it, outcome)| {
        *ended <= time && *outcome == Outcome::Success && counts(it)
    });
    let mut windows = Vec::from_iter(done.map(|(_, it, _)| (it.last_success_due, it.due)));
    windows.sort_unstable();
    windows.into_iter().fold(
        start,
        |passed, (from, to)| if from <= passed { passed.max(Some(to)) } else { passed },
    )
}

fn check(nodes: usize, pipeline: &Pipeline, troubles: &[(Trouble, u64)]) {
    const UNRELIABLE: &str = "6s random";
    let mut setup =
        Setup::new(nodes, with_workers(100), &pipeline.file(Variant::Plain, UNRELIABLE));
    for (trouble, wait) in troubles {
        setup.play(&Step::Pass(Duration::from_millis(*wait)));
        let (ledger, pass) = (ledger(&setup), Step::Pass(Duration::ZERO));
        setup.play(&match trouble {
            Trouble::Step(step) => step.clone(),
            Trouble::Deploy(node, it) => Step::Deploy(*node, pipeline.file(*it, UNRELIABLE)),
            Trouble::Rerun(_) if ledger.is_empty() => pass,
            Trouble::Rerun(which) => {
                let (_, attempt, _) = which.get(&ledger);
                Step::Act(attempt.job.name().to_owned(), rerun(attempt))
            }
        });
    }
    setup.play(&Step::Reload(pipeline.file(Variant::Plain, "500ms")));
    (0..JOBS).for_each(|job| setup.play(&Step::Act(format!("j{job}"), Action::Resume)));
    setup.play(&Step::Pass(span("4m")));

    let ledger = ledger(&setup);
    let end = ledger.last().unwrap().0;
    for (job, (_, leaders)) in pipeline.jobs.iter().enumerate() {
        assert!(
            passed(&ledger, job, None, end) >= Some(end - ROUND * 2),
            "j{job} has lost rows, or is stuck"
        );
        let name = format!("j{job}");
        let attempts = || ledger.iter().map(|(_, it, _)| it).filter(|it| it.job.name() == name);
        for attempt in attempts().filter(|it| it.details.role != Role::Unbounded) {
            let Some(start) = attempt.start else { continue };
            assert!(
                attempt.details.role == Role::Backfill
                    || attempt.last_success_due <= passed(&ledger, job, None, start.time),
                "rows were skipped: {attempt:?}"
            );
            for &leader in leaders {
                assert!(
                    Some(attempt.due)
                        <= passed(&ledger, leader, attempt.last_success_due, start.time),
                    "j{leader} is behind {attempt:?}"
                );
            }
        }
        // With nothing going wrong any more, no round is done twice.
        let late = attempts().filter(|it| it.cause == Cause::After && it.due > end - ROUND * 3);
        late.for_each(|it| assert!(it.last_success_due < Some(it.due), "an empty window: {it:?}"));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 24, max_shrink_time: 10_000, ..Config::default() })]

    #[test]
    fn every_row_passes_every_step_and_none_before_its_leader_has_produced_it(
        pipeline in pipeline(),
        troubles in proptest::collection::vec((trouble(), 1..25_000_u64), 1..16),
    ) {
        check(0, &pipeline, &troubles);
        check(3, &pipeline, &troubles);
    }
}

#[test]
fn a_follower_runs_whichever_node_ends_its_leader() {
    let leader = "a = { every = '2s', command = '1s' }\n";
    let mut setup = Setup::new(3, with_workers(100), leader);
    setup.play(&Step::Deploy(1, format!("{leader}b = {{ after = ['a'], command = '500ms' }}")));
    setup.play(&Step::Pass(span("42s")));
    let count = |job| ledger(&setup).iter().filter(|(_, it, _)| it.job.name() == job).count();
    assert_eq!((count("a"), count("b")), (20, 20));
}

#[test]
fn cancel_reaches_the_end_of_a_chain_that_is_being_backfilled() {
    let file = "a = { cron = '0 1 * * *', command = '1s' }
                b = { after = ['a'], command = '1s' }
                c = { after = ['b'], command = '1h' }";
    let (mut setup, mut backfill) =
        (Setup::new(3, with_workers(100), file), Backfill::new("a", 1, true));
    backfill.add((None, start()));
    let act = |action| [Step::Act("a".into(), action), Step::Pass(span("5s"))];
    [act(Action::Backfill(backfill)), act(Action::Cancel)]
        .concat()
        .iter()
        .for_each(|step| setup.play(step));
    let outcomes = ledger(&setup).into_iter().map(|(.., outcome)| outcome);
    assert_eq!(Vec::from_iter(outcomes), [Outcome::Success, Outcome::Success, Outcome::Cancelled]);
}
