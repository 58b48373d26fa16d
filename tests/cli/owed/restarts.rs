//! What a daemon leaves to the next.

use super::*;

on_both_databases!(
    queued_runs_and_retries_outlive_a_clean_restart,
    queued_runs_and_retries_outlive_a_crash,
    a_backup_that_the_grace_period_cuts_off_is_retried_and_then_alerted,
    a_lost_attempt_is_retried_only_on_request,
);

fn queued_runs_and_retries_outlive_a_clean_restart(database: Database) {
    queued_runs_and_retries_outlive(database, Signal::TERM);
}

fn queued_runs_and_retries_outlive_a_crash(database: Database) {
    queued_runs_and_retries_outlive(database, Signal::KILL);
}

fn queued_runs_and_retries_outlive(database: Database, signal: Signal) {
    let jobs = scripted("line", "overlap = 'queue'\nmax_queued = 2") + &scripted("a", SLOW_RETRY);
    let mut host = Host::start(database, &jobs);
    let retried = host.fail_once("a");
    let script = format!("echo $TASKPOOL_RUN_ID >> ran; {}", until_file("open"));
    host.folder.write("line.sh", script);
    let runs = [(); 3].map(|()| host.ask("trigger line --json").json()["run"].to_string());
    host.daemon.until(1, "started", "line");
    // An answer comes once all that went before it is saved.
    host.entries("--all");
    host.daemon.signal(signal);
    if signal == Signal::TERM {
        host.daemon.next("state", None);
        host.folder.write("open", "");
    }
    host.daemon.wait();
    assert_eq!(host.folder.await_file("ran"), runs[0]);

    host.folder.write("jobs.toml", jobs.replace("'1h'", "'1ms'\nretry_max_delay = '1ms'"));
    host.start_again();
    host.folder.write("open", "");
    assert_eq!(host.outcomes("line", 3)[1..], ["success"; 2]);
    assert_eq!(host.folder.await_file("ran"), runs.join("\n"));
    assert_eq!(host.outcomes("a", 2), ["failed", "success"]);
    assert_eq!(host.runs("a"), [retried; 2]);
}

fn a_backup_that_the_grace_period_cuts_off_is_retried_and_then_alerted(database: Database) {
    let jobs = scripted("backup", SLOW_RETRY)
        + &scripted("server", &format!("{SLOW_RETRY}\non_shutdown = 'stop'"));
    let folder = Folder::with_jobs(&jobs);
    let mut host = Host::start_with(database, folder, &[("TASKPOOL_GRACE", "50ms")]);
    let [run, _] = ["backup", "server"].map(|job| host.begin(job, "sleep 60"));
    host.daemon.until(2, "started", None);
    host.daemon.shut_down();
    assert_eq!(host.folder.read("alerts"), "");

    host.start_again();
    assert_eq!(host.daemon.next("started", "backup")["attempt"], 2);
    host.daemon.shut_down();
    assert_eq!(host.folder.await_file("alerts"), "backup interrupted");

    host.start_again();
    assert_eq!(host.runs("--failed"), [run; 2]);
    assert_eq!(host.outcomes("server", 1), ["interrupted"]);
    for (job, failures) in [("backup", 1), ("server", 0)] {
        let status = host.job_status(job);
        assert!(status["failures"] == failures && status["runs"][0].is_null(), "{status}");
    }
}

fn a_lost_attempt_is_retried_only_on_request(database: Database) {
    let retry = "retries = 1\nretry_delay = '1ms'";
    let jobs =
        scripted("safe", &format!("{retry}\nretry_on = ['lost']")) + &scripted("plain", retry);
    let mut host = Host::start(database, &jobs);
    let script = "[ $TASKPOOL_ATTEMPT = 2 ] && exit; echo $PPID $$ > $TASKPOOL_JOB; exec sleep 60";
    _ = ["safe", "plain"].map(|job| host.begin(job, script));
    let pids = ["safe", "plain"].map(|job| host.folder.await_file(job)).join(" ");
    host.daemon.until(2, "started", None);
    host.entries("--all");
    // As in a power cut, no process is left that knows how they ended.
    Ran::of(&mut host.folder.shell(&format!("kill -KILL {} {pids}", host.daemon.process.pid())));
    pids.split(' ').for_each(await_death);

    host.start_again();
    assert_eq!(host.outcomes("safe", 2), ["lost", "success"]);
    assert_eq!(host.outcomes("plain", 1), ["lost"]);
    assert_eq!(host.job_status("plain")["failures"], 1);
}
