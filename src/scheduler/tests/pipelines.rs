//! Jobs that run `after` others: when they start, and with which window.

use super::*;

fn fan_in(a: &str, b: &str) -> TestDaemon {
    daemon(&format!(
        "a = {{ {a} }}\nb = {{ {b} }}\nc = {{ after = ['a', 'b'], command = '100ms' }}"
    ))
}

#[test]
fn a_follower_waits_for_all_and_takes_the_earliest_watermark() {
    let mut daemon =
        fan_in("every = '10s', command = '1s'", "initial_delay = '5s', command = '17s'");
    assert_eq!(daemon.after("1m").lines_with("c"), ["22 c starts for 5", "22.1 c success"]);
}

#[test]
fn after_a_failure_it_is_back_in_step_with_its_slowest_leader() {
    let mut daemon =
        fan_in("every = '2s', command = '10ms fail@2'", "every = '2s', command = '1s'");
    assert_eq!(
        daemon
            .after("8s")
            .lines_with("starts")
            .iter()
            .filter(|it| it.contains(" c "))
            .collect::<Vec<_>>(),
        ["1 c starts for 0", "5 c starts for 4", "7 c starts for 6"]
    );
    assert_eq!(daemon.windows("c"), ["..0", "0..4", "4..6"]);
}

#[test]
fn a_triggered_leader_does_not_put_it_out_of_step() {
    let mut daemon = fan_in("every = '10s', command = '10ms'", "every = '10s', command = '1s'");
    daemon.after("3s").request("b", TRIGGER);
    let starts = daemon.after("20s").lines_with("c").into_iter().filter(|it| it.contains("starts"));
    assert_eq!(
        Vec::from_iter(starts),
        ["1 c starts for 0", "11 c starts for 10", "21 c starts for 20"]
    );
}

#[test]
fn its_window_never_passes_the_slower_schedule() {
    let mut daemon = fan_in("every = '2s', command = '10ms'", "every = '5s', command = '10ms'");
    let windows = daemon.after("21s").windows("c");
    assert_eq!(windows, ["..0", "0..4", "4..10", "10..14", "14..20"]);
}

#[test]
fn leaders_that_fail_in_turns_hold_it_back() {
    let mut daemon =
        fan_in("every = '10s', command = '1s fail@20'", "every = '10s', command = '2s fail@10'");
    assert_eq!(daemon.after("39s").windows("c"), ["..0", "0..30"]);
}

#[test]
fn leaders_an_hour_apart_give_one_run_a_day_after_the_later() {
    let mut daemon = fan_in(
        "cron = '0 1 * * *', command = '1s fail@90000'",
        "cron = '0 2 * * *', command = '1s'",
    );
    let starts = daemon.after("4d").lines_with("c").into_iter().filter(|it| it.contains("starts"));
    let expected =
        [0, 2, 3].map(|day| format!("{} c starts for {}", day * 86400 + 7201, day * 86400 + 3600));
    assert_eq!(Vec::from_iter(starts), expected);
}

#[test]
fn repairing_the_failed_leader_lets_it_run_at_once() {
    let mut daemon =
        fan_in("every = '1h', command = '1s fail@3600'", "every = '1h', command = '2s'");
    daemon.after("70m").lines_so_far();
    let failed = daemon.surroundings.attempts.iter().rfind(|it| it.job.name() == "a").unwrap();
    daemon.request("a", rerun(failed));
    assert_eq!(daemon.after("1m").lines_with("c"), ["4201 c starts for 3600", "4201.1 c success"]);
}

#[test]
fn triggered_by_hand_it_stays_within_its_leaders_watermarks() {
    let mut daemon = daemon(
        "a = { cron = '30 * * * * *', command = '1s' }\nb = { after = ['a'], command = '1s fail@30' }",
    );
    daemon.after("5s").request("b", TRIGGER);
    daemon.after("40s").request("b", TRIGGER);
    assert_eq!(daemon.after("1m").windows("b"), ["..5", "..30", "..30", "30..90"]);
}

#[test]
fn a_chain_goes_on_from_a_follower_that_is_triggered() {
    let mut daemon = daemon(
        "a = { every = '1h', command = '1s' }\nb = { after = ['a'], command = '1s' }\nc = { after = ['b'], command = '1s' }",
    );
    daemon.after("1m").request("b", TRIGGER);
    assert_eq!(daemon.after("1m").windows("c"), ["..0", "0..0"]);
}

