//! A node's runs while its daemon is frozen, killed or restarted.

use super::Site;
use crate::fixture::{Signal, await_death, eventually, texts, until_file};

#[test]
#[ignore = "needs PostgreSQL"]
fn the_job_of_a_frozen_or_killed_node_is_gone_before_its_successor_starts() {
    for signal in [Signal::STOP, Signal::KILL] {
        let jobs = "[jobs.job]\nmanual = true\ntimeout = '2s'\nkill_after = '500ms'\n\
                    command = 'flock -n held sh -c \"echo $NODE >> ran; [ $NODE = b ] || yes\"'\nlog = 'none'";
        let site = Site { lease: "1s", ..Site::new(jobs) };
        let mut doomed = site.node("a");
        site.ask("a", &["trigger", "job"]).with_status(0);
        doomed.next("started", "job");
        site.lines("ran", 1);
        doomed.signal(signal);
        let _other = site.node("b");
        let trigger = || site.ask("b", &["trigger", "job", "--wait"]).status;
        assert_eq!(eventually("the slot", || Some(trigger()).filter(|&it| it != 75)), 0);
        assert_eq!(site.lines("ran", 2), ["a", "b"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_ends_while_its_node_is_down_is_reported_once_with_all_its_output() {
    let script = format!("echo $PPID > keeper; echo in; {}; echo out", until_file("go"));
    let site = Site::new(&format!(
        "defaults.timeout = '1h'
         jobs.job = {{ manual = true, command = '{script}' }}
         jobs.next = {{ after = 'job', overlap = 'queue', command = 'echo >> followed' }}"
    ));
    let mut node = site.node("a");
    site.ask("a", &["trigger", "job"]).with_status(0);
    eventually("output", || (site.ask("a", &["logs", "job"]).stdout == "in\n").then_some(()));
    node.signal(Signal::KILL);
    node.wait();
    site.folder.write("go", "");
    await_death(site.folder.await_file("keeper"));

    // The second time, the record is met as if the crash had come just before it was deleted.
    site.folder.shell("mkdir saved; cp state-a/keepers/*.keeper saved").status().unwrap();
    for _ in 0..2 {
        let mut node = site.node("a");
        site.until("a", "next", 1, "outcome", "success");
        let entries = || std::fs::read_dir(site.folder.path("state-a/keepers")).unwrap();
        let is_spool = |it: std::fs::DirEntry| {
            it.path().is_file() && it.path().extension() == Some("keeper".as_ref())
        };
        eventually("the record to go", || (!entries().flatten().any(is_spool)).then_some(()));
        assert_eq!(texts(&site.history("a", "job"), "outcome"), ["success"]);
        assert_eq!(site.ask("a", &["logs", "job"]).stdout, "in\nout\n");
        node.shut_down();
        site.folder.shell("cp saved/* state-a/keepers").status().unwrap();
    }
    assert_eq!(site.folder.read("followed"), "\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn restarts_of_a_node_lose_no_run_and_no_line() {
    let site = Site::new(
        "defaults.timeout = '1h'
         jobs.tick = { every = '50ms', overlap = 'allow', command = 'echo $TASKPOOL_DUE >> ticks' }
         jobs.long = { manual = true, command = 'i=0; until [ -e go ]; do i=$((i+1)); echo $i; echo $i > last; sleep 0.005; done' }",
    );
    let mut node = site.node("a");
    site.ask("a", &["trigger", "long"]).with_status(0);
    let mut other = site.node("b");
    for _ in 0..15 {
        site.lines("ticks", site.lines("ticks", 0).len() + 2);
        site.ask("a", &["restart"]).with_status(0);
    }
    site.folder.write("go", "");
    site.until("a", "long", 1, "outcome", "success");
    let last: u32 = site.folder.await_file("last").parse().unwrap();
    let expected: String = (1..=last).map(|number| format!("{number}\n")).collect();
    assert_eq!(site.ask("b", &["logs", "long"]).stdout, expected);

    site.ask("a", &["pause", "tick"]).with_status(0);
    assert_eq!(node.shut_down(), Some(0));
    eventually("the last tick", || site.job_status("b", "tick")["runs"][0].is_null().then_some(()));
    let mut runs = site.history("b", "tick");
    runs.retain(|entry| entry["event"] == "finished");
    assert!(runs.iter().all(|entry| entry["outcome"] == "success"), "{runs:?}");
    assert_eq!(runs.len(), site.lines("ticks", 0).len());
    assert_eq!(other.shut_down(), Some(0));
}
