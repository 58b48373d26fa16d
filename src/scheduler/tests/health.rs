//! When outcomes lead to alerts.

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
