//! `webhook` and `ping`.

use std::time::Duration;

use super::receiver::{HANG, Receiver};
use super::{ODD_NAME, one_run};
use crate::fixture::{Daemon, Folder, texts};

/// Runs a job that fails, to the daemon's end.
fn fail_once(webhook: &Receiver) -> Daemon {
    let folder = one_run("job", &format!("command = 'exit 1'\nwebhook = '{}/s3cret'", webhook.url));
    let mut daemon = folder.daemon(&[]);
    daemon.wait();
    assert!(daemon.events.iter().all(|event| !event.to_string().contains("s3cret")));
    daemon
}

#[test]
fn five_failures_and_a_success_give_one_alert_and_one_recovery() {
    let webhook = Receiver::working();
    let folder = Folder::with_jobs(&format!(
        "[jobs.flaky]
         fixed_delay = '10ms'
         command = 'echo >> runs; test $(wc -l < runs) -gt 5'
         alert_after = 3
         webhook = '{}'
         on_failure = 'echo failure $TASKPOOL_FAILURES >> heard'
         on_recovery = 'echo recovery $TASKPOOL_FAILURES >> heard'",
        webhook.url
    ));
    let mut daemon = folder.daemon(&[]);
    daemon.until(8, "finished", "flaky");
    daemon.shut_down();

    let sent = Vec::from_iter(webhook.all().iter().map(|request| request.json()));
    assert_eq!(texts(&sent, "alert"), ["failure", "recovery"]);
    assert_eq!(folder.read("heard"), "failure 3\nrecovery 5\n");
}

#[test]
fn a_webhook_tells_of_the_last_attempt_in_text_that_is_inert_and_fields_that_are_exact() {
    let webhook = Receiver::working();
    let folder = one_run(
        ODD_NAME,
        &format!(
            "command = 'echo \"<b>try $TASKPOOL_ATTEMPT</b> $KEY\"; exit 3'
             secrets = {{ KEY = 'key' }}
             retries = 1
             retry_delay = '1ms'
             webhook = '{}'",
            webhook.url
        ),
    );
    folder.write("key", "hunter2-key");
    folder.taskpool(&["run"]).with_status(1);

    let [request] = &webhook.all()[..] else { panic!("{:?}", webhook.all()) };
    assert!(request.headers.contains("content-type: application/json"));
    let body = request.json();
    assert_eq!((&body["job"], &body["output"]), (&ODD_NAME.into(), &"<b>try 2</b> ***\n".into()));
    assert_eq!((&body["attempt"], &body["exit_code"]), (&2.into(), &3.into()));
    let text = body["text"].as_str().unwrap();
    assert!(
        text.contains("failed with exit status 3") && text.contains("&lt;b&gt;try 2"),
        "{text}"
    );
    assert!(!text.contains('<'), "{text}");
}

#[test]
fn a_job_that_does_not_succeed_in_time_is_overdue_and_then_recovers() {
    let webhook = Receiver::working();
    let folder = Folder::with_jobs(&format!(
        "[jobs.stuck]
         initial_delay = '1ms'
         command = 'until test -e go; do sleep 0.01; done'
         expect_success_every = '200ms'
         webhook = '{}'",
        webhook.url
    ));
    let _daemon = folder.daemon(&[]);
    let overdue = webhook.until(1)[0].json();
    assert_eq!(overdue["alert"], "overdue");
    assert!(overdue["text"].as_str().unwrap().ends_with("has not succeeded for 200ms"));

    folder.write("go", "");
    assert_eq!(webhook.until(2)[1].json()["alert"], "recovery");
}

#[test]
fn a_busy_receiver_is_tried_again_no_sooner_than_it_asks() {
    let webhook = Receiver::answering(&["429 Slow\r\nRetry-After: 2", "500 Oops", "200 OK"]);
    let daemon = fail_once(&webhook);

    let [first, second, third] = &webhook.all()[..] else { panic!("{:?}", webhook.all()) };
    assert!(second.time - first.time >= Duration::from_secs(2));
    assert_eq!(first.body, third.body);
    assert_eq!(daemon.seen("degraded", None).len(), 0);
}

