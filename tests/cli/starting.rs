//! Starting under awkward conditions: early signals, and a kernel that lacks a feature.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::fixture::{BINARY, Daemon, Folder, Process, Ran, Signal, eventually, frequent_job, job};

/// A daemon that is reading its job file from a named pipe, and the other end of that pipe.
fn held_in_start_up(folder: &Folder) -> (Process, std::fs::File) {
    Ran::of(&mut folder.shell("mkfifo jobs.toml")).with_status(0);
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let daemon = Process::start(folder.command(&["run", "--json"]).stdout(log));
    (daemon, std::fs::File::options().write(true).open(folder.path("jobs.toml")).unwrap())
}

#[test]
fn signals_during_start_up_do_not_kill_the_daemon_and_a_reload_follows() {
    let folder = Folder::new();
    let (mut daemon, mut pipe) = held_in_start_up(&folder);
    let newer = folder.write("draft", frequent_job("new", "echo > new", ""));
    std::fs::rename(newer, folder.path("jobs.toml")).unwrap();
    [Signal::HUP, Signal::USR1, Signal::USR2].into_iter().for_each(|it| daemon.signal(it));
    pipe.write_all(frequent_job("old", "true", "").as_bytes()).unwrap();
    drop(pipe);
    folder.await_file("new");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
fn term_ends_a_daemon_that_is_still_waiting_for_its_file() {
    let folder = Folder::new();
    let (mut daemon, _pipe) = held_in_start_up(&folder);
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait(), None);
}

fn without_clock_steps(folder: &Folder, arguments: &[&str]) -> Command {
    folder.write("refuse.c", include_str!("files/refuse_clock_steps.c"));
    Ran::of(folder.program("cc").args(["refuse.c", "-o", "refuse"])).with_status(0);
    let mut command = folder.program(folder.path("refuse"));
    command.arg(BINARY).args(arguments);
    command
}

#[test]
fn run_and_once_work_where_the_kernel_will_not_announce_clock_steps() {
    let folder = Folder::with_jobs(&job("a", "echo > ran", ""));
    Ran::of(&mut without_clock_steps(&folder, &["once", "--", "sh", "-c", "exit 7"]))
        .with_status(7);
    Ran::of(&mut without_clock_steps(&folder, &["run"])).with_status(0);
    assert_eq!(folder.read("ran"), "\n");
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_step_that_the_kernel_does_not_announce_is_still_noticed() {
    let due = chrono::Utc::now() + chrono::TimeDelta::hours(1);
    let folder =
        Folder::with_jobs(&format!("jobs.a = {{ at = {}, command = 'true' }}", due.to_rfc3339()));
    let mut command = without_clock_steps(&folder, &["run", "--json"]);
    command.env("LD_PRELOAD", crate::fixture::libfaketime()).env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_TIMESTAMP_FILE", folder.write("offset", "+0"));
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    let mut daemon = Daemon::start(&mut command);
    std::fs::rename(folder.write("draft", "+61m"), folder.path("offset")).unwrap();
    assert_eq!(daemon.next("finished", "a")["outcome"], "success");
}

#[test]
fn once_ends_and_frees_its_lock_though_nobody_reads_its_stderr() {
    let folder = Folder::new();
    let flags = "once --lock a --timeout 300ms --retries 1 --retry-delay 10ms -- sh -c";
    let mut command = folder.command(&flags.split(' ').collect::<Vec<_>>());
    let mut once = Process::start(command.arg("echo >> tries; yes >&2").stderr(Stdio::piped()));
    assert_eq!(once.wait(), Some(124));
    assert_eq!(folder.read("tries"), "\n\n");
    folder.taskpool(&["once", "--lock", "a", "--", "true"]).with_status(0);
}

#[test]
fn once_obeys_a_signal_though_nobody_reads_its_stderr() {
    let folder = Folder::new();
    let flags = "once --timeout 300ms --retries 1 --retry-delay 1h -- sh -c";
    let mut command = folder.command(&flags.split(' ').collect::<Vec<_>>());
    let mut once =
        Process::start(command.arg("echo $$ > pid; exec yes >&2").stderr(Stdio::piped()));
    let pid = folder.await_file("pid");
    eventually("the timeout", || {
        (!std::path::Path::new("/proc").join(&pid).exists()).then_some(())
    });
    once.signal(Signal::TERM);
    assert!(matches!(once.wait(), Some(124 | 143)));
}
