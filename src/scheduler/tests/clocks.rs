//! Clocks that are wrong by years, for a moment or since boot.

use super::*;

const YEARS: i64 = 2555 * 24 * 3600;
const NIGHTLY: &str = "a = { cron = '0 1 * * *', catch_up = 'latest', command = '1s' }";

/// The windows of the attempts so far, in hours from the start.
fn windows(daemon: &TestDaemon) -> Vec<(Option<i64>, i64)> {
    let hours = |time: Time| (time - start()).num_hours();
    daemon
        .surroundings
        .attempts
        .iter()
        .map(|it| (it.last_success_due.map(hours), hours(it.due)))
        .collect()
}

#[test]
fn a_boot_in_the_past_does_not_repeat_the_night_that_has_run() {
    let mut daemon = daemon(NIGHTLY);
    daemon.after("3h").halt();
    daemon.clock.set_wall((start() - chrono::TimeDelta::seconds(YEARS) + span("3h")).into());
    daemon.restart_after(span("1m"));
    daemon.after("1m").step_clock(YEARS).after("1d");
    assert_eq!(windows(&daemon), [(None, 1), (Some(1), 25)]);
}

#[test]
fn nor_does_a_run_in_that_past_cost_the_watermark() {
    let mut daemon = daemon(NIGHTLY);
    daemon.after("3h").step_clock(-YEARS).after("1d").step_clock(YEARS - 24 * 3600).after("1d");
    assert_eq!(windows(&daemon)[2..], [(Some(1), 25)]);
}

#[test]
fn the_window_goes_on_from_the_last_success_that_is_not_in_the_future() {
    let mut daemon = daemon("a = { every = '1h', command = '1s' }");
    daemon
        .after("10h 30m")
        .step_clock(YEARS)
        .after("20h")
        .step_clock(-YEARS - 20 * 3600)
        .after("2h");
    assert_eq!(windows(&daemon).last_chunk(), Some(&[(Some(10), 11), (Some(11), 12)]));
}

#[test]
fn an_instant_that_was_only_missed_runs_when_it_really_comes_and_one_that_ran_does_not() {
    let mut daemon = daemon(NIGHTLY);
    daemon.after("3h").step_clock(3 * 24 * 3600).after("1m").step_clock(-3 * 24 * 3600).after("4d");
    assert_eq!(Vec::from_iter(windows(&daemon).iter().map(|it| it.1)), [1, 73, 25, 49, 97]);
}

#[test]
fn an_at_job_that_a_wrong_clock_passed_over_still_runs_once() {
    let mut daemon = daemon("a = { at = '2027-03-01T01:00:00Z', command = '1s' }");
    for _ in 0..2 {
        daemon.step_clock(YEARS).after("1s").step_clock(-YEARS).after("2h").step_clock(-7200);
    }
    assert_eq!(windows(&daemon), [(None, 1)]);
}

#[test]
fn a_step_neither_hastens_nor_delays_a_retry() {
    for step in [YEARS, -YEARS] {
        let mut daemon = daemon("a = { initial_delay = '0s', retries = 1, command = '1s fail' }");
        assert_eq!(daemon.after("2s").step_clock(step).after("8s").surroundings.attempts.len(), 1);
        assert_eq!(daemon.after("2s").surroundings.attempts.len(), 2);
    }
}
