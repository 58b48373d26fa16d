//! The unit, under systemd.

use crate::machine::Guest;
use crate::service::{CGROUP, JOB_FILE, TASKPOOL, long_job, manual_job};

const BAD_FILE: &str = "[jobs.typo]\nmanual = true\ncomand = 'true'";

#[test]
#[ignore = "needs a guest"]
fn a_job_outlives_a_reload_a_restart_and_a_crash() {
    let (guest, jobs) = (Guest::with_package(), long_job("backup", ""));
    guest.write(JOB_FILE, BAD_FILE);
    guest.try_sh("systemctl start taskpool").with_status(1);
    assert!(guest.journal().contains("comand"));
    guest.start_service(&jobs);
    guest.begin("backup");
    let first = guest.property("MainPID");

    guest.write(JOB_FILE, BAD_FILE);
    guest.try_sh("systemctl reload taskpool").with_status(1);
    guest.until("systemctl status --lines 0 taskpool | grep 'The last reload failed'");
    guest.write(JOB_FILE, &(jobs.clone() + &manual_job("added", "true", "")));
    guest.sh(&format!("systemctl reload taskpool; {TASKPOOL} trigger added --wait"));

    guest.sh(&format!("{TASKPOOL} restart"));
    assert_eq!([guest.property("MainPID"), guest.property("SubState")], [&first, "running"]);
    guest.await_progress("backup");

    let failures = || guest.journal().matches("Failed with result").count();
    let before = failures();
    guest.sh("systemctl restart taskpool");
    assert_ne!(guest.property("MainPID"), first);
    assert_eq!(failures(), before, "a restart would set off `OnFailure`");
    guest.await_progress("backup");

    guest.crash_daemon();
    guest.await_progress("backup");

    // Not even a restart that leaves the service down.
    guest.write(JOB_FILE, BAD_FILE);
    guest.try_sh("systemctl restart taskpool").with_status(1);
    guest.await_progress("backup");
    guest.start_service(&jobs);

    guest.finish("backup");
    assert_eq!(guest.history("backup", "finished").len(), 1);
}

#[test]
#[ignore = "needs a guest"]
fn a_stop_waits_for_jobs_and_then_leaves_no_process() {
    let jobs = [
        long_job("backup", ""),
        long_job("endless", ""),
        manual_job("detaches", "(setsid sleep 7777 &)", ""),
    ];
    let guest = Guest::with_service(&jobs.concat());
    let await_stop = || {
        guest.until(&format!("test ! -e {CGROUP} || grep 'populated 0' {CGROUP}/cgroup.events"));
        guest.until("! pgrep taskpool && ! pgrep -f 'sleep 7777'");
    };

    // These runs are an earlier daemon's.
    guest.begin("backup");
    guest.run_job("detaches");
    guest.sh("systemctl restart taskpool; pgrep -f 'sleep 7777'");
    guest.sh("systemctl stop --no-block taskpool");
    guest.until(&format!("{TASKPOOL} status | grep SHUTDOWN"));
    guest.finish("backup");
    await_stop();

    guest.write("/etc/taskpool/environment", "TASKPOOL_GRACE=1s");
    guest.sh("systemctl start taskpool");
    guest.begin("endless");
    guest.crash_daemon();
    guest.sh("systemctl stop taskpool");
    await_stop();
    guest.sh("systemctl start taskpool");
    assert_eq!(guest.ending("endless")["outcome"], "interrupted");

    // With the service down there is nothing to stop, and the manual advises this instead.
    guest.begin("endless");
    guest.write(JOB_FILE, BAD_FILE);
    guest.try_sh("systemctl restart taskpool").with_status(1);
    guest.sh("systemctl kill taskpool");
    await_stop();
    guest.start_service(&jobs.concat());
    assert_eq!(guest.ending("endless")["signal"], 15);
}
