//! A health check beside a thousand short jobs that come due together and only wait.

use std::thread::sleep;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::cluster::postgres::{self, Postgres};
use crate::figures::{Samples, heading, rounded};
use crate::harness::{Bench, past_multiple, since_epoch};

/// No multiple of the check's 200 ms, so that the check meets each burst at another point.
const PERIOD: Duration = Duration::from_millis(5050);
const BURSTS: u32 = 4;

pub fn run(bench: &Bench) {
    heading("Lateness of a job that is due every 200 ms, beside 1,000 of `sleep 0.03` due at once");
    measure(bench, "one host", &[]);
    if postgres::find("initdb").is_some() {
        let mut postgres = Postgres::new();
        postgres.start(&[]);
        measure(bench, "a cluster of one", &["--cluster", &postgres.url()]);
    }
}

fn measure(bench: &Bench, label: &str, flags: &[&str]) {
    let (folder, period) = (bench.folder(), PERIOD.as_millis());
    let job = |it| format!("jobs.j{it} = {{ every = '{period}ms', command = 'sleep 0.03' }}\n");
    let crowd: String = (0..1000).map(job).collect();
    let check = "jobs.check = { every = '200ms', command = 'true' }";
    folder.write("jobs.toml", format!("defaults.timeout = '1m'\n{crowd}{check}"));
    // Two seconds before a burst, which would otherwise find the daemon still starting up.
    sleep(PERIOD - past_multiple(since_epoch() + Duration::from_secs(2), PERIOD));
    let _daemon = bench.daemon(&folder, flags);
    sleep(PERIOD * BURSTS + Duration::from_secs(1));

    let history = |job| -> Vec<Value> {
        let mut command = bench.taskpool(&folder, &["history", job, "--all", "--json"]);
        serde_json::from_slice(&command.args(["--limit", "1000"]).output().unwrap().stdout).unwrap()
    };
    let late = |entry: &Value| {
        let time = |field: &str| entry[field].as_str()?.parse::<DateTime<Utc>>().ok();
        Some((time("started")? - time("due")?).as_seconds_f64() * 1000.0)
    };
    let (checks, last) = (history("check"), history("j999"));
    let lateness: Samples = checks.iter().filter_map(late).collect();
    let lost = checks.iter().filter(|it| it["event"] == "skipped" || it["event"] == "missed");
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|share| rounded(lateness.quantile(share)));
    let burst = rounded(last.iter().filter_map(late).collect::<Samples>().median());
    println!(
        "  {label:<18} median {median} ms, 99th percentile {p99}, worst {worst}; {} ran, {} skips or misses; \
         the last of a burst starts after {burst} ms",
        lateness.0.len(),
        lost.count()
    );
}
