//! Acting on a running daemon.

use std::process::Stdio;

use serde_json::json;

use super::*;

#[test]
fn status_shows_each_job_as_json_and_as_a_table() {
    let nightly = "[jobs.'夜 job']\ncron = '0 0 1 1 *'\ncommand = 'echo hunter2'\n";
    let folder =
        Folder::with_jobs(&(manual("bad", "false", "") + &manual("long", GATED, "") + nightly));
    let mut daemon = folder.daemon(&["--workers", "3"]);
    ends(&folder, "trigger bad --wait", 1);
    ends(&folder, "trigger long", 0);
    daemon.next("output", "long");

    let status = ends(&folder, "status --json", 0).json();
    assert_eq!(status["state"], "RUNNING");
    assert_eq!([&status["pool"]["workers"], &status["pool"]["busy"]], [3, 1]);
    let jobs = status["jobs"].as_array().unwrap().iter().map(|job| {
        json!([
            job["name"],
            job["next_due"].is_string(),
            job["running"],
            job["paused"],
            job["last_outcome"]
        ])
    });
    let expected = json!([
        ["bad", false, false, false, "failed"],
        ["long", false, true, false, null],
        ["夜 job", true, false, false, null],
    ]);
    assert_eq!(jobs.collect::<Value>(), expected);

    let table = ends(&folder, "status", 0).stdout;
    for part in
        ["1 of 3 busy", "\nJOB     STATE", "\n夜 job  idle", "\nlong    running", "✗       failed"]
    {
        assert_has(&table, part);
    }
    assert!(!table.contains('\x1b') && !format!("{status}{table}").contains("hunter2"));
    assert_has(
        &Ran::of(folder.command(&["status"]).env("CLICOLOR_FORCE", "1")).stdout,
        "\x1b[31m✗",
    );
}

#[test]
fn status_watch_repeats_until_the_daemon_ends() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let mut daemon = folder.daemon(&[]);
    let output = std::fs::File::create(folder.path("seen")).unwrap();
    let mut watcher =
        Process::start(folder.command(&["status", "--watch", "--json"]).stdout(output));
    eventually("two reports", || folder.read("seen").lines().nth(1).map(drop));
    daemon.shut_down();
    assert_eq!(watcher.wait(), Some(0));
}

#[test]
fn trigger_wait_ends_with_the_status_of_the_last_attempt() {
    let jobs = [
        manual("fine", "true", ""),
        manual("seven", "exit 7", ""),
        manual("killed", "kill -9 $$", ""),
        manual("slow", "sleep 999", "timeout = '50ms'"),
        manual("absent", "no-such-program", ""),
        manual("flaky", "test $TASKPOOL_ATTEMPT = 3", "retries = 5\nretry_delay = '1ms'"),
    ];
    let folder = Folder::with_jobs(&jobs.concat());
    let _daemon = folder.daemon(&[]);
    for (job, status) in
        [("fine", 0), ("seven", 7), ("killed", 137), ("slow", 124), ("absent", 127)]
    {
        ends(&folder, &format!("trigger {job} --wait"), status);
    }
    let end = ends(&folder, "trigger flaky --wait --json", 0).json();
    assert_eq!(json!([end["job"], end["attempt"], end["outcome"]]), json!(["flaky", 3, "success"]));
}

#[test]
fn trigger_follow_prints_the_output_and_then_the_outcome() {
    let folder = Folder::with_jobs(&manual("a", "echo one; printf two; exit 3", ""));
    let _daemon = folder.daemon(&[]);
    let printed = ends(&folder, "trigger a --follow", 3).stdout;
    assert!(printed.starts_with("one\ntwo\na run 1: failed (exit 3)"), "{printed}");
}

#[test]
fn a_triggered_run_obeys_overlap_and_its_pool() {
    let jobs = manual("a", GATED, "pool = 'db'") + &manual("b", "true", "pool = 'db'");
    let folder = Folder::with_jobs(&(jobs + "[pools.db]\nworkers = 1\n"));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    assert_has(&ends(&folder, "trigger a --wait", 75).stdout, "overlap");
    ends(&folder, "trigger b", 0);
    assert_eq!(job_status(&folder, "b")["runs"][0]["phase"], "waiting");
    folder.write("open", "");
    daemon.next("finished", "a");
    daemon.next("started", "b");
}

#[test]
fn cancel_stops_the_running_run_and_drops_the_queued_one() {
    let folder = Folder::with_jobs(&manual("a", GATED, "overlap = 'queue'\nretries = 3"));
    let mut daemon = folder.daemon(&[]);
    let waiter =
        || Process::start(folder.command(&["trigger", "a", "--wait"]).stdout(Stdio::null()));
    let mut running = waiter();
    daemon.next("output", "a");
    let mut queued = waiter();
    eventually("a queue", || (job_status(&folder, "a")["queued"] == 1).then_some(()));

    assert_eq!(ends(&folder, "cancel a --json", 0).json()["runs"], json!([1, 2]));
    assert_eq!([running.wait(), queued.wait()], [Some(143), Some(75)]);
    let history = entries(&folder, &["--all"]);
    assert_eq!(texts(&history, "event"), ["skipped", "finished"]);
    assert_eq!([&history[0]["reason"], &history[1]["outcome"]], ["cancelled"; 2]);
    assert_has(&ends(&folder, "cancel a", 0).stdout, "no run to cancel");
}

