//! What ten jobs that are not due cost: memory, and wake-ups.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::figures::{heading, rounded};
use crate::harness::{Bench, Folder, Process};

pub fn run(bench: &Bench) {
    heading("Idle, with 10 jobs");
    let jobs: Vec<(String, String)> = (0..10)
        .map(|job| (format!("{job} 3 1 7 *"), format!("/usr/local/bin/backup --part {job}")))
        .collect();
    let folders: Vec<_> = (0..=bench.peers.len()).map(|_| bench.folder()).collect();
    let mut floor = folders[0].program(&bench.floor);
    let mut contenders = vec![
        ("floor", Process::start(floor.args(["31536000000", "10", "/bin/true"]))),
        ("taskpool", after_running(bench, &folders[0])),
    ];
    for (peer, folder) in bench.peers.iter().zip(&folders[1..]) {
        contenders.push((peer.name, peer.start(folder, &jobs, Stdio::null())));
    }
    sleep(Duration::from_secs(4));
    let before: Vec<f64> = contenders.iter().map(|(_, process)| process.wake_ups()).collect();
    let seconds = if bench.is_quick { 3 } else { 60 };
    sleep(Duration::from_secs(seconds));
    for ((name, process), before) in contenders.iter().zip(before) {
        let (private, wake_ups) = (rounded(process.private_mb()), process.wake_ups() - before);
        println!("  {name:<14} {private:>6} MB private, {wake_ups} wake-ups in {seconds} s");
    }
}

/// Each job runs once first, since threads and buffers are only made when they are needed.
fn after_running(bench: &Bench, folder: &Folder) -> Process {
    let job = |number| {
        format!(
            "[jobs.j{number}]\nevery = '365d'\ninitial_delay = '1s'\ncommand = 'echo {number}'\n"
        )
    };
    folder.write("jobs.toml", (0..10).map(job).collect::<String>());
    bench.daemon(folder, &[])
}
