//! What carries over from one daemon to the next.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Timelike, Utc};

use super::*;

/// Hourly, and half an hour from now, so that no instant is near.
fn hourly(name: &str, more: &str) -> String {
    static MINUTE: LazyLock<u32> = LazyLock::new(|| (Utc::now().minute() + 30) % 60);
    format!("[jobs.{name}]\ncron = '{} * * * *'\ncommand = 'true'\n{more}\n", *MINUTE)
}

/// Makes it look as if the last daemon had ended eight hours ago.
fn turn_back(folder: &Folder) {
    let since = (Utc::now() - TimeDelta::hours(8)).timestamp_micros();
    database(folder).execute("UPDATE jobs SET cursor = ?", [since]).unwrap();
}

fn missed(events: &[Value]) -> u64 {
    events.iter().filter(|it| it["event"] == "missed").map(|it| it["count"].as_u64().unwrap()).sum()
}

#[test]
fn after_eight_missed_instants_latest_runs_one_all_runs_eight_and_none_reports_eight() {
    let jobs = [
        hourly("none", ""),
        hourly("latest", "catch_up = 'latest'"),
        hourly("all", "catch_up = 'all'"),
        hourly("window", "catch_up = 'all'\ncatch_up_window = '3h'"),
    ];
    let folder = Folder::with_jobs(&jobs.concat());
    folder.daemon(&[]).shut_down();
    turn_back(&folder);
    let mut daemon = folder.daemon(&[]);
    daemon.until(12, "finished", None);
    daemon.shut_down();
    folder.daemon(&[]).shut_down();

    let dues =
        |job| entries(&folder, &[job]).iter().map(|run| time(&run["due"])).collect::<Vec<_>>();
    let all = dues("all");
    assert_eq!(all, (0..8).map(|hours| all[0] + TimeDelta::hours(hours)).collect::<Vec<_>>());
    assert_eq!([dues("latest"), dues("window"), dues("none")], [&all[7..], &all[5..], &[]]);
    for (job, count) in [("none", 8), ("latest", 7), ("all", 0), ("window", 5)] {
        assert_eq!(missed(&daemon.seen("missed", job)), count, "{job}");
        assert_eq!(missed(&entries(&folder, &[job, "--all"])), count, "{job}");
    }
    assert_has(&ends(&folder, "history none", 0).stdout, "downtime: 8 instants from");
}

#[test]
fn a_new_job_or_schedule_has_missed_nothing() {
    let old = hourly("old", "");
    let folder = Folder::with_jobs(&(old.clone() + &hourly("moved", "catch_up = 'all'")));
    folder.daemon(&[]).shut_down();
    turn_back(&folder);
    let moved = hourly("moved", "catch_up = 'all'\ntimezone = 'Asia/Tokyo'");
    folder.write("jobs.toml", old + &moved + &hourly("new", "catch_up = 'all'"));
    folder.daemon(&[]).shut_down();
    assert_eq!(texts(&entries(&folder, &["--all"]), "job"), ["old"]);
}

#[test]
fn a_jittered_job_that_is_restarted_again_and_again_runs_once_a_period() {
    let period = TimeDelta::milliseconds(1200);
    let folder =
        Folder::with_jobs("[jobs.a]\nevery = '1200ms'\njitter = '600ms'\ncommand = 'true'\n");
    let (mut events, mut longest) = (Vec::new(), Duration::ZERO);
    eventually("four runs", || {
        let began = Instant::now();
        let mut daemon = folder.daemon(&[]);
        std::thread::sleep(Duration::from_millis(30));
        daemon.shut_down();
        longest = longest.max(began.elapsed());
        events.extend(
            daemon.events.into_iter().filter(|it| it["job"] == "a" && it["event"] != "finished"),
        );
        (events.iter().filter(|it| it["event"] == "started").count() >= 4).then_some(())
    });
    let mut next = None;
    for event in &events {
        let [first, last] = match event["event"] == "missed" {
            true => ["first", "last"],
            false => ["due", "due"],
        }
        .map(|field| time(&event[field]));
        assert_eq!(next.replace(last + period).unwrap_or(first), first, "{events:#?}");
    }
    // Only a machine so busy that a restart spans two instants may miss one.
    assert!(missed(&events) == 0 || longest > Duration::from_millis(250), "{events:#?}");
}

#[test]
fn an_instant_that_falls_into_a_quick_restart_runs_and_an_at_job_never_again() {
    // The first daemon has to be gone before the instant, however busy the machine is.
    let (folder, due) = (0..)
        .find_map(|doublings| {
            let due = Utc::now() + TimeDelta::milliseconds(500 << doublings);
            let job = format!("[jobs.a]\nat = '{}'\ncommand = 'echo x >> ran'\n", due.to_rfc3339());
            let folder = Folder::with_jobs(&(job + &manual("stay", "true", "")));
            folder.daemon(&[]).shut_down();
            (Utc::now() < due).then_some((folder, due))
        })
        .unwrap();
    eventually("the instant", || (Utc::now() > due).then_some(()));

    let mut daemon = folder.daemon(&[]);
    daemon.next("started", "a");
    kill(daemon);
    folder.daemon(&[]).shut_down();
    folder.daemon(&[]).shut_down();
    assert_eq!(folder.read("ran"), "x\n");
    assert_eq!(entries(&folder, &["a", "--all"]).len(), 1);
}

