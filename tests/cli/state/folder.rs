//! A state folder that is read-only, another user's, or deleted under the daemon.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use super::*;

const NOBODY: u32 = 65_534;

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// What a daemon says that must not start.
#[track_caller]
fn refusal(mut command: std::process::Command) -> String {
    let mut daemon = Process::start(command.stdout(Stdio::null()).stderr(Stdio::piped()));
    assert_eq!(daemon.wait(), Some(1));
    std::io::read_to_string(daemon.0.stderr.take().unwrap()).unwrap()
}

/// `run` as a user whom permissions bind, from a copy that this user can reach.
fn run_as_nobody(folder: &Folder) -> std::process::Command {
    if !folder.path("taskpool").exists() {
        let mut copy = folder.program("cp");
        Ran::of(copy.args([BINARY, "taskpool"])).with_status(0);
        chown(folder.root(), Some(NOBODY), None).unwrap();
    }
    let mut command = folder.program(folder.path("taskpool"));
    command.args(["run", "--json"]).uid(NOBODY).gid(NOBODY);
    command
}

#[test]
#[ignore = "needs root"]
fn default_state_that_is_read_only_ends_the_start() {
    let folder = Folder::with_jobs(LOGGED_TICK);
    kill(Daemon::start(&mut run_as_nobody(&folder)));
    let state = state_folder(&folder);
    for (name, closed, open) in [
        (".", 0o500, 0o700),
        (".", 0o000, 0o700),
        ("..", 0o000, 0o700),
        ("daemon.lock", 0o400, 0o600),
        ("state.db", 0o400, 0o600),
        ("state.db-wal", 0o400, 0o600),
        ("state.db-shm", 0o400, 0o600),
    ] {
        set_mode(&state.join(name), closed);
        assert_has(&refusal(run_as_nobody(&folder)), "Permission denied");
        set_mode(&state.join(name), open);
    }
    assert_eq!(Daemon::start(&mut run_as_nobody(&folder)).shut_down(), Some(0));
}

#[test]
#[ignore = "needs root"]
fn another_users_state_ends_the_start_even_of_root() {
    let folder = Folder::with_jobs(LOGGED_TICK);
    Daemon::start(&mut run_as_nobody(&folder)).shut_down();
    assert_has(&refusal(folder.command(&["run"])), "belongs to another user (uid 65534)");

    let mut give = folder.program("chown");
    Ran::of(give.args(["-R", "0"]).arg(state_folder(&folder))).with_status(0);
    assert_has(&refusal(run_as_nobody(&folder)), "Permission denied");
}

#[test]
#[ignore = "needs root"]
fn a_read_only_home_with_no_state_still_runs_the_jobs() {
    let folder = Folder::with_jobs("jobs.a = { every = '50ms', command = 'true' }");
    let mut command = run_as_nobody(&folder);
    set_mode(folder.root(), 0o500);
    let mut daemon = Daemon::start(&mut command);
    daemon.until(1, "finished", "a");
    assert_eq!(daemon.shut_down(), Some(0));
    assert_eq!(daemon.seen("degraded", None).len(), 1);
}

#[test]
fn an_idle_daemon_makes_its_deleted_folder_anew_and_keeps_a_pause() {
    let folder = Folder::with_jobs(&manual("a", "echo text", ""));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "pause a", 0);
    let state = state_folder(&folder);
    let losses: [&dyn Fn() -> std::io::Result<()>; 5] = [
        &|| fs::remove_dir_all(&state),
        &|| fs::rename(&state, folder.path("moved")),
        &|| fs::remove_file(state.join("state.db")),
        &|| fs::remove_file(state.join("daemon.lock")),
        &|| fs::remove_file(state.join("state.db-wal")),
    ];
    for lose in losses {
        lose().unwrap();
        assert_has(daemon.next("degraded", None)["reason"].as_str().unwrap(), "deleted");
        daemon.next("recovered", None);
        ends(&folder, "trigger a --wait", 0);
        assert_eq!(ends(&folder, "logs a", 0).stdout, "text\n");
        refusal(folder.command(&["run"]));
    }
    kill(daemon);

    let _daemon = folder.daemon(&[]);
    assert_eq!(job_status(&folder, "a")["paused"], true);
    // Only the loss of the database itself costs the history.
    assert_eq!(entries(&folder, &[]).len(), 3);
}

#[test]
fn instants_are_neither_repeated_nor_forgotten_after_the_folder_was_deleted() {
    let folder = Folder::with_jobs(LOGGED_TICK);
    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "tick");
    fs::rename(state_folder(&folder), folder.path("trash")).unwrap();
    fs::remove_dir_all(folder.path("trash")).unwrap();
    daemon.next("recovered", None);
    assert_eq!(daemon.shut_down(), Some(0));

    std::thread::sleep(std::time::Duration::from_millis(300));
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.next("started", "tick")["cause"], "catch_up");
    assert_eq!(daemon.shut_down(), Some(0));
    assert_each_line_is_new(&folder.read("ticks"));
}
