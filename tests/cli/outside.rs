//! Values that a job file takes from the environment and from other files.

use std::os::unix::fs::PermissionsExt;

use crate::alerts::receiver::Receiver;
use crate::fixture::{Daemon, Folder, Ran, job};

#[test]
fn a_schedule_and_its_zone_come_from_the_environment() {
    let folder = Folder::with_jobs(
        "[jobs]
        a = { command = 'true', cron = '${MINUTE} 3 * * *', timezone = '${ZONE:-Asia/Tokyo}' }
        b = { command = 'true', every = '${PERIOD:-1h}' }",
    );
    let variables = [("MINUTE", "15"), ("ZONE", ""), ("PERIOD", "5m")];
    let jobs = &Ran::of(folder.command(&["check", "--json"]).envs(variables)).json()["jobs"];
    assert_eq!(
        [&jobs[0]["schedule"], &jobs[0]["timezone"], &jobs[1]["schedule"]],
        ["at 03:15, every day", "Asia/Tokyo", "every 5m"]
    );
}

#[test]
fn a_variable_that_is_unset_or_empty_is_an_error() {
    for (keys, cause) in [
        ("webhook = 'https://example.com/${TOKEN}'", "`TOKEN` is not set"),
        ("mail_to = ['ops', '${ALSO}']", "`ALSO` is not set"),
        ("ping = '${EMPTY}'", "`EMPTY` is empty"),
        ("ping = '${EMPTY-x}'", "invalid use of `${`"),
        ("ping = { file = 'absent' }", "cannot read"),
    ] {
        let folder = Folder::with_jobs(&job("a", "true", keys));
        let ran = Ran::of(folder.command(&["check"]).env("EMPTY", "")).with_status(2);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn a_crontab_shows_nobody_our_variables() {
    let folder = Folder::new();
    folder.write("crontab", "MAILTO=${SECRET}\n@daily ls");
    let ran = Ran::of(folder.command(&["import", "crontab"]).env("SECRET", "hunter2"));
    assert!(!ran.with_status(0).stdout.contains("hunter2"));
}

#[test]
fn urls_come_from_a_variable_or_a_file_and_are_never_printed() {
    let receiver = Receiver::working();
    let keys = format!("webhook = {{ file = 'hook' }}\nping = '{}/${{TOKEN}}'", receiver.url);
    let folder = Folder::with_jobs(&job("a", "false", &keys));
    folder.write("hook", format!("{}/hunter2-hook\r\n", receiver.url));
    let ran = Ran::of(folder.command(&["run"]).env("TOKEN", "hunter2-ping"));
    let paths = receiver.paths();
    assert!(paths.contains(&"/hunter2-hook".into()), "{paths:?}");
    assert!(paths.iter().any(|it| it.starts_with("/hunter2-ping/1")), "{paths:?}");
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));

    folder.write("hook", "hunter2 is no URL");
    assert!(!folder.taskpool(&["check"]).with_status(2).stderr.contains("hunter2"));
}

#[test]
#[ignore = "needs root, to change user"]
fn a_job_with_a_user_gets_only_the_variables_that_are_passed() {
    let keys = "user = 'nobody'\npass_env = ['API_URL', 'ABSENT', 'OWN']\nenv.OWN = 'own'";
    let folder = Folder::with_jobs(&job("a", "echo $API_URL ${KEPT-no} ${ABSENT-no} $OWN", keys));
    std::fs::set_permissions(folder.root(), PermissionsExt::from_mode(0o755)).unwrap();
    let variables = [("API_URL", "url"), ("KEPT", "ours"), ("OWN", "ours")];
    let mut daemon = Daemon::start(folder.command(&["run", "--json"]).envs(variables));
    daemon.wait();
    assert_eq!(daemon.lines("a"), ["url no no own"]);
}
