//! Timeouts, retries and the two steps of shutdown.

use super::*;
use crate::job::RunId;
use crate::scheduler::Verdict;

#[test]
fn a_timeout_stops_and_then_kills() {
    let mut daemon = daemon(
        "a = { initial_delay = '0s', timeout = '5s', command = '1h' }
         b = { initial_delay = '0s', timeout = '5s', kill_after = '3s', command = '1h stubborn' }",
    );
    assert_eq!(daemon.after("1m").lines_with("timeout"), ["5 a timeout", "8 b timeout"]);
}

#[test]
fn waiting_for_a_slow_reader_does_not_count_towards_the_timeout() {
    let mut daemon = daemon("a = { initial_delay = '0s', timeout = '5s', command = '1h' }");
    daemon.after("4s").send(Input::HeldUp { run: RunId(1), by: span("3s") });
    assert_eq!(daemon.after("1m").lines_with("timeout"), ["8 a timeout"]);
}

#[test]
fn retries_back_off_to_their_limit_and_hold_no_worker() {
    let mut daemon = daemon_with(
        with_workers(1),
        "a = { initial_delay = '0s', retries = 3, retry_max_delay = '30s', command = '1s fail' }
         b = { initial_delay = '2s', command = '1s' }",
    );
    let expected = [
        "0 a starts for 0",
        "2 b starts for 2",
        "11 a starts for 0",
        "32 a starts for 0",
        "63 a starts for 0",
    ];
    assert_eq!(daemon.after("1h").lines_with("starts"), expected);
    assert_eq!(daemon.scheduler.verdict(), Some(Verdict::RunFailed));
}

#[test]
fn a_file_with_nothing_left_ends_cleanly_unless_a_job_is_manual() {
    let once = "a = { initial_delay = '1s', success_codes = [1], command = '1s fail' }";
    assert_eq!(daemon(once).after("1.5s").scheduler.verdict(), None);
    assert_eq!(daemon(once).after("3s").scheduler.verdict(), Some(Verdict::Clean));
    let with_manual = format!("{once}\nb = {{ manual = true, command = '1s' }}");
    assert_eq!(daemon(&with_manual).after("3s").scheduler.verdict(), None);
}

pub const BUSY: &str =
    "retry = { initial_delay = '0s', retries = 1, retry_delay = '1h', command = '1ms fail' }
    queue = { every = '2s', overlap = 'queue', command = '5s' }
    waits = { initial_delay = '2.5s', command = '1s' }";

#[test]
fn with_no_state_shutdown_finishes_what_a_pool_has_and_drops_the_rest() {
    let mut daemon = daemon_with(Options { has_store: false, ..with_workers(1) }, BUSY);
    daemon.after("3s").lines_so_far();
    let seen = daemon.send(Input::Shutdown).after("1h").lines_so_far();
    let expected = [
        "3 Shutdown",
        "3 retry drops retry shutdown",
        "3 queue skips 2 shutdown",
        "3.5 waits delayed by [\"queue\"]",
        "5.001 queue success",
        "5.001 waits starts for 2.5",
        "6.001 waits success",
    ];
    assert_eq!(seen, expected);
    assert_eq!(daemon.scheduler.verdict(), Some(Verdict::Clean));
}

#[test]
fn with_no_state_stop_interrupts_what_runs_and_drops_what_waits() {
    let mut daemon = daemon_with(Options { has_store: false, ..with_workers(1) }, BUSY);
    daemon.after("3s").send(Input::Shutdown).lines_so_far();
    let expected = ["3 Stop", "3 waits skips 2.5 shutdown", "3 queue interrupted"];
    assert_eq!(daemon.send(Input::Stop).lines_so_far(), expected);
    assert_eq!(daemon.scheduler.verdict(), Some(Verdict::Interrupted));
}

#[test]
fn the_end_of_grace_is_a_stop() {
    let options = Options { grace: Some(span("2s")), ..options() };
    let mut daemon = daemon_with(options, "a = { initial_delay = '0s', command = '1h' }");
    let seen = daemon.after("1s").send(Input::Shutdown).after("1m").lines_so_far();
    assert_eq!(seen[1..], ["1 Shutdown", "3 Stop", "3 a interrupted"]);
}

#[test]
fn a_job_that_asks_to_be_stopped_at_shutdown_leaves_a_clean_end() {
    let mut daemon = daemon("a = { initial_delay = '0s', on_shutdown = 'stop', command = '1h' }");
    assert_eq!(
        daemon.after("1s").send(Input::Shutdown).lines_with("interrupted"),
        ["1 a interrupted"]
    );
    assert_eq!(daemon.scheduler.verdict(), Some(Verdict::Clean));
}
