//! `once`, as a wrapper under another scheduler.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};

use crate::fixture::{BINARY, Folder, Process, Ran, Signal, eventually, is_alive, until_file};

fn once(folder: &Folder, flags: &str, script: &str) -> std::process::Command {
    let mut command = folder.command(&["once"]);
    command.args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    command
}

#[test]
fn arguments_pass_through_untouched() {
    let words = ["once", "printf", "<%s>", "a b", "", "$HOME", "*", "--json", "--", "-f"];
    let mut command = Folder::new().command(&words);
    let output = command.current_dir("/").arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"<a b><><$HOME><*><--json><--><-f><\xff>");
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn streams_and_other_descriptors_pass_through_and_no_state_is_left() {
    let folder = Folder::new();
    let script = "printf in | $0 once -- sh -c 'cat; printf err >&2; printf three >&3' 3>&1";
    let ran = Ran::of(&mut folder.shell(script)).with_status(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("inthree", "err"));
    assert_eq!(std::fs::read_dir(folder.root()).unwrap().count(), 0);
}

#[test]
fn the_status_is_the_commands() {
    let folder = Folder::new();
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("exit 255", 255), ("kill -9 $$", 137)]
    {
        assert_eq!(Ran::of(&mut once(&folder, "", script)).with_status(status).stderr, "");
    }
}

#[test]
fn a_command_that_cannot_be_run_has_the_status_that_a_shell_gives_it() {
    let folder = Folder::new();
    folder.write("bin/plain", "");
    for (program, status) in [
        ("none", 127),
        ("./none", 127),
        ("bin/plain", 126),
        ("plain", 126),
        ("./bin", 126),
        ("", 127),
    ] {
        let mut command = folder.command(&["once", "--", program]);
        let ran = Ran::of(command.env("PATH", folder.path("bin"))).with_status(status);
        assert!(ran.stderr.starts_with(&format!("taskpool: {program}: cannot run")), "{ran:#?}");
    }
}

#[test]
fn a_bad_command_line_gives_status_2_and_runs_nothing() {
    let folder = Folder::new();
    folder.taskpool(&["once"]).with_status(2);
    for (flags, cause) in [
        ("--in 5", "no unit"),
        ("--timeout 0s", "longer than zero"),
        ("--at 2020-01-01T00:00", "in the past"),
        ("--at noon", "--at"),
        ("--at 25:00", "no such"),
        ("--in 1s --at 2999-01-01", "cannot be used with"),
        ("--retries many", "--retries"),
    ] {
        let ran = Ran::of(&mut once(&folder, flags, "echo ran")).with_status(2);
        assert!(ran.stderr.contains(cause) && ran.stdout.is_empty(), "{ran:#?}");
    }
}

#[test]
fn it_waits_for_a_delay_a_time_or_a_time_of_day() {
    let folder = Folder::new();
    let began = Instant::now();
    Ran::of(&mut once(&folder, "--in 200ms", "true")).with_status(0);
    assert!(began.elapsed() >= Duration::from_millis(200));

    for (format, ahead) in [("%FT%T%.3f", 200), ("%FT%T%.3f", -5000), ("%T%.3f", 200)] {
        let due = Utc::now() + TimeDelta::milliseconds(ahead);
        let ran =
            Ran::of(&mut once(&folder, &format!("--at {}", due.format(format)), "date +%s%3N"));
        assert!(ran.with_status(0).stdout.trim().parse::<i64>().unwrap() >= due.timestamp_millis());
    }
}

#[test]
fn a_timeout_stops_the_whole_tree_and_gives_124() {
    let folder = Folder::new();
    let script = "trap '' TERM; (setsid sleep 999 & echo $!); sleep 999";
    // On a busy machine the time may be up before the child exists.
    let ran = eventually("a child", || {
        let ran = Ran::of(&mut once(&folder, "--timeout 300ms --kill-after 100ms", script));
        Some(ran.with_status(124)).filter(|ran| !ran.stdout.is_empty())
    });
    assert!(ran.stderr.contains("timed out") && !is_alive(ran.stdout.trim()));
}

