//! Hooks and mail.

use super::{ODD_NAME, one_run};
use crate::fixture::{Daemon, Folder, Ran, eventually, is_alive, texts};

/// Starts the folder's jobs with a `sendmail` that keeps its arguments and its message. It fails
/// while there is a file named `down`.
fn start_with_sendmail(folder: &Folder) -> Daemon {
    let script = format!(
        "#!/bin/sh\ncd {:?}\n[ ! -e down ] || exit 75\necho \"$*\" > arguments\ncat >> mail\n",
        folder.root()
    );
    folder.write_executable("bin/sendmail", script);
    let path = format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap());
    Daemon::start(folder.command(&["run", "--json"]).env("PATH", path))
}

fn mail_from(folder: &Folder) -> String {
    start_with_sendmail(folder).wait();
    folder.read("mail")
}

fn parsed(mail: &str) -> mail_parser::Message<'_> {
    mail_parser::MessageParser::default().parse(mail).unwrap()
}

#[test]
fn a_hook_gets_the_runs_variables_and_output_as_text() {
    let folder = one_run(
        ODD_NAME,
        "command = 'echo \"\\$(touch made)\"; exit 3'
         env = { OWN = 'yes' }
         on_failure = 'env > variables; cat > input'
         on_success = 'touch made'",
    );
    Ran::of(folder.command(&["run"]).env("TASKPOOL_TOKEN", "s3cret")).with_status(1);

    let variables = folder.read("variables");
    let job = format!("TASKPOOL_JOB={ODD_NAME}");
    let outcome = ["TASKPOOL_ALERT=failure", "TASKPOOL_OUTCOME=failed", "TASKPOOL_EXIT_CODE=3"];
    for line in outcome.into_iter().chain([&job, "TASKPOOL_ATTEMPT=1", "OWN=yes"]) {
        assert!(variables.lines().any(|it| it == line), "{line} in {variables}");
    }
    assert!(!variables.contains("s3cret"));
    assert_eq!(folder.read("input"), "$(touch made)\n");
    assert!(!folder.path("made").exists());
}

#[test]
fn a_run_that_succeeds_on_a_retry_is_only_a_success() {
    let folder = one_run(
        "job",
        "command = 'test $TASKPOOL_ATTEMPT = 2'
         retries = 1
         retry_delay = '1ms'
         on_failure = 'echo failure >> heard'
         on_recovery = 'echo recovery >> heard'
         on_success = ['sh', '-c', 'echo success >> heard']",
    );
    folder.taskpool(&["run"]).with_status(0);
    assert_eq!(folder.read("heard"), "success\n");
}

#[test]
fn a_hook_that_fails_is_reported_without_its_command_or_output() {
    let folder = one_run("job", "command = 'true'\non_success = 'echo s3cret; exit 5'");
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.wait(), Some(0));

    let reports = daemon.seen("degraded", None);
    assert_eq!(texts(&reports, "part"), ["on_success"]);
    assert_eq!(reports[0]["reason"], "not delivered for `job`: it ended with exit status 5");
    assert!(daemon.events.iter().all(|event| !event.to_string().contains("s3cret")));
}

#[test]
fn a_hook_that_hangs_does_not_outlive_the_daemon() {
    let folder = one_run("job", "command = 'true'\non_success = 'sleep 999 & echo $! > pid; wait'");
    let mut daemon = folder.daemon(&[]);
    assert_eq!(daemon.wait(), Some(0));

    assert_eq!(daemon.seen("dropped", None)[0]["count"], 1);
    let pid: i32 = folder.read("pid").trim().parse().unwrap();
    eventually("the hook's child to end", || (!is_alive(pid)).then_some(()));
}

#[test]
fn a_run_is_mailed_once_if_it_prints_or_fails() {
    for (command, subjects) in [
        ("true", &[][..]),
        ("echo hello", &["succeeded"]),
        ("false", &["failed with exit status 1"]),
        ("echo hello; false", &["failed with exit status 1"]),
    ] {
        let mail = mail_from(&one_run(
            "job",
            &format!("command = '{command}'\nmail_to = 'ops@example.org'"),
        ));
        let sent = Vec::from_iter(
            mail.lines().filter(|line| line.starts_with("Subject: [taskpool] job on ")),
        );
        assert_eq!(sent.len(), subjects.len(), "{mail}");
        assert!(sent.iter().zip(subjects).all(|(line, end)| line.ends_with(end)), "{mail}");
        assert_eq!(mail.ends_with("\n\nhello\n"), command.contains("hello"), "{mail}");
    }
}

#[test]
fn names_and_output_cannot_change_a_mails_headers() {
    let keys = "command = 'echo Bcc: x; echo .'\nmail_to = 'a@example.org, b@example.org'";
    let folder = one_run(ODD_NAME, keys);
    let mail = mail_from(&folder);

    assert_eq!(folder.read("arguments"), "-i -- a@example.org b@example.org\n");
    let message = parsed(&mail);
    assert!(mail.is_ascii() && message.bcc().is_none(), "{mail}");
    assert_eq!(message.to().unwrap().iter().count(), 2);
    assert!(message.subject().unwrap().starts_with(&format!("[taskpool] {ODD_NAME} on ")));
    let body = message.body_text(0).unwrap().replace('\r', "");
    assert!(body.starts_with(ODD_NAME) && body.ends_with("Bcc: x\n.\n"), "{body}");
}

#[test]
fn no_output_makes_a_line_that_a_mail_server_would_refuse() {
    for (filler, length) in [("x", 999), ("x", 60_000), ("é", 3000), ("a\rb", 500)] {
        let folder = one_run("job", "command = 'cat output'\nmail_to = 'root'");
        let line = filler.repeat(length);
        folder.write("output", format!("{line}\n\0end\n"));
        let mail = mail_from(&folder);

        assert!(mail.lines().all(|it| it.len() < 998) && !mail.contains(['\r', '\0']), "{mail:?}");
        let body = parsed(&mail).body_text(0).unwrap().replace('\r', "");
        assert!(body.contains(&line.replace('\r', "")) && body.ends_with("end\n"), "{body:?}");
    }
}

#[test]
fn mail_that_sendmail_does_not_take_is_sent_by_the_next_daemon() {
    let folder =
        Folder::with_jobs("[jobs.job]\nmanual = true\ncommand = 'echo hi'\nmail_to = 'root'");
    folder.write("down", "");
    let mut daemon = start_with_sendmail(&folder);
    folder.taskpool(&["trigger", "job", "--wait"]).with_status(0);
    daemon.shut_down();
    assert_eq!(texts(&daemon.seen("degraded", None), "part"), ["mail_to"]);

    std::fs::remove_file(folder.path("down")).unwrap();
    for _ in 0..2 {
        start_with_sendmail(&folder).shut_down();
    }
    let mail = folder.read("mail");
    assert!(mail.matches("Subject:").count() == 1 && mail.ends_with("\nhi\n"), "{mail}");
}

#[test]
fn what_keeps_a_job_from_starting_does_not_keep_its_mail_from_going_out() {
    for key in ["dir = 'gone'", "env_file = 'gone'", "secrets = { KEY = 'gone' }"] {
        let keys = format!("command = 'true'\nmail_to = 'ops@example.org'\n{key}");
        assert!(mail_from(&one_run("job", &keys)).contains("could not start"), "{key}");
    }
}
