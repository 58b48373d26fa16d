//! Pipelines of real processes, and their repair. The cluster's tests play the same scenarios.

use std::collections::HashMap;

use chrono::Utc;

use crate::fixture::*;

/// Runs a client command.
pub type Ask<'a> = &'a dyn Fn(&[&str]) -> Ran;

/// Each step notes its window as it begins and once it is done, and fails while a file says so.
pub const PIPELINE: &str = r#"
    [defaults]
    timeout = "1m"
    env.STEP = '''
        note() { echo $1 $TASKPOOL_JOB ${TASKPOOL_LAST_SUCCESS_DUE:-1970-01-01T00:00:00Z} $TASKPOOL_DUE >> ledger; }
        note begin && sleep $TAKES && test ! -e fail-$TASKPOOL_JOB && note done'''
    [jobs]
    fast = { every = "400ms", env.TAKES = "0", command = 'eval "$STEP"' }
    slow = { every = "600ms", env.TAKES = "0.2", command = 'eval "$STEP"' }
    transform = { after = ["fast", "slow"], env.TAKES = "0.1", command = 'eval "$STEP"' }
    load = { after = ["transform"], env.TAKES = "0", command = 'eval "$STEP"' }"#;

pub const DAILY: &str = r#"
    [defaults]
    timeout = "1m"
    timezone = "Asia/Tokyo"
    [jobs.extract]
    cron = "0 2 * * *"
    params = { CUSTOMER = "all" }
    command = '''
        echo "$TASKPOOL_DUE_DATE $TASKPOOL_LAST_SUCCESS_DUE $CUSTOMER" >> extracted
        test ! -e fail-$TASKPOOL_DUE_DATE'''
    [jobs.load]
    after = ["extract"]
    command = 'echo $TASKPOOL_DUE_DATE $TASKPOOL_LAST_SUCCESS_DUE >> loaded'"#;

fn status(ask: Ask, job: &str) -> Value {
    ask(&["status", job, "--json"]).json()["jobs"][0].clone()
}

fn await_watermark(ask: Ask, job: &str) {
    let now = Utc::now();
    let is_past = |mark: &Value| mark.is_string() && time(mark) > now;
    eventually("a new watermark", || is_past(&status(ask, job)["watermark"]).then_some(()));
}

/// Puts [`PIPELINE`] through failures, triggers, a pause and a restart.
pub fn loses_no_rows(folder: &Folder, ask: Ask, restart: impl FnOnce()) {
    await_watermark(ask, "load");
    for (failing, follower) in [("fast", "transform"), ("transform", "load")] {
        let flag = folder.write(&format!("fail-{failing}"), "");
        let waiting_for = serde_json::json!({ "reason": "leader_failed", "leader": failing });
        eventually("the follower to wait", || {
            (status(ask, follower)["waiting_for"] == waiting_for).then_some(())
        });
        assert!(ask(&["status"]).stdout.contains(&format!("waits for {failing}, which failed")));
        ["slow", follower].iter().for_each(|job| _ = ask(&["trigger", job, "--wait"]));
        std::fs::remove_file(flag).unwrap();
        await_watermark(ask, "load");
    }
    ask(&["pause", "load"]).with_status(0);
    await_watermark(ask, "transform");
    restart();
    ask(&["resume", "load"]).with_status(0);
    await_watermark(ask, "load");

    let leaders = HashMap::from([("transform", &["fast", "slow"][..]), ("load", &["transform"])]);
    let (ledger, mut passed) = (folder.read("ledger"), HashMap::new());
    for line in ledger.lines() {
        let [what, job, from, to] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        let [from, to] = [from, to].map(|it| time(&it.into()));
        let own = *passed.entry(job).or_insert(chrono::DateTime::UNIX_EPOCH);
        assert!(from <= own, "rows were skipped: {line}\n{ledger}");
        for leader in leaders.get(job).copied().unwrap_or_default() {
            assert!(to <= passed[leader], "{leader} has yet to produce these: {line}\n{ledger}");
        }
        passed.insert(job, if what == "done" { own.max(to) } else { own });
    }
}

