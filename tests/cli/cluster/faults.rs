//! Whatever fails, no instant starts twice, no job overlaps, and every instant is accounted for.

use chrono::{TimeDelta, Utc};

use super::audit::JOBS;
use super::postgres::url_at;
use super::proxy::{Cut, Proxy};
use super::{NODES, QUICK, Site, all_events, place_of};
use crate::fixture::{Daemon, Signal, Value, eventually, libfaketime, time};

/// It goes on until the file `done` exists, or the test's folder is gone.
const LONG: &str = r#"
[jobs.long]
manual = true
timeout = "1h"
shell = ["/bin/sh", "-c"]
command = 'echo $NODE >> long.nodes; while test -e jobs.toml -a ! -e done; do sleep 0.05; done'
on_failure = "echo failure >> alerts"
"#;

fn site(more_jobs: &str) -> Site {
    Site { lease: "3s", ..Site::new(&format!("{JOBS}{more_jobs}")) }
}

/// Starts `long`, and returns the node that has it and one that does not.
fn start_long(site: &Site) -> (&'static str, &'static str) {
    site.ask("a", &["trigger", "long"]).with_status(0);
    let place = place_of(&site.lines("long.nodes", 1)[0]);
    let status = || site.job_status(NODES[place], "long");
    eventually("its start to be known", || status()["runs"][0]["worker"].as_u64());
    (NODES[place], NODES[(place + 1) % NODES.len()])
}

