//! A daemon that runs many files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};

use crate::alerts::receiver::Receiver;
use crate::fixture::{Daemon, Folder, Ran, Signal, Value, job, texts};

const MAIN: &str = "include = 'jobs.d/*.toml'\n";

fn manual(name: &str) -> String {
    format!("[jobs.{name}]\ncommand = 'true'\nmanual = true\n")
}

/// The names of the running daemon's jobs.
fn scheduled(status: &Value) -> Vec<String> {
    texts(status["jobs"].as_array().unwrap(), "name")
}

fn status(folder: &Folder) -> Value {
    folder.taskpool(&["status", "--json"]).json()
}

fn await_jobs(daemon: &mut Daemon, count: u64) {
    daemon.next_where(|event| event["event"] == "reloaded" && event["jobs"] == count);
}

#[test]
fn a_folder_is_run_as_one_file_and_every_command_reads_it() {
    let folder = Folder::new();
    folder.write("d/a.toml", job("first", "pwd", ""));
    folder.write("d/b.toml", "[jobs.second]\nafter = 'first'\ncommand = 'true'");
    folder.write("d/c.crontab", "@reboot echo hello");
    let daemon = folder.run_to_end(&["d"]);
    assert!(daemon.lines("first")[0].ends_with("/d"));
    assert_eq!(daemon.seen("finished", None).len(), 3);

    folder.write("d/c.crontab", "0 3 * * * ls");
    assert!(folder.taskpool(&["check", "d"]).with_status(0).stdout.contains("3 files, 3 jobs"));
    for command in [&["next", "d"][..], &["simulate", "d", "--for", "2d"], &["import", "d"]] {
        assert!(folder.taskpool(command).with_status(0).stdout.contains("c.ls-"), "{command:?}");
    }
}

#[test]
fn watch_follows_files_that_appear_change_and_go() {
    let folder = Folder::with_jobs("include = ['jobs.d/*.toml', 'apps/*/jobs.toml']");
    let mut daemon = folder.daemon(&["--watch"]);
    folder.write("jobs.d/a.toml", manual("a"));
    await_jobs(&mut daemon, 1);
    folder.write("jobs.d/a.toml", manual("a") + &manual("b"));
    await_jobs(&mut daemon, 2);
    folder.write("apps/shop/jobs.toml", manual("c"));
    await_jobs(&mut daemon, 3);
    fs::rename(folder.path("jobs.d/a.toml"), folder.path("jobs.d/a.toml.dpkg-old")).unwrap();
    await_jobs(&mut daemon, 1);
    fs::remove_file(folder.path("apps/shop/jobs.toml")).unwrap();
    await_jobs(&mut daemon, 0);
    assert!(daemon.seen("degraded", None).is_empty());
}

#[test]
fn a_file_that_is_still_being_written_is_not_loaded_and_holds_up_no_other() {
    let folder = Folder::with_jobs(MAIN);
    folder.write("jobs.d/a.toml", manual("a"));
    let mut daemon = folder.daemon(&["--watch"]);
    let mut slow = fs::File::create(folder.path("jobs.d/slow.toml")).unwrap();
    slow.write_all(manual("half").as_bytes()).unwrap();
    folder.write("jobs.d/b.toml", manual("b"));
    await_jobs(&mut daemon, 2);
    assert_eq!(scheduled(&status(&folder)), ["a", "b"]);
    slow.write_all(manual("whole").as_bytes()).unwrap();
    drop(slow);
    await_jobs(&mut daemon, 4);
}

