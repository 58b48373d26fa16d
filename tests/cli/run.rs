//! `run`: scheduling a file from start-up to its end.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::fixture::{Daemon, Folder, Ran, Signal, WAIT_LIMIT, frequent_job, job, time};

#[test]
fn the_example_file_works_alone_in_any_folder() {
    let folder = Folder::with_jobs(include_str!("../../jobs.example.toml"));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.next("finished", "hello")["outcome"], "success");
    assert_eq!(daemon.next("finished", "report")["outcome"], "success");
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn a_bad_file_or_flag_gives_status_2_with_the_cause_and_starts_nothing() {
    let good = job("good", "touch started", "");
    let folder = Folder::with_jobs(&good);
    folder.write("empty.toml", "");
    folder.write("syntax.toml", format!("{good}[jobs.bad\n"));
    folder.write("key.toml", format!("{good}timout = '5m'\n"));
    folder.write("cron.toml", format!("{good}[jobs.bad]\ncommand = 'true'\ncron = '61 * * * *'\n"));
    for (arguments, causes) in [
        (&["missing.toml"][..], &["missing.toml", "No such file"][..]),
        (&["empty.toml"], &["empty.toml", "no jobs"]),
        (&["syntax.toml"], &["syntax.toml:5"]),
        (&["key.toml"], &["key.toml:5", "timeout"]),
        (&["cron.toml"], &["cron.toml:7", "61"]),
        (&["--workers", "0"], &["--workers", "from 1"]),
        (&["--workers", "3", "--max-workers", "2"], &["--max-workers"]),
        (&["--grace", "5"], &["--grace", "no unit"]),
    ] {
        let ran = Ran::of(folder.command(&["run"]).args(arguments)).with_status(2);
        assert!(causes.iter().all(|cause| ran.stderr.contains(cause)), "{ran:#?}");
        assert_eq!(ran.stdout, "");
    }
    assert!(!folder.path("started").exists());
}

#[test]
fn a_job_that_fails_or_cannot_start_stops_neither_the_daemon_nor_its_later_runs() {
    let missing = "[jobs.missing]\nevery = '50ms'\ncommand = ['no-such-program']";
    let folder = Folder::with_jobs(&(frequent_job("fails", "exit 3", "") + missing));
    let mut daemon = folder.daemon(&[]);
    for (job, exit_code) in [("fails", 3), ("missing", 127)] {
        for ending in daemon.until(3, "finished", job) {
            assert_eq!(ending["outcome"], "failed");
            assert_eq!(ending["exit_code"], exit_code);
        }
    }
    assert_eq!(daemon.shut_down(), Some(0));
}

#[test]
fn it_ends_by_itself_with_a_status_that_says_whether_every_run_succeeded() {
    Folder::with_jobs(&job("a", "echo a warning >&2", "")).taskpool(&["run"]).with_status(0);
    Folder::with_jobs(&(job("a", "false", "") + &job("b", "true", "")))
        .taskpool(&["run"])
        .with_status(1);
}

#[test]
fn no_job_starts_before_its_due_instant() {
    let folder = Folder::with_jobs(&frequent_job("tick", "date +%s%3N", ""));
    let mut daemon = folder.daemon(&[]);
    for output in daemon.until(10, "output", "tick") {
        let due = time(&output["due"]).timestamp_millis();
        assert_eq!(due % 50, 0);
        assert!(output["line"].as_str().unwrap().parse::<i64>().unwrap() >= due);
    }
}

#[test]
fn a_frozen_daemon_reports_what_it_missed_and_makes_no_burst() {
    let folder = Folder::with_jobs(&frequent_job("tick", "true", ""));
    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "tick");
    daemon.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(600));
    daemon.signal(Signal::CONT);
    let missed = daemon.next_where(|event| event["count"].as_u64() >= Some(8));
    assert_eq!((&missed["event"], &missed["reason"]), (&"missed".into(), &"stall".into()));
    daemon.next("started", "tick");
    assert_eq!(daemon.shut_down(), Some(0));
    daemon.assert_accounts_for_every_tick("tick");
}

#[test]
fn a_service_manager_hears_of_readiness_and_of_stopping() {
    let folder = Folder::with_jobs(&frequent_job("tick", "true", ""));
    let path = folder.path("notify");
    let name = format!("taskpool-test-{}", std::process::id());
    for (address, variable) in [
        (SocketAddr::from_pathname(&path).unwrap(), path.display().to_string()),
        (SocketAddr::from_abstract_name(&name).unwrap(), format!("@{name}")),
    ] {
        let socket = UnixDatagram::bind_addr(&address).unwrap();
        socket.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        let hear = || {
            let mut message = [0; 64];
            let length = socket.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).trim().to_owned()
        };
        let mut command = folder.command(&["run", "--json"]);
        let mut daemon = Daemon::start(command.env("NOTIFY_SOCKET", variable));
        assert_eq!(hear(), "READY=1");
        assert_eq!(daemon.shut_down(), Some(0));
        assert_eq!(hear(), "STOPPING=1");
    }
}
