//! A job file means across a cluster what it means on one host.

use std::collections::BTreeSet;

use chrono::{SecondsFormat, TimeDelta, Utc};

use super::{NODES, Site, all_events, place_of};
use crate::fixture::{Daemon, Signal, eventually, texts, time};

const AWAIT_DONE: &str = "while test -e jobs.toml -a ! -e done; do sleep 0.05; done";

fn site(jobs: &str) -> Site {
    Site::new(&format!("defaults.timeout = '1m'\n{jobs}"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn work_goes_to_the_nodes_with_a_free_worker_and_then_waits_for_any() {
    let site = site(&format!(
        "[jobs.wide]\nevery = '300ms'\noverlap = 'allow'\nmax_instances = 4\n\
         command = 'echo $NODE >> nodes; {AWAIT_DONE}'"
    ));
    let mut nodes = site.nodes(&["--workers", "1"]);
    site.until("a", "wide", 1, "reason", "max_instances");
    assert_eq!(BTreeSet::from_iter(site.lines("nodes", 3)), NODES.map(String::from).into());
    let waiting = site.until("a", "wide", 1, "event", "waiting").remove(0);
    assert_eq!(site.folder.read("nodes").lines().count(), 3);
    eventually("its wait to be reported", || {
        site.postgres.query("TABLE taskpool_jobs").contains(r#""is_delayed":true"#).then_some(())
    });

    site.folder.write("done", "");
    let successes = site.until("b", "wide", 6, "outcome", "success");
    assert!(successes.iter().any(|entry| entry["run"] == waiting["run"]));
    let delays = all_events(&mut nodes, "delayed", "wide");
    assert_eq!(delays.iter().filter(|event| event["run"] == waiting["run"]).count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_streak_of_failures_on_several_nodes_gives_one_alert_and_one_recovery() {
    let site = site(
        "[jobs.check]\nevery = '100ms'\ncommand = 'test -e mended'\nalert_after = 3\n\
         on_failure = 'echo failure >> alerts'\non_recovery = 'echo recovery >> alerts'\n\
         [jobs.never]\nmanual = true\ncommand = 'true'\nexpect_success_every = '1s'\n\
         on_failure = 'echo overdue >> overdue'",
    );
    let mut nodes = site.nodes(&[]);
    eventually("failures on two nodes", || {
        let failures = site.until("a", "check", 6, "outcome", "failed");
        (BTreeSet::from_iter(texts(&failures, "node")).len() > 1).then_some(())
    });
    site.lines("alerts", 1);
    site.folder.write("mended", "");
    site.until("a", "check", 3, "outcome", "success");
    site.lines("overdue", 1);
    assert_eq!(all_events(&mut nodes, "alert", "check").len(), 2);
    assert_eq!(site.folder.read("alerts"), "failure\nrecovery\n");
    assert_eq!(site.folder.read("overdue"), "overdue\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_retry_outlives_the_node_that_made_the_first_attempt() {
    let site = site(&format!(
        "[jobs.flaky]\nmanual = true\nretries = 1\nretry_delay = '300ms'\n\
         command = 'echo $NODE $TASKPOOL_RUN_ID >> tries; {AWAIT_DONE}; test $TASKPOOL_ATTEMPT = 2'"
    ));
    let mut first = site.node("a");
    let run = site.ask("a", &["trigger", "flaky", "--json"]).json()["run"].clone();
    first.next("started", "flaky");
    first.signal(Signal::TERM);
    first.next("state", None);
    let is_draining = || site.ask("a", &["status"]).stdout.contains("node a: draining, 1 run");
    eventually("the others to know", || is_draining().then_some(()));
    site.folder.write("done", "");
    assert_eq!(first.wait(), Some(0));

    let _second = site.node("b");
    assert_eq!(site.until("b", "flaky", 1, "outcome", "success")[0]["attempt"], 2);
    assert_eq!(site.lines("tries", 2), [format!("a {run}"), format!("b {run}")]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn after_follows_successes_on_any_node_and_in_either_scope() {
    let site = site(
        "jobs.left = { manual = true, command = 'true' }
         jobs.right = { manual = true, command = 'true' }
         jobs.both = { after = ['left', 'right'], command = 'echo $TASKPOOL_DUE >> both' }
         jobs.everywhere = { after = ['both'], scope = 'host', command = 'echo $NODE >> hosts' }
         jobs.last = { after = ['everywhere'], command = 'echo $TASKPOOL_DUE >> last' }",
    );
    let mut nodes = site.nodes(&[]);
    // Each has had a turn, and so knows what came before.
    NODES
        .iter()
        .for_each(|node| drop(site.ask(node, &["trigger", "left", "--wait"]).with_status(0)));
    assert_eq!(site.history("c", "both").len(), 0);
    let due = time(&site.job_status("a", "left")["watermark"]);
    site.ask("b", &["trigger", "right"]).with_status(0);

    assert_eq!(BTreeSet::from_iter(site.lines("hosts", 3)), NODES.map(String::from).into());
    site.until("a", "last", 1, "outcome", "success");
    assert_eq!(all_events(&mut nodes, "started", "last").len(), 1);
    for file in ["both", "last"] {
        assert_eq!(time(&site.folder.read(file).trim().into()), due);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_fixed_delay_counts_from_the_end_of_the_last_run_on_any_node() {
    let site = site("jobs.poll = { fixed_delay = '200ms', command = 'sleep 0.1' }");
    let _nodes = site.nodes(&[]);
    for pair in site.until("a", "poll", 8, "outcome", "success").windows(2) {
        let pause = time(&pair[1]["started"]) - time(&pair[0]["time"]);
        assert!(pause >= TimeDelta::milliseconds(200), "{pair:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replace_stops_the_run_on_another_node_before_the_new_one_starts() {
    let site = site(&format!(
        "[jobs.latest]\nmanual = true\noverlap = 'replace'\n\
         command = \"echo $NODE >> nodes; flock -n lock sh -c '{AWAIT_DONE}'\""
    ));
    let _nodes = site.nodes(&[]);
    site.ask("a", &["trigger", "latest"]).with_status(0);
    let other = NODES[(place_of(&site.lines("nodes", 1)[0]) + 1) % NODES.len()];
    site.ask(other, &["trigger", "latest"]).with_status(0);
    site.lines("nodes", 2);
    site.folder.write("done", "");
    let ends = site.until(other, "latest", 2, "event", "finished");
    assert_eq!(texts(&ends, "outcome"), ["cancelled", "success"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_end_by_themselves_once_the_only_instant_has_run_on_one() {
    let site = site("jobs.stay = { manual = true, command = 'true' }");
    let mut nodes = site.nodes(&[]);
    let at = (Utc::now() + TimeDelta::seconds(8)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let job = format!("jobs.once = {{ at = {at}, timeout = '1m', command = 'echo ran >> runs' }}");
    site.folder.write("jobs.toml", job);
    nodes.iter().for_each(|node| node.signal(Signal::HUP));
    nodes.iter_mut().for_each(|node| assert_eq!(node.wait(), Some(0)));
    assert_eq!(site.node("a").wait(), Some(0));
    assert_eq!(site.folder.read("runs"), "ran\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_does_not_end_by_itself_while_a_run_waits_for_its_pool() {
    let site = site("");
    let at = (Utc::now() + TimeDelta::seconds(8)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let jobs = format!(
        "defaults.timeout = '1m'
         pools.one.workers = 1
         jobs.first = {{ at = {at}, pool = 'one', command = '{AWAIT_DONE}' }}
         jobs.second = {{ at = {at}, pool = 'one', command = 'echo ran >> runs' }}"
    );
    site.folder.write("jobs.toml", jobs);
    let mut node = site.node("a");
    node.next("delayed", "second");
    site.folder.write("done", "");
    assert_eq!(node.wait(), Some(0));
    assert_eq!(site.folder.read("runs"), "ran\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_node_ends_by_itself_before_its_host_job_has_followed_the_last_run() {
    let site = site("");
    let at = (Utc::now() + TimeDelta::seconds(8)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let jobs = format!(
        "jobs.once = {{ at = {at}, timeout = '1m', command = 'sleep 0.3' }}
         jobs.each = {{ after = ['once'], scope = 'host', command = 'echo $NODE >> runs' }}"
    );
    site.folder.write("jobs.toml", jobs);
    site.nodes(&[]).iter_mut().for_each(|node| assert_eq!(node.wait(), Some(0)));
    let runs = site.folder.read("runs");
    assert_eq!(BTreeSet::from_iter(runs.lines()), BTreeSet::from(NODES));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_latest_file_sets_a_jobs_schedule_and_the_difference_is_reported() {
    let jobs = |period: &str, only: &str| {
        format!(
            "defaults.timeout = '1m'
             jobs.tick = {{ every = '{period}', command = 'echo {period} $NODE >> ticks' }}
             jobs.{only} = {{ every = '100ms', command = 'echo $NODE >> {only}' }}"
        )
    };
    let site = Site { lease: "2s", ..Site::new(&jobs("100ms", "old")) };
    let _old = site.node("a");
    site.lines("ticks", 1);
    site.folder.write("new.toml", jobs("150ms", "new"));
    let mut new = Daemon::start(site.command("b").arg("new.toml"));
    new.next_where(|event| event["message"] == "node a has a different job file");
    new.until(3, "finished", "tick");
    let seen = site.lines("ticks", 1).len();
    assert!(site.lines("ticks", seen + 3)[seen..].iter().all(|line| line == "150ms b"));
    assert!(site.lines("old", 3).iter().all(|node| node == "a"));
    assert!(site.lines("new", 3).iter().all(|node| node == "b"));

    // With the new file gone, the old one counts again, until it is reloaded.
    new.shut_down();
    eventually("the old schedule", || {
        site.folder.read("ticks").ends_with("100ms a\n").then_some(())
    });
    site.folder.write("jobs.toml", jobs("150ms", "new"));
    site.ask("a", &["reload"]).with_status(0);
    eventually("the added job", || site.folder.read("new").ends_with("a\n").then_some(()));
    assert!(!site.history("a", "old").is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn instants_of_a_schedule_whose_only_node_died_are_missed() {
    let jobs = |period: &str| {
        format!("jobs.tick = {{ every = '{period}', overlap = 'allow', command = 'true' }}")
    };
    let site = Site { lease: "1s", ..Site::new(&jobs("1000d")) };
    let _old = site.node("a");
    eventually("a cursor", || site.job_status("a", "tick")["next_due"].as_str().map(drop));
    site.folder.write("new.toml", jobs("200ms"));
    let mut new = Daemon::start(site.command("b").arg("new.toml"));
    new.next("finished", "tick");
    new.signal(Signal::KILL);
    new.wait();
    assert_eq!(site.until("a", "tick", 1, "reason", "downtime")[0]["at_least"], true);
}
