//! Instants that come due while a run is going, and what an operator can do to a job.

use super::*;
use crate::job::SkipReason;

fn slow_job(settings: &str) -> TestDaemon {
    daemon(&format!("a = {{ every = '10s', {settings} }}"))
}

#[test]
fn skip_is_the_default() {
    let expected =
        ["0 a starts for 0", "10 a skips 10 overlap", "15 a success", "20 a starts for 20"];
    assert_eq!(slow_job("command = '15s'").after("21s").lines_so_far(), expected);
}

#[test]
fn a_queue_keeps_its_order_and_its_bound() {
    let mut daemon = slow_job("command = '35s', overlap = 'queue', max_queued = 2");
    let expected =
        ["0 a starts for 0", "30 a skips 30 max_queued", "35 a success", "35 a starts for 10"];
    assert_eq!(daemon.after("36s").lines_so_far(), expected);
}

#[test]
fn replace_starts_the_newest_instant_once_the_old_run_is_gone() {
    let mut daemon = slow_job("command = '1h stubborn', overlap = 'replace', kill_after = '15s'");
    let expected =
        ["0 a starts for 0", "20 a skips 10 replaced", "25 a cancelled", "25 a starts for 20"];
    assert_eq!(daemon.after("26s").lines_so_far(), expected);
}

#[test]
fn allow_is_bounded() {
    let mut daemon = slow_job("command = '1h', overlap = 'allow', max_instances = 2");
    let expected = ["0 a starts for 0", "10 a starts for 10", "20 a skips 20 max_instances"];
    assert_eq!(daemon.after("21s").lines_so_far(), expected);
}

#[test]
fn waiting_for_a_retry_counts_as_overlap() {
    let mut daemon = slow_job("command = '1s fail', retries = 1, retry_delay = '15s'");
    assert_eq!(daemon.after("11s").lines_with("skips"), ["10 a skips 10 overlap"]);
}

#[test]
fn a_trigger_obeys_overlap_but_not_a_pause() {
    let mut daemon = daemon("a = { manual = true, command = '5s' }");
    daemon.request("a", Action::Pause(None));
    assert!(matches!(daemon.request("a", TRIGGER), Some(Reply::Triggered { .. })));
    assert_eq!(daemon.request("a", TRIGGER), Some(Reply::Skipped(SkipReason::Overlap)));
}

#[test]
fn a_pause_skips_instants_outlasts_a_restart_and_ends_by_itself() {
    let mut daemon = slow_job("command = '1s'");
    daemon.after("5s").request("a", Action::Pause(Some(span("20s"))));
    daemon.lines_so_far();
    let expected = ["10 a skips 10 paused", "20 a skips 20 paused", "30 a starts for 30"];
    assert_eq!(daemon.after("6s").down_for("1s").after("18.5s").lines_with("a"), expected);
}

#[test]
fn cancel_ends_the_run_and_its_queue_with_no_retry() {
    let mut daemon = slow_job("command = '1h', overlap = 'queue', retries = 3");
    daemon.after("15s").lines_so_far();
    assert!(
        matches!(daemon.request("a", Action::Cancel), Some(Reply::Cancelled(it)) if it.len() == 2)
    );
    assert_eq!(daemon.after("4s").lines_so_far(), ["15 a skips 10 cancelled", "15 a cancelled"]);
}
