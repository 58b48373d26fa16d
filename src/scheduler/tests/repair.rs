//! Reruns, backfills, watermarks that are set, and parameters.

use super::*;
use crate::policy::Backfill;

const CHAIN: &str = "a = { every = '10s', on_failure = 'page', command = '1s fail@10' }
                     b = { after = ['a'], command = '1s' }";

/// Of `a`, for its instants at these seconds from the start.
fn backfill(seconds: &[i64], parallel: u32) -> Action {
    let (mut backfill, at) =
        (Backfill::new("a", parallel, true), |it| start() + chrono::TimeDelta::seconds(it));
    seconds.iter().for_each(|&due| backfill.add((Some(at(due - 10)), at(due))));
    Action::Backfill(backfill)
}

fn rerun_second_of_a(daemon: &mut TestDaemon) {
    let attempt = daemon.surroundings.attempts.iter().filter(|it| it.job.name() == "a").nth(1);
    daemon.request("a", rerun(attempt.unwrap()));
}

#[test]
fn a_rerun_of_the_latest_instant_moves_the_watermark_and_followers_go_on() {
    let mut daemon = daemon(CHAIN);
    rerun_second_of_a(daemon.after("15s"));
    daemon.after("10s");
    assert_eq!(daemon.windows("a"), ["..0", "0..10", "0..10", "10..20"]);
    assert_eq!(daemon.windows("b"), ["..0", "0..10", "10..20"]);
}

#[test]
fn a_rerun_of_an_older_instant_moves_none_and_followers_do_that_instant_again() {
    let mut daemon = daemon(CHAIN);
    rerun_second_of_a(daemon.after("25s"));
    daemon.after("10s");
    assert_eq!(daemon.windows("a"), ["..0", "0..10", "0..20", "0..10", "20..30"]);
    assert_eq!(daemon.windows("b"), ["..0", "0..20", "0..10", "20..30"]);
}

#[test]
fn a_live_instant_waits_only_for_the_backfill_run_that_is_going() {
    let mut daemon = daemon("a = { every = '10s', command = '3s' }");
    daemon.after("5s").request("a", backfill(&[-40, -30, -10], 1));
    let expected = [
        "0 a starts for 0",
        "5 a starts for -40",
        "8 a starts for -30",
        "11 a starts for 10",
        "14 a starts for -10",
        "20 a starts for 20",
    ];
    assert_eq!(daemon.after("16s").lines_with("starts"), expected);
    assert_eq!(daemon.windows("a")[3..], ["0..10", "-20..-10", "10..20"]);
}

#[test]
fn a_backfill_goes_in_parallel_outlives_a_restart_and_ends_with_cancel() {
    let mut daemon = daemon("a = { every = '10s', command = '1s' }");
    daemon.after("2s").request("a", backfill(&[-80, -70, -60, -50, -40, -30, -20, -10], 2));
    daemon
        .after("1.5s")
        .send(Input::Shutdown)
        .after("1s")
        .down_for("1s")
        .after("500ms")
        .request("a", Action::Cancel);
    let starts = [
        (0.0, 0),
        (2.0, -80),
        (2.0, -70),
        (3.0, -60),
        (3.0, -50),
        (5.5, -40),
        (5.5, -30),
        (10.0, 10),
    ];
    assert_eq!(
        daemon.after("9s").lines_with("starts"),
        starts.map(|(at, due)| format!("{at} a starts for {due}"))
    );
}

#[test]
fn a_follower_is_backfilled_where_its_other_leaders_have_been() {
    let mut daemon = daemon(
        "a = { every = '10s', command = '1s' }
         other = { at = '2027-03-01 00:00:15', command = '1s' }
         b = { after = ['a', 'other'], command = '1s' }",
    );
    let before = daemon.after("33s").windows("b").len();
    daemon.request("a", backfill(&[10, 20], 1));
    assert_eq!(daemon.after("6s").windows("b")[before..], ["0..10"]);
}

#[test]
fn a_failed_backfill_alerts_once_and_is_no_part_of_the_streak() {
    let mut daemon = daemon(&CHAIN.replace("fail@10", "fail@-20 fail@-10"));
    daemon.after("3s").request("a", backfill(&[-20, -10], 1));
    assert_eq!(daemon.after("10s").lines_with("alert"), ["4 a alert failure 1"]);
    assert_eq!(daemon.windows("b"), ["..0", "0..10"]);
}

#[test]
fn a_watermark_that_is_set_is_where_the_next_window_starts() {
    let mut daemon = daemon(CHAIN);
    let time = Some(start() - span("1m"));
    assert_eq!(
        daemon.after("5s").request("b", Action::Watermark(time)),
        Some(Reply::Watermark(time))
    );
    assert_eq!(daemon.after("20s").windows("b"), ["..0", "-60..20"]);
}

#[test]
fn other_parameters_than_the_defaults_move_no_watermark_and_start_no_follower() {
    let mut daemon = daemon(
        "a = { manual = true, params = { WHO = 'all' }, command = '1s' }\nb = { after = ['a'], command = '1s' }",
    );
    let with = |name: &str, value: &str| Action::Trigger([(name.into(), value.into())].into());
    daemon.request("a", with("WHO", "acme"));
    daemon.after("5s").request("a", with("WHO", "all"));
    let unknown = Reply::UnknownParam { name: "PATH".into(), known: vec!["WHO".into()] };
    assert_eq!(daemon.after("5s").request("a", with("PATH", "/tmp")), Some(unknown));
    assert_eq!(
        (daemon.windows("a"), daemon.windows("b")),
        (vec!["..0".into(), "..5".into()], vec!["..5".into()])
    );
}

#[test]
fn where_two_branches_meet_an_instant_is_done_once_and_after_both() {
    let mut daemon = daemon(
        "a = { cron = '0 1 * * *', command = '1s' }
         b = { after = ['a'], command = '1s' }
         c = { after = ['a'], command = '5s fail@-20' }
         d = { after = ['b', 'c'], command = '1s' }",
    );
    daemon.request("a", backfill(&[-40, -20], 1));
    assert_eq!(daemon.after("1m").lines_with("d"), ["6 d starts for -40", "7 d success"]);
}

#[test]
fn cancel_ends_a_backfill_for_the_followers_too() {
    for cancelled in ["a", "b"] {
        let mut daemon = daemon(
            "a = { cron = '0 1 * * *', command = '1s' }\nb = { after = ['a'], command = '5s' }",
        );
        daemon.request("a", backfill(&[-70, -50, -30, -10], 1));
        daemon.after("2.5s").request(cancelled, Action::Cancel);
        assert_eq!(daemon.after("1m").lines_with("b"), ["1 b starts for -70", "2.5 b cancelled"]);
    }
}

#[test]
fn what_a_follower_owes_is_put_off_when_its_leaders_watermark_is_set_back() {
    let mut daemon =
        daemon("a = { every = '1m', command = '1s' }\nb = { after = ['a'], command = '1s' }");
    daemon.request("b", Action::Pause(Some(span("10s"))));
    daemon.after("5s").request("a", Action::Watermark(Some(start() - span("1h"))));
    assert_eq!(daemon.after("1m").windows("b"), ["..60"]);
}
