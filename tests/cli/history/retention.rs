//! What is deleted, and what never is. A cluster prunes a moment after it writes.

use super::*;

on_both_databases!(
    a_job_keeps_its_latest_runs_its_last_success_and_its_last_failure,
    skips_are_bounded_and_push_no_run_out,
    old_runs_go_but_for_a_jobs_latest_ten_and_its_last_failure,
    a_removed_jobs_old_runs_go_though_no_job_prints_and_a_disabled_jobs_stay,
    a_chatty_job_loses_its_own_output_and_says_so,
    a_limit_of_nothing_stores_no_output,
);

fn two_jobs(retention: &str) -> String {
    format!("retention = {{ {retention} }}\n{}{}", scripted("a", ""), scripted("b", ""))
}

#[track_caller]
fn await_runs(host: &Host, job: &str, expected: &[u64]) {
    eventually(&format!("runs {expected:?}"), || (host.runs(job) == expected).then_some(()));
}

fn a_job_keeps_its_latest_runs_its_last_success_and_its_last_failure(database: Database) {
    let host = Host::start(database, &two_jobs("runs_per_job = 3"));
    let other = host.run("b", "true");
    let [_, success, _, failure] =
        [0, 0, 1, 1].map(|it| host.run("a", &format!("echo; exit {it}")));
    let [first, _, third, fourth, fifth] = [(); 5].map(|()| {
        let run = host.begin("a", "echo in; sleep 60");
        eventually("its output", || (host.output("a", run) == "in\n").then_some(()));
        host.ask("cancel a").with_status(0);
        host.ask(&format!("logs a --follow --run {run}"));
        run
    });
    await_runs(&host, "a", &[success, failure, third, fourth, fifth]);
    assert_eq!(host.runs("b"), [other]);
    assert_eq!(host.runs_with_output(), 5);
    assert!(host.ask(&format!("logs a --run {first}")).with_status(1).stderr.contains("pruned"));
}

fn skips_are_bounded_and_push_no_run_out(database: Database) {
    let host = Host::start(database, &two_jobs("runs_per_job = 3"));
    host.run("a", "true");
    host.run("a", "true");
    host.begin("a", &until_file("open"));
    (0..6).for_each(|_| drop(host.ask("trigger a").with_status(75)));
    let expected = ["finished", "finished", "skipped", "skipped", "skipped", "running"];
    eventually("three skips", || {
        (texts(&host.entries("a --all"), "event") == expected).then_some(())
    });
    host.folder.write("open", "");
}

fn old_runs_go_but_for_a_jobs_latest_ten_and_its_last_failure(database: Database) {
    let host = Host::start(database, &two_jobs("max_age = '1s'"));
    let failure = host.run("a", "false");
    let successes = [(); 13].map(|()| host.run("a", "true"));
    // Once a later run has gone for its age, all of those have been looked at.
    let later = host.run("b", "true");
    eventually("a later run to go", || {
        host.run("b", "true");
        (!host.runs("b").contains(&later)).then_some(())
    });
    assert_eq!(host.runs("a"), [&[failure], &successes[3..]].concat());
}

fn a_removed_jobs_old_runs_go_though_no_job_prints_and_a_disabled_jobs_stay(database: Database) {
    let others = scripted("off", "") + &scripted("gone", "");
    let host = Host::start(database, &(two_jobs("max_age = '1s'") + &others));
    let disabled = host.run("off", "true");
    let removed = host.run("gone", "false");
    host.reload(&(two_jobs("max_age = '1s'") + &scripted("off", "enabled = false")));
    eventually("the removed job's run to go", || {
        host.run("a", "true");
        (!host.runs("").contains(&removed)).then_some(())
    });
    assert_eq!(host.runs("off"), [disabled]);
}

fn a_chatty_job_loses_its_own_output_and_says_so(database: Database) {
    let host = Host::start(database, &two_jobs("max_output = '100kB'"));
    let quiet = [1, 0, 0, 0, 0, 0].map(|it| host.run("b", &format!("echo quiet; exit {it}")));
    let text = "123456789\n".repeat(2000);
    host.folder.write("text", &text);
    let failure = host.run("a", "cat text; exit 1");
    let chatty = [(); 10].map(|()| host.run("a", "cat text"));

    let pruned = omitted(text.len());
    eventually("older output to go", || (host.output("a", chatty[6]) == pruned).then_some(()));
    assert!(chatty[..7].iter().all(|&run| host.output("a", run) == pruned));
    assert!([failure].iter().chain(&chatty[7..]).all(|&run| host.output("a", run) == text));
    assert_eq!(quiet.map(|run| host.output("b", run)), ["quiet\n"; 6]);
}

fn a_limit_of_nothing_stores_no_output(database: Database) {
    let host = Host::start(database, &two_jobs("max_output = '0B'"));
    let run = host.run("a", "echo private");
    assert_eq!(host.output("a", run), "");
    assert_eq!(host.runs_with_output(), 0);
}
