//! `simulate`: what a file would do, from the real policy.

use serde_json::json;

use crate::fixture::{Folder, Value, time};

const NIGHT: &str = "
[jobs.backup]
cron = '0 1 * * *'
command = 'touch ran'
catch_up = 'latest'

[jobs.report]
cron = '0 1 * * *'
command = 'touch ran'

[jobs.poll]
every = '1h'
command = 'touch ran'
";

fn simulate(folder: &Folder, arguments: &str) -> Value {
    let arguments: Vec<&str> =
        ["simulate", "--json"].into_iter().chain(arguments.split(' ')).collect();
    folder.taskpool(&arguments).json()
}

fn column(forecast: &Value, field: &str) -> Value {
    forecast["jobs"].as_array().unwrap().iter().map(|job| job[field].clone()).collect()
}

#[test]
fn it_finds_waits_skips_and_the_workers_needed_and_starts_nothing() {
    let folder = Folder::with_jobs(NIGHT);
    let day = "--from 2027-06-01T00:00 --for 24h --duration backup=150m --duration *=10m";
    let cramped = simulate(&folder, &format!("{day} --workers 1"));
    assert_eq!(column(&cramped, "runs"), json!([1, 1, 22]));
    assert_eq!(column(&cramped, "skipped"), json!([0, 0, 2]));
    assert_eq!(column(&cramped, "max_wait_ms"), json!([0, 150 * 60_000, 160 * 60_000]));
    assert_eq!(cramped["workers_needed"], 3);

    assert_eq!(
        column(&simulate(&folder, &format!("{day} --workers 3")), "max_wait_ms"),
        json!([0, 0, 0])
    );
    assert_ne!(
        column(&simulate(&folder, &format!("{day} --workers 2")), "max_wait_ms"),
        json!([0, 0, 0])
    );
    assert_eq!(std::fs::read_dir(folder.root()).unwrap().count(), 1);
}

#[test]
fn an_outage_is_caught_up_or_missed_and_overlapping_ones_are_one() {
    let outages =
        "--outage 2027-06-01T00:30..2027-06-01T03:00 --outage 2027-06-01T02:00..2027-06-01T04:30";
    let forecast =
        simulate(&Folder::with_jobs(NIGHT), &format!("--from 2027-06-01T00:00 {outages}"));
    assert_eq!(column(&forecast, "runs"), json!([1, 0, 20]));
    assert_eq!(column(&forecast, "missed"), json!([0, 1, 4]));
}

#[test]
fn the_night_that_the_clocks_go_back_has_a_hundred_quarter_hours() {
    let folder = Folder::with_jobs(
        "[defaults]\ntimezone = 'America/New_York'
         [jobs.quarter]\ncron = '*/15 * * * *'\ncommand = 'true'
         [jobs.fixed]\ncron = '30 1 * * *'\ncommand = 'true'",
    );
    let forecast =
        simulate(&folder, "--timezone America/New_York --from 2027-11-07T00:00 --for 25h");
    assert_eq!(column(&forecast, "runs"), json!([100, 1]));
}

#[test]
fn durations_come_from_the_history() {
    let folder = Folder::with_jobs("[jobs.a]\ninitial_delay = '0s'\ncommand = 'sleep 0.05'");
    assert_eq!(simulate(&folder, "--for 1h")["jobs"][0]["duration_source"], "assumed");
    folder.taskpool(&["run"]).with_status(0);
    let took = folder.taskpool(&["history", "--json"]).json()[0]["duration_ms"].as_f64().unwrap();
    let job = &simulate(&folder, "--for 1h")["jobs"][0];
    assert_eq!(job["duration_source"], "history");
    assert!((job["duration_ms"].as_f64().unwrap() - took).abs() <= 1.0, "{job} against {took}");
}

