//! The keys that decide when a job runs, and when it has failed.

use crate::fixture::{Folder, Value, frequent_job, job, texts, time, until_file};

#[test]
fn a_timeout_sends_the_stop_signal_and_is_a_failure_even_if_the_job_then_exits_well() {
    let script = format!("trap 'echo told; exit 0' USR1; {}", until_file("never"));
    // A machine so busy that the trap is not set in time gets another attempt.
    let keys = "timeout = '300ms'\nstop_signal = 'USR1'\nretries = 100\nretry_delay = '0s'";
    let folder = Folder::with_jobs(&job("slow", &script, keys));
    let mut daemon = folder.daemon(&[]);
    daemon.next_where(|event| event["line"] == "told");
    let ending = daemon.next("finished", "slow");
    assert_eq!((&ending["outcome"], &ending["exit_code"]), (&"timeout".into(), &0.into()));
}

#[test]
fn a_job_that_ignores_the_stop_signal_is_killed_after_kill_after() {
    let keys = "timeout = '200ms'\nkill_after = '300ms'";
    let folder = Folder::with_jobs(&frequent_job("deaf", "trap '' TERM; sleep 999", keys));
    let mut daemon = folder.daemon(&[]);
    let ending = daemon.next_where(|event| event["signal"] == 9);
    assert_eq!(ending["outcome"], "timeout");
    assert!(time(&ending["time"]) - time(&ending["due"]) >= chrono::TimeDelta::milliseconds(500));
}

#[test]
fn retries_are_attempts_of_one_run_that_back_off_and_hold_no_worker() {
    let keys = "retries = 5\nretry_delay = '20ms'\nretry_backoff = 3\nretry_max_delay = '100ms'";
    let folder = Folder::with_jobs(
        &(job("flaky", "[ $TASKPOOL_ATTEMPT = 4 ]", keys) + &job("other", "true", "")),
    );
    let mut daemon = folder.daemon(&["--workers", "1"]);
    assert_eq!(daemon.wait(), Some(0));
    let (starts, endings) = (daemon.seen("started", "flaky"), daemon.seen("finished", "flaky"));
    assert_eq!(texts(&endings, "outcome"), ["failed", "failed", "failed", "success"]);
    for ((ending, next), delay) in endings.iter().zip(&starts[1..]).zip([20, 60, 100]) {
        assert_eq!(ending["retry_in_ms"], f64::from(delay));
        assert!((time(&next["time"]) - time(&ending["time"])).num_milliseconds() >= delay.into());
        assert_eq!((&next["run"], &next["due"]), (&ending["run"], &ending["due"]));
    }
    assert_eq!(texts(&daemon.seen("started", None), "job")[..2], ["flaky", "other"]);
}

#[test]
fn a_run_fails_once_its_retries_are_used_up() {
    let folder = Folder::with_jobs(&job("bad", "false", "retries = 2\nretry_delay = '1ms'"));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.wait(), Some(1));
    assert_eq!(daemon.ending("bad")["attempt"], 3);
}

#[test]
fn success_codes_replace_zero() {
    let keys = "success_codes = [1, 24]";
    let folder = Folder::with_jobs(&(job("listed", "exit 24", keys) + &job("zero", "true", keys)));
    let daemon = folder.run_to_end(&[]);
    assert_eq!(daemon.ending("listed")["outcome"], "success");
    assert_eq!(daemon.ending("zero")["outcome"], "failed");
}

#[test]
fn overlap_skips_by_default() {
    let folder = Folder::with_jobs(&frequent_job("slow", &until_file("go"), ""));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(texts(&daemon.until(3, "skipped", "slow"), "reason"), ["overlap"; 3]);
    folder.write("go", "");
    daemon.until(2, "finished", "slow");
    assert_eq!(daemon.most_at_once("slow"), 1);
}

