//! `taskpool restart`: a new program in the same process, with nothing else disturbed.

use super::*;

/// A daemon that was started by the link `./program`, which a test can point elsewhere.
fn linked_daemon(folder: &Folder) -> Daemon {
    std::os::unix::fs::symlink(BINARY, folder.path("program")).unwrap();
    Daemon::start(&mut folder.shell("exec ./program run --json"))
}

fn replace_program(folder: &Folder, script: &str) {
    std::fs::remove_file(folder.path("program")).unwrap();
    folder.write_executable("program", format!("#!/bin/sh\n{script}\n"));
}

#[test]
fn the_program_now_at_the_path_takes_over_in_the_same_process_and_running_jobs_go_on() {
    let folder = Folder::with_jobs(&manual("a", GATED, ""));
    let mut daemon = linked_daemon(&folder);
    ends(&folder, "trigger a", 0);
    daemon.next("output", "a");
    replace_program(&folder, &format!("echo $$ >> started; exec {BINARY} \"$@\""));
    for count in [2, 4] {
        assert_eq!(ends(&folder, "restart --json", 0).json()["pid"], daemon.process.pid());
        // Once for the check, and once for good.
        assert_eq!(folder.read("started").lines().count(), count);
        assert!(folder.read("started").ends_with(&format!("\n{}\n", daemon.process.pid())));
    }
    ends(&folder, "trigger a", 75);
    folder.write("open", "");
    assert_eq!(daemon.next("finished", "a")["outcome"], "success");
    assert_eq!(daemon.lines("a"), ["in", "out"]);
    assert_eq!(daemon.seen("ready", None).len(), 3);
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn no_instant_is_lost_or_doubled_and_every_line_is_printed_once() {
    let chatty = "i=0; until [ -e open ]; do echo $i; i=$((i+1)); sleep 0.005; done";
    let retention = "[retention]\nmax_output = 0\n".to_owned();
    let folder = Folder::with_jobs(
        &(retention + &frequent_job("tick", "true", "") + &job("chatty", chatty, "")),
    );
    let mut daemon = folder.daemon(&[]);
    for _ in 0..10 {
        daemon.next("finished", "tick");
        ends(&folder, "restart", 0);
        daemon.next("ready", None);
    }
    folder.write("open", "");
    daemon.next("finished", "chatty");
    assert_eq!(daemon.shut_down(), Some(0));
    daemon.assert_accounts_for_every_tick("tick");
    assert_eq!(daemon.seen("started", "tick").len(), daemon.seen("finished", "tick").len());
    let lines = daemon.lines("chatty");
    assert_eq!(lines, (0..lines.len()).map(|it| it.to_string()).collect::<Vec<_>>());
}

#[test]
fn what_counts_from_start_up_does_not_start_over() {
    let folder = Folder::with_jobs(
        "[jobs.boot]\ncron = '@reboot'\ncommand = 'true'\n\
         [jobs.first]\nmanual = true\nrun_at_start = true\ncommand = 'true'\n\
         [jobs.later]\ninitial_delay = '1h'\ncommand = 'true'\n\
         [jobs.paced]\nfixed_delay = '1h'\ncommand = 'true'",
    );
    let mut daemon = folder.daemon(&[]);
    daemon.until(3, "finished", None);
    let next = || ["later", "paced"].map(|job| time(&job_status(&folder, job)["next_due"]));
    let before = next();
    ends(&folder, "restart", 0);
    assert_eq!(next(), before);
    daemon.shut_down();
    assert_eq!(daemon.seen("started", None).len(), 3);
}

#[test]
fn a_refused_restart_says_why_and_the_old_daemon_goes_on() {
    let jobs = manual("a", "true", "");
    let folder = Folder::with_jobs(&jobs);
    let mut daemon = linked_daemon(&folder);
    folder.write("jobs.toml", manual("a", "true", "timout = '1s'"));
    assert_has(&ends(&folder, "restart", 1).stderr, "timout");
    folder.write("jobs.toml", jobs);

    replace_program(&folder, "echo missing library >&2; exit 127");
    assert_has(&ends(&folder, "restart", 1).stderr, "missing library");
    replace_program(&folder, "exit 0");
    assert_has(&ends(&folder, "restart", 1).stderr, "would not start");
    std::fs::remove_file(folder.path("program")).unwrap();
    assert_has(&ends(&folder, "restart", 1).stderr, "No such file");

    ends(&folder, "trigger a --wait", 0);
    assert_eq!(daemon.shut_down(), Some(0));
    assert_eq!(daemon.seen("ready", None).len(), 1);
}

#[test]
fn a_program_that_vanishes_after_its_check_leaves_the_old_one_running() {
    let folder = Folder::with_jobs(&manual("a", "true", ""));
    let _daemon = linked_daemon(&folder);
    replace_program(&folder, &format!("rm program; exec {BINARY} \"$@\""));
    assert_has(&ends(&folder, "restart", 1).stderr, "No such file");
    ends(&folder, "trigger a --wait", 0);
    std::os::unix::fs::symlink(BINARY, folder.path("program")).unwrap();
    ends(&folder, "restart", 0);
}

#[test]
fn a_daemon_that_is_shutting_down_does_not_restart() {
    let folder = Folder::with_jobs(&job("a", GATED, ""));
    let mut daemon = folder.daemon(&[]);
    daemon.next("output", "a");
    ends(&folder, "stop", 0);
    assert_has(&ends(&folder, "restart", 1).stderr, "shutting down");
    folder.write("open", "");
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
fn a_term_at_any_moment_of_a_restart_ends_the_daemon_cleanly() {
    let folder = Folder::with_jobs(&frequent_job("tick", "true", ""));
    for delay in (0..60).step_by(4) {
        let mut daemon = folder.daemon(&[]);
        let mut command = folder.command(&["restart"]);
        let quiet = || std::process::Stdio::null();
        let _client = Process::start(command.stdout(quiet()).stderr(quiet()));
        std::thread::sleep(std::time::Duration::from_millis(delay));
        assert_eq!(daemon.shut_down(), Some(0), "after {delay} ms");
    }
}

#[test]
fn jobs_get_the_same_limit_and_variables_after_a_restart() {
    let folder = Folder::with_jobs(&manual("a", "ulimit -Sn; env | grep -c RESTART; true", ""));
    let _daemon = Daemon::start(&mut folder.shell("ulimit -Sn 256; exec $0 run --json"));
    ends(&folder, "restart", 0);
    ends(&folder, "trigger a --wait", 0);
    assert_eq!(ends(&folder, "logs a", 0).stdout, "256\n0\n");
}
