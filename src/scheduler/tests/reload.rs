//! Changing the job file under a running scheduler.

use super::*;
use crate::job::{FileSettings, JobSetBuilder};

#[test]
fn a_reload_loses_no_tick_and_keeps_the_overlap_slot() {
    let before = "a = { every = '10s', initial_delay = '1s', command = '15s' }";
    let mut daemon = daemon(before);
    daemon.after("5s").reload(&format!("new = {{ manual = true, command = '1s' }}\n{before}"));
    let expected =
        ["1 a starts for 1", "11 a skips 11 overlap", "16 a success", "21 a starts for 21"];
    assert_eq!(daemon.after("17s").lines_so_far(), expected);
}

#[test]
fn a_reload_renumbers() {
    let [a, b] = ["a", "b"].map(|name| format!("{name} = {{ every = '10s', command = '1ms' }}\n"));
    let mut daemon = daemon_with(with_workers(1), &(a.clone() + &b));
    daemon.after("5s").reload(&(b + &a)).lines_so_far();
    assert_eq!(
        daemon.after("6s").lines_with("starts"),
        ["10 b starts for 10", "10.001 a starts for 10"]
    );
}

#[test]
fn start_up_jobs_do_not_run_again() {
    let lines = "a = { manual = true, run_at_start = true, command = '1s' }\n";
    let mut daemon = daemon(lines);
    daemon.after("5s").reload(&format!("{lines}b = {{ cron = '@reboot', command = '1s' }}"));
    assert_eq!(daemon.after("1m").lines_with("starts"), ["0 a starts for 0"]);
}

#[test]
fn a_removed_job_finishes_its_run_and_drops_its_queue() {
    let mut daemon =
        daemon("a = { every = '10s', overlap = 'queue', retries = 1, command = '15s fail' }");
    daemon.after("12s").reload("b = { manual = true, command = '1s' }");
    assert_eq!(
        daemon.after("1m").lines_so_far(),
        ["0 a starts for 0", "12 a skips 10 removed", "15 a failed"]
    );
}

#[test]
fn a_job_that_is_removed_and_put_back_does_not_overlap_itself() {
    let lines = "a = { every = '10s', command = '15s' }";
    let mut daemon = daemon(lines);
    daemon.after("1s").reload("b = { manual = true, command = '1s' }").after("1s").reload(lines);
    assert_eq!(daemon.after("9s").lines_with("skips"), ["10 a skips 10 overlap"]);
}

#[test]
fn a_retry_uses_the_new_definition() {
    let mut daemon = daemon("a = { initial_delay = '0s', retries = 1, command = '2s fail' }");
    daemon.after("1s").reload("a = { initial_delay = '0s', retries = 1, command = '2s' }");
    assert_eq!(daemon.after("1m").lines_with("success"), ["14 a success"]);
}

#[test]
fn a_reload_that_removes_the_jitter_keeps_the_run_that_it_was_delaying() {
    for schedule in ["cron = '0 */6 * * *'", "every = '6h', initial_delay = '0s'"] {
        let mut daemon = daemon(&format!("a = {{ {schedule}, jitter = '5h', command = '1s' }}"));
        assert!(daemon.after("2m").lines_so_far().is_empty());
        daemon.reload(&format!("a = {{ {schedule}, command = '1s' }}")).after("5h");
        assert_eq!(Vec::from_iter(daemon.surroundings.attempts.iter().map(|it| it.due)), [start()]);
    }
}

#[test]
fn an_instant_that_jitter_was_delaying_runs_if_the_new_schedule_has_it_and_is_reported_if_not() {
    let job = |keys| format!("a = {{ {keys}, jitter = '5h', command = '1s' }}");
    for (lines, expected) in [
        (job("cron = '0 0,12 * * *'"), "120 a starts for 0"),
        (job("cron = '0 12 * * *'"), "120 a skips 0 removed"),
        (job("cron = '0 0 * * *', enabled = false"), "120 a skips 0 removed"),
        ("b = { manual = true, command = '1s' }".into(), "120 a skips 0 removed"),
    ] {
        let mut daemon = daemon(&job("cron = '0 0 * * *'"));
        assert_eq!(daemon.after("2m").reload(&lines).after("6h").lines_with("0"), [expected]);
    }
}

#[test]
fn the_jobs_of_a_file_that_is_bad_at_start_up_lose_nothing_however_long_it_takes_to_mend() {
    let lines =
        "nightly = { cron = '0 0 * * *', catch_up = 'all', catch_up_window = '9d', command = '1s' }
        paused = { every = '1h', command = '1s' }
        retried = { manual = true, retries = 1, retry_delay = '1m', command = '1s fail' }
        steady = { every = '1d', initial_delay = '1h', command = '1s' }";
    let mut daemon = daemon_with(Options { stay: true, ..options() }, lines);
    daemon.request("paused", Action::Pause(None));
    daemon.request("retried", Action::Trigger(BTreeMap::new()));
    daemon.after("10s").halt();
    let partial =
        JobSetBuilder::default().build(FileSettings { is_partial: true, ..Default::default() });
    daemon.restart_with(partial, span("50s"));
    daemon.lines_so_far();
    assert_eq!(daemon.after("2d").lines_so_far(), [""; 0]);
    assert_eq!(
        daemon.reload(lines).after("90m").lines_with("starts"),
        [
            "172860 nightly starts for 86400",
            "172860 retried starts for 0",
            "172861 nightly starts for 172800",
            "176460 steady starts for 176460",
        ]
    );
}
