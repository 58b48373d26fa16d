//! Reading the job file again, on a signal or under `--watch`.

use std::fs::{remove_dir_all, remove_file, rename};
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::fixture::{BINARY, Daemon, Folder, Ran, Signal, frequent_job, job, texts, until_file};

fn version(name: &str) -> String {
    frequent_job("tick", &format!("echo {name}"), "")
}

#[track_caller]
fn await_version(daemon: &mut Daemon, name: &str) {
    daemon.next_where(|event| event["line"] == name);
}

#[test]
fn a_reload_disturbs_no_run_and_loses_no_tick_and_a_bad_one_keeps_the_old_jobs() {
    let long = frequent_job("long", &until_file("go"), "");
    let folder = Folder::with_jobs(&(version("old") + &long));
    let mut daemon = folder.daemon(&[]);
    daemon.next("started", "long");

    folder.write("jobs.toml", long + &frequent_job("added", "true", "") + &version("new"));
    daemon.signal(Signal::HUP);
    let reloaded = daemon.next("reloaded", None);
    assert_eq!(["jobs", "added", "removed", "changed"].map(|it| &reloaded[it]), [3, 1, 0, 1]);
    await_version(&mut daemon, "new");
    daemon.next("finished", "added");

    folder.write("jobs.toml", "\n[jobs.broken");
    daemon.signal(Signal::USR2);
    assert!(daemon.next("reload_failed", None)["error"].to_string().contains("jobs.toml:2"));
    await_version(&mut daemon, "new");

    assert_eq!(daemon.seen("started", "long").len(), 1);
    folder.write("go", "");
    assert_eq!(daemon.next("finished", "long")["outcome"], "success");
    assert_eq!(daemon.shut_down(), Some(0));
    daemon.assert_accounts_for_every_tick("tick");
    daemon.assert_accounts_for_every_tick("long");
}

#[test]
fn the_run_of_a_removed_job_finishes() {
    let folder = Folder::with_jobs(&(job("gone", &until_file("go"), "") + &version("one")));
    let mut daemon = folder.daemon(&[]);
    folder.write("jobs.toml", version("one"));
    daemon.signal(Signal::HUP);
    assert_eq!(daemon.next("reloaded", None)["removed"], 1);
    folder.write("go", "");
    assert_eq!(daemon.next("finished", "gone")["outcome"], "success");
}

#[test]
fn run_at_start_is_not_repeated_by_a_reload() {
    let yearly =
        |command| format!("[jobs.a]\ncron = '@yearly'\nrun_at_start = true\ncommand = '{command}'");
    let folder = Folder::with_jobs(&yearly("true"));
    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "a");
    folder.write("jobs.toml", yearly("true changed"));
    daemon.signal(Signal::HUP);
    daemon.next("reloaded", None);
    assert_eq!(daemon.shut_down(), Some(0));
    assert_eq!(texts(&daemon.seen("started", "a"), "cause"), ["startup"]);
}

#[test]
fn watch_sees_a_file_that_is_renamed_over_written_in_place_or_made_anew() {
    let folder = Folder::with_jobs(&version("first"));
    let mut daemon = folder.daemon(&["--watch"]);
    for name in ["renamed", "renamed-again"] {
        rename(folder.write("draft", version(name)), folder.path("jobs.toml")).unwrap();
        await_version(&mut daemon, name);
    }
    folder.write("jobs.toml", version("written"));
    await_version(&mut daemon, "written");
    remove_file(folder.path("jobs.toml")).unwrap();
    folder.write("jobs.toml", version("anew"));
    await_version(&mut daemon, "anew");
}

#[test]
fn watch_sees_links_swapped_as_kubernetes_swaps_them() {
    let folder = Folder::new();
    folder.write("config/..0/jobs.toml", version("0"));
    symlink("..0", folder.path("config/..data")).unwrap();
    symlink("..data/jobs.toml", folder.path("config/jobs.toml")).unwrap();
    let mut daemon = folder.daemon(&["--watch", "config/jobs.toml"]);
    for (old, new) in [("0", "1"), ("1", "2")] {
        folder.write(&format!("config/..{new}/jobs.toml"), version(new));
        symlink(format!("..{new}"), folder.path("config/..data_tmp")).unwrap();
        rename(folder.path("config/..data_tmp"), folder.path("config/..data")).unwrap();
        remove_dir_all(folder.path(format!("config/..{old}"))).unwrap();
        await_version(&mut daemon, new);
    }
}

