//! Client commands see and steer the whole cluster through any node.

use super::{NODES, Site, place_of};
use crate::fixture::{DAEMON_PID, Daemon, Signal, Value, eventually, texts};
use crate::web::browser::Browser;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_can_be_seen_followed_and_cancelled_from_another_node() {
    let site = Site::new(
        "[jobs.long]\nmanual = true\ntimeout = '1m'\n\
         command = 'echo $NODE >> nodes; echo hello; sleep 60'",
    );
    let _nodes = site.nodes(&[]);
    site.ask("a", &["trigger", "long"]).with_status(0);
    let runner = site.lines("nodes", 1).remove(0);
    let other = NODES[(place_of(&runner) + 1) % NODES.len()];
    let status = site.job_status(other, "long");
    assert!(status["running"] == true && status["runs"][0]["node"] == runner, "{status}");
    eventually("live output", || {
        (site.ask(other, &["logs", "long"]).stdout == "hello\n").then_some(())
    });

    let run = status["runs"][0]["run"].to_string();
    std::thread::scope(|scope| {
        let follower =
            scope.spawn(|| site.ask(other, &["logs", "long", "--follow", "--run", &run]));
        site.ask(other, &["cancel", "long"]).with_status(0);
        assert_eq!(follower.join().unwrap().with_status(0).stdout, "hello\n");
    });
    assert_eq!(site.until(other, "long", 1, "outcome", "cancelled")[0]["node"], runner);
    site.ask(other, &["logs", "long", "--run", "999999"]).with_status(1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn cancel_frees_the_slot_of_a_lost_run() {
    let jobs = &format!(
        "jobs.fatal = {{ manual = true, timeout = '1h', command = 'test $NODE = b || kill -9 {DAEMON_PID}' }}"
    );
    let site = Site { lease: "1s", ..Site::new(jobs) };
    let mut doomed = site.node("a");
    site.ask("a", &["trigger", "fatal"]);
    doomed.wait();
    let _other = site.node("b");
    site.until("b", "fatal", 1, "outcome", "lost");
    site.ask("b", &["trigger", "fatal"]).with_status(75);
    site.ask("b", &["cancel", "fatal"]).with_status(0);
    site.ask("b", &["trigger", "fatal", "--wait"]).with_status(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pause_holds_on_every_node_and_ends_by_itself() {
    let site = Site::new("jobs.tick = { every = '100ms', timeout = '1m', command = 'exit 3' }");
    let mut nodes = site.nodes(&[]);
    site.ask("a", &["pause", "tick"]).with_status(0);
    nodes[0].signal(Signal::KILL);
    nodes[0].wait();
    assert_eq!(site.job_status("b", "tick")["paused"], true);
    site.until("b", "tick", 5, "reason", "paused");
    let history = site.history("b", "tick");
    let paused =
        history.iter().filter(|entry| entry["event"] == "skipped" && entry["reason"] == "paused");
    let since = paused.map(|entry| crate::fixture::time(&entry["due"])).min().unwrap();
    let runs = history.iter().filter(|entry| entry["run"].is_u64());
    assert!(runs.map(|entry| crate::fixture::time(&entry["due"])).all(|due| due < since));

    site.ask("c", &["pause", "tick", "--for", "200ms"]).with_status(0);
    eventually("the pause to end", || {
        (site.job_status("b", "tick")["paused"] == false).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_later_node_reads_what_another_ran_beside_its_own_host_jobs() {
    let site = Site::new(
        "retention = { runs_per_job = 3 }
         defaults.timeout = '1m'
         jobs.quiet = { manual = true, command = 'echo quiet' }
         jobs.flood = { manual = true, log = 'none', command = 'seq 1000000; exit 7' }
         jobs.own = { run_at_start = true, manual = true, scope = 'host', command = 'echo mine' }",
    );
    let mut runner = site.node("a");
    for _ in 0..5 {
        site.ask("a", &["trigger", "quiet", "--wait"]).with_status(0);
    }
    site.ask("a", &["trigger", "flood", "--wait"]).with_status(7);
    eventually("old runs to go", || (site.history("a", "quiet").len() == 3).then_some(()));
    runner.shut_down();

    let mut reader = Daemon::start(&mut site.command("b"));
    let flood = site.ask("b", &["logs", "flood"]).with_status(0).stdout;
    assert!(flood.starts_with("1\n2\n") && flood.ends_with("\n1000000\n"));
    assert!(flood.contains("bytes omitted") && flood.len() < 1_500_000, "{}", flood.len());
    assert_eq!(site.ask("b", &["logs", "quiet"]).stdout, "quiet\n");
    assert_eq!(site.history("b", "quiet").len(), 3);

    reader.next("finished", "own");
    assert_eq!(site.ask("b", &["logs", "own"]).stdout, "mine\n");
    let latest = site.ask("b", &["history", "--json", "--limit", "2"]).json();
    assert_eq!(texts(latest.as_array().unwrap(), "job"), ["own", "flood"]);
    assert_eq!(texts(latest.as_array().unwrap(), "node"), ["b", "a"]);
}

#[test]
#[ignore = "needs PostgreSQL, Chromium and chromedriver"]
fn the_dashboard_shows_a_lost_node_and_one_whose_file_differs() {
    let jobs = &format!(
        "jobs.fatal = {{ manual = true, timeout = '1h', command = 'kill -9 {DAEMON_PID}' }}"
    );
    let site = Site { lease: "1s", ..Site::new(jobs) };
    let mut doomed = site.node("a");
    site.ask("a", &["trigger", "fatal"]);
    doomed.wait();
    site.folder.write("jobs.toml", jobs.replace("1h", "2h"));
    let _other = Daemon::start(site.command("b").args(["--listen", "0"]));

    let browser = Browser::start();
    browser.go_to(site.ask("b", &["dashboard"]).with_status(0).stdout.trim());
    browser.expect("table.jobs", "Node lost");
    browser.expect(".nodes tbody tr:first-child", "Lost");
    browser.expect(".nodes tbody tr:first-child", "1 run");
    browser.expect(".nodes tbody tr:last-child", "Up");
    browser.expect(".nodes tbody tr:last-child", "job file");

    browser.click("table.jobs .name a");
    browser.expect(".run-list", "on a");
    assert_eq!(browser.evaluate("document.querySelector('.run-list .number').textContent"), "");
    assert_eq!(browser.errors(), Vec::<Value>::new());
}
