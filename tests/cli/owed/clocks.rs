//! Clocks that are years off, and are then set right. In a cluster it is the server's clock too.

use std::os::unix::fs::PermissionsExt;

use chrono::{DateTime, Utc};

use super::*;

on_both_databases!(
    #[ignore = "needs libfaketime"]
    a_boot_in_the_past_repeats_no_night,
    #[ignore = "needs libfaketime"]
    a_success_in_the_future_is_not_where_the_next_window_starts,
    #[ignore = "needs libfaketime"]
    a_moment_in_the_future_puts_no_job_off,
    #[ignore = "needs libfaketime"]
    a_crash_and_a_boot_in_the_future_cost_no_later_night,
);

const NIGHTLY: &str = "[jobs.nightly]\ncron = '0 3 * * *'\ntimeout = '5m'\ncommand = 'echo $TASKPOOL_DUE >> nights'\n";

fn set_clock(folder: &Folder, time: &str) {
    let offset = time.parse::<DateTime<Utc>>().unwrap() - Utc::now();
    // Every reading of the clock reads the file, so it must never be half written.
    let draft = folder.write("clock.draft", format!("{:+}", offset.num_seconds()));
    std::fs::rename(draft, folder.path("clock")).unwrap();
}

impl Host {
    fn start_at(database: Database, jobs: &str, time: &str) -> Self {
        let folder = Folder::with_jobs(&(scripted("idle", "") + jobs));
        // The server may run as another user.
        std::fs::set_permissions(folder.root(), PermissionsExt::from_mode(0o755)).unwrap();
        set_clock(&folder, time);
        let (library, clock) = (libfaketime(), folder.path("clock"));
        let variables = [
            ("LD_PRELOAD", library.to_str().unwrap()),
            ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0"),
        ];
        let host = Self::start_with(database, folder, &variables);
        host.let_it_notice();
        host
    }

    fn set_clock(&self, time: &str) {
        set_clock(&self.folder, time);
        self.let_it_notice();
    }

    /// The kernel knows nothing of a faked step, so it takes a request to wake the daemon.
    fn let_it_notice(&self) {
        eventually("an answer", || (self.ask("resume idle").status == 0).then_some(()));
    }

    #[track_caller]
    fn await_next_due(&self, job: &str, prefix: &str) {
        eventually(prefix, || {
            self.job_status(job)["next_due"].as_str()?.strip_prefix(prefix).map(drop)
        });
    }

    /// Waits for the run of this night, and returns all nights that have run.
    fn nights_through(&self, day: &str) -> Vec<String> {
        let is_there =
            |it: &Value| it["outcome"] == "success" && it["due"] == format!("{day}T03:00:00Z");
        eventually(day, || self.entries("nightly").iter().any(is_there).then_some(()));
        self.folder.read("nights").lines().map(|due| due[..10].to_owned()).collect()
    }
}

fn a_boot_in_the_past_repeats_no_night(database: Database) {
    let jobs = format!("{NIGHTLY}catch_up = 'latest'");
    let mut host = Host::start_at(database, &jobs, "2026-05-01T02:00:00Z");
    host.set_clock("2026-05-01T04:00:00Z");
    host.nights_through("2026-05-01");
    host.daemon.shut_down();
    set_clock(&host.folder, "2020-01-01T00:00:00Z");
    host.start_again();
    host.let_it_notice();

    host.set_clock("2026-05-01T05:00:00Z");
    host.await_next_due("nightly", "2026-05-02");
    host.set_clock("2026-05-02T04:00:00Z");
    assert_eq!(host.nights_through("2026-05-02"), ["2026-05-01", "2026-05-02"]);
}

fn a_success_in_the_future_is_not_where_the_next_window_starts(database: Database) {
    let host = Host::start_at(database, &scripted("etl", ""), "2026-05-01T12:00:00Z");
    let window = || {
        let run = host.run("etl", "echo $TASKPOOL_LAST_SUCCESS_DUE/$TASKPOOL_DUE");
        let printed = host.output("etl", run);
        printed.trim().split_once('/').map(|(from, to)| (from.to_owned(), to.to_owned())).unwrap()
    };
    let before = window();
    host.set_clock("2037-01-01T12:00:00Z");
    assert!(window().1.starts_with("2037"));
    host.set_clock("2026-05-01T13:00:00Z");
    let [first, second] = [window(), window()];
    assert_eq!([first.0, second.0], [before.1, first.1]);
}

fn a_moment_in_the_future_puts_no_job_off(database: Database) {
    let poll = "[jobs.poll]\nfixed_delay = '1h'\ntimeout = '5m'\ncommand = 'true'\n";
    let host = Host::start_at(database, &format!("{NIGHTLY}{poll}"), "2026-05-01T12:00:00Z");
    host.set_clock("2037-01-01T12:00:00Z");
    host.await_next_due("poll", "2037");
    host.set_clock("2026-05-01T13:00:00Z");
    host.await_next_due("poll", "2026");
    host.set_clock("2026-05-02T03:00:01Z");
    assert_eq!(host.nights_through("2026-05-02"), ["2026-05-02"]);
}

fn a_crash_and_a_boot_in_the_future_cost_no_later_night(database: Database) {
    let mut host = Host::start_at(database, NIGHTLY, "2026-05-01T12:00:00Z");
    host.daemon.signal(Signal::KILL);
    host.daemon.wait();
    set_clock(&host.folder, "2037-01-01T12:00:00Z");
    host.start_again();
    host.daemon.until(1, "missed", "nightly");

    // The first night after the crash is in doubt: it may have started without a record.
    host.set_clock("2026-05-02T12:00:00Z");
    host.await_next_due("nightly", "2026-05-03");
}