#[test]
fn watch_sees_the_folders_above_the_file_deleted_and_made_again() {
    let (folder, path) = (Folder::new(), "a/b/c/jobs.toml");
    folder.write(path, version("first"));
    let mut daemon = folder.daemon(&["--watch", path]);
    remove_dir_all(folder.path("a")).unwrap();
    for name in ["second", "third"] {
        folder.write(path, version(name));
        await_version(&mut daemon, name);
    }
}

#[test]
fn watch_ignores_the_files_beside_it() {
    let folder = Folder::with_jobs("[jobs.a]\nevery = '300ms'\ncommand = 'echo > a; mv a b.toml'");
    let mut daemon = folder.daemon(&["--watch"]);
    daemon.until(3, "finished", "a");
    assert!(daemon.seen("reloaded", None).is_empty());
}

/// Leaves a crontab open and cut short, at a point where it is valid and means something else.
fn begin_writing(folder: &Folder) -> std::fs::File {
    let mut file = std::fs::File::create(folder.path("crontab")).unwrap();
    file.write_all(b"@every 50ms echo data").unwrap();
    file
}

const OLD_CRONTAB: &str = "@every 50ms echo old\n";

/// With `is_deleted`, as in `rm crontab; generator > crontab`.
fn assert_watch_waits_for_the_writer(folder: &Folder, mut daemon: Daemon) {
    for (is_deleted, end) in [(true, "/cache"), (false, "/logs")] {
        if is_deleted {
            remove_file(folder.path("crontab")).unwrap();
        }
        let mut file = begin_writing(folder);
        // Ten ticks are five times as long as `--watch` waits for a pause.
        daemon.until(daemon.seen("output", None).len() + 10, "output", None);
        daemon.signal(Signal::HUP);
        assert!(daemon.next("reload_failed", None)["error"].to_string().contains("still writing"));
        writeln!(file, "{end}").unwrap();
        drop(file);
        await_version(&mut daemon, &format!("data{end}"));
    }
    assert!(daemon.events.iter().all(|event| event["line"] != "data"));
}

#[test]
fn watch_never_loads_a_file_that_is_still_being_written() {
    let folder = Folder::new();
    folder.write("crontab", OLD_CRONTAB);
    assert_watch_waits_for_the_writer(&folder, folder.daemon(&["--watch", "crontab"]));
}

#[test]
#[ignore = "needs root"]
fn watch_never_loads_a_file_that_another_user_is_still_writing() {
    let folder = Folder::new();
    folder.write("crontab", OLD_CRONTAB);
    let mut command = folder.as_nobody(&["run", "--json", "--watch", "--no-state", "crontab"]);
    assert_watch_waits_for_the_writer(&folder, Daemon::start(&mut command));
}

#[test]
fn a_start_and_a_reload_wait_for_the_writer_and_give_up_on_one_that_never_ends() {
    let folder = Folder::new();
    let slowly = "exec 3> crontab; printf '@every 50ms echo data' >&3; \
                  (sleep 0.5; echo /cache >&3) & exec $0 run --json crontab 3>&-";
    let mut daemon = Daemon::start(&mut folder.shell(slowly));
    await_version(&mut daemon, "data/cache");

    let mut file = begin_writing(&folder);
    assert!(folder.taskpool(&["reload"]).with_status(2).stderr.contains("still writing"));
    daemon.signal(Signal::HUP);
    writeln!(file, "/logs").unwrap();
    drop(file);
    await_version(&mut daemon, "data/logs");
    assert!(daemon.events.iter().all(|event| event["line"] != "data"));
}

#[test]
fn a_reload_of_a_pipe_is_refused_and_blocks_no_later_one() {
    let folder = Folder::with_jobs(&version("old"));
    let mut daemon = folder.daemon(&[]);
    Ran::of(&mut folder.shell("rm jobs.toml; mkfifo jobs.toml")).with_status(0);
    assert!(folder.taskpool(&["reload"]).with_status(2).stderr.contains("not a regular file"));
    rename(folder.write("draft", version("new")), folder.path("jobs.toml")).unwrap();
    daemon.signal(Signal::HUP);
    await_version(&mut daemon, "new");
}

#[test]
fn jobs_from_standard_input_outlast_a_reload() {
    let folder = Folder::new();
    let crontab = std::fs::File::open(folder.write("crontab", OLD_CRONTAB)).unwrap();
    let mut daemon =
        Daemon::start(folder.program(BINARY).args(["run", "--json", "-"]).stdin(crontab));
    daemon.signal(Signal::HUP);
    daemon.next("reload_failed", None);
    await_version(&mut daemon, "old");
}
