//! Asking what ran and what it printed.

use std::fs::File;

use super::*;

on_both_databases!(
    history_is_filtered_by_job_outcome_time_and_count,
    each_attempts_end_follows_its_own_output,
    long_output_keeps_its_first_and_last_whole_lines_of_any_bytes,
    a_follower_gets_each_line_once_past_the_first_part_and_into_later_runs,
    a_run_that_is_not_there_is_refused,
);

fn history_is_filtered_by_job_outcome_time_and_count(database: Database) {
    let host = Host::start(database, &(scripted("a", "") + &scripted("b", "")));
    let [first, second, third] =
        [("a", "exit 1"), ("b", "exit 2"), ("a", "true")].map(|(job, it)| host.run(job, it));
    let going = host.begin("b", &until_file("open"));

    assert_eq!(host.runs("--all"), [first, second, third, going]);
    assert_eq!(host.runs("--all --limit 2"), [third, going]);
    assert_eq!(host.runs(""), [first, second, third]);
    assert_eq!(host.runs("--failed"), [first, second]);
    assert_eq!(host.runs("a --all"), [first, third]);
    assert_eq!(host.runs("a --failed"), [first]);
    let since = host.entries("b")[0]["time"].as_str().unwrap().to_owned();
    assert_eq!(host.runs(&format!("--since {since}")), [second, third]);
    assert_eq!(host.runs("--all --since 2999-01-01"), [going]);
    host.folder.write("open", "");
}

fn each_attempts_end_follows_its_own_output(database: Database) {
    let host = Host::start(database, &scripted("a", "retries = 2\nretry_delay = '1ms'"));
    host.run("a", "[ $TASKPOOL_ATTEMPT = 2 ] || echo try $TASKPOOL_ATTEMPT >&2; exit 4");
    let printed = host.ask("logs a --json").with_status(0).stdout;
    let items = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let items: Vec<_> = items.map(|it| format!("{} {}", it["event"], it["attempt"])).collect();
    let expected =
        [("output", 1), ("finished", 1), ("finished", 2), ("output", 3), ("finished", 3)];
    assert_eq!(items, expected.map(|(event, attempt)| format!("{event:?} {attempt}")));
    assert_eq!(host.ask("logs a").stdout, "try 1\ntry 3\n");
}

fn long_output_keeps_its_first_and_last_whole_lines_of_any_bytes(database: Database) {
    let host = Host::start(database, &scripted("a", ""));
    let line = |number: usize| [format!("{number:098}").as_bytes(), b"\xe9\n"].concat();
    let lines = |numbers: std::ops::Range<usize>| numbers.flat_map(line).collect::<Vec<u8>>();
    let printed = || host.folder.command(&["logs", "a"]).output().unwrap().stdout;
    host.folder.write("first", lines(0..29_000));
    host.folder.write("second", lines(29_000..30_000));

    // The second part pushes lines out of a tail that has already been saved.
    let run = host.begin("a", &format!("cat first; {}; cat second", until_file("open")));
    eventually("the first part", || printed().ends_with(&line(28_999)).then_some(()));
    host.folder.write("open", "");
    host.ask(&format!("logs a --follow --run {run}"));

    let kept = (512 << 10) / 100;
    let gap = omitted((30_000 - 2 * kept) * 100).into_bytes();
    assert!(printed() == [lines(0..kept), gap, lines(30_000 - kept..30_000)].concat());
}

fn a_follower_gets_each_line_once_past_the_first_part_and_into_later_runs(database: Database) {
    let mut host = Host::start(database, &scripted("a", ""));
    let follow = |file: &str, more: &[&str]| {
        let mut command = host.folder.command(&["logs", "a", "--follow"]);
        Process::start(command.args(more).stdout(File::create(host.folder.path(file)).unwrap()))
    };
    let ends_with =
        |file, end| eventually(end, || host.folder.read(file).ends_with(end).then_some(()));
    let mut of_job = follow("job", &[]);
    let run = host.begin("a", &format!("seq 300000; echo in; {}; echo out", until_file("open")));
    let mut of_run = follow("run", &["--run", &run.to_string()]);
    ends_with("job", "300000\nin\n");
    ends_with("run", "300000\nin\n");

    host.folder.write("open", "");
    assert_eq!(of_run.wait(), Some(0));
    assert!(host.folder.read("run").ends_with("300000\nin\nout\n"));
    host.run("a", "echo later");
    ends_with("job", "300000\nin\nout\nlater\n");
    host.daemon.shut_down();
    assert_eq!(of_job.wait(), Some(0));
    assert_eq!(host.folder.read("job").matches("later").count(), 1);
}

fn a_run_that_is_not_there_is_refused(database: Database) {
    let host = Host::start(database, &(scripted("backup", "") + &scripted("other", "")));
    let refusal = |command: &str, status| host.ask(command).with_status(status).stderr;
    assert!(refusal("logs backup", 1).contains("has not run yet"));
    let run = host.run("other", "true");
    assert!(refusal(&format!("logs backup --run {run}"), 1).contains("has no run"));
    for command in ["logs bakup", "history bakup"] {
        assert!(refusal(command, 2).contains("did you mean `backup`?"));
    }
}
