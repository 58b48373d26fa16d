//! What outcomes lead to: alerts, and the jobs that run `after`.

use super::*;

const HOOK: &str = "every = '10s', on_failure = 'page'";

#[test]
fn a_streak_gives_one_alert_and_one_recovery() {
    let mut daemon = daemon(&format!("a = {{ {HOOK}, alert_after = 3, command = '1s fail-5' }}"));
    assert_eq!(
        daemon.after("2m").lines_with("alert"),
        ["21 a alert failure 3", "51 a alert recovery 5"]
    );
}

#[test]
fn a_streak_that_is_too_short_gives_neither() {
    let mut daemon = daemon(&format!("a = {{ {HOOK}, alert_after = 3, command = '1s fail-2' }}"));
    assert_eq!(daemon.after("2m").lines_with("alert"), [""; 0]);
}

#[test]
fn failure_is_judged_after_the_last_retry() {
    let lines = format!("a = {{ {HOOK}, retries = 1, retry_delay = '1s', command = '1s fail-3' }}");
    let expected = ["3 a alert failure 1", "13 a alert recovery 1"];
    assert_eq!(daemon(&lines).after("1m").lines_with("alert"), expected);
}

#[test]
fn a_job_with_no_success_is_overdue_once_also_across_restarts() {
    let settings = "alert_after = 99, expect_success_every = '25s', command = '1s fail-6'";
    let mut daemon = daemon(&format!("a = {{ {HOOK}, {settings} }}"));
    daemon.after("15s").down_for("1s").after("20s").down_for("1s").after("1m");
    assert_eq!(daemon.lines_with("alert"), ["25 a alert overdue 3", "61 a alert recovery 6"]);
}

#[test]
fn an_after_job_waits_for_all_and_takes_the_latest_due_instant() {
    let mut daemon = daemon(
        "a = { every = '10s', command = '1s' }
         b = { initial_delay = '5s', command = '17s' }
         c = { after = ['a', 'b'], command = '1s' }",
    );
    assert_eq!(daemon.after("1m").lines_with("c"), ["22 c starts for 20", "23 c success"]);
}

#[test]
fn a_failure_does_not_continue_a_chain() {
    let lines = "a = { every = '10s', command = '1s fail' }\nb = { after = ['a'], command = '1s' }";
    assert_eq!(daemon(lines).after("1m").lines_with("b"), [""; 0]);
}

#[test]
fn a_chain_that_shutdown_cut_goes_on_at_the_next_start() {
    let mut daemon =
        daemon("a = { every = '1h', command = '5s' }\nb = { after = ['a'], command = '1s' }");
    daemon.after("1s").send(Input::Shutdown).after("9s").down_for("10s").after("1m");
    assert_eq!(daemon.lines_with("b"), ["20 b starts for 0", "21 b success"]);
}
