//! A running daemon follows tzdata and the system's zone.

use std::fs::{remove_file, rename};
use std::os::unix::fs::symlink;

use chrono::Timelike;

use crate::fixture::{Daemon, Folder, Signal, eventually, time, tzif};

const NOON: &str = "[jobs.system]\ncron = '0 12 * * *'\ncommand = 'true'\n";

/// `localtime` in the folder stands for `/etc/localtime`, and `zoneinfo` for the system's tzdata.
fn start(folder: &Folder) -> Daemon {
    let mut command = folder.command(&["run", "--json"]);
    Daemon::start(command.env("TZ", folder.path("localtime")).env("TZDIR", folder.path("zoneinfo")))
}

/// Waits until the job's next instant is at this hour in UTC.
#[track_caller]
fn await_hour(folder: &Folder, job: &str, hour: u32) {
    eventually(&format!("`{job}` to be due at {hour}:00"), || {
        let status = folder.taskpool(&["status", job, "--json"]).json();
        (time(&status["jobs"][0]["next_due"]).hour() == hour).then_some(())
    });
}

#[test]
fn jobs_follow_a_new_system_zone_and_a_tzdata_update_without_rereading_the_file() {
    let named = "[jobs.named]\ncron = '0 12 * * *'\ntimezone = 'Test/One'\ncommand = 'true'\n";
    let folder = Folder::with_jobs(&format!("{NOON}{named}"));
    folder.write("zoneinfo/Test/One", tzif(1));
    folder.write("zoneinfo/Test/Two", tzif(2));
    symlink("zoneinfo/Test/One", folder.path("localtime")).unwrap();
    let _daemon = start(&folder);
    folder.write("jobs.toml", "an edit that is not finished");

    remove_file(folder.path("localtime")).unwrap();
    symlink("zoneinfo/Test/Two", folder.path("localtime")).unwrap();
    await_hour(&folder, "system", 10);
    await_hour(&folder, "named", 11);

    for (zone, job, hours) in [("One", "named", 3), ("Two", "system", 4), ("One", "named", 5)] {
        let path = folder.path(format!("zoneinfo/Test/{zone}"));
        rename(folder.write("zoneinfo/Test/new", tzif(hours)), path).unwrap();
        await_hour(&folder, job, 12 - hours as u32);
    }
}

#[test]
fn jobs_follow_a_zone_that_is_copied_over_the_old_one() {
    let folder = Folder::with_jobs(NOON);
    folder.write("localtime", tzif(1));
    let mut daemon = start(&folder);
    folder.write("localtime", tzif(2));
    await_hour(&folder, "system", 10);

    // A reload need not wait for the watch.
    folder.write("localtime", tzif(3));
    daemon.signal(Signal::HUP);
    daemon.until(2, "reloaded", None);
    await_hour(&folder, "system", 9);
}

#[test]
fn files_that_come_and_go_beside_a_zone_do_not_wake_the_daemon() {
    let folder = Folder::with_jobs(NOON);
    folder.write("localtime", tzif(1));
    let daemon = start(&folder);
    let sleeps = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let statuses =
            threads.flat_map(|it| std::fs::read_to_string(it.unwrap().path().join("status")));
        let mut asleep =
            statuses.filter(|it| it.starts_with("Name:\tinotify\n") && it.contains("sleeping"));
        asleep.next()?.lines().find(|line| line.starts_with("voluntary")).map(str::to_owned)
    };
    eventually("the watch to be left asleep", || {
        let before = sleeps()?;
        remove_file(folder.write("other", "text")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        (sleeps()? == before).then_some(())
    });
}

#[test]
fn a_copied_zone_has_the_fingerprint_that_the_first_release_stored() {
    let folder = Folder::with_jobs(NOON);
    folder.write("localtime", tzif(1));
    let mut command = folder.command(&["run", "--json", "--state-dir", "state"]);
    Daemon::start(command.env("TZ", folder.path("localtime"))).shut_down();
    let database = rusqlite::Connection::open(folder.path("state/state.db")).unwrap();
    let stored = database.query_row("SELECT schedule FROM jobs", [], |row| row.get::<_, i64>(0));
    assert_eq!(stored.unwrap(), -8_579_065_343_683_363_454);
}
