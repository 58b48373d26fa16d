//! A node that starts before it can join: its database is away, or its name is not free yet.

use std::process::Stdio;

use super::postgres::PASSWORD;
use super::{QUICK, Site};
use crate::fixture::{Daemon, Signal, texts, tzif};

const JOBS: &str = "
    jobs.shared = { every = '200ms', timeout = '1m', command = 'true' }
    jobs.own = { every = '50ms', scope = 'host', command = 'true' }";

/// Waits until the node has said this of the cluster and has run a host job, but no other.
#[track_caller]
fn assert_waits(site: &Site, node: &mut Daemon, cause: &str) {
    assert!(
        texts(&node.until(1, "degraded", None), "reason")[0].contains(cause),
        "{:?}",
        node.events
    );
    node.until(2, "finished", "own");
    assert!(node.seen("started", "shared").is_empty());
    assert!(site.ask("a", &["status", "--json"]).json()["degraded"][0].to_string().contains(cause));
}

/// Waits until the node ends with status 1, and returns its error.
#[track_caller]
fn refusal(mut node: Daemon) -> String {
    assert_eq!(node.wait(), Some(1));
    std::io::read_to_string(node.process.0.stderr.take().unwrap()).unwrap()
}

/// Makes the nodes so far look as if they were of another boot or host.
fn disown_nodes(site: &Site) {
    site.postgres.query("UPDATE taskpool_nodes SET process = 'elsewhere 1 1'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_starts_before_its_database_runs_its_host_jobs_and_joins_later() {
    let mut site = Site::new(JOBS);
    site.postgres.crash();
    assert_eq!(site.node("a").shut_down(), Some(0));

    let mut node = site.node("a");
    assert_waits(&site, &mut node, "Connection refused");
    site.postgres.start(QUICK);
    node.next("recovered", None);
    site.until("a", "shared", 2, "outcome", "success");
    assert_eq!(node.shut_down(), Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_login_that_is_refused_once_the_database_is_up_ends_the_node() {
    let mut site = Site::new(JOBS);
    site.postgres.crash();
    site.url = site.url.replace(PASSWORD, "wrong");
    let node = Daemon::start(site.command("a").stderr(Stdio::piped()));
    site.postgres.start(QUICK);
    assert!(refusal(node).contains("password authentication failed"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_boots_within_its_old_lease_joins_when_that_has_ended() {
    let site = Site::new(JOBS);
    let mut first = site.node("a");
    first.signal(Signal::KILL);
    first.wait();
    disown_nodes(&site);

    let mut node = site.node("a");
    assert_waits(&site, &mut node, "the lease of an earlier node named `a`");
    // Waiting holds up no other node.
    site.node("b").next("finished", "shared");
    site.postgres.query("UPDATE taskpool_nodes SET expires = now() WHERE name = 'a'");
    node.next("recovered", None);
    node.next("finished", "shared");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_ends_when_its_namesake_on_another_host_shows_that_it_lives() {
    let site = Site::new(JOBS);
    let mut first = site.node("a");
    first.next("finished", "shared");
    disown_nodes(&site);
    let second = Daemon::start(site.command("a").arg("--no-state").stderr(Stdio::piped()));
    assert!(refusal(second).contains("`a` is already in"));
    assert_eq!(first.shut_down(), Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_with_copies_of_different_zones_do_not_pass_for_the_same() {
    let site = Site::new("jobs.noon = { cron = '0 12 * * *', timeout = '1m', command = 'true' }");
    let _nodes = [("a", 1), ("b", 1), ("c", 2)].map(|(node, hours)| {
        let zone = site.folder.write(&format!("{node}/localtime"), tzif(hours));
        Daemon::start(site.command(node).env("TZ", zone))
    });
    let status = site.ask("a", &["status", "--json"]).json();
    let files = texts(status["nodes"].as_array().unwrap(), "file");
    assert!(files[0] == files[1] && files[1] != files[2], "{files:?}");
    // The node that came last has the job, alone.
    crate::fixture::eventually("the job to be due in the last zone", || {
        site.job_status("a", "noon")["next_due"].as_str()?.contains("T10:00").then_some(())
    });
    assert_eq!(site.postgres.query("SELECT cardinality(files) FROM taskpool_jobs"), "1");
}
