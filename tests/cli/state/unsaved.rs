//! What a daemon could not save never starts twice, and is never passed off as saved.

use std::fs;
use std::io::Write;
use std::process::Command;

use super::*;

/// A small tmpfs that outlasts the daemons which use it, in a mount namespace of its own.
struct SmallDisk {
    namespace: Process,
    path: PathBuf,
}

impl SmallDisk {
    fn new(folder: &Folder) -> Self {
        fs::create_dir(folder.path("disk")).unwrap();
        let script = "mount -t tmpfs -o size=4m tmpfs disk && echo > mounted && exec sleep 600";
        let mut command = folder.program("unshare");
        let namespace = Process::start(command.args(["--mount", "sh", "-c", script]));
        folder.await_file("mounted");
        Self { path: format!("/proc/{}/cwd/disk", namespace.pid()).into(), namespace }
    }

    fn command(&self, folder: &Folder, arguments: &[&str]) -> Command {
        let mut command = folder.program("nsenter");
        command.args(["--mount", "--wd", "--target", &self.namespace.pid().to_string(), BINARY]);
        command.args(arguments).args(["--state-dir", "disk/state"]);
        command
    }

    fn daemon(&self, folder: &Folder) -> Daemon {
        Daemon::start(&mut self.command(folder, &["run", "--json"]))
    }

    fn fill(&self) {
        let mut file = fs::File::options().append(true).create(true).open(self.ballast()).unwrap();
        while file.write_all(&[0; 4096]).is_ok() {}
    }

    fn free(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }

    fn ballast(&self) -> PathBuf {
        self.path.join("ballast")
    }
}

/// Fills the disk until not even the room that the log already has is left.
fn fill_up(disk: &SmallDisk, folder: &Folder, daemon: &mut Daemon) {
    disk.fill();
    daemon.next("degraded", None);
    eventually("a request that cannot be saved", || {
        (Ran::of(&mut disk.command(folder, &["resume", "tick"])).status == 1).then_some(())
    });
}

/// The last ticks of `first` were never saved. The next daemon has each from its keeper, or reports
/// it as one that may have run.
#[track_caller]
fn assert_accounts_for(first: &Daemon, second: &mut Daemon) {
    second.until(5, "started", "tick");
    assert_eq!(second.shut_down(), Some(0));
    let (finished, missed) = (second.seen("finished", "tick"), second.seen("missed", "tick"));
    assert!(missed.iter().all(|event| event["reason"] == "unclaimed"), "{missed:?}");
    for due in first.seen("finished", "tick").iter().rev().take(2).map(|it| time(&it["due"])) {
        let spans = |it: &&Value| (time(&it["first"])..=time(&it["last"])).contains(&due);
        let runs = finished.iter().filter(|event| time(&event["due"]) == due);
        assert_eq!(runs.count() + missed.iter().filter(spans).count(), 1, "{due}");
    }
}

#[test]
#[ignore = "needs root"]
fn what_ran_on_a_full_disk_is_reported_by_the_next_daemon_and_not_run_again() {
    for (signal, status) in [(Signal::TERM, Some(1)), (Signal::KILL, None)] {
        let at = chrono::Utc::now() + chrono::TimeDelta::seconds(4);
        let at = at.format("%FT%TZ");
        let once = format!("[jobs.once]\nat = '{at}'\ncommand = 'echo ran >> once'\n");
        let folder = Folder::with_jobs(&(once + LOGGED_TICK));
        let disk = SmallDisk::new(&folder);
        let mut first = disk.daemon(&folder);
        first.next("finished", "tick");
        disk.fill();
        first.until(1, "finished", "once");
        (0..5).for_each(|_| drop(first.next("finished", "tick")));
        first.signal(signal);
        assert_eq!(first.wait(), status);
        disk.free();

        let mut second = disk.daemon(&folder);
        assert_accounts_for(&first, &mut second);
        assert_eq!(folder.read("once"), "ran\n");
        assert_each_line_is_new(&folder.read("ticks"));

        // With everything saved again, downtime is caught up as ever.
        std::thread::sleep(std::time::Duration::from_millis(300));
        let mut third = disk.daemon(&folder);
        assert_eq!(third.next("started", "tick")["cause"], "catch_up");
        assert_eq!(third.seen("missed", None), [] as [Value; 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_pause_that_cannot_be_saved_is_not_confirmed() {
    let folder = Folder::with_jobs(&(manual("a", "true", "") + LOGGED_TICK));
    let disk = SmallDisk::new(&folder);
    let ask = |arguments: &[&str]| Ran::of(&mut disk.command(&folder, arguments));
    let mut daemon = disk.daemon(&folder);
    fill_up(&disk, &folder, &mut daemon);
    assert_has(&ask(&["pause", "a"]).with_status(1).stderr, "could not be saved");
    assert_eq!(ask(&["status", "--json"]).json()["jobs"][0]["paused"], true);

    disk.free();
    ask(&["pause", "a"]).with_status(0);
    disk.fill();
    kill(daemon);

    // Not even the index of the log has room now, and the pause must still be read.
    fs::remove_file(disk.path.join("state/state.db-shm")).unwrap();
    disk.fill();
    let mut daemon = disk.daemon(&folder);
    daemon.until(1, "degraded", None);
    assert_eq!(ask(&["status", "--json"]).json()["jobs"][0]["paused"], true);
}

#[test]
fn a_daemon_whose_database_refuses_its_writes_fails_and_nothing_runs_twice() {
    let folder = Folder::with_jobs(LOGGED_TICK);
    let mut first = folder.daemon(&[]);
    first.next("finished", "tick");
    let intruder = database(&folder);
    intruder.busy_timeout(std::time::Duration::from_secs(30)).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    first.next("degraded", None);
    (0..3).for_each(|_| drop(first.next("finished", "tick")));
    assert_has(&ends(&folder, "pause tick", 1).stderr, "could not be saved");
    assert_eq!(first.shut_down(), Some(1));
    drop(intruder);

    let mut second = folder.daemon(&[]);
    assert_accounts_for(&first, &mut second);
    assert_eq!(second.seen("finished", "tick").iter().find(|it| it["outcome"] != "success"), None);
    assert_each_line_is_new(&folder.read("ticks"));
}

#[test]
fn what_a_daemon_ran_with_no_state_is_not_replayed_from_the_old_state() {
    let folder = Folder::with_jobs(LOGGED_TICK);
    for (arguments, is_killed) in [
        (&[][..], false),
        (&["--no-state"], false),
        (&[], false),
        (&["--no-state"], true),
        (&[], false),
    ] {
        let mut daemon = folder.daemon(arguments);
        daemon.until(4, "finished", "tick");
        if is_killed { kill(daemon) } else { assert_eq!(daemon.shut_down(), Some(0)) }
    }
    assert_each_line_is_new(&folder.read("ticks"));
}
