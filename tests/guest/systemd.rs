//! The unit, under systemd.

use crate::machine::Guest;
use crate::service::{JOB_FILE, TASKPOOL, long_job, manual_job};

const BAD_FILE: &str = "[jobs.typo]\nmanual = true\ncomand = 'true'";

#[test]
#[ignore = "needs a guest"]
fn a_job_outlives_a_reload() {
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

    assert_eq!(guest.property("MainPID"), first);
    guest.finish("backup");
}
