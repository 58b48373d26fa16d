//! Pool sizes, growth, and the measured workload.

use super::*;
use crate::event::PoolSize;
use crate::job::{Ending, RunId};

fn many(count: usize, settings: &str) -> String {
    (0..count).map(|number| format!("j{number} = {{ every = '1h', {settings} }}\n")).collect()
}

/// The longest wait for a worker, and the most workers held at once.
fn wait_and_peak(daemon: &TestDaemon) -> (Duration, u32) {
    let starts = daemon.surroundings.events.iter().filter_map(|event| match event.kind {
        EventKind::Started { late, worker, .. } => Some((late, worker + 1)),
        _ => None,
    });
    starts.fold((Duration::ZERO, 0), |worst, it| (worst.0.max(it.0), worst.1.max(it.1)))
}

#[test]
fn hundreds_of_long_jobs_all_start_within_100_ms() {
    let mut daemon = daemon(&many(500, "command = '1m'"));
    let (wait, peak) = wait_and_peak(daemon.after("2m"));
    assert!(wait <= span("100ms"), "{wait:?}");
    assert_eq!(peak, 500);
    assert!(daemon.lines_with("resized").last().unwrap().ends_with("resized 5"));
}

#[test]
fn growth_ends_at_512() {
    assert_eq!(wait_and_peak(daemon(&many(600, "command = '1m'")).after("3m")).1, 512);
}

#[test]
fn a_burst_of_short_jobs_that_keep_the_cpus_busy_does_not_grow_the_pool() {
    assert_eq!(wait_and_peak(daemon(&many(1000, "command = '20ms cpu'")).after("1m")).1, 5);
}

#[test]
fn a_burst_of_short_jobs_that_only_wait_grows_the_pool() {
    let (wait, peak) = wait_and_peak(daemon(&many(1000, "command = '30ms'")).after("1m"));
    assert!(wait < span("300ms") && peak > 100, "{wait:?}, {peak}");
}

#[test]
fn a_punctual_job_passes_a_burst_unless_a_size_is_named() {
    let lines = many(1000, "command = '30ms cpu'") + "check = { every = '200ms', command = '1ms' }";
    let longest_wait = |options| {
        let mut daemon = daemon_with(options, &lines);
        let is_the_check = |it: &Event| matches!(&it.kind, EventKind::Started { attempt, .. } if attempt.job.name() == "check");
        daemon.after("20s").surroundings.events.retain(is_the_check);
        wait_and_peak(&daemon).0
    };
    assert!(longest_wait(options()) < span("100ms"));
    assert!(longest_wait(with_workers(5)) > span("5s"));
}

#[test]
fn long_runs_do_not_delay_a_frequent_job_at_all() {
    let tick = "tick = { every = '1s', initial_delay = '1s', command = '1ms' }";
    let mut daemon = daemon(&(many(40, "command = '1m'") + tick));
    daemon.after("500ms").lines_so_far();
    assert_eq!(wait_and_peak(daemon.after("10s")).0, Duration::ZERO);
}

#[test]
fn declared_cpu_jobs_hold_at_most_n_plus_one_workers_and_others_pass_them() {
    let lines =
        many(8, "workload = 'cpu', command = '10s'") + "io = { every = '1h', command = '1s' }";
    let starts = daemon(&lines).after("1s").lines_with("starts");
    assert_eq!(starts.len(), 4);
    assert!(starts[3].contains(" io "), "{starts:?}");
}

#[test]
fn a_named_size_is_a_hard_limit_unless_a_maximum_allows_growth() {
    let peak = |workers, max_workers| {
        let sizing =
            Sizing { cpus: 2, workers: Some(workers), max_workers: NonZeroU32::new(max_workers) };
        wait_and_peak(
            daemon_with(Options { sizing, ..options() }, &many(20, "command = '1m'")).after("9m"),
        )
        .1
    };
    assert_eq!(peak(Workers::Auto, 0), 5);
    assert_eq!(peak(Workers::For(taskpool::Workload::CpuBound), 0), 3);
    assert_eq!(peak(Workers::Auto, 7), 7);
}

#[test]
fn a_pool_of_one_is_a_lock_that_leaves_the_main_pool_alone() {
    let lines = many(2, "pool = 'db', command = '5s'")
        + "free = { every = '1h', command = '1m' }\n[pools.db]\nworkers = 1";
    let seen = daemon_with(with_workers(1), &lines).after("6s").lines_so_far();
    let expected = [
        "0 free starts for 0",
        "0 j0 starts for 0",
        "1 j1 delayed by [\"j0\"]",
        "5 j0 success",
        "5 j1 starts for 0",
    ];
    assert_eq!(seen, expected);
}

fn size(daemon: &TestDaemon) -> PoolSize {
    daemon.scheduler.status(daemon.now()).size
}

#[test]
fn measured_runs_choose_the_size_and_a_restart_keeps_it() {
    let mut daemon =
        daemon("a = { every = '1m', command = '30s cpu' }\nb = { every = '1s', command = '1ms' }");
    assert_eq!(daemon.after("10m").lines_with("resized"), ["30 resized 3"]);
    assert_eq!(size(daemon.after("40s").down_for("1s")).workers, 3);
}

#[test]
fn jobs_count_by_how_long_they_keep_a_worker() {
    let quick = many(9, "command = '1s cpu'");
    let mut daemon = daemon(&(quick + "slow = { every = '1h', command = '30m' }"));
    assert_eq!(size(daemon.after("3h")).workers, 5);
}

#[test]
fn waiting_for_a_cpu_does_not_make_work_look_io_bound() {
    let workload_after = |preemptions| {
        let mut daemon = daemon_with(with_workers(20), &many(20, "command = '1h'"));
        daemon.after("10s");
        for run in (1..=20).map(RunId) {
            // Twenty runs on two CPUs get a tenth of one each.
            let (duration, cpu) = (span("10s"), span("1s"));
            let ending =
                Ending { exit_code: Some(0), duration, cpu, preemptions, ..Ending::default() };
            daemon.send(Input::Exited { run, ending, stopped_as: None });
        }
        size(&daemon).workload
    };
    assert_eq!(workload_after(300), taskpool::Workload::CpuBound);
    assert_eq!(workload_after(0), taskpool::Workload::IoBound);
}

#[test]
fn a_few_very_short_runs_are_no_evidence() {
    let mut daemon = daemon("a = { every = '1s', command = '1ms cpu' }");
    assert_eq!(daemon.after("1m").lines_with("resized"), ["9.001 resized 3"]);
}

#[test]
fn a_pool_that_grows_again_and_again_says_so_once() {
    let job = |number| format!("j{number} = {{ every = '2s', command = '1s' }}\n");
    let mut daemon = daemon(&(0..6).map(job).collect::<String>());
    assert_eq!(daemon.after("1m").lines_with("resized"), ["0.04 resized 6"]);
}

#[test]
fn the_pool_grows_for_short_runs_only_while_they_leave_cpu_to_spare() {
    // 25 such runs use half of the two CPUs.
    let (_, peak) = wait_and_peak(daemon(&many(1000, "command = '30ms light'")).after("1m"));
    assert!((24..=25).contains(&peak), "{peak}");
}
