//! Work that is owed outlives the daemon, and a job's short absence from the file.

use super::ending::BUSY;
use super::*;

const ALERTED: &str = "manual = true, on_failure = 'page'";
const OTHER: &str = "b = { manual = true, command = '1s' }";

fn triggered(settings: &str) -> TestDaemon {
    let mut daemon = daemon(&format!("a = {{ {ALERTED}, {settings} }}"));
    daemon.request("a", TRIGGER);
    daemon.lines_so_far();
    daemon
}

#[test]
fn queued_runs_and_retries_go_on_at_the_next_start() {
    let mut daemon = daemon_with(with_workers(1), BUSY);
    daemon.after("3s").send(Input::Shutdown).after("10s").down_for("2h").after("8s");
    let seen = daemon.lines_so_far();
    assert!(!seen.iter().any(|line| line.ends_with("shutdown")), "{seen:?}");
    for line in ["7213 retry starts for 0", "7213.001 queue starts for 2"] {
        assert!(seen.iter().any(|it| it == line), "{seen:?}");
    }
}

#[test]
fn after_more_than_a_day_they_are_dropped_and_a_dropped_retry_is_a_failure() {
    let mut daemon = triggered("retries = 1, overlap = 'queue', command = '1s fail'");
    daemon.after("2s").request("a", TRIGGER);
    daemon.lines_so_far();
    let expected =
        ["90002 a drops retry expired", "90002 a alert failure 1", "90002 a skips 2 expired"];
    assert_eq!(daemon.down_for("25h").after("1m").lines_with("a"), expected);
}

#[test]
fn a_long_wait_under_a_running_daemon_is_no_outage() {
    let mut daemon = triggered("retries = 1, retry_delay = '3d', command = '1s fail-1'");
    assert_eq!(daemon.after("2d").down_for("1m").after("2d").lines_with("success").len(), 1);
}

#[test]
fn an_attempt_that_stop_interrupts_is_retried_at_the_next_start_or_alerted() {
    let mut daemon = triggered("retries = 1, command = '1h'");
    let expected =
        ["1 a interrupted", "6 a starts for 0", "7 a interrupted", "7 a alert failure 1"];
    assert_eq!(
        daemon.after("1s").down_for("5s").after("1s").down_for("5s").lines_with("a"),
        expected
    );
}

#[test]
fn a_job_that_asks_to_be_stopped_is_neither_retried_nor_alerted() {
    let mut daemon = triggered("retries = 1, on_shutdown = 'stop', command = '1h'");
    assert_eq!(daemon.after("1s").down_for("5s").after("1h").lines_with("a"), ["1 a interrupted"]);
}

#[test]
fn retry_on_names_outcomes_and_exit_codes() {
    let attempts = |retry_on: &str, command: &str| {
        let settings =
            format!("retries = 1, timeout = '5s', retry_on = {retry_on}, command = '{command}'");
        triggered(&settings).after("1h").surroundings.attempts.len()
    };
    assert_eq!([attempts("['timeout', 75]", "1s fail"), attempts("['timeout', 75]", "1m")], [1, 2]);
    assert_eq!([attempts("[1]", "1s fail"), attempts("[1]", "1m")], [2, 1]);
}

#[test]
fn a_job_that_is_absent_for_a_while_keeps_its_pause_and_accounts_for_its_instants() {
    let lines = "a = { every = '10m', catch_up = 'all', command = '1s' }\np = { every = '30m', command = '1s' }";
    let mut daemon = daemon(lines);
    daemon.after("1m").request("p", Action::Pause(None));
    daemon.reload(OTHER).after("10m").down_for("1m").after("13m").lines_so_far();
    let expected = ["1500 a starts for 600", "1501 a starts for 1200", "1800 a starts for 1800"];
    let seen = daemon.reload(lines).after("6m").lines_so_far();
    assert_eq!(Vec::from_iter(seen.iter().filter(|it| it.contains("starts"))), expected);
    assert!(seen.contains(&"1800 p skips 1800 paused".to_owned()), "{seen:?}");
}

#[test]
fn after_an_hour_it_is_new_again_but_for_its_watermark() {
    let lines = "a = { every = '10m', catch_up = 'all', command = '1s' }";
    let mut daemon = daemon(lines);
    daemon.after("1m").request("a", Action::Pause(None));
    daemon.reload(OTHER).after("61m").lines_so_far();
    assert_eq!(
        daemon.reload(lines).after("9m").lines_with("a"),
        ["4200 a starts for 4200", "4201 a success"]
    );
    assert_eq!(daemon.surroundings.attempts[1].last_success_due, Some(start()));
}

#[test]
fn a_job_that_was_removed_while_it_runs_can_be_cancelled() {
    let mut daemon = triggered("command = '1h'");
    daemon.reload(OTHER).after("1s").request("a", Action::Cancel);
    assert_eq!(daemon.lines_with("a"), ["1 a cancelled"]);
    assert_eq!(daemon.request("a", Action::Cancel), None);
}
