//! What only the state folder offers of history: reading it with no daemon, and its privacy.

use std::process::Stdio;

use super::*;

#[test]
fn history_and_logs_are_the_same_with_the_daemon_up_or_down() {
    let flaky = "echo try $TASKPOOL_RUN_ID.$TASKPOOL_ATTEMPT >&2; exit 4";
    let jobs = manual("good", "echo run $TASKPOOL_RUN_ID", "");
    let folder =
        Folder::with_jobs(&(jobs + &manual("bad", flaky, "retries = 1\nretry_delay = '1ms'")));
    let mut daemon = folder.daemon(&[]);
    assert_has(&ends(&folder, "logs good", 1).stderr, "has not run yet");
    for (job, status) in [("good", 0), ("bad", 4), ("good", 0)] {
        ends(&folder, &format!("trigger {job} --wait"), status);
    }
    let events = daemon.until(4, "finished", None);

    let check = || {
        let all = entries(&folder, &[]);
        assert_eq!(all.len(), events.len());
        for (entry, event) in all.iter().zip(&events) {
            let fields =
                "event job run due attempt outcome exit_code signal duration_ms cpu_ms max_rss_kb";
            fields.split(' ').for_each(|field| assert_eq!(entry[field], event[field], "{field}"));
        }
        assert_eq!(entries(&folder, &["good"]), [all[0].clone(), all[3].clone()]);
        assert_eq!(entries(&folder, &["--failed"]), all[1..3]);
        assert_eq!(entries(&folder, &["--limit", "1"]), all[3..]);
        assert_eq!(entries(&folder, &["--since", "1h"]), all);
        assert_eq!(entries(&folder, &["--since", "2999-01-01"]), all[..0]);
        assert_has(&ends(&folder, "history", 0).stdout, "exit 4, attempt 2, triggered\n");

        assert_eq!(ends(&folder, "logs good", 0).stdout, "run 3\n");
        assert_eq!(ends(&folder, "logs good --run 1 --follow", 0).stdout, "run 1\n");
        assert_eq!(ends(&folder, "logs bad", 0).stdout, "try 2.1\ntry 2.2\n");
        assert_has(&ends(&folder, "logs bad --json", 0).stdout, r#""stream":"stderr""#);
        assert_has(&ends(&folder, "logs good --run 2", 1).stderr, "has no run 2");
    };
    check();
    daemon.shut_down();
    check();
    assert_has(&ends(&folder, "history --since 5", 2).stderr, "--since");
}

#[test]
fn a_reader_that_leaves_ends_each_command_quietly() {
    let folder = Folder::with_jobs(&manual("a", "echo text", ""));
    let _daemon = folder.daemon(&[]);
    ends(&folder, "trigger a --wait", 0);
    for command in ["history", "history --json", "status --watch", "logs a --follow", "pause a"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(&command.split(' ').collect::<Vec<_>>());
        assert_eq!(Ran::of(command.stdout(Stdio::from(writer))).with_status(0).stderr, "");
    }
}

#[test]
fn no_command_variable_or_secret_is_stored() {
    let more = "env = { A = 'hunter3' }\nsecrets = { KEY = 'key' }";
    let folder = Folder::with_jobs(&manual("a", "echo key $KEY # hunter2", more));
    folder.write("key", "hunter4");
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a --wait", 0);
    daemon.shut_down();
    let stored = std::fs::read(state_folder(&folder).join("state.db")).unwrap();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("key ***") && !stored.contains("hunter"));
}