#[test]
fn a_daemon_that_is_ending_makes_few_tries_and_failure_is_reported_without_the_url() {
    for (answer, tries, cause) in [
        (&["500 Oops"], 4, "500"),
        (&["404 Gone"], 1, "404"),
        (&["302 Found\r\nLocation: /elsewhere"], 1, "redirects are not followed"),
    ] {
        let webhook = Receiver::answering(answer);
        let reports = fail_once(&webhook).seen("degraded", None);

        assert_eq!(webhook.paths(), vec!["/s3cret"; tries]);
        assert_eq!(texts(&reports, "part"), ["webhook"]);
        assert!(texts(&reports, "reason")[0].contains(cause), "{reports:?}");
    }
}

#[test]
fn a_receiver_that_works_again_is_reported_as_recovered() {
    let webhook = Receiver::answering(&["400 Bad"]);
    let keys = format!("manual = true\ncommand = 'false'\nwebhook = '{}'", webhook.url);
    let folder = Folder::with_jobs(&format!("[jobs.job]\n{keys}"));
    let mut daemon = folder.daemon(&[]);
    let degraded = || folder.taskpool(&["status", "--json"]).json()["degraded"].to_string();
    folder.taskpool(&["trigger", "job"]).with_status(0);
    daemon.next("degraded", None);
    assert!(degraded().contains("webhook: not delivered for `job`"));

    webhook.come_back();
    assert_eq!(daemon.next("recovered", None)["part"], "webhook");
    assert_eq!(degraded(), "[]");
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_jobs_nor_other_receivers_nor_the_end() {
    let (hanging, working) = (Receiver::answering(&[HANG]), Receiver::working());
    let job = |name: &str, url: &str, schedule: &str| {
        format!("[jobs.{name}]\n{schedule}\ncommand = 'false'\nwebhook = '{url}/{name}'\n")
    };
    // More than there are threads for deliveries.
    let stuck = (0..140).map(|n| job(&format!("j{n}"), &hanging.url, "initial_delay = '1ms'"));
    let file = stuck.collect::<String>() + &job("last", &working.url, "initial_delay = '1ms'");
    let folder = Folder::with_jobs(&file);
    let mut daemon = folder.daemon(&["--workers", "1", "--no-state"]);
    daemon.wait();

    assert_eq!(working.paths(), ["/last"]);
    let dropped = daemon.seen("dropped", None);
    assert_eq!(texts(&dropped, "what"), ["alerts"]);
    assert_eq!(dropped[0]["count"], 140);
}

#[test]
fn pings_give_one_start_and_then_how_the_run_ended() {
    for (keys, end) in [
        ("command = 'echo done'", "/id/0?create=1"),
        ("command = 'echo done; exit 9'\nsuccess_codes = [9]", "/id/0?create=1"),
        ("command = 'echo done; exit 7'\nretries = 2\nretry_delay = '1ms'", "/id/7?create=1"),
        ("command = 'echo done'\nsuccess_codes = [1]", "/id/fail?create=1"),
    ] {
        let ping = Receiver::working();
        one_run("job", &format!("{keys}\nping = '{}/id?create=1'", ping.url)).taskpool(&["run"]);
        assert_eq!(ping.paths(), ["/id/start?create=1", end]);
        assert_eq!(ping.all()[1].body, "done\n");
    }
}

#[test]
fn an_end_never_overtakes_a_start_that_is_being_tried_again() {
    let ping = Receiver::answering(&["503 Later", "200 OK"]);
    one_run("job", &format!("command = 'true'\nping = '{}'", ping.url)).taskpool(&["run"]);
    assert_eq!(ping.paths(), ["/start", "/start", "/0"]);
}

#[test]
fn a_run_whose_retry_is_dropped_at_shutdown_still_pings_its_failure() {
    let ping = Receiver::working();
    let keys =
        format!("command = 'exit 4'\nretries = 1\nretry_delay = '1h'\nping = '{}'", ping.url);
    let folder = one_run("job", &keys);
    let mut daemon = folder.daemon(&["--no-state"]);
    daemon.next("finished", "job");
    daemon.shut_down();
    assert_eq!(ping.paths(), ["/start", "/4"]);
}
