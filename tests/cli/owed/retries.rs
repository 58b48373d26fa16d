//! Which attempts are retried, and how a run ends whose retry never comes.

use std::process::Stdio;

use super::*;

on_both_databases!(
    retry_on_chooses_among_outcomes_and_exit_codes,
    a_run_that_is_cancelled_between_retries_is_cancelled_everywhere,
    a_run_whose_job_is_disabled_or_removed_between_retries_fails_and_is_alerted,
    successes_at_one_moment_each_start_a_queued_follower,
);

fn retry_on_chooses_among_outcomes_and_exit_codes(database: Database) {
    let keys = "retries = 5\nretry_delay = '1ms'\nretry_on = ['timeout', 75]";
    let host = Host::start(database, &scripted("a", keys));
    host.run("a", "exit $((TASKPOOL_ATTEMPT < 3 ? 75 : 1))");
    let codes: Vec<Value> = host.entries("a").iter().map(|it| it["exit_code"].clone()).collect();
    assert_eq!(codes, [75, 75, 1]);
}

#[test]
fn retry_on_refuses_what_could_never_be_retried() {
    for value in ["['cancelled']", "['success']", "['timout']", "[256]", "[-1]", "[]", "[true]"] {
        let folder = Folder::with_jobs(&scripted("a", &format!("retries = 1\nretry_on = {value}")));
        let refusal = folder.taskpool(&["check"]).with_status(2).stderr;
        assert!(refusal.contains("jobs.toml:7:"), "{refusal}");
    }
}

fn a_run_that_is_cancelled_between_retries_is_cancelled_everywhere(database: Database) {
    let mut host = Host::start(database, &scripted("a", SLOW_RETRY));
    host.folder.write("a.sh", "exit 3");
    let mut trigger = host.folder.command(&["trigger", "a", "--wait", "--json"]);
    let waiting = trigger.stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(host.outcomes("a", 1), ["failed"]);
    host.ask("cancel a").with_status(0);

    let answer = Ran::from(waiting.wait_with_output().unwrap()).with_status(1).stdout;
    assert!(answer.contains(r#""outcome":"cancelled""#), "{answer}");
    assert_eq!(host.outcomes("a", 1).last().unwrap(), "cancelled");
    assert_eq!(host.job_status("a")["last_outcome"], "cancelled");
    assert_eq!(host.daemon.next("dropped", "a")["outcome"], "cancelled");
    host.daemon.shut_down();
    assert_eq!(host.folder.read("alerts"), "");
}

fn a_run_whose_job_is_disabled_or_removed_between_retries_fails_and_is_alerted(database: Database) {
    let host =
        Host::start(database, &(scripted("off", SLOW_RETRY) + &scripted("gone", SLOW_RETRY)));
    let runs = ["off", "gone"].map(|job| host.fail_once(job));
    host.reload(&(scripted("off", &format!("{SLOW_RETRY}\nenabled = false")) + &scripted("a", "")));
    eventually("both alerts", || {
        let alerts = host.folder.read("alerts");
        (alerts.contains("off failed\n") && alerts.contains("gone failed\n")).then_some(())
    });
    assert_eq!(host.runs("--failed"), runs);
    assert_eq!(host.job_status("off")["last_outcome"], "failed");
}

fn successes_at_one_moment_each_start_a_queued_follower(database: Database) {
    let follower = "[jobs.b]\nafter = ['a']\noverlap = 'queue'\nmax_queued = 5\ntimeout = '5m'\ncommand = 'true'";
    let mut host = Host::start(database, &(scripted("a", "overlap = 'allow'") + follower));
    host.folder.write("a.sh", "exec flock --shared gate true");
    let gate = std::fs::File::create(host.folder.path("gate")).unwrap();
    gate.lock().unwrap();
    (0..3).for_each(|_| drop(host.ask("trigger a").with_status(0)));
    host.daemon.until(3, "started", "a");
    gate.unlock().unwrap();
    assert_eq!(host.outcomes("b", 3), ["success"; 3]);
}