fn assert_none(entries: &[Value], field: &str, value: &str) {
    assert_eq!(entries.iter().find(|entry| entry[field] == value), None);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_nodes_run_is_lost_and_holds_its_slot_until_the_node_is_back() {
    let site = site(LONG);
    let mut nodes = site.nodes(&[]);
    site.let_jobs_run();
    let (victim, witness) = start_long(&site);
    // This has the node save what it knows, the process of `long` included.
    site.ask(victim, &["reload"]).with_status(0);
    nodes[place_of(victim)].signal(Signal::KILL);
    nodes[place_of(victim)].wait();

    assert_eq!(site.until(witness, "long", 1, "outcome", "lost")[0]["node"], victim);
    assert_eq!(site.job_status(witness, "long")["runs"][0]["phase"], "lost");
    site.ask(witness, &["trigger", "long"]).with_status(75);
    assert_eq!(site.lines("alerts", 1), ["failure"]);
    site.audit(witness);

    nodes[place_of(victim)] = site.node(victim);
    let phase = || site.job_status(witness, "long")["runs"][0]["phase"].clone();
    eventually("the survivor to be adopted", || (phase() == "running").then_some(()));
    site.ask(witness, &["trigger", "long"]).with_status(75);
    site.folder.write("done", "");
    eventually("the slot to be free", || phase().is_null().then_some(()));
    site.ask(witness, &["trigger", "long", "--wait"]).with_status(0);
    let outcomes =
        site.history(witness, "long").into_iter().filter_map(|it| it.get("outcome").cloned());
    assert_eq!(Vec::from_iter(outcomes), ["success"; 2]);
    site.audit(victim);
    assert_eq!(site.folder.read("alerts"), "failure\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_run_gives_up_its_pool_when_its_timeout_has_passed() {
    let site = Site {
        lease: "1s",
        ..Site::new(
            "pools.one.workers = 1
             defaults = { pool = 'one', timeout = '4s', kill_after = '1s' }
             jobs.first = { manual = true, command = 'kill -9 $(cat daemon)' }
             jobs.second = { manual = true, command = 'true' }",
        )
    };
    let mut doomed = site.node("a");
    site.folder.write("daemon", doomed.process.pid().to_string());
    site.ask("a", &["trigger", "first"]);
    assert_eq!(doomed.wait(), None);
    let _other = site.node("b");
    site.ask("b", &["trigger", "second", "--wait"]).with_status(0);
    let start = |job, outcome| time(&site.until("b", job, 1, "outcome", outcome)[0]["started"]);
    assert!(start("second", "success") - start("first", "lost") >= TimeDelta::seconds(5));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_frozen_past_its_lease_comes_back_with_the_real_end_of_its_run() {
    let site = site(LONG);
    let nodes = site.nodes(&[]);
    site.let_jobs_run();
    let (victim, witness) = start_long(&site);
    nodes[place_of(victim)].signal(Signal::STOP);
    site.until(witness, "long", 1, "outcome", "lost");
    site.ask(witness, &["trigger", "long"]).with_status(75);
    assert!(site.ask(witness, &["status"]).stdout.contains(&format!("node {victim}: lost")));
    site.let_jobs_run();

    nodes[place_of(victim)].signal(Signal::CONT);
    site.folder.write("done", "");
    assert_eq!(site.until(witness, "long", 1, "outcome", "success")[0]["node"], victim);
    assert_none(&site.history(witness, "long"), "outcome", "lost");
    assert!(site.ask(witness, &["status"]).stdout.contains(&format!("node {victim}: up")));
    site.audit(victim);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_restart_stops_no_job_and_is_caught_up_on() {
    let own = "[jobs.own]\nevery = '200ms'\nscope = 'host'\n\
               shell = ['/bin/sh', '-c']\ncommand = 'true'\n";
    let mut site = site(&format!("{LONG}{own}"));
    let mut nodes = site.nodes(&[]);
    site.let_jobs_run();
    start_long(&site);
    site.postgres.crash();
    let crashed = Utc::now();
    for node in &mut nodes {
        assert_eq!(node.next("degraded", None)["part"], "cluster");
        // Host jobs go on, for longer than a lease.
        let later = crashed + TimeDelta::seconds(4);
        node.next_where(|it| it["event"] == "finished" && time(&it["due"]) > later);
    }
    assert!(site.ask("a", &["status"]).with_status(0).stdout.contains("degraded: cluster"));
    site.ask("a", &["pause", "tick"]).with_status(1);
    assert!(site.starts("tick").iter().all(|(due, _)| *due < crashed));

    site.postgres.start(QUICK);
    nodes.iter_mut().for_each(|node| drop(node.next("recovered", None)));
    site.folder.write("done", "");
    site.until("b", "long", 1, "outcome", "success");
    let entries = site.audit("c");
    assert!(entries.iter().any(|entry| entry["job"] == "slow" && entry["reason"] == "downtime"));
    assert!(entries.iter().any(|entry| entry["job"] == "tick" && entry["cause"] == "catch_up"));
    assert!(!entries.iter().any(|entry| entry["job"] == "tick" && entry["event"] == "missed"));
    assert_eq!(site.folder.read("alerts"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_cut_during_a_commit_neither_loses_nor_doubles_anything() {
    let failing = "[jobs.failing]\nevery = '400ms'\nshell = ['/bin/sh', '-c']\n\
                   command = 'echo once; false'\non_failure = 'true'\n";
    let mut site = Site::new(&format!("{JOBS}{failing}"));
    let proxy = Proxy::before(site.postgres.address);
    site.url = url_at(proxy.address) + "?sslmode=disable";
    let mut nodes = site.nodes(&[]);
    for cut in [Cut::Request, Cut::Answer, Cut::Late].repeat(3) {
        // A claim, and the end of a run.
        proxy.cut(cut, r#""worker":null,"deadline""#);
        proxy.cut(cut, r#""outcome":"failed""#);
    }
    assert_none(&site.audit("a"), "outcome", "lost");

    // Several cuts may have hit the end of one run.
    site.until("a", "failing", 9, "outcome", "failed");
    site.ask("a", &["pause", "failing"]).with_status(0);
    eventually("it to rest", || site.job_status("a", "failing")["runs"][0].is_null().then_some(()));
    let failures = site.until("a", "failing", 9, "outcome", "failed");
    for failure in &failures {
        let logs = site.ask("b", &["logs", "failing", "--run", &failure["run"].to_string()]);
        assert_eq!(logs.stdout, "once\n");
    }
    assert_eq!(all_events(&mut nodes, "alert", "failing").len(), failures.len());
    assert_eq!(nodes.iter().flat_map(|it| it.seen("started", "failing")).count(), failures.len());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_that_falls_silent_with_rows_locked_holds_up_no_node_for_long() {
    let site = site("");
    let proxy = Proxy::before(site.postgres.address);
    let mut cut_off = site.command("a");
    let _cut_off = Daemon::start(cut_off.env("TASKPOOL_CLUSTER", url_at(proxy.address)));
    proxy.cut(Cut::Silence, r#""worker":null,"deadline""#);
    let silenced = Utc::now();
    let mut other = site.node("b");
    site.let_jobs_run();
    other.shut_down();
    eventually("the node to connect anew", || {
        site.starts("tick").iter().find(|(due, node)| *due > silenced && node == "a").cloned()
    });
    site.audit("a");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_ends_on_term_while_the_database_is_away() {
    let mut site = site(LONG);
    let mut node = site.node("a");
    site.ask("a", &["trigger", "long"]).with_status(0);
    node.next("started", "long");
    site.postgres.crash();
    node.next("degraded", None);
    node.signal(Signal::TERM);
    site.folder.write("done", "");
    assert_eq!(node.wait(), Some(0));
    assert_eq!(node.seen("finished", "long")[0]["outcome"], "success");
    let notes = crate::fixture::texts(&node.seen("note", None), "message");
    assert!(notes.iter().any(|note| note.contains("could not be told")), "{notes:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_restart_loses_nothing() {
    let site = Site::new(JOBS);
    let mut nodes = site.nodes(&[]);
    for (name, node) in NODES.iter().zip(&mut nodes) {
        site.let_jobs_run();
        assert_eq!(node.shut_down(), Some(0));
        site.let_jobs_run();
        *node = site.node(name);
    }
    let entries = site.audit("a");
    for outcome in ["lost", "interrupted", "cancelled"] {
        assert_none(&entries, "outcome", outcome);
    }
    assert_none(&entries, "reason", "shutdown");
    assert!(!entries.iter().any(|entry| entry["job"] == "tick" && entry["event"] != "finished"));
    assert_eq!(site.ask("b", &["status", "--json"]).json()["nodes"].as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs PostgreSQL and libfaketime"]
fn a_wrong_clock_is_reported_and_makes_no_job_early_or_late() {
    // With the real `date`, each run notes when it really started.
    let real = "[jobs.real]\nevery = '300ms'\nshell = ['/bin/sh', '-c']\n\
                command = 'echo $TASKPOOL_DUE $(env -i date -u +%FT%T.%NZ) $NODE >> real'\n";
    let site = site(real);
    let skewed = |node, offset| {
        let mut command = site.command(node);
        command.env("LD_PRELOAD", libfaketime()).env("FAKETIME", offset);
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
        Daemon::start(&mut command)
    };
    let has_run_on = |node| site.folder.read("real").contains(&format!(" {node}\n")).then_some(());
    let _behind = skewed("a", "-2h");
    eventually("a run on the node that is behind", || has_run_on("a"));
    let _ahead = skewed("b", "+2h");
    let mut right = site.node("c");
    eventually("a run on the node that is ahead", || has_run_on("b"));
    for words in ["node a has a clock", "node b has a clock"] {
        let says = |it: &Value| it["message"].as_str().is_some_and(|it| it.starts_with(words));
        if !right.events.iter().any(says) {
            right.next_where(says);
        }
    }
    assert!(site.ask("c", &["status"]).stdout.contains("behind the database's"));

    for entry in site.audit("c").iter().filter(|entry| entry["outcome"] == "success") {
        assert!((time(&entry["started"]) - time(&entry["due"])).abs() < TimeDelta::minutes(5));
    }
    for line in site.lines("real", 2) {
        let times: Vec<_> = line.split(' ').take(2).map(|it| time(&it.into())).collect();
        assert!(times[0] <= times[1] && times[1] - times[0] < TimeDelta::minutes(5), "{line}");
    }
}
