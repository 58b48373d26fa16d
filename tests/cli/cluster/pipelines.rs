//! Pipelines on three nodes, and jobs that are kept to some of them.

use std::cell::RefCell;

use super::{NODES, Site};
use crate::fixture::{Daemon, eventually};
use crate::pipelines::{DAILY, PIPELINE, loses_no_rows, repairs_the_past};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipeline_loses_no_rows_on_three_nodes() {
    let site = Site::new(PIPELINE);
    let mut nodes = site.nodes(&[]);
    loses_no_rows(&site.folder, &|arguments| site.ask("a", arguments), || {
        for (node, name) in nodes.iter_mut().zip(NODES) {
            node.shut_down();
            *node = site.node(name);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_past_can_be_repaired_through_any_node() {
    let site = Site::new(DAILY);
    let (_nodes, turns) = (site.nodes(&[]), RefCell::new(NODES.iter().cycle()));
    repairs_the_past(&site.folder, &|it| site.ask(turns.borrow_mut().next().unwrap(), it));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_follower_runs_after_a_leader_on_a_node_that_does_not_know_it() {
    let leader =
        "defaults.timeout = '1m'\njobs.a = { manual = true, nodes = ['old'], command = 'true' }";
    let site = Site::new(leader);
    let _old = site.node("old");
    site.folder
        .write("jobs.toml", format!("{leader}\njobs.b = {{ after = ['a'], command = 'true' }}"));
    let _new = site.node("new");
    // It answers through the database, so its jobs are known there.
    site.ask("new", &["resume", "b"]).with_status(0);
    for count in 1..=3 {
        site.ask("old", &["trigger", "a", "--wait"]).with_status(0);
        site.until("new", "b", count, "outcome", "success");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_waits_for_one_of_its_nodes_and_does_not_hold_up_its_pool() {
    let site = Site::new(
        "defaults = { timeout = '1m', pool = 'lock' }
         pools.lock.workers = 1
         jobs.train = { manual = true, nodes = ['db1', 'gpu'], command = 'echo $NODE >> nodes' }
         jobs.other = { manual = true, command = 'true' }",
    );
    let mut plain = site.node("plain");
    site.ask("plain", &["trigger", "train"]).with_status(0);
    site.ask("plain", &["trigger", "other", "--wait"]).with_status(0);
    plain.next_where(|it| it["message"].as_str().is_some_and(|it| it.ends_with("tag db1 or gpu")));
    assert_eq!(site.job_status("plain", "train")["waiting_for"]["reason"], "node");

    let _tagged = Daemon::start(site.command("tagged").args(["--tag", "big,gpu"]));
    for count in 1..=3 {
        assert_eq!(site.lines("nodes", count), ["tagged"].repeat(count));
        eventually("its end", || {
            (site.job_status("plain", "train")["running"] == false).then_some(())
        });
        site.ask("plain", &["trigger", "train"]).with_status(0);
    }
}