#[test]
fn a_pause_outlasts_a_crash_and_ends_on_resume_or_by_itself() {
    let folder = Folder::with_jobs("[jobs.a]\nevery = '50ms'\ncommand = 'true'\n");
    let daemon = folder.daemon(&[]);
    ends(&folder, "pause a", 0);
    kill(daemon);

    let mut daemon = folder.daemon(&[]);
    daemon.next_where(|event| event["reason"] == "paused");
    assert_eq!(job_status(&folder, "a")["paused"], true);
    assert_eq!(daemon.seen("started", "a"), [] as [Value; 0]);
    assert_eq!(ends(&folder, "resume a --json", 0).json()["was_paused"], true);
    daemon.next("started", "a");

    let until = ends(&folder, "pause a --for 200ms --json", 0).json()["until"].clone();
    assert!(time(&daemon.next("resumed", "a")["time"]) >= time(&until));
    daemon.next("started", "a");
}

#[test]
fn reload_says_what_changed_or_why_nothing_did() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let _daemon = folder.daemon(&[]);
    folder.write("jobs.toml", manual("a", "true", "timout = '1s'"));
    assert_has(&ends(&folder, "reload", 2).stderr, "timout");
    ends(&folder, "trigger a --wait", 0);

    folder.write("jobs.toml", manual("b", "true", ""));
    let changes = ends(&folder, "reload --json", 0).json();
    assert_eq!(changes, json!({ "jobs": 1, "added": 1, "removed": 1, "changed": 0 }));
    ends(&folder, "trigger b --wait", 0);
    ends(&folder, "trigger a", 2);
    assert_eq!(entries(&folder, &["a"]).len(), 1);
}

#[test]
fn a_job_that_a_reload_brings_back_remembers_its_last_success_and_its_pause() {
    let job = manual("a", "echo since=$TASKPOOL_LAST_SUCCESS_DUE", "");
    let folder = Folder::with_jobs(&job);
    let _daemon = folder.daemon(&[]);
    ends(&folder, "trigger a --wait", 0);
    ends(&folder, "pause a", 0);
    for jobs in [manual("b", "true", ""), job] {
        folder.write("jobs.toml", jobs);
        ends(&folder, "reload", 0);
    }
    assert_eq!(job_status(&folder, "a")["paused"], true);
    assert_has(&ends(&folder, "trigger a --follow", 0).stdout, "since=2");
}

#[test]
fn stop_lets_runs_finish_and_stop_now_does_not() {
    let folder = Folder::with_jobs(&manual("a", GATED, ""));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    daemon.next("output", "a");
    ends(&folder, "stop", 0);
    assert_eq!(ends(&folder, "status --json", 0).json()["state"], "SHUTDOWN");
    assert_has(&ends(&folder, "trigger a", 1).stderr, "shutting down");
    ends(&folder, "stop --now --wait", 0);
    assert_eq!(texts(&entries(&folder, &[]), "outcome"), ["interrupted"]);
    assert_eq!(daemon.wait(), Some(1));

    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a", 0);
    ends(&folder, "stop", 0);
    folder.write("open", "");
    assert_eq!(daemon.wait(), Some(0));
    assert_eq!(daemon.seen("finished", "a")[0]["outcome"], "success");
}

#[test]
fn an_unknown_job_suggests_the_nearest() {
    let folder = Folder::with_jobs(&manual("backup", "true", ""));
    let mut daemon = folder.daemon(&[]);
    let suggests = |verb| {
        assert_has(&ends(&folder, &format!("{verb} bakcup"), 2).stderr, "did you mean `backup`?");
    };
    ["trigger", "cancel", "pause", "resume", "history", "logs"].into_iter().for_each(suggests);
    daemon.shut_down();
    ["history", "logs"].into_iter().for_each(suggests);
}

#[test]
fn each_verb_has_an_example() {
    let folder = Folder::new();
    for verb in "status history logs trigger cancel pause resume reload stop".split(' ') {
        assert_has(
            &ends(&folder, &format!("{verb} --help"), 0).stdout,
            &format!("\n  taskpool {verb} "),
        );
    }
}

#[test]
fn status_can_show_one_job_and_a_disabled_one_stays_so_when_paused() {
    let folder =
        Folder::with_jobs(&(manual("on", "true", "") + &manual("off", "true", "enabled = false")));
    let _daemon = folder.daemon(&[]);
    ends(&folder, "pause off", 0);
    let shown = ends(&folder, "status off", 0).stdout;
    assert!(shown.contains("\noff  disabled") && !shown.contains("\non "), "{shown}");
    assert_has(&ends(&folder, "status of", 2).stderr, "did you mean");
}

#[test]
fn a_name_may_be_longer_than_any_file_name() {
    let name = "é/".repeat(250);
    let folder = Folder::with_jobs(&manual(&format!("'{name}'"), "echo $TASKPOOL_JOB", ""));
    let _daemon = folder.daemon(&[]);
    ends(&folder, &format!("trigger {name} --wait"), 0);
    assert_eq!(ends(&folder, &format!("logs {name}"), 0).stdout.trim_end(), name);
}
