//! Installing, upgrading and removing the package.

use crate::artifacts::{FIRST_PACKAGE, PACKAGE};
use crate::machine::Guest;
use crate::service::{JOB_FILE, TASKPOOL, long_job};

/// Whether the daemon is the program that is installed, and not one that has been replaced.
fn is_current(guest: &Guest) -> bool {
    let program = guest.sh(&format!("readlink /proc/{}/exe", guest.property("MainPID")));
    program == "/usr/bin/taskpool"
}

#[test]
#[ignore = "needs a guest"]
fn an_upgrade_replaces_the_daemon_under_a_running_job() {
    let (guest, jobs) = (Guest::with_package(), long_job("backup", "on_shutdown = 'stop'"));
    assert_eq!(guest.property("UnitFileState"), "disabled");
    assert_eq!(guest.property("ActiveState"), "inactive");

    // A refusal leaves the old daemon, wherever its state is, and does not fail the upgrade.
    guest.write("/etc/taskpool/environment", "TASKPOOL_STATE_DIR=/var/lib/moved");
    guest.start_service(&jobs);
    guest.write(JOB_FILE, "[jobs.typo]\nmanual = true\ncomand = 'true'");
    let refused = guest.try_sh("dpkg --install taskpool.deb").with_status(0);
    assert!(refused.stderr.contains("comand"), "{refused:?}");
    assert!(!is_current(&guest));

    guest.write(JOB_FILE, &jobs);
    guest.sh(": >/etc/taskpool/environment; systemctl restart taskpool");
    guest.begin("backup");
    let daemon = guest.property("MainPID");
    guest.sh("dpkg --install taskpool.deb");
    assert!(is_current(&guest));
    assert_eq!(guest.property("MainPID"), daemon);
    guest.finish("backup");

    let job = guest.begin("backup");
    guest.sh("dpkg --purge taskpool");
    guest.until(&format!("! kill -0 {job} && ! pgrep taskpool"));
    guest.sh(&format!("test -e {JOB_FILE}; test ! -e /var/lib/taskpool"));
}

#[test]
#[ignore = "needs a guest"]
fn an_upgrade_leaves_a_0_1_0_daemon_running() {
    let guest = Guest::boot(&[("first.deb", &FIRST_PACKAGE), ("taskpool.deb", &PACKAGE)]);
    guest.sh("dpkg --install first.deb");
    guest.start_service(&long_job("backup", ""));
    guest.begin("backup");
    let daemon = guest.property("MainPID");

    let upgrade = guest.try_sh("dpkg --install taskpool.deb").with_status(0);
    assert!(upgrade.stderr.contains("systemctl restart taskpool"), "{upgrade:?}");
    assert_eq!(guest.property("MainPID"), daemon);
    guest.await_progress("backup");

    // Its jobs would not outlive it, so the new unit must let it wait for them.
    guest.sh("systemctl restart --no-block taskpool");
    guest.until(&format!("{TASKPOOL} status | grep SHUTDOWN"));
    guest.finish("backup");
    guest.until("systemctl is-active taskpool");
    assert!(is_current(&guest));
    assert_eq!(guest.history("backup", "finished").len(), 1);
}
