//! Ending: SHUTDOWN, STOP, and the signals that ask for them.

use std::time::Duration;

use crate::fixture::{
    BINARY, Daemon, Folder, Signal, frequent_job, is_alive, job, texts, time, until_file,
};

fn states(daemon: &Daemon) -> Vec<String> {
    texts(&daemon.seen("state", None), "state")
}

#[test]
fn the_first_signal_starts_nothing_new_and_lets_running_jobs_finish() {
    let toml = job("long", &until_file("go"), "") + &frequent_job("tick", "true", "");
    for (signal, flags) in [(Signal::TERM, &["--listen", "0"][..]), (Signal::INT, &[])] {
        let folder = Folder::with_jobs(&toml);
        let mut daemon = folder.daemon(flags);
        daemon.until(1, "started", "long");
        daemon.signal(signal);
        let shutdown = time(&daemon.next("state", None)["time"]);
        std::thread::sleep(Duration::from_millis(150));
        folder.write("go", "");
        assert_eq!(daemon.wait(), Some(0));
        assert_eq!(daemon.ending("long")["outcome"], "success");
        assert_eq!(states(&daemon), ["SHUTDOWN", "TIDYING", "TERMINATED"]);
        assert!(daemon.seen("started", "tick").iter().all(|it| time(&it["due"]) <= shutdown));
    }
}

#[test]
fn runs_that_wait_for_a_worker_finish_under_shutdown_and_with_no_state_are_reported_under_stop() {
    let toml = job("first", &until_file("go"), "") + &job("waiting", "true", "");
    let folder = Folder::with_jobs(&toml);
    let mut stopped = folder.daemon(&["--workers", "1", "--no-state"]);
    stopped.next("started", "first");
    stopped.signal(Signal::QUIT);
    assert_eq!(stopped.next("skipped", "waiting")["reason"], "shutdown");
    assert_eq!(stopped.wait(), Some(1));

    let mut drained = folder.daemon(&["--workers", "1"]);
    drained.signal(Signal::TERM);
    drained.next("state", None);
    folder.write("go", "");
    assert_eq!(drained.wait(), Some(0));
    assert_eq!(drained.ending("waiting")["outcome"], "success");
}

#[test]
fn a_second_signal_interrupts_and_a_third_kills_however_soon_each_answers_the_last() {
    let folder = Folder::with_jobs(&job(
        "stubborn",
        &format!("trap 'echo told' TERM; echo up; {}", until_file("never")),
        "kill_after = '1h'",
    ));
    let mut daemon = folder.daemon(&[]);
    daemon.next("output", "stubborn");
    daemon.signal(Signal::TERM);
    daemon.next("state", None);
    daemon.signal(Signal::TERM);
    daemon.next_where(|event| event["line"] == "told");
    assert_eq!(daemon.shut_down(), Some(1));
    assert_eq!(states(&daemon), ["SHUTDOWN", "STOP", "TIDYING", "TERMINATED"]);
    assert_eq!(daemon.ending("stubborn")["outcome"], "interrupted");
    assert_eq!(daemon.ending("stubborn")["signal"], 9);
}

#[test]
fn a_signal_that_a_wrapper_delivers_twice_counts_once() {
    let folder = Folder::with_jobs(&job("long", &until_file("go"), ""));
    let mut daemon = Daemon::start(folder.program("timeout").args(["1h", BINARY, "run", "--json"]));
    daemon.next("started", "long");
    daemon.signal(Signal::TERM);
    daemon.next("state", None);
    folder.write("go", "");
    daemon.wait();
    assert_eq!(states(&daemon), ["SHUTDOWN", "TIDYING", "TERMINATED"]);
    assert_eq!(daemon.ending("long")["outcome"], "success");
}

#[test]
fn the_end_of_the_grace_period_interrupts() {
    let folder = Folder::with_jobs(&job("long", "sleep 3600", ""));
    let mut daemon = folder.daemon(&["--grace", "200ms"]);
    let pid = daemon.next("started", "long")["pid"].clone();
    assert_eq!(daemon.shut_down(), Some(1));
    let ending = daemon.ending("long");
    assert_eq!(ending["outcome"], "interrupted");
    assert_eq!((&ending["signal"], &ending["exit_code"]), (&15.into(), &143.into()));
    assert!(ending["duration_ms"].as_f64() >= Some(200.0) && !is_alive(pid));
}

#[test]
fn a_job_can_ask_to_be_stopped_by_the_first_signal() {
    let folder = Folder::with_jobs(&job("server", "sleep 3600", "on_shutdown = 'stop'"));
    let mut daemon = folder.daemon(&[]);
    daemon.next("started", "server");
    assert_eq!(daemon.shut_down(), Some(0));
    assert_eq!(daemon.ending("server")["outcome"], "interrupted");
}

#[test]
fn with_no_state_shutdown_drops_and_reports_overlap_queues_and_pending_retries() {
    let folder = Folder::with_jobs(
        &(job("flaky", "false", "retries = 1\nretry_delay = '1h'")
            + &frequent_job("queued", &until_file("go"), "overlap = 'queue'\nmax_queued = 2")),
    );
    let mut daemon = folder.daemon(&["--no-state"]);
    daemon.until(1, "finished", "flaky");
    daemon.until(1, "skipped", "queued");
    daemon.signal(Signal::TERM);
    daemon.next("state", None);
    folder.write("go", "");
    assert_eq!(daemon.wait(), Some(0));
    assert_eq!(texts(&daemon.seen("dropped", "flaky"), "reason"), ["shutdown"]);
    let reasons = texts(&daemon.seen("skipped", "queued"), "reason");
    assert_eq!(reasons.iter().filter(|reason| *reason == "shutdown").count(), 2);
    daemon.assert_accounts_for_every_tick("queued");
}

#[test]
fn a_log_rotators_signal_is_harmless() {
    let folder = Folder::with_jobs(&frequent_job("tick", "true", ""));
    let mut daemon = folder.daemon(&[]);
    daemon.signal(Signal::USR1);
    daemon.until(3, "finished", "tick");
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn a_shutdown_that_lingers_says_what_it_waits_for() {
    let folder =
        Folder::with_jobs(&(job("a", &until_file("go"), "") + &job("b", &until_file("go"), "")));
    let mut daemon = folder.daemon(&[]);
    daemon.until(2, "started", None);
    daemon.signal(Signal::INT);
    let note = daemon.next("note", None);
    assert!(note["message"].as_str().unwrap().starts_with("waiting for `a` and 1 more"), "{note}");
}
