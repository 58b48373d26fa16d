//! A million runs (or `SOAK_RUNS`) with failures, timeouts and reloads mixed in.
//!
//! It shows whether memory, threads, descriptors and the state folder level off, and fails if any
//! due instant is not exactly one run, skip or miss.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::Value;

use crate::figures::heading;
use crate::harness::{Bench, Folder, Process};

const JOBS: usize = 200;
const PERIOD_MS: i64 = 80;

/// Stretches of one job's due instants, as events account for them: the first, and how many.
type Ledger = Vec<(i64, i64)>;

fn assert_has_no_gap_or_double(ledger: &mut Ledger) {
    ledger.sort_unstable();
    for pair in ledger.windows(2) {
        assert_eq!(pair[0].0 + pair[0].1 * PERIOD_MS, pair[1].0, "a gap, or an instant twice");
    }
}

pub fn run(bench: &Bench) {
    let goal: u64 = std::env::var("SOAK_RUNS").map_or(1_000_000, |runs| runs.parse().unwrap());
    heading(&format!("Soak: {goal} runs"));
    let folder = bench.folder();
    write_jobs(&folder, 0);
    let mut daemon =
        Process::start(bench.taskpool(&folder, &["run", "--json"]).stdout(Stdio::piped()));
    let events = BufReader::new(daemon.0.stdout.take().unwrap()).lines();

    let (began, mut runs) = (Instant::now(), 0);
    let mut ledgers: HashMap<String, Ledger> = HashMap::new();
    let mut tally: HashMap<String, u64> = HashMap::new();
    for line in events {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let kind = event["event"].as_str().unwrap();
        *tally.entry(event["outcome"].as_str().unwrap_or(kind).to_owned()).or_default() += 1;
        let (first, count) = match kind {
            "started" if event["attempt"] == 1 => (&event["due"], 1),
            "skipped" => (&event["due"], 1),
            "missed" => (&event["first"], event["count"].as_i64().unwrap()),
            _ => continue,
        };
        let first: chrono::DateTime<chrono::Utc> = first.as_str().unwrap().parse().unwrap();
        let ledger = ledgers.entry(event["job"].as_str().unwrap().to_owned()).or_default();
        ledger.push((first.timestamp_millis(), count));
        if kind != "started" {
            continue;
        }
        runs += 1;
        if runs % (goal / 10) == 0 && runs <= goal {
            report(&daemon, &folder, runs, began);
        }
        if runs == goal {
            daemon.signal(Signal::TERM);
        } else if runs % 5000 == 0 && runs < goal {
            write_jobs(&folder, runs / 5000);
            daemon.signal(Signal::HUP);
        }
    }
    assert!(runs >= goal && daemon.0.wait().unwrap().success(), "the daemon ended badly");
    ledgers.values_mut().for_each(assert_has_no_gap_or_double);
    let mut tally: Vec<_> =
        tally.into_iter().map(|(name, count)| format!("{name} {count}")).collect();
    tally.sort_unstable();
    println!("  every due instant is accounted for: {}", tally.join(", "));
}

/// The same jobs, in an order that depends on `round`.
fn write_jobs(folder: &Folder, round: u64) {
    let job = |position: usize| {
        let number = (position + round as usize) % JOBS;
        let rest = match number % 50 {
            0 => "command = 'sleep 5'\ntimeout = '200ms'",
            1..=3 => "command = ['false']\nretries = 1\nretry_delay = '10ms'",
            4..=13 => "command = ['echo', 'a line of output']",
            _ => "command = ['true']",
        };
        format!("[jobs.j{number}]\nevery = '{PERIOD_MS}ms'\n{rest}\n")
    };
    // Low enough that each job's skips, and not only its runs, reach the limit early on.
    let retention = "[retention]\nruns_per_job = 100\n".to_owned();
    folder.write("next.toml", retention + &(0..JOBS).map(job).collect::<String>());
    std::fs::rename(folder.path("next.toml"), folder.path("jobs.toml")).unwrap();
}

fn report(daemon: &Process, folder: &Folder, runs: u64, began: Instant) {
    let du = folder.program("du").args(["-sk", "."]).output().unwrap().stdout;
    let kilobytes: f64 = String::from_utf8_lossy(&du).split('\t').next().unwrap().parse().unwrap();
    println!(
        "  {runs:>8} runs after {:>4} s: {:.1} MB private, {} threads, {} descriptors, {:.1} MB of state",
        began.elapsed().as_secs(),
        daemon.private_mb(),
        daemon.status("Threads"),
        daemon.descriptors(),
        kilobytes / 1000.0,
    );
}