#[test]
fn a_daemon_that_dies_as_it_starts_still_leaves_its_downtime_to_be_counted() {
    let folder =
        Folder::with_jobs("[jobs.a]\nevery = '100ms'\ncatch_up = 'all'\ncommand = 'true'\n");
    let daemon = folder.daemon(&[]);
    kill(daemon);
    std::thread::sleep(Duration::from_millis(350));
    folder.daemon(&[]).next_where(|event| event["cause"] == "catch_up");
}

#[test]
fn an_after_chain_and_the_last_success_carry_over() {
    let join = "[jobs.join]\nafter = ['a', 'b']\ncommand = 'true'\n";
    let a = manual("a", "echo since=$TASKPOOL_LAST_SUCCESS_DUE", "");
    let folder = Folder::with_jobs(&(a + &manual("b", GATED, "") + join));
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger a --wait", 0);
    daemon.shut_down();
    assert_eq!(daemon.lines("a"), ["since="]);
    let first_due = time(&daemon.seen("finished", "a")[0]["due"]);

    // The last link succeeds during the shutdown, when nothing new may start.
    let mut daemon = folder.daemon(&[]);
    ends(&folder, "trigger b", 0);
    ends(&folder, "stop", 0);
    folder.write("open", "");
    daemon.wait();
    assert!(daemon.seen("started", "join").is_empty());

    let mut daemon = folder.daemon(&[]);
    daemon.next("finished", "join");
    ends(&folder, "trigger a", 0);
    let line = daemon.next("output", "a")["line"].as_str().unwrap().replace("since=", "");
    assert_eq!(time(&line.into()), first_due);
}

#[test]
fn cpu_bound_runs_that_crowd_each_other_still_count_as_cpu_bound() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let (count, spin) = (6 * cpus, "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done");
    let job = |number| format!("[jobs.j{number}]\ninitial_delay = '0s'\ncommand = '{spin}'\n");
    let folder = Folder::with_jobs(&(0..count).map(job).collect::<String>());
    assert_eq!(folder.daemon(&["--workers", &count.to_string()]).wait(), Some(0));

    // By the clock each run had a sixth of a CPU, or less on a busy machine.
    let choice = ends(&folder, "--workers auto --json", 0).json();
    let runs = entries(&folder, &[]);
    let sum = |of: &[Value], field| of.iter().map(|it| it[field].as_f64().unwrap()).sum::<f64>();
    let by_the_clock = sum(&runs, "cpu_ms") / sum(&runs, "duration_ms");
    let measured = sum(choice["jobs"].as_array().unwrap(), "cpu_share") / count as f64;
    assert!(measured > 2.0 * by_the_clock, "{by_the_clock} by the clock: {choice}");
}

#[test]
fn what_runs_show_of_the_workload_is_kept_for_the_next_start() {
    let spin = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done";
    let folder = Folder::with_jobs(&(manual("spin", spin, "") + &manual("nap", "sleep 0.3", "")));
    let evidence = || ends(&folder, "--workers auto --json", 0).json();
    assert_eq!(evidence()["jobs"][0]["basis"], "assumed");
    let mut daemon = folder.daemon(&["--workers", "auto"]);
    ends(&folder, "trigger spin --wait", 0);
    ends(&folder, "trigger nap --wait", 0);
    daemon.shut_down();

    let choice = evidence();
    let [spin, nap] = [0, 1].map(|job| &choice["jobs"][job]);
    assert_eq!([&spin["basis"], &nap["basis"]], ["measured"; 2]);
    assert!(spin["cpu_share"].as_f64() > nap["cpu_share"].as_f64(), "{choice}");

    // How much of a CPU a run gets depends on the machine, so the share is put beyond doubt.
    let busy = "UPDATE jobs SET state = json_set(state, '$.usage.cpu', 1000)";
    database(&folder).execute(busy, []).unwrap();
    assert_eq!(evidence()["workload"], "cpu");
    assert_eq!(folder.daemon(&["--workers", "auto"]).events[0]["workload"], "cpu");
}

#[test]
fn a_start_that_fails_does_not_cost_the_next_one_an_instant() {
    let folder = Folder::with_jobs("[jobs.a]\nevery = '50s'\ncommand = 'true'");
    folder.daemon(&[]).shut_down();
    turn_back(&folder);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    folder.taskpool(&["run", "--listen", &taken.local_addr().unwrap().to_string()]).with_status(1);

    let mut daemon = folder.daemon(&[]);
    let ready = time(&daemon.seen("ready", None)[0]["time"]);
    assert!(time(&daemon.next("started", "a")["due"]) <= ready);
}
