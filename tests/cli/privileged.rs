//! What only root can set up: being PID 1, other users, and their limits.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::fixture::{
    BINARY, Daemon, Folder, Ran, Signal, eventually, frequent_job, is_alive, job, texts, until_file,
};

/// `taskpool run`, found on `PATH` as a container's entry point is, and the outer id of that PID 1.
fn as_pid_1(folder: &Folder, flags: &str) -> (Daemon, rustix::process::Pid) {
    let bin = Path::new(BINARY).parent().unwrap().display();
    let script =
        format!("PATH={bin}:$PATH exec unshare -p --kill-child {flags} taskpool run --json");
    let daemon = Daemon::start(&mut folder.shell(&script));
    let init = children_of(daemon.process.pid())[0];
    (daemon, rustix::process::Pid::from_raw(init).unwrap())
}

fn children_of(parent: i32) -> Vec<i32> {
    let is_child = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{parent}\n"))
    };
    let entries = std::fs::read_dir("/proc").unwrap();
    entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

fn open_to_all(folder: &Folder) {
    std::fs::set_permissions(folder.root(), PermissionsExt::from_mode(0o777)).unwrap();
}

#[test]
#[ignore = "needs root, for a PID namespace"]
fn as_pid_1_no_exit_status_is_stolen_and_no_zombie_remains() {
    let runs: String =
        (0..1000).map(|nth| job(&format!("j{nth}"), "(true &); exit 7", "")).collect();
    let folder = Folder::with_jobs(&(runs + "[jobs.stay]\nmanual = true\ncommand = 'true'"));
    let (mut daemon, init) = as_pid_1(&folder, "--mount-proc");
    assert!(daemon.until(1000, "finished", None).iter().all(|ending| ending["exit_code"] == 7));
    eventually("nothing but the fork server and idle keepers to be left", || {
        let [server] = children_of(init.as_raw_pid()).try_into().ok()?;
        let is_idle = |keeper: i32| is_alive(keeper) && children_of(keeper).is_empty();
        (is_alive(server) && children_of(server).into_iter().all(is_idle)).then_some(())
    });
    rustix::process::kill_process(init, Signal::TERM).unwrap();
    assert_eq!(daemon.wait(), Some(0));
}

#[test]
#[ignore = "needs root, for a PID namespace"]
fn as_pid_1_it_stops_jobs_whether_or_not_proc_is_its_own() {
    for flags in ["--mount-proc", ""] {
        let script = "(trap '' TERM; flock held sh -c 'echo up; sleep 999') & wait";
        let keys = "on_shutdown = 'stop'\nkill_after = '1s'";
        let check = format!("{}; flock held true", until_file("go"));
        let folder = Folder::with_jobs(&(job("deaf", script, keys) + &job("check", &check, "")));
        let (mut daemon, init) = as_pid_1(&folder, flags);
        daemon.next("output", "deaf");
        rustix::process::kill_process(init, Signal::TERM).unwrap();
        assert_eq!(daemon.next("finished", "deaf")["outcome"], "interrupted");
        folder.write("go", "");
        assert_eq!(daemon.wait(), Some(0));
    }
}

#[test]
#[ignore = "needs root, for a PID namespace"]
fn as_pid_1_it_restarts_under_a_running_job() {
    let script = format!("echo in; {}; exit 7", until_file("go"));
    let folder = Folder::with_jobs(&job("a", &script, ""));
    let (mut daemon, _) = as_pid_1(&folder, "--mount-proc");
    daemon.next("output", "a");
    assert_eq!(folder.taskpool(&["restart", "--json"]).json()["pid"], 1);
    folder.write("go", "");
    assert_eq!(daemon.next("finished", "a")["exit_code"], 7);
}

#[test]
#[ignore = "needs root, to change user"]
fn a_job_runs_as_its_user_with_that_users_groups_and_a_login_environment() {
    let script = "id -un; id -G; echo ${OURS-unset} $USER $OWN; cat; echo open > /dev/stdout";
    let keys = "user = 'nobody'\nenv = { OWN = 'own' }\nstdin = \"input\\n\"";
    let folder = Folder::with_jobs(
        &(job("guest", script, keys) + &job("shut-out", "true", "user = 'nobody'\ndir = 'ours'")),
    );
    open_to_all(&folder);
    let script = "mkdir -m 700 ours; OURS=1 exec setpriv --groups 0,1 $0 run --json";
    let mut daemon = Daemon::start(&mut folder.shell(script));
    daemon.wait();
    let groups = Ran::of(&mut folder.shell("id -G nobody")).stdout;
    assert_eq!(
        daemon.lines("guest"),
        ["nobody", groups.trim(), "unset nobody own", "input", "open"]
    );
    assert_eq!(daemon.ending("shut-out")["exit_code"], 126);
}

#[test]
#[ignore = "needs root, to be a user who has no other processes"]
fn running_out_of_processes_and_threads_fails_runs_with_the_cause_until_there_are_some_again() {
    // Each run takes a thread and a process, so one limit runs out on each.
    for limit in [20, 21] {
        let keys = "overlap = 'allow'\nmax_instances = 100\ntimeout = '1s'";
        let folder = Folder::with_jobs(&frequent_job("hog", "sleep 999", keys));
        open_to_all(&folder);
        let user = 2_000_000 + std::process::id();
        let mut daemon = Daemon::start(&mut folder.shell(&format!(
            "cp $0 taskpool; exec setpriv --reuid {user} --regid {user} --clear-groups \
             prlimit --nproc={limit} ./taskpool run --json"
        )));
        let failure = daemon.next_where(|event| event["outcome"] == "failed");
        assert!(
            failure["error"].as_str().unwrap().contains("temporarily unavailable"),
            "{failure}"
        );

        // A reload that gets no thread says so, and the next one works.
        daemon.signal(Signal::HUP);
        daemon.next_where(|it| it["event"] == "reloaded" || it["event"] == "reload_failed");
        daemon.next_where(|event| event["outcome"] == "timeout");
        daemon.next("started", "hog");
        assert_eq!(daemon.shut_down(), Some(0));
        assert_eq!(texts(&daemon.seen("state", None), "state").last().unwrap(), "TERMINATED");
    }
}
