//! What becomes of instants that passed while the daemon was down.

use super::*;

/// An hourly job that was down from 00:30 to 08:30.
fn down_for_eight(settings: &str) -> TestDaemon {
    let mut daemon = daemon(&format!("a = {{ cron = '0 * * * *', {settings} }}"));
    daemon.after("30m").down_for("8h");
    daemon
}

fn dues(daemon: &TestDaemon) -> Vec<i64> {
    daemon.surroundings.attempts.iter().map(|attempt| (attempt.due - start()).num_hours()).collect()
}

#[test]
fn by_default_they_are_only_reported() {
    let mut daemon = down_for_eight("command = '1s'");
    assert_eq!(
        daemon.after("1m").lines_with("misses"),
        ["30600 a misses 8 from 3600 to 28800 downtime"]
    );
    assert_eq!(dues(&daemon), [0]);
}

#[test]
fn latest_runs_one_and_reports_the_rest() {
    let mut daemon = down_for_eight("command = '1s', catch_up = 'latest'");
    assert_eq!(
        daemon.after("1m").lines_with("misses"),
        ["30600 a misses 7 from 3600 to 25200 downtime"]
    );
    assert_eq!(dues(&daemon), [0, 8]);
}

#[test]
fn all_runs_each_in_order_and_new_instants_wait_behind() {
    let mut daemon = down_for_eight("command = '20m', catch_up = 'all'");
    let seen = daemon.after("5h").lines_so_far();
    assert!(!seen.iter().any(|line| line.contains("misses") || line.contains("skips")), "{seen:?}");
    assert_eq!(dues(&daemon), Vec::from_iter(0..=13));
}

#[test]
fn the_window_limits_how_far_back_replays_go() {
    let mut daemon = down_for_eight("command = '1s', catch_up = 'all', catch_up_window = '2h'");
    assert_eq!(
        daemon.after("1m").lines_with("misses"),
        ["30600 a misses 6 from 3600 to 21600 downtime"]
    );
    assert_eq!(dues(&daemon), [0, 7, 8]);
}

#[test]
fn replays_resume_after_another_restart() {
    let mut daemon = down_for_eight("command = '1m', catch_up = 'all'");
    daemon.after("150s").down_for("1s").after("10m");
    assert_eq!(dues(&daemon), Vec::from_iter(0..=8));
}

#[test]
fn a_quick_restart_drops_no_instant() {
    let mut daemon = daemon("a = { cron = '30 2 * * *', command = '1s' }");
    let seen = daemon.after("2h 29m 50s").down_for("40s").after("1s").lines_with("a");
    assert_eq!(seen, ["9030 a starts for 9000"]);
}

#[test]
fn an_at_job_runs_once_whatever_the_restarts() {
    let mut daemon = daemon("a = { at = '2027-03-01T00:01:00Z', command = '1s' }");
    daemon.after("61s").down_for("1s").after("1s").down_for("1s").after("1s");
    assert_eq!(daemon.lines_with("starts"), ["60 a starts for 60"]);
}

#[test]
fn on_a_full_disk_an_on_time_run_goes_ahead_and_a_replay_does_not() {
    let mut daemon = daemon("a = { cron = '0 * * * *', catch_up = 'all', command = '1s' }");
    daemon.after("30m").lines_so_far();
    daemon.surroundings.disk_is_full = true;
    let expected = [
        "12600 a skips 3600 unclaimed",
        "12600 a misses 2 from 7200 to 10800 unclaimed",
        "14400 a starts for 14400",
        "14401 a success",
    ];
    assert_eq!(daemon.down_for("3h").after("1h").lines_with("a"), expected);
}

#[test]
fn the_etl_window_has_no_gap_after_a_failure_a_retry_or_a_restart() {
    let mut daemon = daemon("a = { every = '1h', retries = 1, command = '1s fail-2' }");
    daemon.after("90m").down_for("2h").after("1h");
    let hour = |time: Time| (time - start()).num_hours();
    let windows =
        daemon.surroundings.attempts.iter().map(|it| (it.last_success_due.map(hour), hour(it.due)));
    assert_eq!(Vec::from_iter(windows), [(None, 0), (None, 0), (None, 1), (Some(1), 4)]);
}

#[test]
fn a_replay_serves_as_the_run_at_start_so_that_no_etl_window_is_backward() {
    let mut daemon = down_for_eight("command = '1s', catch_up = 'latest', run_at_start = true");
    daemon.after("1m");
    let attempts = &daemon.surroundings.attempts;
    assert!(attempts.iter().all(|it| it.last_success_due < Some(it.due)), "{attempts:?}");
    assert_eq!(dues(&daemon), [0, 8]);
}

#[test]
fn the_etl_window_is_never_backward() {
    let mut daemon = daemon("a = { cron = '0 1 * * *', jitter = '12h', command = '1ms' }");
    daemon.after("1h 1s").request("a", TRIGGER).unwrap();
    let [triggered, scheduled] = &daemon.after("13h").surroundings.attempts[..] else { panic!() };
    assert!(triggered.due > scheduled.due);
    assert_eq!(scheduled.last_success_due, Some(scheduled.due));
}
