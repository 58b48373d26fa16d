//! Jobs that change, leave the file or come back, while they owe work.

use super::*;

on_both_databases!(
    a_backlog_that_a_new_schedule_ends_is_reported_as_missed,
    a_job_that_is_absent_for_a_moment_keeps_its_pause_and_its_instants,
    a_job_that_is_removed_while_it_runs_can_be_read_and_cancelled,
    triggering_a_disabled_job_is_a_conflict,
);

const CATCH_UP: &str = "catch_up = 'all'\ntimeout = '5m'";

fn a_backlog_that_a_new_schedule_ends_is_reported_as_missed(database: Database) {
    let jobs = frequent_job("a", &format!("[ ! -e hold ] || {}", until_file("open")), CATCH_UP);
    let mut host = Host::start(database, &jobs);
    host.daemon.next("finished", "a");
    host.daemon.shut_down();
    host.folder.write("hold", "");
    let_instants_pass();
    host.start_again();
    let replay = host.daemon.next("started", "a");

    host.reload(&jobs.replace("50ms", "1000d"));
    let missed = host.daemon.next("missed", "a");
    assert!(time(&missed["first"]) > time(&replay["due"]), "{missed}");
    assert!(missed["count"].as_u64() >= Some(6), "{missed}");
    assert!(host.entries("a --all").iter().any(|entry| entry["count"] == missed["count"]));
    host.folder.write("open", "");
}

fn a_job_that_is_absent_for_a_moment_keeps_its_pause_and_its_instants(database: Database) {
    let jobs = frequent_job("a", "true", CATCH_UP) + &scripted("held", "") + &scripted("other", "");
    let mut host = Host::start(database, &jobs);
    host.ask("pause held").with_status(0);
    host.daemon.until(1, "finished", "a");
    host.reload(&scripted("other", ""));
    let_instants_pass();
    host.reload(&jobs);

    host.daemon.next_where(|event| event["cause"] == "catch_up");
    host.daemon.next_where(|event| event["event"] == "started" && event["cause"] == "schedule");
    assert_eq!(host.job_status("held")["paused"], true);
    let last = time(&host.daemon.events.last().unwrap()["due"]);
    host.daemon.events.retain(|event| event["due"].is_null() || time(&event["due"]) <= last);
    host.daemon.assert_accounts_for_every_tick("a");
}

fn a_job_that_is_removed_while_it_runs_can_be_read_and_cancelled(database: Database) {
    let mut host = Host::start(database, &(scripted("a", "") + &scripted("b", "")));
    let run = host.begin("a", "echo in; sleep 60");
    host.reload(&scripted("b", ""));
    eventually("its output", || (host.output("a", run) == "in\n").then_some(()));
    assert_eq!(host.entries("a --all")[0]["event"], "running");
    assert!(host.ask("trigger a").status != 0);
    assert_eq!(host.ask("cancel a --json").json()["runs"][0], run);
    assert_eq!(host.daemon.next("finished", "a")["outcome"], "cancelled");
    assert_eq!(host.outcomes("a", 1), ["cancelled"]);
}

fn triggering_a_disabled_job_is_a_conflict(database: Database) {
    let folder = Folder::with_jobs(&(scripted("off", "enabled = false") + &scripted("a", "")));
    let variables = [("TASKPOOL_LISTEN", "0"), ("TASKPOOL_TOKEN", "a-token")];
    let host = Host::start_with(database, folder, &variables);
    let address = texts(&host.daemon.seen("ready", None), "listen").remove(0);
    let request = crate::web::agent().post(format!("http://{address}/api/trigger?job=off"));
    let response = request.header("Authorization", "Bearer a-token").send_empty().unwrap();
    assert_eq!(response.status(), 409);
}
