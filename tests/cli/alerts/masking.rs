//! What alerts and stored output must not show.

use super::one_run;
use super::receiver::Receiver;
use crate::fixture::{Folder, Ran, eventually, job, until_file};

#[test]
fn credentials_from_the_environment_are_masked_in_alerts_but_not_on_the_console() {
    let webhook = Receiver::working();
    let folder = one_run(
        "job",
        &format!(
            "command = 'rm vars; echo $DATABASE_URL $PGPASSWORD $API_KEY $GH_TOKEN $SORT_KEY $PWD; false'
             env_file = 'vars'
             env = {{ API_KEY = 'from-the-job', SORT_KEY = 'id' }}
             webhook = '{}'",
            webhook.url
        ),
    );
    folder.write("vars", "DATABASE_URL=postgres://app:pw@db/app\nPGPASSWORD=from-the-file\n");
    let ran = Ran::of(folder.command(&["run"]).env("GH_TOKEN", "from-the-daemon"));

    let expected =
        format!("postgres://app:***@db/app *** *** *** id {}\n", folder.root().display());
    assert_eq!(webhook.all()[0].json()["output"], expected);
    assert!(ran.stdout.contains("app:pw@db/app from-the-file"), "{ran:?}");
}

#[test]
fn a_secret_that_a_background_process_completes_after_the_run_is_masked() {
    let script = format!("printf 'is hunt'; ({}; echo er2.) &", until_file("go"));
    let idle = "[jobs.idle]\nmanual = true\ncommand = 'true'";
    let folder = Folder::with_jobs(&(job("a", &script, "secrets = { KEY = 'key' }") + idle));
    folder.write("key", "hunter2");
    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "a");
    folder.write("go", "");

    let logs = || Some(folder.taskpool(&["logs", "a"]).stdout).filter(|it| it.contains('.'));
    assert_eq!(eventually("the rest of the line", logs).replace('\n', ""), "is ***.");
}

#[test]
fn a_last_line_that_only_begins_like_a_secret_stays_one_line() {
    let folder = Folder::with_jobs(&job("a", "printf 'a hunt'", "secrets = { KEY = 'key' }"));
    folder.write("key", "hunter2");
    assert_eq!(folder.run_to_end(&[]).lines("a"), ["a hunt"]);
}
