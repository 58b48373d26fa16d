//! `memory_limit` and `cpu_limit`, with and without a delegated cgroup.

use crate::fixture::Value;
use crate::machine::Guest;
use crate::service::{CGROUP, JOB_FILE, TASKPOOL, long_job, manual_job};

const MEMORY_LIMIT: &str = "memory_limit = '64MiB'";

/// Holds 40 MB until its reader ends.
const HOG: &str = "dd if=/dev/zero bs=40M count=1 status=none";

/// Two processes that are each within [`MEMORY_LIMIT`], and together are not.
fn two_hogs() -> String {
    format!("{HOG} | {{ head -c 1 >/dev/null; {HOG} of=/dev/null; exit; }}")
}

/// Shell text that prints a file of the job's own cgroup.
fn own(file: &str) -> String {
    format!("cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/{file}")
}

#[track_caller]
fn assert_killed_for_memory(ending: &Value) {
    assert_eq!(ending["outcome"], "failed", "{ending}");
    assert!(ending["error"].as_str().unwrap().contains("`memory_limit`"), "{ending}");
}

fn notes(guest: &Guest) -> Vec<String> {
    let journal = guest.journal();
    journal
        .lines()
        .filter(|line| line.contains("cgroup"))
        .filter(|it| it.contains("_limit`"))
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "needs a guest"]
fn limits_bound_an_attempt_as_a_whole_also_across_restarts() {
    let spin = format!("until {} | grep -q 'nr_throttled [1-9][0-9]'; do :; done", own("cpu.stat"));
    let late =
        format!("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.5; done; {}", two_hogs());
    let alerted =
        format!("{MEMORY_LIMIT}\non_failure = 'echo $TASKPOOL_SUMMARY $(cat) >/tmp/alert'");
    let jobs = [
        manual_job("within", &format!("{HOG} of=/dev/null"), MEMORY_LIMIT),
        // The last command would hide the kill.
        manual_job("beyond", &format!("echo begun; {}; true", two_hogs()), &alerted),
        manual_job("as_user", &two_hogs(), &format!("{MEMORY_LIMIT}\nuser = 'nobody'\ndir = '/'")),
        manual_job("late", &late, MEMORY_LIMIT),
        manual_job("spins", &spin, "cpu_limit = 0.1"),
        manual_job("free", "cat /proc/self/cgroup", ""),
        manual_job("detaches", "(setsid sleep 7777 &)", MEMORY_LIMIT),
        long_job("backup", "cpu_limit = 1.5"),
    ];
    let guest = Guest::with_service(&jobs.concat());
    let attempt_cgroups = format!("find {CGROUP} -type d -name 'attempt*'");

    assert_eq!(guest.run_job("within")["outcome"], "success");
    assert_killed_for_memory(&guest.run_job("beyond"));
    guest.until("grep 'was killed for exceeding.*begun' /tmp/alert");
    assert_killed_for_memory(&guest.run_job("as_user"));
    let spun = guest.run_job("spins");
    assert!(
        spun["cpu_ms"].as_f64().unwrap() < spun["duration_ms"].as_f64().unwrap() / 2.0,
        "{spun}"
    );
    let daemons = guest.sh(&format!("cat /proc/{}/cgroup", guest.property("MainPID")));
    guest.run_job("free");
    assert_eq!(guest.sh(&format!("{TASKPOOL} logs free")), daemons);
    assert_eq!(guest.sh(&attempt_cgroups), "");

    // Each new daemon starts in a cgroup that still has processes.
    guest.run_job("detaches");
    let backup = guest.begin("backup");
    guest.sh(&format!("{TASKPOOL} trigger late"));
    guest.until("test -e /tmp/began");
    guest.sh("systemctl restart taskpool");
    guest.crash_daemon();
    guest.sh(&format!("systemctl daemon-reload; {TASKPOOL} restart; touch /tmp/go"));
    assert_killed_for_memory(&guest.ending("late"));
    assert_eq!(guest.sh(&own("cpu.max").replace("self", &backup)), "150000 100000");
    guest.finish("backup");
    assert_killed_for_memory(&guest.run_job("beyond"));

    guest.sh("kill $(pgrep -xf 'sleep 7777')");
    guest.until(&format!("{TASKPOOL} restart; test -z \"$({attempt_cgroups})\""));
    assert_eq!(notes(&guest), [""; 0]);
}

#[test]
#[ignore = "needs a guest"]
fn only_a_cgroup_that_was_delegated_to_taskpool_is_used() {
    let limits = format!("{MEMORY_LIMIT}\ncpu_limit = 0.9");
    let jobs = [
        manual_job("two", &two_hogs(), &limits),
        manual_job("one", "dd if=/dev/zero of=/dev/null bs=80M count=1", &limits),
    ];
    let guest = Guest::with_package();
    guest.write(JOB_FILE, &jobs.concat());
    let start_with = |settings: &str| {
        guest.sh("systemctl stop taskpool");
        let settings = format!("[Service]\n{settings}");
        guest.write("/etc/systemd/system/taskpool.service.d/test.conf", &settings);
        guest.sh("systemctl daemon-reload; systemctl start taskpool; systemctl reload taskpool");
    };
    let assert_falls_back = |notes_so_far| {
        assert_eq!(guest.run_job("two")["outcome"], "success");
        assert_eq!(guest.run_job("one")["exit_code"], 1);
        let touched = format!("find {CGROUP}/* -type d; cat {CGROUP}/cgroup.subtree_control");
        assert_eq!(guest.sh(&touched), "");
        let notes = notes(&guest);
        assert_eq!(notes.len(), notes_so_far, "{notes:?}");
        assert!(notes.iter().all(|it| it.contains("`cpu_limit`") && it.contains("`memory_limit`")));
    };

    // Root could write to it all the same.
    start_with("Delegate=no");
    assert_falls_back(1);

    // This one is delegated to the program that starts taskpool.
    start_with(
        "ExecStart=\nExecStart=/bin/sh -c 'taskpool run; exit'\nNotifyAccess=all\nKillMode=control-group",
    );
    assert_falls_back(2);

    start_with("Delegate=\nDelegate=memory\nDisableControllers=cpu");
    assert_killed_for_memory(&guest.run_job("two"));
    let partly = notes(&guest).pop().unwrap();
    assert!(partly.contains("`cpu_limit`") && !partly.contains("`memory_limit`"), "{partly}");

    start_with("User=daemon");
    assert_killed_for_memory(&guest.run_job("two"));
    assert_eq!(notes(&guest).len(), 3);
}
