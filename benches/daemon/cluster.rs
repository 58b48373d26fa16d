//! Cluster mode on a local PostgreSQL with default settings: what a claim costs, and whom.

#[path = "../../tests/cli/cluster/postgres.rs"]
pub mod postgres;

use std::fs;
use std::time::Duration;

use self::postgres::Postgres;
use crate::figures::{Samples, heading, interleaved, rounded, row};
use crate::harness::{Bench, Folder, Process, milliseconds, past_multiple, since_epoch};
use crate::start::stamp_command;

const SPREAD: &str = "defaults.jitter = '1s'\n";

struct Server {
    postgres: Postgres,
    pid: u32,
}

/// What the server has used so far.
struct Usage {
    cpu_ms: f64,
    wal_bytes: f64,
}

pub fn run(bench: &Bench) {
    heading("Cluster mode, with PostgreSQL on this machine");
    if postgres::find("initdb").is_none() {
        return println!("  PostgreSQL is not installed");
    }
    let mut postgres = Postgres::new();
    let server = Server { pid: postgres.start(&[]), postgres };
    lateness(bench, &server);
    // Before there is much to vacuum.
    idle(bench, &server);
    throughput(bench, &server);
}

fn lateness(bench: &Bench, server: &Server) {
    let period = Duration::from_millis(50);
    let samples = interleaved(4, &[0, 1, 3], |&count| {
        let record = bench.folder();
        let jobs = jobs(bench, &record, 1, period);
        let _alone = (count == 0).then(|| {
            record.write("jobs.toml", &jobs);
            bench.daemon(&record, &[])
        });
        let _nodes = server.nodes(bench, count, &jobs);
        let starts = starts_within(&record, period * 4, period * 25);
        starts.into_iter().map(move |start| milliseconds(past_multiple(start, period)))
    });
    row("lateness on a single host", &samples[0], "ms", None);
    for (label, samples_in_cluster) in ["one node", "three nodes"].iter().zip(&samples[1..]) {
        let base = Some(("a single host", &samples[0]));
        row(&format!("lateness with {label}"), samples_in_cluster, "ms", base);
    }
}

/// Every job is due each second: all at the same instant, or spread over the second by jitter.
fn throughput(bench: &Bench, server: &Server) {
    let (second, seconds) = (Duration::from_secs(1), 10);
    let cases = [
        ("3 nodes, 1,000 jobs due at once", 3, 1000, ""),
        ("3 nodes, 1,000 jobs spread", 3, 1000, SPREAD),
        ("30 nodes, 100 jobs spread", 30, 100, SPREAD),
    ];
    for (label, nodes, count, more) in cases {
        let record = bench.folder();
        let _nodes =
            server.nodes(bench, nodes, &(more.to_owned() + &jobs(bench, &record, count, second)));
        std::thread::sleep(second * 3 - past_multiple(since_epoch(), second));
        let before = server.usage();
        let starts = starts_within(&record, Duration::ZERO, second * seconds);
        let used = server.usage().since(&before, starts.len() as f64);
        let rate = Samples(vec![starts.len() as f64 / f64::from(seconds)]);
        row(label, &rate, "runs/s", None);
        used.print("a run");
        if more.is_empty() {
            let last = |starts: &[Duration]| past_multiple(starts[starts.len() - 1], second);
            let bursts = starts.chunk_by(|a, b| a.as_secs() == b.as_secs());
            row("  to the last start", &bursts.map(last).map(milliseconds).collect(), "ms", None);
        }
    }
}

fn idle(bench: &Bench, server: &Server) {
    let (count, seconds) = (10, 15);
    let jobs = jobs(bench, &bench.folder(), 10, Duration::from_secs(365 * 24 * 3600));
    let nodes = server.nodes(bench, count, &jobs);
    std::thread::sleep(Duration::from_secs(1));
    let before = server.usage();
    std::thread::sleep(Duration::from_secs(seconds));
    let used = server.usage().since(&before, count as f64 * seconds as f64);
    row("an idle node", &nodes.iter().map(|(node, _)| node.private_mb()).collect(), "MB", None);
    used.print("an idle node and second");
}

fn jobs(bench: &Bench, record: &Folder, count: usize, period: Duration) -> String {
    let (command, period) = (stamp_command(bench, record), period.as_millis());
    let job = |number| {
        format!(
            "jobs.j{number} = {{ every = '{period}ms', timeout = '1m', command = '{command}' }}\n"
        )
    };
    (0..count).map(job).collect()
}

/// The starts in a window that opens after `delay`.
fn starts_within(record: &Folder, delay: Duration, length: Duration) -> Vec<Duration> {
    let window = since_epoch() + delay..since_epoch() + delay + length;
    std::thread::sleep(delay + length);
    record.stamps("stamps").into_iter().filter(|start| window.contains(start)).collect()
}

impl Server {
    /// A new cluster.
    fn nodes(&self, bench: &Bench, count: usize, jobs: &str) -> Vec<(Process, Folder)> {
        let (url, name) = (self.postgres.url(), since_epoch().as_nanos().to_string());
        let node = |number: usize| {
            let (folder, node) = (bench.folder(), number.to_string());
            folder.write("jobs.toml", jobs);
            let flags = ["--cluster", &url, "--cluster-name", &name, "--node", &node];
            (bench.daemon(&folder, &flags), folder)
        };
        (0..count).map(node).collect()
    }

    /// The time is that of the server's processes that are alive, as the scheduler has counted it.
    fn usage(&self) -> Usage {
        let read = |path: String| fs::read_to_string(path).unwrap_or_default();
        let children = read(format!("/proc/{0}/task/{0}/children", self.pid));
        let nanoseconds = children.split_whitespace().filter_map(|pid| {
            read(format!("/proc/{pid}/schedstat")).split(' ').next()?.parse::<f64>().ok()
        });
        let cpu_ms = nanoseconds.sum::<f64>() / 1e6;
        let wal = self.postgres.query("SELECT pg_current_wal_insert_lsn() - '0/0'");
        Usage { cpu_ms, wal_bytes: wal.parse().unwrap() }
    }
}

impl Usage {
    /// For each of `units`.
    fn since(&self, before: &Self, units: f64) -> Self {
        Self {
            cpu_ms: (self.cpu_ms - before.cpu_ms) / units,
            wal_bytes: (self.wal_bytes - before.wal_bytes) / units,
        }
    }

    fn print(&self, unit: &str) {
        let [cpu, wal] = [self.cpu_ms, self.wal_bytes].map(rounded);
        println!("    the server, for {unit}: {cpu} ms of CPU, {wal} bytes of WAL");
    }
}
