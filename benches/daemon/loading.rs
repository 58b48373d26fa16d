//! Loading large files: the time from start to `ready`, and the memory held once a job has run.

use std::fs::File;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::figures::{Samples, heading, rounded, row};
use crate::harness::{Bench, Folder, Process, milliseconds, poll_every, timed, wait_until};

type Schedules = (&'static str, fn(usize) -> String);
type Format = (&'static str, fn(usize, String) -> String);

const SCHEDULES: [Schedules; 2] = [
    ("equal", |_| "0 3 1 7 *".to_owned()),
    ("all different", |job| {
        format!("{} {} {} {} *", job % 60, job / 60 % 24, job / 1440 % 28 + 1, job / 40_320 + 7)
    }),
];

const FORMATS: [Format; 2] = [
    ("crontab", |job, cron| format!("{cron} /bin/true {job}\n")),
    ("jobs.toml", |job, cron| {
        format!("[jobs.job-{job}]\ncron = \"{cron}\"\ncommand = \"/bin/true {job}\"\n\n")
    }),
];

pub fn run(bench: &Bench) {
    for (file, entry) in FORMATS {
        for (kind, schedule) in SCHEDULES {
            heading(&format!("Loading {file}, with schedules that are {kind}"));
            for count in [10_000, 100_000] {
                let text: String = (0..count).map(|job| entry(job, schedule(job))).collect();
                let rounds: Vec<[f64; 3]> = (0..if bench.is_quick { 1 } else { 5 })
                    .map(|_| load(bench, file, &text))
                    .collect();
                for (figure, (what, unit)) in
                    [("ready after", "ms"), ("private", "MB"), ("peak", "MB")]
                        .into_iter()
                        .enumerate()
                {
                    let samples: Samples = rounds.iter().map(|round| round[figure]).collect();
                    row(&format!("{count} jobs, {what}"), &samples, unit, None);
                }
            }
            if file == "crontab" {
                load_peers(bench, schedule);
            }
        }
    }
}

fn load(bench: &Bench, file: &str, text: &str) -> [f64; 3] {
    let folder = bench.folder();
    folder.write(file, text);
    let mut command = bench.taskpool(&folder, &["run", file]);
    let began = Instant::now();
    let daemon = Process::start(command.stderr(File::create(folder.path("log")).unwrap()));
    // Sampled on the way, since the daemon resets its recorded peak once it has read the file.
    let mut peak: f64 = 0.0;
    wait_until("the daemon is ready", || {
        peak = peak.max(daemon.peak_resident_mb());
        folder.read("log").contains("ready")
    });
    let ready = milliseconds(began.elapsed());
    let job = if file == "crontab" { first_job(bench, &folder, file) } else { "job-0".to_owned() };
    timed(&mut bench.taskpool(&folder, &["-f", file, "trigger", "--wait", &job]));
    // The store is still noting the new jobs.
    std::thread::sleep(Duration::from_secs(1));
    [ready, daemon.private_mb(), peak]
}

/// A crontab's jobs have generated names, which depend on their own line alone.
fn first_job(bench: &Bench, folder: &Folder, file: &str) -> String {
    folder.write("first", format!("{}\n", folder.read(file).lines().next().unwrap()));
    let listed = bench.taskpool(folder, &["check", "--json", "first"]).output().unwrap();
    let listed: serde_json::Value = serde_json::from_slice(&listed.stdout).unwrap();
    listed["jobs"][0]["name"].as_str().unwrap().to_owned()
}

/// The system daemons say nothing when they are ready, so their CPU time stands in for it.
fn load_peers(bench: &Bench, schedule: fn(usize) -> String) {
    let jobs: Vec<_> =
        (0..100_000).map(|job| (schedule(job), format!("/bin/true {job}"))).collect();
    for peer in bench.peers.iter().filter(|peer| peer.is_system_daemon()) {
        let folder = bench.folder();
        let daemon = peer.start(&folder, &jobs, Stdio::null());
        let mut used = Duration::MAX;
        poll_every(Duration::from_millis(500), "it is idle", || {
            std::mem::replace(&mut used, daemon.cpu_time()) == used
        });
        let (time, private) = (rounded(milliseconds(used)), rounded(daemon.private_mb()));
        println!(
            "  {}, {} jobs: {time} ms of CPU, {private} MB private",
            peer.name,
            peer.takes(jobs.len())
        );
    }
}