#[test]
fn a_timeout_spares_what_an_earlier_attempt_left_behind() {
    let folder = Folder::new();
    let script =
        "[ -e left ] && exec sleep 999; setsid sleep 999 >&- 2>&- & echo $! > left; exit 1";
    let flags = "--timeout 2s --retries 1 --retry-delay 1ms";
    Ran::of(&mut once(&folder, flags, script)).with_status(124);
    let left = folder.await_file("left");
    assert!(is_alive(&left));
    folder.shell(&format!("kill {left}")).status().unwrap();
}

#[test]
fn retries_go_on_until_a_success_or_the_last_status() {
    let folder = Folder::new();
    let flags = "--retries 3 --retry-delay 10ms";
    let ran = Ran::of(&mut once(&folder, flags, "echo try; [ $TASKPOOL_ATTEMPT = 3 ]"));
    assert_eq!(ran.with_status(0).stdout, "try\n".repeat(3));
    let ran = Ran::of(&mut once(&folder, flags, "exit $TASKPOOL_ATTEMPT")).with_status(4);
    assert!(ran.stderr.ends_with("attempt 3 ended with status 3; retrying in 40ms\n"), "{ran:#?}");
}

#[test]
fn a_held_lock_gives_75_at_once_and_is_free_when_its_holder_ends() {
    let folder = Folder::new();
    let script = format!("({}) & echo > up; {}", until_file("never"), until_file("go"));
    let mut holder = Process::start(&mut once(&folder, "--lock ../a/b", &script));
    folder.await_file("up");
    let refused =
        Ran::of(&mut once(&folder, "--lock ../a/b --retries 5", "echo ran")).with_status(75);
    assert!(refused.stdout.is_empty() && refused.stderr.lines().count() == 1, "{refused:#?}");
    Ran::of(&mut once(&folder, "--lock other", "true")).with_status(0);
    folder.write("go", "");
    assert_eq!(holder.wait(), Some(0));
    Ran::of(&mut once(&folder, "--lock ../a/b", "true")).with_status(0);
}

#[test]
fn a_lock_is_kept_between_attempts_and_a_signal_ends_the_wait() {
    let folder = Folder::new();
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let flags = "--lock a --retries 1 --retry-delay 1h";
    let mut holder = Process::start(once(&folder, flags, "false").stderr(log));
    assert!(folder.await_file("log").contains("retrying in 1h"));
    Ran::of(&mut once(&folder, "--lock a", "true")).with_status(75);
    holder.signal(Signal::TERM);
    assert_eq!(holder.wait(), Some(143));
}

#[test]
fn signals_are_forwarded_and_the_command_decides_what_they_mean() {
    for (signal, name) in [
        (Signal::TERM, "TERM"),
        (Signal::INT, "INT"),
        (Signal::HUP, "HUP"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        let folder = Folder::new();
        let script = format!("trap 'exit 9' {name}; echo > up; {}", until_file("never"));
        let mut command = folder.program("env");
        command.args(["--default-signal", BINARY, "once", "sh", "-c", &script]);
        let mut process = Process::start(&mut command);
        folder.await_file("up");
        process.signal(signal);
        assert_eq!(process.wait(), Some(9), "{name}");
    }
}

#[test]
fn a_command_that_was_told_to_end_is_not_retried() {
    let folder = Folder::new();
    let script = "echo $$ >> attempts; exec sleep 999";
    let mut process = Process::start(&mut once(&folder, "--retries 5 --retry-delay 0s", script));
    let first = folder.await_file("attempts");
    process.signal(Signal::TERM);
    assert_eq!(process.wait(), Some(143));
    assert_eq!(folder.await_file("attempts"), first);
}

#[test]
fn under_nohup_the_command_too_survives_a_hang_up() {
    let script = "nohup $0 once -- sh -c 'kill -HUP $$ $PPID; echo survived'";
    assert_eq!(Ran::of(&mut Folder::new().shell(script)).with_status(0).stdout, "survived\n");
}

#[test]
fn a_whole_command_line_in_quotes_is_told_that_there_is_no_shell() {
    let ran = Folder::new().taskpool(&["once", "--", "echo a | cat"]).with_status(127);
    assert!(ran.stderr.contains("sh -c"), "{ran:#?}");
}