/// Backfills [`DAILY`] with one day failing, and then mends that day.
pub fn repairs_the_past(folder: &Folder, ask: Ask) {
    // A live instant, should the test meet one, would add to the files.
    ask(&["pause", "extract"]).with_status(0);
    let backfill = |more: &[&str]| {
        ask(&[&["backfill", "extract", "--from", "2026-03-01", "--to", "2026-03-03"], more]
            .concat())
    };
    let flag = folder.write("fail-2026-03-02", "");
    let said = backfill(&["--wait"]).with_status(1).stdout;
    assert!(said.ends_with("extract: 2 of 3 succeeded\nload: 2 of 2 succeeded\n"), "{said}");
    let days = [
        "2026-03-01 2026-02-27T17:00:00Z",
        "2026-03-02 2026-02-28T17:00:00Z",
        "2026-03-03 2026-03-01T17:00:00Z",
    ];
    assert_eq!(folder.read("extracted"), days.map(|day| format!("{day} all\n")).concat());
    let missing = backfill(&["--missing", "--dry-run", "--json"]).json();
    assert_eq!(texts(missing["windows"].as_array().unwrap(), "due"), ["2026-03-01T17:00:00Z"]);

    std::fs::remove_file(flag).unwrap();
    let failed = ask(&["history", "--failed", "--json"]).json()[0]["run"].to_string();
    ask(&["rerun", &failed, "--wait"]).with_status(0);
    assert_eq!(Vec::from_iter(folder.read("loaded").lines()), [days[0], days[2], days[1]]);
    assert!(ask(&["history", "extract"]).stdout.contains(&format!("rerun of {failed}")));
    assert_eq!(backfill(&["--missing", "--json"]).json()["total"], 0);
    ask(&["watermark", "extract"]).with_status(1);

    let set = ask(&["watermark", "extract", "--set", "2026-03-04"]).with_status(0).stdout;
    assert_eq!(set, "2026-03-03T15:00:00Z\n");
    let custom = ask(&["trigger", "extract", "--param", "CUSTOMER=$(id) a=b", "--wait", "--json"]);
    ask(&["rerun", &custom.json()["run"].to_string(), "--wait"]).with_status(0);
    let extracted = folder.read("extracted");
    assert_eq!(extracted.matches(" 2026-03-03T15:00:00Z $(id) a=b\n").count(), 2, "{extracted}");
    assert_eq!(ask(&["watermark", "extract"]).stdout, set);
    assert_eq!(folder.read("loaded").lines().count(), 3);
}

#[test]
fn a_pipeline_loses_no_rows() {
    let folder = Folder::with_jobs(PIPELINE);
    let mut daemon = folder.daemon(&[]);
    loses_no_rows(&folder, &|arguments| folder.taskpool(arguments), || {
        daemon.shut_down();
        daemon = folder.daemon(&[]);
    });
}

#[test]
fn the_past_can_be_repaired() {
    let folder = Folder::with_jobs(DAILY);
    let _daemon = folder.daemon(&[]);
    repairs_the_past(&folder, &|arguments| folder.taskpool(arguments));
}

#[test]
fn mistaken_repairs_are_refused_with_the_reason() {
    let folder = Folder::with_jobs(DAILY);
    let _daemon = folder.daemon(&[]);
    for (command, status, reason) in [
        ("backfill extract --from 2026-03-01 --to 9000-01-01", 2, "in the future"),
        ("backfill extract --from 2026-03-02 --to 2026-03-01", 2, "ends before it begins"),
        ("backfill extract --from 01/03/2026 --to 2026-03-01", 2, "from: "),
        ("backfill load --from 2026-03-01 --to 2026-03-01", 2, "no calendar"),
        ("watermark extract --set 9000-01-01", 2, "in the future"),
        ("trigger extract --param PATH=/tmp", 2, "no parameter `PATH`; it has CUSTOMER"),
        ("trigger load --param CUSTOMER=a", 2, "declares no `params`"),
        ("rerun 99", 1, "no run 99"),
    ] {
        let said = folder.taskpool(&Vec::from_iter(command.split(' '))).with_status(status).stderr;
        assert!(said.contains(reason), "{command}: {said}");
    }
    folder.write("jobs.toml", "jobs.often = { every = '1h', command = 'true' }");
    folder.taskpool(&["reload"]).with_status(0);
    let long =
        folder.taskpool(&["backfill", "often", "--from", "2000-01-01", "--to", "2020-01-01"]);
    assert!(long.with_status(2).stderr.contains("over 100,000 instants"));
}
