//! The JSON API.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{Site, TOKEN};
use crate::fixture::{Folder, Value, eventually, texts};

const WAITS: &str = "
    [jobs.'../a b']
    manual = true
    command = 'echo one; until test -e go; do sleep 0.01; done; printf \"tw\\377\\n\" >&2'";
const NAMED: &str = "job=..%2Fa+b";

#[test]
fn a_triggered_run_can_be_followed_live_and_is_then_in_the_history() {
    let site = Site::serving(WAITS);
    let run = site.json("POST", &format!("/api/trigger?{NAMED}"))["run"].clone();
    let path = format!("/api/logs?{NAMED}&run={run}&follow=true");
    let response = site.open("GET", &path, &[("Authorization", &format!("Bearer {TOKEN}"))]);
    let mut lines = BufReader::new(response.into_body().into_reader())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());

    assert_eq!(lines.next().unwrap()["text"], "one\n");
    assert_eq!(site.json("GET", "/api/jobs")[0]["running"], true);
    site.folder.write("go", "");
    let rest = Vec::from_iter(lines);
    assert_eq!(texts(&rest, "event"), ["output", "finished"]);
    assert_eq!((&rest[0]["stream"], &rest[0]["text"]), (&json!("stderr"), &json!("tw\u{fffd}\n")));

    let history = site.json("GET", &format!("/api/history?{NAMED}"));
    assert_eq!((&history[0]["run"], &history[0]["outcome"]), (&run, &json!("success")));
    assert_eq!(site.json("GET", "/api/history?only=failed"), json!([]));
}

#[test]
fn a_job_can_be_cancelled_paused_and_resumed() {
    let mut site = Site::serving(WAITS);
    let act = |site: &Site, verb: &str| site.json("POST", &format!("/api/{verb}&{NAMED}"));
    let run = act(&site, "trigger?")["run"].clone();
    site.daemon.next("started", None);
    assert_eq!(site.signed("POST", &format!("/api/trigger?{NAMED}")).status(), 409);
    assert_eq!(act(&site, "cancel?")["runs"], json!([run]));
    assert_eq!(site.daemon.next("finished", None)["outcome"], "cancelled");

    assert!(act(&site, "pause?for=1h")["until"].is_string());
    assert_eq!(site.json("GET", "/api/status")["jobs"][0]["paused"], true);
    assert_eq!(act(&site, "resume?")["was_paused"], true);
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let site = Site::serving("[jobs.backup]\nmanual = true\ncommand = 'true'");
    for (method, path, status, cause) in [
        ("POST", "/api/trigger?job=bakup", 404, "did you mean `backup`"),
        ("GET", "/api/jobs?job=bakup", 404, "did you mean `backup`"),
        ("POST", "/api/trigger", 400, "missing field `job`"),
        ("POST", "/api/pause?job=backup&four=1h", 400, "unknown field `four`"),
        ("POST", "/api/pause?job=backup&for=5", 400, "for: "),
        ("GET", "/api/history?limit=99999", 400, "limit"),
        ("GET", "/api/logs?job=backup", 404, "has not run yet"),
        ("GET", "/api/logs?job=backup&run=18446744073709551615", 404, "has no run"),
        ("GET", "/api/nothing", 404, "no such path"),
        ("GET", "/api/trigger?job=backup", 405, ""),
    ] {
        let response = site.signed(method, path);
        assert_eq!(response.status(), status, "{path}: {}", response.body());
        assert!(response.body().contains(cause), "{path}: {}", response.body());
    }
}

#[test]
fn the_overview_of_many_jobs_is_one_page_with_those_in_trouble_first() {
    let idle = (0..120).map(|n| format!("[jobs.Idle{n}]\nmanual = true\ncommand = 'true'\n"));
    let site = Site::serving(
        &(idle.collect::<String>()
            + "
        [pools.one]
        workers = 1
        [jobs.broken]
        initial_delay = '1ms'
        command = 'false'
        [jobs.holder]
        initial_delay = '1ms'
        command = 'sleep 999'
        pool = 'one'
        [jobs.waiter]
        initial_delay = '1ms'
        command = 'true'
        pool = 'one'"),
    );
    let names = |jobs: &Value| texts(jobs["jobs"].as_array().unwrap(), "name");
    let overview = eventually("a late and a failing job", || {
        let has_one = |it: &Value, group| it["groups"][group]["count"] == 1;
        Some(site.json("GET", "/api/overview"))
            .filter(|it| has_one(it, "late") && has_one(it, "failing"))
    });

    assert_eq!(names(&overview["groups"]["late"]), ["waiter"]);
    assert_eq!(names(&overview["groups"]["running"]), ["holder"]);
    assert_eq!(names(&overview["page"])[..2], ["broken", "Idle0"]);
    assert_eq!((names(&overview["page"]).len(), &overview["total"]), (50, &json!(123)));
    assert_eq!(names(&site.json("GET", "/api/overview?page=99")["page"]).len(), 23);
    assert_eq!(names(&site.json("GET", "/api/overview?search=idle119")["page"]), ["Idle119"]);
}

#[test]
fn without_state_jobs_can_be_seen_and_run_but_have_no_history() {
    let mut site = Site::start(Folder::with_jobs(WAITS), Some(TOKEN), &["--no-state"]);
    site.json("POST", &format!("/api/trigger?{NAMED}"));
    site.daemon.next("started", None);
    assert_eq!(site.json("GET", "/api/overview")["active"][0]["job"], "../a b");
    assert_eq!(site.signed("GET", "/api/history").status(), 501);
}

#[test]
fn a_pipeline_is_repaired_through_the_api() {
    let site = Site::serving(crate::pipelines::DAILY);
    site.json("POST", "/api/pause?job=extract");
    let plan =
        site.json("POST", "/api/backfill?job=extract&from=2026-03-01&to=2026-03-04&parallel=2");
    let progress = eventually("the backfill to end", || {
        let progress = site.json("GET", &format!("/api/backfill?job=extract&id={}", plan["id"]));
        (progress["is_over"] == true).then_some(progress)
    });
    assert_eq!([&progress["jobs"][0]["succeeded"], &progress["jobs"][1]["succeeded"]], [4, 4]);

    site.json("POST", "/api/watermark?job=extract&set=2026-03-05T00:00Z");
    assert_eq!(site.json("GET", "/api/watermark?job=extract")["watermark"], "2026-03-05T00:00:00Z");
    let run = site.json("POST", "/api/trigger?job=extract&param=CUSTOMER=a%20b")["run"].clone();
    let rerun = || {
        Some(site.signed("POST", &format!("/api/rerun?run={run}"))).filter(|it| it.status() == 200)
    };
    eventually("the run to be over", rerun);
    eventually("both runs", || {
        (site.folder.read("extracted").matches("Z a b\n").count() == 2).then_some(())
    });
    for path in [
        "/api/trigger?job=extract&param=WHO=x",
        "/api/backfill?job=load&from=2026-03-01&to=2026-03-02",
    ] {
        assert_eq!(site.signed("POST", path).status(), 400, "{path}");
    }
}