#[test]
fn a_follower_that_was_paused_or_busy_runs_for_the_newest_success() {
    let mut daemon =
        daemon("a = { every = '10s', command = '1s' }\nb = { after = ['a'], command = '25s' }");
    daemon.after("30s").request("b", Action::Pause(Some(span("45s"))));
    let merged = [
        "21 b skips 10 merged",
        "41 b skips 30 merged",
        "51 b skips 40 merged",
        "61 b skips 50 merged",
        "71 b skips 60 merged",
    ];
    assert_eq!(daemon.after("46s").lines_with("skips"), merged);
    assert_eq!(daemon.windows("b"), ["..0", "0..20", "20..70"]);
}

#[test]
fn a_queue_serves_every_replayed_instant_of_two_leaders_in_order() {
    let leader = |time| format!("{{ every = '10s', catch_up = 'all', command = '{time}' }}");
    let follower = "{ after = ['a', 'b'], overlap = 'queue', command = '1s' }";
    let mut daemon =
        daemon(&format!("a = {}\nb = {}\nc = {follower}", leader("10ms"), leader("300ms")));
    daemon.after("5s").down_for("76s").after("8.9s");
    let expected = (1..=8).map(|it| format!("{}..{}", it * 10 - 10, it * 10));
    assert_eq!(daemon.windows("c")[1..], Vec::from_iter(expected));
}

#[test]
fn a_run_names_the_runs_that_started_it() {
    let mut daemon = fan_in("every = '10s', command = '1s'", "every = '10s', command = '2s'");
    let [a, b, c] = &daemon.after("5s").surroundings.attempts[..] else { panic!() };
    assert_eq!(c.details.after, [a.run, b.run]);
}

#[test]
fn a_failure_does_not_continue_a_chain() {
    let lines = "a = { every = '10s', command = '1s fail' }\nb = { after = ['a'], command = '1s' }";
    assert_eq!(daemon(lines).after("1m").lines_with("b"), [""; 0]);
}

#[test]
fn a_chain_that_shutdown_cut_goes_on_at_the_next_start() {
    let mut daemon =
        daemon("a = { every = '1h', command = '5s' }\nb = { after = ['a'], command = '1s' }");
    daemon.after("1s").send(Input::Shutdown).after("9s").down_for("10s").after("1m");
    assert_eq!(daemon.lines_with("b"), ["20 b starts for 0", "21 b success"]);
}

#[test]
fn at_start_up_a_follower_does_not_get_ahead_of_its_leader() {
    let mut daemon = daemon(
        "a = { cron = '0 1 * * *', command = '1s' }\nb = { after = ['a'], run_at_start = true, command = '1s' }",
    );
    assert_eq!(
        daemon.after("2h").down_for("1m").after("1d").windows("b"),
        ["..0", "..3600", "3600..3600", "3600..90000"]
    );
}

#[test]
fn a_run_that_waits_for_its_pool_does_not_start_after_its_leader_has_failed() {
    let mut daemon = daemon(
        "a = { every = '10s', command = '1s fail@10' }
         b = { after = ['a'], pool = 'lock', command = '1s' }
         slow = { initial_delay = '0s', pool = 'lock', command = '15s' }
         [pools.lock]
         workers = 1",
    );
    assert_eq!(daemon.after("25s").windows("b"), ["..20"]);
}

#[test]
fn a_leader_that_follows_others_counts_by_the_slowest_of_them() {
    let mut daemon = daemon(
        "hourly = { cron = '0 * * * *', command = '1s' }
         daily = { cron = '30 2 * * *', command = '1s' }
         a = { after = ['hourly', 'daily'], command = '1s' }
         b = { cron = '0 4 * * *', command = '1s fail@100800' }
         c = { after = ['a', 'b'], command = '1s' }",
    );
    let starts = daemon.after("4d").lines_with("c").into_iter().filter(|it| it.contains("starts"));
    let expected =
        [0, 2, 3].map(|day| format!("{} c starts for {}", day * 86400 + 14401, day * 86400 + 7200));
    assert_eq!(Vec::from_iter(starts), expected);
}
