//! Alerts while their receiver, or the daemon, is down.

use super::receiver::Receiver;
use crate::fixture::{Folder, Signal, Value, eventually, texts, until_file};

/// A job that fails until there is a file named `fixed`.
pub fn flaky(name: &str, url: &str, keys: &str) -> String {
    format!(
        "[jobs.{name}]\nmanual = true\ncommand = 'test -e fixed'\nwebhook = '{url}/s3cret'\n{keys}\n"
    )
}

fn run(folder: &Folder, job: &str, times: usize) {
    (0..times).for_each(|_| _ = folder.taskpool(&["trigger", job, "--wait"]));
}

fn undelivered(folder: &Folder) -> Value {
    folder.taskpool(&["status", "--json"]).json()["undelivered_alerts"].clone()
}

fn await_undelivered(folder: &Folder, count: u64) {
    eventually("the count of alerts", || (undelivered(folder) == count).then_some(()));
}

fn stored_alerts(folder: &Folder) -> Vec<String> {
    let database = crate::state::database(folder);
    let mut select = database.prepare("SELECT alert FROM alerts").unwrap();
    select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_receiver_that_was_down_hears_of_the_failure_before_the_recovery() {
    let webhook = Receiver::down();
    let folder = Folder::with_jobs(&flaky("job", &webhook.url, "alert_after = 2"));
    let _daemon = folder.daemon(&[]);
    run(&folder, "job", 3);
    folder.write("fixed", "");
    run(&folder, "job", 1);
    await_undelivered(&folder, 2);
    assert!(folder.taskpool(&["status"]).stdout.contains("still trying: 2 undelivered alerts"));

    let first_try = webhook.until(1)[0].json();
    webhook.come_back();
    let sent = webhook.accepted(2);
    assert_eq!(texts(&sent, "alert"), ["failure", "recovery"]);
    assert!(sent[0]["id"] == first_try["id"] && sent[1]["id"] != first_try["id"]);
    await_undelivered(&folder, 0);
}

#[test]
fn a_stored_alert_has_no_url_and_outlives_a_crash_and_a_stop_but_not_its_delivery() {
    let webhook = Receiver::down();
    let folder = Folder::with_jobs(&flaky("job", &webhook.url, ""));
    let mut daemon = folder.daemon(&[]);
    run(&folder, "job", 1);
    // Once the outcome is in the history, so is its alert.
    folder.taskpool(&["history"]).with_status(0);
    daemon.signal(Signal::KILL);
    daemon.wait();
    let [stored] = &stored_alerts(&folder)[..] else { panic!() };
    assert!(!stored.contains("s3cret") && !stored.contains("127.0.0.1"), "{stored}");

    let mut daemon = folder.daemon(&[]);
    daemon.shut_down();
    assert_eq!(daemon.seen("dropped", None).len(), 0);

    webhook.come_back();
    let mut daemon = folder.daemon(&[]);
    assert!(stored.contains(webhook.accepted(1)[0]["id"].as_str().unwrap()));
    daemon.shut_down();
    assert_eq!((stored_alerts(&folder).len(), webhook.accepted(1).len()), (0, 1));
}

#[test]
fn a_streak_of_failures_waits_as_one_alert() {
    let webhook = Receiver::down();
    let folder = Folder::with_jobs(&flaky("job", &webhook.url, ""));
    let mut daemon = folder.daemon(&[]);
    run(&folder, "job", 20);
    daemon.shut_down();
    assert_eq!(stored_alerts(&folder).len(), 1);

    webhook.come_back();
    folder.daemon(&[]).shut_down();
    let [alert] = &webhook.accepted(1)[..] else { panic!("{:?}", webhook.all()) };
    assert_eq!((&alert["failures"], &alert["replaces"]), (&20.into(), &19.into()));
    assert!(alert["text"].as_str().unwrap().contains("19 earlier messages"), "{alert}");
}

#[test]
fn a_receiver_that_comes_back_gets_the_alerts_of_many_jobs_as_one_summary() {
    let (webhook, names) = (Receiver::down(), ["a", "b", "c", "d", "e", "f", "g"]);
    let folder = Folder::with_jobs(&names.map(|name| flaky(name, &webhook.url, "")).concat());
    let mut daemon = folder.daemon(&[]);
    names.iter().for_each(|name| run(&folder, name, 1));
    folder.write("fixed", "");
    run(&folder, "a", 1);
    await_undelivered(&folder, 8);
    webhook.come_back();
    await_undelivered(&folder, 0);
    daemon.shut_down();

    let [summary] = &webhook.accepted(1)[..] else { panic!("{:?}", webhook.all()) };
    assert_eq!(summary["alert"], "summary");
    assert_eq!(texts(summary["alerts"].as_array().unwrap(), "job").concat(), "abcdefga");
    let text = summary["text"].as_str().unwrap();
    assert!(text.contains("8 alerts about 7 jobs, 6 still failing"), "{text}");
    assert!(text.ends_with(" g failed with exit status 1\n```"), "{text}");
}

#[test]
fn a_reload_gives_waiting_alerts_their_new_receiver_and_drops_those_that_have_none() {
    let (old, new) = (Receiver::answering(&["404 Gone"]), Receiver::working());
    let names = ["moved", "muted", "removed"];
    let folder = Folder::with_jobs(&names.map(|name| flaky(name, &old.url, "")).concat());
    let mut daemon = folder.daemon(&[]);
    names.iter().for_each(|name| run(&folder, name, 1));
    await_undelivered(&folder, 3);
    let muted = "[jobs.muted]\nmanual = true\ncommand = 'false'";
    folder.write("jobs.toml", flaky("moved", &new.url, "") + muted);
    folder.taskpool(&["reload"]).with_status(0);

    assert_eq!(texts(&new.accepted(1), "job"), ["moved"]);
    daemon.shut_down();
    let dropped = daemon.seen("dropped", None);
    assert_eq!(dropped.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 2);
    assert_eq!(stored_alerts(&folder).len(), 0);
}

#[test]
fn an_alert_whose_job_is_gone_at_the_next_start_is_reported_as_dropped() {
    let webhook = Receiver::answering(&["404 Gone"]);
    let folder = Folder::with_jobs(&flaky("job", &webhook.url, ""));
    let mut daemon = folder.daemon(&[]);
    run(&folder, "job", 1);
    daemon.shut_down();

    folder.write("jobs.toml", flaky("other", &webhook.url, ""));
    let mut daemon = folder.daemon(&[]);
    let dropped = daemon.next("dropped", None);
    assert_eq!((&dropped["what"], &dropped["count"]), (&"alerts".into(), &1.into()));
    daemon.shut_down();
    assert_eq!(stored_alerts(&folder).len(), 0);
}

#[test]
fn a_run_that_fails_after_its_job_was_removed_still_reaches_its_receiver() {
    let webhook = Receiver::answering(&["503 Later", "200 OK"]);
    let idle = "[jobs.idle]\nmanual = true\ncommand = 'true'\n";
    let keys = format!("webhook = '{}'", webhook.url);
    let job = crate::fixture::job("job", &format!("{}; false", until_file("go")), &keys);
    let folder = Folder::with_jobs(&(job + idle));
    let mut daemon = folder.daemon(&[]);
    daemon.next("started", "job");
    folder.write("jobs.toml", idle);
    folder.taskpool(&["reload"]).with_status(0);
    folder.write("go", "");
    assert_eq!(texts(&webhook.accepted(1), "job"), ["job"]);
}

/// Prints a credential, and then goes on until there is a file named `go`.
pub fn talker(url: &str) -> String {
    let script =
        Value::from(format!("echo $PPID > keeper; echo using $API_TOKEN; {}", until_file("go")));
    let env = "env = { API_TOKEN = 'hunter2-token' }";
    format!("[jobs.job]\nmanual = true\ncommand = {script}\n{env}\nwebhook = '{url}'\n")
}

#[test]
fn the_alert_for_a_lost_run_carries_its_stored_output_masked() {
    let webhook = Receiver::working();
    let folder = Folder::with_jobs(&talker(&webhook.url));
    let mut daemon = folder.daemon(&[]);
    folder.taskpool(&["trigger", "job"]).with_status(0);
    let is_stored = || folder.taskpool(&["logs", "job"]).stdout.contains("using").then_some(());
    eventually("the output to be stored", is_stored);
    daemon.signal(Signal::KILL);
    daemon.wait();
    crate::fixture::kill_by_id(&folder.await_file("keeper"));

    let _daemon = folder.daemon(&[]);
    let alert = &webhook.accepted(1)[0];
    assert_eq!((&alert["outcome"], &alert["output"]), (&"lost".into(), &"using ***\n".into()));
}

#[test]
fn a_ping_receiver_that_comes_back_hears_only_of_the_latest_run() {
    let ping = Receiver::down();
    let keys = format!("manual = true\ncommand = 'test -e fixed'\nping = '{}'", ping.url);
    let folder = Folder::with_jobs(&format!("[jobs.job]\n{keys}"));
    let mut daemon = folder.daemon(&[]);
    run(&folder, "job", 3);
    folder.write("fixed", "");
    run(&folder, "job", 1);
    // A try that began before the last run ended is over once another has followed it.
    ping.until(ping.all().len() + 1);
    ping.come_back();
    daemon.shut_down();

    let accepted = ping.all().into_iter().filter(|it| it.was_accepted).map(|it| it.path);
    assert_eq!(Vec::from_iter(accepted), ["/start", "/0"]);
}

#[test]
fn clients_are_turned_away_before_the_last_deliveries_are_waited_for() {
    let job = crate::fixture::job("job", "true", &format!("on_success = {:?}", until_file("go")));
    let folder = Folder::with_jobs(&job);
    let mut daemon = folder.daemon(&[]);
    daemon.next_where(|event| event["state"] == "TIDYING");
    let socket = crate::state::state_folder(&folder).join("control.sock");
    eventually("the socket to go", || (!socket.exists()).then_some(()));
    folder.write("go", "");
    daemon.wait();
    assert_eq!(daemon.seen("dropped", None).len(), 0);
}
