//! When jobs come due, also across stalls, suspend and clock steps.

use super::*;

#[test]
fn a_fixed_rate_counts_from_due_times_and_a_fixed_delay_from_ends() {
    let mut daemon = daemon(
        "rate = { every = '10s', initial_delay = '1s', command = '3s' }
         delay = { fixed_delay = '10s', command = '3s' }",
    );
    let expected = [
        "0 delay starts for 0",
        "1 rate starts for 1",
        "11 rate starts for 11",
        "13 delay starts for 13",
    ];
    assert_eq!(daemon.after("20s").lines_with("starts"), expected);
}

#[test]
fn jobs_due_at_start_up_take_their_turn_in_file_order() {
    let mut daemon = daemon_with(
        with_workers(1),
        "c = { fixed_delay = '1h', run_at_start = true, command = '100ms' }
         b = { manual = true, run_at_start = true, command = '100ms' }
         a = { initial_delay = '0s', command = '100ms' }",
    );
    let expected = ["0 c starts for 0", "0.1 b starts for 0", "0.2 a starts for 0"];
    assert_eq!(daemon.after("1s").lines_with("starts"), expected);
}

#[test]
fn a_step_forward_gives_one_late_run_and_one_missed_event() {
    let mut daemon = daemon("a = { every = '5s', command = '1s' }");
    daemon.after("2s").lines_so_far();
    let expected = [
        "3602 a misses 719 from 5 to 3595 stall",
        "3602 a starts for 3600",
        "3603 a success",
        "3605 a starts for 3605",
    ];
    assert_eq!(daemon.step_clock(3600).after("3.5s").lines_so_far(), expected);
}

#[test]
fn a_sleep_that_ends_before_the_due_instant_does_not_move_it() {
    let mut daemon = daemon("a = { cron = '0 13 * * *', command = '1s' }");
    let seen = daemon.after("1h").step_clock(8 * 3600).after("5h").lines_so_far();
    assert_eq!(seen, ["46800 a starts for 46800", "46801 a success"]);
}

#[test]
fn a_fixed_time_job_runs_up_to_three_hours_late_and_others_a_minute() {
    let mut daemon = daemon(
        "soon = { cron = '30 2 * * *', command = '1s' }
         long = { cron = '30 1 * * *', command = '1s' }
         wild = { cron = '10 */4 1 * 0', command = '1s' }",
    );
    let seen = daemon.step_clock(5 * 3600).after("1ms").lines_so_far();
    let expected = [
        "18000 wild misses 2 from 600 to 15000 stall",
        "18000 long misses 1 from 5400 to 5400 stall",
        "18000 soon starts for 9000",
    ];
    assert_eq!(seen, expected);
}

#[test]
fn a_frozen_fixed_rate_job_does_not_burst() {
    let mut daemon = daemon("a = { every = '10s', initial_delay = '5s', command = '1s' }");
    let expected = ["47 a misses 4 from 5 to 35 stall", "47 a starts for 45", "48 a success"];
    assert_eq!(daemon.frozen_for("47s").after("5s").lines_so_far(), expected);
}

#[test]
fn after_a_step_back_fixed_times_do_not_repeat_and_others_follow_the_clock() {
    let mut daemon = daemon(
        "fixed = { cron = '0 1 * * *', command = '1s' }
         wild = { cron = '0 * * * *', command = '1s' }",
    );
    daemon.after("90m").lines_so_far();
    assert_eq!(
        daemon.step_clock(-3600).after("1h").lines_with("starts"),
        ["3600 wild starts for 3600"]
    );
}

#[test]
fn a_clock_that_was_years_ahead_does_not_silence_a_nightly_job() {
    let mut daemon = daemon("a = { cron = '0 1 * * *', command = '1s' }");
    let years = 3650 * 24 * 3600;
    daemon.step_clock(years).after("1s").step_clock(-years).lines_so_far();
    assert_eq!(daemon.after("2h").lines_with("starts"), ["3600 a starts for 3600"]);
}

#[test]
fn counting_is_bounded_after_a_step_of_decades() {
    let mut daemon = daemon("a = { cron = '* * * * * *', command = '1ms' }");
    daemon.after("100ms").step_clock(57 * 365 * 24 * 3600).after("1ms");
    let is_bounded = |it: &Event| matches!(it.kind, EventKind::Missed { at_least: true, .. });
    assert_eq!(daemon.surroundings.events.iter().filter(|it| is_bounded(it)).count(), 1);
    assert_eq!(daemon.lines_with("starts").len(), 2);
}

#[test]
fn jitter_differs_between_hosts_and_keeps_the_nominal_due_instant() {
    let start_on = |host: &str| {
        let options = Options { jitter_seed: host.into(), ..options() };
        let mut daemon =
            daemon_with(options, "a = { cron = '0 1 * * *', jitter = '1h', command = '1s' }");
        let starts = daemon.after("3h").lines_with("starts");
        let time: f64 = starts[0].strip_suffix(" a starts for 3600").unwrap().parse().unwrap();
        assert!((3600.0..7200.0).contains(&time));
        time
    };
    assert_eq!(start_on("one"), start_on("one"));
    assert_ne!(start_on("one"), start_on("two"));
}

#[test]
fn hourly_restarts_neither_redraw_nor_drop_jitter() {
    let lines = "a = { cron = '0 3 * * *', jitter = '12h', command = '1s' }";
    let undisturbed = daemon(lines).after("10d").lines_with("starts");
    let mut restarted = daemon(lines);
    for _ in 0..240 {
        restarted.after("1h").down_for("0s");
    }
    assert_eq!(restarted.lines_with("starts"), undisturbed);
    assert_eq!(undisturbed.len(), 10);
}

#[test]
fn a_clock_step_does_not_cost_a_fixed_rate_its_jittered_run() {
    for step in 1..=8 {
        let mut daemon =
            daemon("a = { every = '6h', initial_delay = '1m', jitter = '5h', command = '1s' }");
        daemon.after("1s").step_clock(step).after("6h");
        assert_eq!(daemon.surroundings.attempts.len(), 1, "{:?}", daemon.lines_so_far());
    }
}