#[test]
fn overlap_queue_runs_instants_in_order_up_to_its_bound() {
    let keys = "overlap = 'queue'\nmax_queued = 3";
    let folder = Folder::with_jobs(&frequent_job("slow", &until_file("go"), keys));
    let mut daemon = folder.daemon(&[]);
    let refused = daemon.next("skipped", "slow");
    assert_eq!(refused["reason"], "max_queued");
    folder.write("go", "");
    let dues: Vec<_> =
        daemon.until(5, "started", "slow").iter().map(|it| time(&it["due"])).collect();
    assert!(dues.is_sorted() && dues[3] < time(&refused["due"]) && dues[4] > time(&refused["due"]));
    assert_eq!(daemon.most_at_once("slow"), 1);
}

#[test]
fn overlap_replace_stops_the_old_run_before_it_starts_the_new() {
    let folder = Folder::with_jobs(&frequent_job("slow", "sleep 999", "overlap = 'replace'"));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(texts(&daemon.until(3, "finished", "slow"), "outcome"), ["cancelled"; 3]);
    assert_eq!(daemon.most_at_once("slow"), 1);
}

#[test]
fn overlap_allow_runs_side_by_side_up_to_its_bound() {
    let keys = "overlap = 'allow'\nmax_instances = 3";
    let folder = Folder::with_jobs(&frequent_job("slow", "sleep 999", keys));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.next("skipped", "slow")["reason"], "max_instances");
    daemon.until(3, "started", "slow");
    daemon.next("skipped", "slow");
    assert_eq!(daemon.most_at_once("slow"), 3);
}

#[test]
fn jitter_delays_the_start_but_not_the_due_instant() {
    let folder = Folder::with_jobs(&frequent_job("spread", "true", "jitter = '40ms'"));
    let starts = folder.daemon(&[]).until(20, "started", "spread");
    let delay = |start: &Value| {
        assert_eq!(time(&start["due"]).timestamp_millis() % 50, 0);
        let since_due = (time(&start["time"]) - time(&start["due"])).as_seconds_f64() * 1000.0;
        (since_due - start["late_ms"].as_f64().unwrap()).round() as i64
    };
    let delays: Vec<i64> = starts.iter().map(delay).collect();
    assert!(delays.iter().all(|delay| (0..40).contains(delay)), "{delays:?}");
    assert!(delays.iter().any(|&delay| delay != delays[0]), "{delays:?}");
}

#[test]
fn a_job_runs_after_all_that_it_names_have_succeeded() {
    let follower = |name, after| format!("[jobs.{name}]\nafter = {after}\ncommand = 'true'\n");
    let toml = [
        job("early", "true", ""),
        "[jobs.late]\ninitial_delay = '100ms'\ncommand = 'true'\n".to_owned(),
        job("broken", "false", ""),
        follower("both", "['early', 'late']"),
        follower("never", "['early', 'broken']"),
    ];
    let daemon = Folder::with_jobs(&toml.concat()).run_to_end(&[]);
    assert!(daemon.position("started", "both") > daemon.position("finished", "late"));
    assert_eq!(daemon.ending("both")["due"], daemon.ending("early")["due"]);
    assert_eq!(
        (daemon.seen("started", "both").len(), daemon.seen("started", "never").len()),
        (1, 0)
    );
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_each_run() {
    let folder = Folder::with_jobs("[jobs.poll]\nfixed_delay = '80ms'\ncommand = 'sleep 0.1'");
    let mut daemon = folder.daemon(&[]);
    let ended = time(&daemon.next("finished", "poll")["time"]);
    assert!((time(&daemon.next("started", "poll")["time"]) - ended).num_milliseconds() >= 79);
}

#[test]
fn a_disabled_job_never_runs() {
    let folder =
        Folder::with_jobs(&(job("off", "true", "enabled = false") + &job("on", "true", "")));
    assert_eq!(texts(&folder.run_to_end(&[]).seen("started", None), "job"), ["on"]);
}

#[test]
fn a_job_can_be_stopped_as_apache_wants_or_for_a_core_dump() {
    for signal in ["WINCH", "ABRT"] {
        let script = format!("trap 'exit 9' {signal}; echo ready; while :; do :; done");
        let folder = Folder::with_jobs(&job("a", &script, &format!("stop_signal = '{signal}'")));
        let mut daemon = folder.daemon(&[]);
        daemon.next("output", "a");
        folder.taskpool(&["cancel", "a"]).with_status(0);
        assert_eq!(daemon.next("finished", "a")["exit_code"], 9);
    }
}