#[test]
fn a_bad_file_is_reported_and_alerted_once_while_its_jobs_and_the_others_go_on() {
    let receiver = Receiver::working();
    let folder = Folder::with_jobs(&format!("{MAIN}[defaults]\nwebhook = '{}'", receiver.url));
    folder.write("jobs.d/a.toml", manual("a"));
    let mut daemon = folder.daemon(&[]);

    folder.write("jobs.d/a.toml", manual("a") + "timout = 'hunter2'");
    folder.write("jobs.d/b.toml", manual("b"));
    let place = "jobs.d/a.toml:4:1: unknown key";
    for _ in 0..2 {
        assert!(folder.taskpool(&["reload"]).with_status(2).stderr.contains(place));
    }
    let degraded = daemon.next("degraded", None);
    assert!(degraded["part"] == "files" && degraded["reason"].as_str().unwrap().contains(place));
    assert_eq!(scheduled(&status(&folder)), ["a", "b"]);
    assert!(folder.taskpool(&["status"]).stdout.contains(place));
    folder.taskpool(&["trigger", "--wait", "a"]).with_status(0);
    assert!(folder.taskpool(&["check"]).with_status(2).stderr.contains("did you mean `timeout`"));
    let alert = receiver.until(1).remove(0).body;
    assert!(alert.contains(place) && !alert.contains("hunter2"), "{alert}");

    folder.write("jobs.d/a.toml", manual("a"));
    daemon.signal(Signal::HUP);
    assert_eq!(daemon.next("recovered", None)["part"], "files");
    assert!(!folder.taskpool(&["status"]).stdout.contains(place));
    assert_eq!(daemon.shut_down(), Some(0));
    let alerts: Vec<Value> = receiver.all().iter().map(|request| request.json()).collect();
    assert_eq!(texts(&alerts, "alert"), ["failure", "recovery"]);
}

#[test]
fn a_file_that_is_bad_at_start_up_keeps_its_state_and_its_followers_wait() {
    let folder = Folder::with_jobs(&format!("{MAIN}[jobs.next]\nafter = 'a'\ncommand = 'true'"));
    folder.write("jobs.d/a.toml", manual("a") + &manual("resting"));
    let mut daemon = folder.daemon(&[]);
    folder.taskpool(&["pause", "resting"]).with_status(0);
    daemon.shut_down();

    folder.write("jobs.d/a.toml", "[jobs.");
    folder.write("jobs.d/b.toml", manual("b"));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.until(1, "degraded", None)[0]["part"], "files");
    assert_eq!(scheduled(&status(&folder)), ["next", "b"]);

    folder.write("jobs.d/a.toml", manual("a") + &manual("resting"));
    folder.taskpool(&["reload"]).with_status(0);
    assert!(folder.taskpool(&["status", "resting"]).stdout.contains("paused"));
    folder.taskpool(&["trigger", "a"]).with_status(0);
    daemon.next("finished", "next");
}

#[test]
fn a_run_that_ends_by_itself_fails_if_a_file_was_left_out() {
    let folder = Folder::with_jobs(&(MAIN.to_owned() + &job("good", "true", "")));
    folder.write("jobs.d/a.toml", "[jobs.");
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.wait(), Some(1));
    assert_eq!(daemon.ending("good")["outcome"], "success");

    folder.write("jobs.toml", MAIN);
    assert!(folder.taskpool(&["run"]).with_status(2).stderr.contains("jobs.d/a.toml:1"));
    fs::remove_file(folder.path("jobs.d/a.toml")).unwrap();
    assert!(folder.taskpool(&["run"]).with_status(2).stderr.contains("no jobs"));
}

#[test]
fn a_spool_file_on_standard_input_is_still_its_users() {
    let folder = Folder::new();
    let crontab = fs::File::open(folder.write("spool/cron/nobody", "@daily ls")).unwrap();
    let imported = Ran::of(folder.command(&["import", "--json", "-"]).stdin(crontab)).json();
    assert_eq!(imported["defaults"]["user"], "nobody");
}

#[test]
#[ignore = "needs root"]
fn root_refuses_an_included_file_that_another_user_controls() {
    const NOBODY: u32 = 65534;
    let folder = Folder::with_jobs("include = ['a.toml', 'spool/cron/*']");
    let file = folder.write("a.toml", manual("a"));
    chown(folder.write("spool/cron/nobody", "@daily ls"), Some(NOBODY), None).unwrap();
    for (owner, group, mode, cause) in [
        (NOBODY, 0, 0o644, "belongs neither to root"),
        (0, 0, 0o646, "others may write"),
        (0, NOBODY, 0o664, "others may write"),
    ] {
        chown(&file, Some(owner), Some(group)).unwrap();
        fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        let errors = folder.taskpool(&["check"]).with_status(2).stderr;
        assert!(errors.contains(cause) && !errors.contains("spool"), "{errors}");
        folder.taskpool(&["check", "--trust-file"]).with_status(0);
    }
    fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    for path in [file, folder.path("jobs.toml")] {
        chown(path, Some(NOBODY), None).unwrap();
    }
    folder.taskpool(&["check"]).with_status(0);
}
