//! A database of schema version 1, which every later release must open whole.
//!
//! The files in `version_1/` are never regenerated. The database is that of a daemon which ran
//! `jobs.toml` and was killed during a run of `long`; `history.json` is what it then listed. Their
//! times were moved back by three years, to be in the past on any machine.

use super::*;

fn restored() -> Folder {
    let folder = Folder::with_jobs(include_str!("version_1/jobs.toml"));
    folder.write("old/state.db", include_bytes!("version_1/state.db"));
    folder
}

/// Later releases may add fields, and must keep these.
fn assert_all_is_there(folder: &Folder, skipped_event: &str) {
    let then: Vec<Value> = serde_json::from_str(include_str!("version_1/history.json")).unwrap();
    let now = entries(folder, &["--all", "--state-dir", "old"]);
    for old in then.iter().filter(|entry| entry["event"] != skipped_event) {
        let has_its_fields =
            |new: &Value| old.as_object().unwrap().iter().all(|(key, it)| new[key] == *it);
        assert!(now.iter().any(has_its_fields), "{old}");
    }
    let logs = |job| folder.command(&["logs", job, "--state-dir", "old"]).output().unwrap().stdout;
    assert_eq!(logs("report"), b"caf\xe9\n");
    assert_eq!(logs("flaky"), b"attempt 1\nattempt 2\n");
    assert_eq!(logs("long"), b"begun\n");
}

#[test]
fn it_is_read_whole_without_a_daemon() {
    assert_all_is_there(&restored(), "");
}

#[test]
fn a_daemon_goes_on_from_it() {
    let folder = restored();
    let mut daemon = folder.daemon(&["--state-dir", "old"]);
    assert_eq!(daemon.until(1, "finished", "long")[0]["outcome"], "lost");
    assert_all_is_there(&folder, "running");

    let status = ends(&folder, "status --json --state-dir old", 0).json();
    let [report, flaky, _, tick] = [0, 1, 2, 3].map(|job| &status["jobs"][job]);
    assert_eq!([&report["last_outcome"], &flaky["last_outcome"]], ["success", "failed"]);
    assert_eq!(tick["paused"], true);
    // Its schedule is still recognised, so the time since then counts as missed.
    assert_eq!(daemon.until(1, "missed", "tick")[0]["reason"], "downtime");
    folder.write(
        "jobs.toml",
        "[jobs.report]\nmanual = true\ncommand = 'echo $TASKPOOL_LAST_SUCCESS_DUE'",
    );
    ends(&folder, "reload --state-dir old", 0);
    let next = ends(&folder, "trigger report --json --state-dir old", 0).json();
    assert_eq!(daemon.next("output", "report")["line"], "2024-01-04T11:41:12.621Z");
    assert!(next["run"].as_u64() > daemon.seen("finished", "long")[0]["run"].as_u64());
}
