//! Coming to a cluster from an older release or from a single host, and leaving it.
//!
//! The files in `version_1/` are never regenerated. `dump.sql` is the database of a 0.1.0 node that ran
//! `jobs.toml` and was killed during runs of `long` and `replay`; `history.json` is what it then listed.

use super::*;
use crate::fixture::{frequent_job, texts, time};

fn restored() -> Site {
    let site = Site::new(include_str!("version_1/jobs.toml"));
    site.postgres.query(include_str!("version_1/dump.sql"));
    site.folder.write("quick", "");
    Site { lease: "1s", ..site }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_of_version_1_opens_whole() {
    let site = restored();
    let _node = site.node("a");
    let ends = |job, count| texts(&site.until("a", job, count, "event", "finished"), "outcome");
    assert_eq!(ends("long", 2), ["lost", "success"]);
    assert_eq!(ends("replay", 3), ["lost", "success", "success"]);
    assert_eq!(ends("retry", 2), ["failed", "success"]);
    assert_eq!(site.job_status("a", "tick")["paused"], true);
    assert_eq!(site.until("a", "tick", 2, "event", "missed")[1]["first"], "2024-01-04T13:00:00Z");

    let then: Vec<Value> = serde_json::from_str(include_str!("version_1/history.json")).unwrap();
    for old in then {
        let is_over = old["event"] != "running" && old["event"] != "waiting";
        let is_kept = |key: &str| is_over || ["run", "attempt", "due", "cause"].contains(&key);
        let mut fields = old.as_object().unwrap().clone();
        fields.retain(|key, _| is_kept(key));
        let now = site.history("a", old["job"].as_str().unwrap());
        assert!(now.iter().any(|new| fields.iter().all(|(key, it)| new[key] == *it)), "{old}");
    }
    let logs = |job, run| site.ask("a", &["logs", job, "--run", run]).with_status(0).stdout;
    assert_eq!([logs("report", "30"), logs("long", "48")], ["caf\u{fffd} since \n", "begun\n"]);

    // The chain was half done, the streak one short of its alert, and the window open.
    site.ask("a", &["trigger", "other", "--wait"]).with_status(0);
    assert_eq!(ends("join", 1), ["success"]);
    site.ask("a", &["trigger", "flaky", "--wait"]).with_status(3);
    assert_eq!(site.lines("alerts", 1), ["3"]);
    let report = site.ask("a", &["trigger", "report", "--follow"]).with_status(0).stdout;
    assert!(report.contains("since 2024-01-04T12:30:02.180Z\n"), "{report}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_tables_are_not_upgraded_under_a_living_older_node() {
    let site = restored();
    let version = || site.postgres.query("SELECT max(version) FROM taskpool_version");
    site.postgres.query("UPDATE taskpool_nodes SET process = 'elsewhere', expires = '2999-01-01'");
    let mut node = site.node("a");
    let reason = texts(&node.until(1, "degraded", None), "reason").remove(0);
    assert!(reason.contains("nodes of an older taskpool") && reason.contains(": old"), "{reason}");
    assert_eq!(version(), "1");

    site.postgres.query("UPDATE taskpool_nodes SET expires = now()");
    node.next("recovered", None);
    site.until("a", "retry", 1, "outcome", "success");
    assert_eq!(version(), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_brings_its_watermark_and_pause_and_leaves_without_a_replay() {
    let etl = "[jobs.etl]\nmanual = true\ncommand = 'echo $TASKPOOL_LAST_SUCCESS_DUE/$TASKPOOL_DUE >> windows'\n";
    let tick = frequent_job("tick", "echo $TASKPOOL_DUE >> ticks", "catch_up = 'all'");
    let site = Site::new(&format!("defaults.timeout = '5m'\n{etl}{tick}"));
    let alone =
        || Daemon::start(&mut site.folder.command(&["run", "--json", "--state-dir", "state-a"]));
    let run_etl = |node| site.ask(node, &["trigger", "etl", "--wait"]).with_status(0);
    let mut host = alone();
    run_etl("a");
    site.ask("a", &["pause", "etl"]).with_status(0);
    host.shut_down();

    let mut node = site.node("a");
    run_etl("a");
    assert_eq!(site.job_status("a", "etl")["paused"], true);
    site.ask("a", &["resume", "etl"]).with_status(0);
    let mut other = site.node("b");
    run_etl("b");
    node.shut_down();
    let left = chrono::Utc::now();
    other.next_where(|event| event["event"] == "finished" && time(&event["due"]) > left);
    other.shut_down();

    let mut host = alone();
    run_etl("a");
    assert_eq!(site.job_status("a", "etl")["paused"], false);
    host.until(3, "finished", "tick");
    host.shut_down();
    let windows = site.lines("windows", 4);
    let ends: Vec<_> = windows.iter().map(|it| it.split_once('/').unwrap()).collect();
    assert!(ends.windows(2).all(|it| it[0].1 == it[1].0), "{windows:?}");
    let ticks = site.lines("ticks", 1);
    assert_eq!(std::collections::BTreeSet::from_iter(&ticks).len(), ticks.len(), "{ticks:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_brings_the_states_of_more_jobs_than_one_transaction_takes() {
    let job = |it| format!("jobs.j{it} = {{ manual = true, timeout = '5m', command = 'true' }}\n");
    let site = Site::new(&(0..1200).map(job).collect::<String>());
    let mut host = site.folder.daemon(&["--state-dir", "state-a"]);
    site.ask("a", &["pause", "j0"]).with_status(0);
    host.shut_down();
    let state = rusqlite::Connection::open(site.folder.path("state-a/state.db")).unwrap();
    let pause_all = "UPDATE jobs SET state = (SELECT state FROM jobs WHERE name = 'j0')";
    assert_eq!(state.execute(pause_all, []), Ok(1200));

    let _node = site.node("a");
    let count = |sql| site.postgres.query(sql).parse::<u32>().unwrap();
    site.ask("a", &["pause", "j0"]).with_status(0);
    let paused = "SELECT count(state ->> 'pause') FROM taskpool_jobs";
    eventually("all to be paused", || (count(paused) == 1200).then_some(()));
    // Rows that one transaction wrote have its id.
    let largest = "SELECT count(*) FROM taskpool_jobs GROUP BY xmin::text ORDER BY 1 DESC LIMIT 1";
    assert!(count(largest) < 1000);
}
