//! `kill -9` and `restart` at random moments, under chatty jobs. `CRASHES` and `CRASH_SEED` vary it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Duration;

use chrono::TimeDelta;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

const JOBS: &str = r#"
retention.runs_per_job = 1000000
defaults = { shell = ["/bin/sh", "attempt.sh"], secrets = { TOKEN = "token" } }

[jobs]
all = { every = "100ms", catch_up = "all", command = "1 0" }
latest = { every = "170ms", catch_up = "latest", overlap = "allow", command = "5 0.03" }
none = { every = "130ms", command = "3 0" }
queued = { every = "190ms", overlap = "queue", max_queued = 2, command = "6 0.04" }
long = { every = "500ms", command = "150 0.01" }
flaky = { every = "310ms", retries = 1, retry_delay = "5ms", command = "2 0.01" }
follower = { after = "flaky", overlap = "allow", command = "1 0" }
"#;

/// Each job's period in milliseconds, and how many rounds of output an attempt prints.
const SHAPES: [(&str, Option<i64>, usize); 7] = [
    ("all", Some(100), 1),
    ("latest", Some(170), 5),
    ("none", Some(130), 3),
    ("queued", Some(190), 6),
    ("long", Some(500), 150),
    ("flaky", Some(310), 2),
    ("follower", None, 1),
];

/// The first attempt of `flaky` fails.
const ATTEMPT: &str = r#"
echo $TASKPOOL_JOB $TASKPOOL_DUE $TASKPOOL_RUN_ID $TASKPOOL_ATTEMPT >> starts
set -- $1
for round in $(seq $1); do
    echo $TASKPOOL_RUN_ID $round $TOKEN
    seq 200
    sleep $2
done
[ $TASKPOOL_JOB.$TASKPOOL_ATTEMPT != flaky.1 ] || exit 3
"#;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

#[test]
fn no_run_or_line_is_lost_or_doubled_however_the_daemon_is_killed_or_restarted() {
    crash_and_audit(setting("CRASHES", 25));
}

#[test]
#[ignore = "takes up to ten minutes"]
fn nor_after_a_thousand_times() {
    crash_and_audit(1000);
}

fn crash_and_audit(count: u64) {
    let seed = setting("CRASH_SEED", 1).to_le_bytes().repeat(4);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let folder = Folder::with_jobs(JOBS);
    folder.write("attempt.sh", ATTEMPT);
    folder.write("token", "hunter2");
    let mut first = folder.daemon(&[]);
    first.next("finished", "all");
    entries(&folder, &[]);
    kill(first);

    let start =
        |verb| Process::start(folder.command(&[verb]).stdout(Stdio::null()).stderr(Stdio::null()));
    let mut daemon = start("run");
    for nth in 0..count {
        // From the very start, so that recovery is interrupted too.
        std::thread::sleep(Duration::from_micros(random.random_range(0..300_000)));
        let way = random.random_range(0..6);
        if way < 2 {
            eventually("the daemon", || (folder.taskpool(&["status"]).status == 0).then_some(()));
            ends(&folder, "restart", 0);
            continue;
        }
        let restart = (way == 2).then(|| start("restart"));
        if restart.is_some() {
            std::thread::sleep(Duration::from_micros(random.random_range(0..60_000)));
        }
        daemon.signal(Signal::KILL);
        assert_eq!(daemon.wait(), None, "daemon {nth} had ended by itself");
        drop(restart);
        // Not every time: it is the next daemon that should meet the log as it was left.
        if random.random() {
            assert_eq!(entries(&folder, &["--limit", "1"]).len(), 1);
        }
        daemon = start("run");
    }
    daemon.signal(Signal::KILL);
    daemon.wait();
    let mut last = folder.daemon(&[]);
    last.next_where(|it| {
        it["job"] == "all" && it["event"] == "started" && it["cause"] == "schedule"
    });
    // A paused job starts nothing new, and finishes what it owes.
    for (job, ..) in SHAPES.iter().filter(|(_, period, _)| period.is_some()) {
        ends(&folder, &format!("pause {job}"), 0);
    }
    let is_over = |entry: &Value| entry["event"] != "running" && entry["event"] != "waiting";
    eventually("all runs to end", || {
        entries(&folder, &["--all"]).iter().all(is_over).then_some(())
    });
    assert_eq!(last.shut_down(), Some(0));
    audit(&folder);
}

fn audit(folder: &Folder) {
    let (mut starts, mut instants) = (BTreeSet::new(), BTreeSet::new());
    for start in folder.read("starts").lines() {
        let [job, due, run, attempt] = start.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        assert!(instants.insert(format!("{job} {due} {attempt}")), "{start} started twice");
        assert!(starts.insert(format!("{run} {attempt}")), "the id of {start} was used twice");
    }
    let (total, mut lines, mut successes) = (starts.len(), 0, BTreeMap::new());
    for (job, period, rounds) in SHAPES {
        let mut accounts = Vec::new();
        for entry in entries(folder, &[job, "--all", "--limit", "100000"]) {
            let (due, run) = (time(&entry["due"]), &entry["run"]);
            if entry["event"] == "missed" {
                let (first, step) = (time(&entry["first"]), period.unwrap());
                let count = entry["count"].as_i64().unwrap();
                accounts.extend((0..count).map(|nth| first + TimeDelta::milliseconds(step * nth)));
                continue;
            } else if entry["event"] == "skipped" {
                accounts.push(due);
                continue;
            }
            assert!(starts.remove(&format!("{run} {}", entry["attempt"])), "{entry} never started");
            if job == "flaky" && entry["attempt"] == 1 {
                assert_eq!(entry["exit_code"], 3, "{entry}");
                continue;
            }
            assert_eq!(entry["outcome"], "success", "{entry}");
            accounts.push(due);
            successes.entry(job).or_insert_with(BTreeSet::new).insert(due);

            let numbers: String = (1..=200).map(|number| format!("{number}\n")).collect();
            let attempt: String =
                (1..=rounds).map(|it| format!("{run} {it} ***\n{numbers}")).collect();
            let expected = attempt.repeat(entry["attempt"].as_u64().unwrap() as usize);
            let logs = ends(folder, &format!("logs {job} --run {run}"), 0).stdout;
            assert!(logs == expected, "the output of {entry} is:\n{logs}");
            lines += expected.lines().count();
        }
        accounts.sort_unstable();
        let is_regular =
            |pair: &[_]| period.is_none_or(|it| pair[1] == pair[0] + TimeDelta::milliseconds(it));
        let gap = accounts.windows(2).find(|pair: &&[chrono::DateTime<_>]| !is_regular(pair));
        assert_eq!(gap, None, "an instant of `{job}` is missing, or is there twice");
    }
    assert_eq!(starts, BTreeSet::new(), "these are not in the history");
    assert_eq!(successes["flaky"], successes["follower"]);

    let check = database(folder).query_row("PRAGMA integrity_check", [], |row| row.get(0));
    assert_eq!(check, Ok("ok".to_owned()));
    let names = |path: PathBuf| {
        let entries = std::fs::read_dir(path).unwrap();
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()))
    };
    assert!(!names(state_folder(folder)).concat().contains("damaged"));
    let keepers = state_folder(folder).join("keepers");
    eventually("all keepers to go", || (names(keepers.clone()) == ["complete"]).then_some(()));
    println!("{total} attempts, and {lines} lines");
}
