//! What runs cost while they are going, and how long a restart leaves jobs unscheduled.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::figures::{Samples, heading, rounded, row};
use crate::harness::{Bench, Folder, milliseconds, since_epoch, timed, wait_until};
use crate::start::stamp_command;

const JOBS: usize = 1000;
const GOING: usize = 500;

pub fn run(bench: &Bench) {
    heading("1,000 jobs, of which none or 500 are running");
    let mut idle_mb = 0.0;
    for going in [0, GOING] {
        let folder = bench.folder();
        let job = |number| {
            let keys = format!("cron = '0 3 1 7 *'\nrun_at_start = {}", number < going);
            format!("[jobs.j{number}]\n{keys}\ncommand = 'sleep 600'\n")
        };
        let tick =
            format!("[jobs.tick]\nevery = '5ms'\ncommand = '{}'\n", stamp_command(bench, &folder));
        folder.write("jobs.toml", (1..JOBS).map(|it| job(it - 1)).collect::<String>() + &tick);
        let mut daemon = bench.daemon(&folder, &["--workers", "512"]);
        let started = || folder.read("log").lines().filter(|it| it.contains(": j")).count();
        wait_until("the runs have started", || started() >= going);
        timed(&mut bench.taskpool(&folder, &["pause", "tick"]));
        sleep(Duration::from_millis(500));
        if going == 0 {
            idle_mb = daemon.private_mb();
        } else {
            let each = rounded((daemon.private_mb() - idle_mb) / going as f64);
            println!("  {each} MB of private memory for each run");
        }
        timed(&mut bench.taskpool(&folder, &["resume", "tick"]));

        let gaps: Samples = (0..7).map(|_| restart_gap(bench, &folder)).collect();
        row(&format!("restart, {going} running: longest gap in starts"), &gaps, "ms", None);
        let began = Instant::now();
        daemon.signal(Signal::QUIT);
        daemon.0.wait().unwrap();
        println!(
            "  STOP, {going} running: {} ms to the end",
            rounded(milliseconds(began.elapsed()))
        );
    }
}

/// Between two starts of a job that is due every 5 ms.
fn restart_gap(bench: &Bench, folder: &Folder) -> f64 {
    let began = since_epoch();
    sleep(Duration::from_millis(200));
    timed(&mut bench.taskpool(folder, &["restart"]));
    sleep(Duration::from_millis(200));
    let mut stamps = folder.stamps("stamps");
    stamps.retain(|&stamp| stamp > began);
    milliseconds(stamps.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap())
}
