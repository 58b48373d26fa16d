//! A real clock that is stepped, stands still in a suspend, or is wrong at boot.

use crate::fixture::{Value, time};
use crate::machine::Guest;
use crate::service::long_job;

/// Jobs that append to a file of their name in `/var/tmp`. `tick` shows what the daemon has seen.
const JOBS: &str = r#"
[jobs.nightly]
cron = "30 2 * * *"
catch_up = "latest"
command = 'echo $TASKPOOL_DUE after ${TASKPOOL_LAST_SUCCESS_DUE:-none} >>/var/tmp/nightly'

[jobs.single]
at = "2035-06-02 02:30"
command = 'echo $TASKPOOL_DUE >>/var/tmp/single'

[jobs.tick]
every = "1s"
command = 'echo $TASKPOOL_DUE >>/var/tmp/tick'
"#;

const FIRST_NIGHT: &str = "2035-06-02T02:30:00Z after none";
const SECOND_NIGHT: &str = "2035-06-03T02:30:00Z after 2035-06-02T02:30:00Z";

/// Sets the clock, and waits until the daemon has served an instant two seconds later or more, and
/// what it started for `nightly` has ended.
fn step(guest: &Guest, to: &str) {
    guest.sh(&format!("date --set {to}; : >/var/tmp/tick"));
    let to = time(&format!("{to}Z").into());
    let is_after =
        |due: &String| (2..3600).contains(&(time(&due.as_str().into()) - to).num_seconds());
    // The first could have begun before the step.
    guest.eventually("a tick", || lines(guest, "tick").into_iter().filter(is_after).nth(1));
    guest.ending("nightly");
}

fn lines(guest: &Guest, job: &str) -> Vec<String> {
    guest.sh(&format!("cat /var/tmp/{job}")).lines().map(String::from).collect()
}

/// The runs of `nightly`, but for those that a wrong clock made due.
fn real_nights(guest: &Guest) -> Vec<String> {
    let is_real = |line: &String| ("2035-06-02".."2036").contains(&line.as_str());
    lines(guest, "nightly").into_iter().filter(is_real).collect()
}

#[test]
#[ignore = "needs a guest"]
fn clock_steps_repeat_no_fixed_time_run_and_end_no_timeout() {
    let guest = Guest::with_service(&(long_job("backup", "timeout = '1h'") + JOBS));
    guest.begin("backup");
    step(&guest, "2035-06-02T02:29:58");
    assert_eq!(real_nights(&guest), [FIRST_NIGHT]);
    assert!(guest.history("tick", "missed").iter().any(|it| it["count"].as_u64() > Some(50_000)));

    // Back over that instant, by a little and by years.
    step(&guest, "2035-06-02T02:29:58");
    step(&guest, "2031-01-01T12:00:00");
    step(&guest, "2035-06-02T02:29:58");
    assert_eq!(real_nights(&guest), [FIRST_NIGHT]);

    // A success in the future neither holds up the real nights nor empties their windows.
    step(&guest, "2037-01-01T02:29:58");
    assert!(lines(&guest, "nightly").last().unwrap().starts_with("2037-01-01T02:30"));
    step(&guest, "2035-06-03T02:29:58");
    assert_eq!(real_nights(&guest), [FIRST_NIGHT, SECOND_NIGHT]);

    assert_eq!(lines(&guest, "single"), ["2035-06-02T02:30:00Z"]);
    guest.finish("backup");
}

#[test]
#[ignore = "needs a guest"]
fn a_suspend_is_reported_as_missed_and_does_not_count_as_run_time() {
    let guest = Guest::with_service(&(long_job("backup", "") + JOBS));
    guest.begin("backup");
    guest.until("test -s /var/tmp/tick");
    guest.sh("rtcwake --mode mem --seconds 20");
    let ending = guest.finish("backup");

    let on_the_wall = (time(&ending["time"]) - time(&ending["started"])).as_seconds_f64();
    let asleep = on_the_wall - ending["duration_ms"].as_f64().unwrap() / 1e3;
    assert!(asleep > 6.0, "{ending}");

    guest.sh("systemctl stop taskpool");
    let seconds = |text: &Value| time(text).timestamp();
    let served = [guest.history("tick", "finished"), guest.history("tick", "skipped")].concat();
    let mut ticks: Vec<i64> = served.iter().map(|entry| seconds(&entry["due"])).collect();
    let missed = guest.history("tick", "missed");
    for entry in &missed {
        let count = entry["count"].as_i64().unwrap();
        ticks.extend((0..count).map(|nth| seconds(&entry["due"]) - nth));
    }
    ticks.sort_unstable();
    assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] == 1), "{ticks:?}");
    assert!(missed.iter().any(|entry| entry["count"].as_i64() >= Some(5)), "{missed:?}");
}

#[test]
#[ignore = "needs a guest"]
fn a_boot_with_a_wrong_clock_repeats_nothing_and_loses_only_what_was_running() {
    let mut guest = Guest::with_service(&(long_job("backup", "") + JOBS));
    step(&guest, "2035-06-02T02:29:58");
    guest.begin("backup");

    guest.power_cycle("2020-01-01T00:00:00");
    assert_eq!(guest.ending("backup")["outcome"], "lost");
    // systemd moves the clock up to the day of its own release.
    guest.until("tail -n 1 /var/tmp/tick | grep -v ^2035");

    step(&guest, "2035-06-02T03:00:00");
    step(&guest, "2035-06-03T02:29:58");
    assert_eq!(real_nights(&guest), [FIRST_NIGHT, SECOND_NIGHT]);
    assert_eq!(lines(&guest, "single"), ["2035-06-02T02:30:00Z"]);
}
