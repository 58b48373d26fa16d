//! Alerts that outlive the node that made them.

use super::{Site, place_of};
use crate::alerts::outages::{flaky, talker};
use crate::alerts::receiver::Receiver;
use crate::fixture::{Daemon, Signal, eventually, texts};

fn site(jobs: &str) -> Site {
    Site { lease: "2s", ..Site::new(&format!("[defaults]\ntimeout = '5m'\n{jobs}")) }
}

fn await_undelivered(site: &Site, node: &str, count: u64) {
    let status = || site.ask(node, &["status", "--json"]).json();
    eventually("the count of alerts", || (status()["undelivered_alerts"] == count).then_some(()));
}

/// Node `a`, which has run `job` once, and node `b`, which joined afterwards.
fn fail_on_a(site: &Site) -> (Daemon, Daemon) {
    let a = site.node("a");
    site.ask("a", &["trigger", "job", "--wait"]).with_status(1);
    (a, site.node("b"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_node_delivers_the_alerts_of_one_that_dies_or_leaves() {
    for signal in [Signal::KILL, Signal::TERM] {
        let webhook = Receiver::down();
        let site = site(&flaky("job", &webhook.url, ""));
        let (mut a, mut b) = fail_on_a(&site);
        let id = webhook.until(1)[0].json()["id"].clone();
        await_undelivered(&site, "b", 1);
        let stored = site.postgres.query("SELECT convert_from(alert, 'UTF8') FROM taskpool_alerts");
        assert!(stored.contains(id.as_str().unwrap()) && !stored.contains("s3cret"), "{stored}");
        a.signal(signal);
        a.wait();

        webhook.come_back();
        assert_eq!(webhook.accepted(1)[0]["id"], id);
        await_undelivered(&site, "b", 0);
        b.shut_down();
        assert_eq!(webhook.accepted(1).len(), 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn alerts_from_several_nodes_arrive_merged_and_in_order() {
    let webhook = Receiver::down();
    let site = site(&flaky("job", &webhook.url, ""));
    let mut nodes = site.nodes(&[]);
    // A triggered run tends to start on the node that was asked.
    for node in ["a", "b", "c", "b"] {
        site.ask(node, &["trigger", "job", "--wait"]).with_status(1);
    }
    site.folder.write("fixed", "");
    site.ask("c", &["trigger", "job", "--wait"]).with_status(0);
    let rows = || site.postgres.query("SELECT count(*) FROM taskpool_alerts");
    eventually("the alerts to be merged", || (rows() == "2").then_some(()));
    await_undelivered(&site, "a", 5);

    webhook.come_back();
    await_undelivered(&site, "a", 0);
    nodes.iter_mut().for_each(|node| _ = node.shut_down());
    let sent = webhook.accepted(2);
    assert_eq!(texts(&sent, "alert"), ["failure", "recovery"]);
    assert_eq!(sent[0]["replaces"], 3);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_alert_that_a_node_delivers_as_it_leaves_is_not_sent_again() {
    let webhook = Receiver::answering(&["503 Later", "200 OK"]);
    let keys = format!("webhook = '{}'\non_failure = 'echo >> heard'", webhook.url);
    let site = site(&format!("[jobs.job]\nmanual = true\ncommand = 'false'\n{keys}"));
    let mut node = site.node("a");
    site.ask("a", &["trigger", "job", "--wait"]).with_status(1);
    node.shut_down();

    assert_eq!((webhook.accepted(1).len(), site.folder.read("heard").len()), (1, 1));
    assert_eq!(site.postgres.query("SELECT count(*) FROM taskpool_alerts"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_alert_for_a_run_that_is_lost_with_its_node_carries_its_output_masked() {
    let webhook = Receiver::working();
    let site = site(&talker(&webhook.url));
    let nodes = site.nodes(&[]);
    site.ask("a", &["trigger", "job"]).with_status(0);
    let is_stored = || site.ask("a", &["logs", "job"]).stdout.contains("using").then_some(());
    eventually("the output to be stored", is_stored);
    let running = &site.until("a", "job", 1, "event", "running")[0];
    nodes[place_of(running["node"].as_str().unwrap())].signal(Signal::KILL);

    let alert = &webhook.accepted(1)[0];
    assert_eq!((&alert["outcome"], &alert["output"]), (&"lost".into(), &"using ***\n".into()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_gives_up_a_ping_once_another_has_run_the_job() {
    let ping = Receiver::answering(&["200 OK", "503 Down\r\nRetry-After: 4", "200 OK"]);
    let keys = format!("manual = true\ncommand = 'test $NODE = b'\nping = '{}'", ping.url);
    let blocker = format!("manual = true\ncommand = {:?}", crate::fixture::until_file("go"));
    let site = site(&format!("[jobs.job]\n{keys}\n[jobs.blocker]\n{blocker}"));
    let mut a = Daemon::start(site.command("a").args(["--workers", "1"]));
    site.ask("a", &["trigger", "job", "--wait"]).with_status(1);
    site.ask("a", &["trigger", "blocker"]).with_status(0);
    a.next("started", "blocker");
    ping.until(2);
    let _b = site.node("b");
    site.ask("b", &["trigger", "job", "--wait"]).with_status(0);
    ping.until(4);
    site.folder.write("go", "");
    a.shut_down();

    assert_eq!(ping.paths().last().unwrap(), "/0");
}