#[test]
fn a_real_run_and_its_simulation_tell_the_same_story() {
    // One worker and gaps of a second fix the order, however busy the machine is.
    let folder = Folder::with_jobs(
        "[pools.lock]\nworkers = 1
         [jobs.slow]\nevery = '2s'\ninitial_delay = '0s'\npool = 'lock'\ntimeout = '3s'\ncommand = 'sleep 60'
         [jobs.second]\ninitial_delay = '1s'\npool = 'lock'\ncommand = 'true'
         [jobs.first]\ninitial_delay = '500ms'\npool = 'lock'\ncommand = 'true'
         [jobs.last]\nafter = ['first', 'second']\npool = 'lock'\ncommand = 'true'",
    );
    let story = |events: &[Value]| -> Vec<String> {
        let start = time(&events.iter().find(|it| it["event"] == "started").unwrap()["due"]);
        let told = events
            .iter()
            .filter(|it| matches!(it["event"].as_str(), Some("started" | "skipped" | "finished")));
        let line = |it: &Value| {
            let due = (time(&it["due"]) - start).num_milliseconds();
            format!("{} {} {due} {}", it["job"], it["event"], it["outcome"])
        };
        told.map(line).take(9).collect()
    };
    let arguments = ["--for", "10s", "--duration", "slow=60s", "--duration", "*=1ms"];
    let simulated =
        folder.taskpool(&[&["simulate", "--json", "--events"][..], &arguments].concat());
    let simulated: Vec<Value> =
        simulated.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(story(&simulated)[1], r#""slow" "skipped" 2000 null"#);

    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "last");
    assert_eq!(story(&daemon.events), story(&simulated));
}

#[test]
fn a_name_stays_text_in_the_picture() {
    let folder = Folder::with_jobs("[jobs.'<script>&']\nevery = '1h'\ncommand = 'true'");
    let ran = folder.taskpool(&["simulate", "--svg", "day.svg"]).with_status(0);
    assert!(ran.stdout.contains("<script>&  ") && ran.stdout.contains('█'), "{}", ran.stdout);
    let picture = folder.read("day.svg");
    assert!(picture.contains("&lt;script&gt;&amp;") && !picture.contains("<script"), "{picture}");
}

#[test]
fn a_bad_flag_says_what_is_wrong() {
    let folder = Folder::with_jobs(NIGHT);
    for (flag, value, expected) in [
        ("--duration", "bakcup=1h", "did you mean `backup`?"),
        ("--duration", "1h", "JOB=DURATION"),
        ("--duration", "backup=5", "unit"),
        ("--outage", "2027-06-02T00:00..2027-06-01T00:00", "ends before it begins"),
        ("--outage", "2027-06-02T00:00", "TIME..TIME"),
        ("--from", "03/04/2027", "--from"),
        ("--for", "0s", "--for"),
    ] {
        let ran = folder.taskpool(&["simulate", flag, value]).with_status(2);
        assert!(ran.stderr.contains(expected), "{flag} {value}: {}", ran.stderr);
    }
}

#[test]
fn an_outage_outside_the_time_simulated_is_noted() {
    let folder = Folder::with_jobs(NIGHT);
    for (from, is_noted) in [("2027-05-01", true), ("2027-06-01", false), ("2027-07-01", true)] {
        let outage = "2027-06-01 02:00..2027-06-01 06:00";
        let ran = folder.taskpool(&["simulate", "--from", from, "--outage", outage]).with_status(0);
        assert_eq!(ran.stderr.contains("outside the time simulated"), is_noted, "{from}");
    }
}

#[test]
fn random_delay_keeps_a_crontabs_jobs_in_order_all_year() {
    let folder = Folder::new();
    folder.write("crontab", "RANDOM_DELAY=45\n0 2 * * * echo dump\n15 2 * * * ls upload");
    let arguments = ["simulate", "crontab", "--from", "2030-01-01", "--for", "365d", "--events"];
    let events = folder.taskpool(&[&arguments[..], &["--json"]].concat()).with_status(0).stdout;
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let started = events.filter(|event| event["event"] == "started");
    let delays: Vec<_> = started.map(|event| time(&event["time"]) - time(&event["due"])).collect();
    assert_eq!(delays.len(), 2 * 365);
    assert!(delays.iter().all(|delay| *delay == delays[0]) && delays[0].num_minutes() < 45);
    assert!(!delays[0].is_zero());
}
