//! One host, a cluster of one and a cluster of three write the same history, and send the same alerts.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::event::EventKind;
use crate::history::{EntryKind, HistoryEntry};
use crate::scheduler::tests::{span, with_workers};

fn file() -> impl Strategy<Value = String> {
    let job = |number: usize| {
        let calendars = [
            "every = '3s',",
            "every = '7s', catch_up = 'all',",
            "every = '7s', jitter = '5s',",
            "cron = '* * * * *', catch_up = 'latest',",
        ];
        let schedules = [
            &calendars[..],
            &["manual = true,"],
            if number > 0 { &["after = ['j0'],"; 2] } else { &[] },
        ]
        .concat();
        let overlaps = &[
            "",
            "overlap = 'queue', max_queued = 2,",
            "overlap = 'replace',",
            "overlap = 'allow', max_instances = 2,",
        ][..];
        let retries = &["", "retries = 2, retry_delay = '2100ms',"][..];
        let extras = &[
            "",
            "",
            "pool = 'lock',",
            "on_shutdown = 'stop',",
            "alert_after = 2,",
            "expect_success_every = '20s',",
            "enabled = false,",
        ][..];
        // Only the last job is ever left out, since others may follow the first.
        let is_there = proptest::bool::weighted(0.7);
        (select(schedules), select(overlaps), select(retries), select(extras), is_there).prop_map(
            move |it| {
                let rest = "timeout = '4321ms', on_failure = 'page', command = '5s random'";
                let line =
                    format!("j{number} = {{ {} {} {} {} {rest} }}\n", it.0, it.1, it.2, it.3);
                if it.4 || number < 2 { line } else { String::new() }
            },
        )
    };
    (job(0), job(1), job(2))
        .prop_map(|it| format!("{}{}{}[pools.lock]\nworkers = 1", it.0, it.1, it.2))
}

fn step() -> impl Strategy<Value = Step> {
    let actions = [
        TRIGGER,
        TRIGGER,
        Action::Cancel,
        Action::Pause(Some(span("9s"))),
        Action::Pause(None),
        Action::Resume,
    ];
    prop_oneof![
        1 => (1..200_000_000_u64).prop_map(|it| Step::Restart(Duration::from_micros(it))),
        1 => file().prop_map(Step::Reload),
        3 => (0..2, select(actions.to_vec())).prop_map(|(job, it)| Step::Act(format!("j{job}"), it)),
    ]
}

/// A line for each entry, alert and window, without what depends on the host: ids and workers.
fn lines<'a>(
    entries: impl Iterator<Item = HistoryEntry>,
    records: impl Iterator<Item = &'a FakeJobs>,
) -> Vec<String> {
    let entry_line = |HistoryEntry { job, time, due, kind, .. }| match kind {
        EntryKind::Finished { attempt: it, end } => {
            format!(
                "{time} {job} {due} {} {} {:?} {}",
                it.number, it.cause, it.started, end.outcome
            )
        }
        EntryKind::Skipped { reason, .. } => format!("{time} {job} {due} skipped {reason}"),
        kind => format!("{time} {job} {due} {kind:?}"),
    };
    let mut lines = Vec::from_iter(entries.map(entry_line));
    for FakeJobs { events, attempts, .. } in records {
        lines.extend(events.iter().filter_map(|event| match &event.kind {
            EventKind::Alert { job, alert, failures, .. } => {
                Some(format!("{} {job:?} alert {alert} {failures}", event.time))
            }
            _ => None,
        }));
        lines.extend(
            attempts
                .iter()
                .map(|it| format!("{} {:?} from {:?}", it.due, it.job, it.last_success_due)),
        );
    }
    lines.sort();
    lines
}

/// Returns the lines, once they are known to be the same in all three.
fn play_everywhere(file: &str, steps: &[Step]) -> Vec<String> {
    let [expected, one, three] = [0, 1, 3].map(|nodes| {
        let mut setup = Setup::new(nodes, with_workers(100), file);
        steps.iter().for_each(|step| setup.play(step));
        let entries: Vec<_> = match &setup {
            Setup::Host(host) => host.surroundings.events.iter().filter_map(Event::entry).collect(),
            Setup::Cluster(it) => it.rows.iter().flat_map(|row| row.entries.clone()).collect(),
        };
        lines(entries.into_iter(), setup.records().into_iter())
    });
    for (size, found) in [(1, one), (3, three)] {
        let only_in = |a: &[String], b: &[String]| {
            Vec::from_iter(a.iter().filter(|it| !b.contains(it)).take(4).cloned())
        };
        assert!(
            found == expected,
            "host: {:#?}\n{size} nodes: {:#?}",
            only_in(&expected, &found),
            only_in(&found, &expected)
        );
    }
    expected
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 96, ..Config::default() })]

    #[test]
    fn the_same_scenario_gives_the_same_history(
        file in file(),
        steps in proptest::collection::vec((step(), 1..20_000_000_u64), 1..12),
    ) {
        let steps = steps.into_iter().flat_map(|(step, it)| [step, Step::Pass(Duration::from_micros(it))]);
        play_everywhere(&file, &Vec::from_iter(steps));
    }
}

fn count(lines: &[String], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}

#[test]
fn a_backlog_whose_schedule_changes_is_reported_as_missed() {
    let file =
        |period| format!("a = {{ every = '{period}', catch_up = 'all', command = '900ms' }}");
    let steps = [Step::Restart(span("30s")), Step::Pass(span("2s")), Step::Reload(file("3s"))];
    let lines = play_everywhere(&file("1s"), &steps);
    assert_eq!(count(&lines, "Missed { reason: Downtime, count: 29,"), 1, "{lines:#?}");
}

#[test]
fn a_job_that_is_disabled_or_removed_between_retries_has_failed() {
    let job = |extra| {
        format!(
            "a = {{ manual = true, retries = 1, on_failure = 'page', command = '1s fail'{extra} }}"
        )
    };
    for next in [job(", enabled = false"), "b = { manual = true, command = '1s' }".to_owned()] {
        let steps = [Step::Act("a".into(), TRIGGER), Step::Pass(span("2s")), Step::Reload(next)];
        assert_eq!(count(&play_everywhere(&job(""), &steps), "alert failure 1"), 1);
    }
}

#[test]
fn three_successes_at_once_start_a_queued_follower_three_times() {
    let file = "a = { manual = true, overlap = 'allow', retries = 1, command = '1s' }
                b = { after = ['a'], overlap = 'queue', command = '1s' }";
    let trigger = || [Step::Act("a".into(), TRIGGER), Step::Pass(span("1ms"))];
    // The restart has three runs for different instants start again, and so end, together.
    let together = [Step::Restart(span("1m")), Step::Pass(span("1m"))];
    let steps = [trigger(), trigger(), trigger(), together].concat();
    let lines = play_everywhere(file, &steps);
    assert_eq!(count(&lines, " 1 after "), 3, "{lines:#?}");
}

#[test]
fn a_run_that_is_cancelled_between_retries_ends_as_cancelled() {
    let act = |action| Step::Act("a".into(), action);
    let steps = [act(TRIGGER), Step::Pass(span("2s")), act(Action::Cancel)];
    let lines = play_everywhere("a = { manual = true, retries = 1, command = '1s fail' }", &steps);
    assert_eq!(count(&lines, " 2 trigger None cancelled"), 1, "{lines:#?}");
}
