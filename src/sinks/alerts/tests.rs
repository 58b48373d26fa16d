//! A lane's rules, with the time given by hand.

use std::time::{Duration, Instant};

use chrono::TimeDelta;

use super::delivery::Delivery;
use super::lane::{Lane, SendError};
use crate::event::{AlertKind, Channel, EventKind, Occasion};
use crate::job::{Alerts, Command, FileSettings, Hook, JobSetBuilder, Settings};
use crate::schedule::{Schedule, Time, Zone};

const DOWN: Option<Duration> = Some(Duration::ZERO);
const REFUSED: Option<Duration> = None;

/// An overdue alert that was made at the epoch.
fn delivery(job: &str, channel: Channel) -> Delivery {
    let (command, url) = (Command::Script("true"), Some("http://localhost".to_owned()));
    let alerts = Alerts { webhook: url, on_failure: Some(Hook::new(command)), ..Alerts::default() };
    let settings = Settings { alerts: Some(alerts.into()), ..Settings::new(Zone::for_display()) };
    let mut jobs = JobSetBuilder::default();
    jobs.push(job, command, &Schedule::Manual, &settings);
    let job = jobs.build(FileSettings::default()).iter().next().unwrap();
    let event = EventKind::Alert {
        job: job.clone(),
        alert: AlertKind::Overdue,
        failures: 0,
        run: None,
        is_saved: false,
    };
    let mut all = Occasion::of(&event).unwrap().notifications(Time::default()).into_iter();
    let notification = all.find(|it| it.channel == channel).unwrap();
    Delivery { notification, job, attempt: None, store: None, outlives_job: false }
}

fn lane_of(jobs: &[&str], now: Instant) -> Lane {
    let mut lane = Lane::new(now);
    jobs.iter().for_each(|job| _ = lane.push(delivery(job, Channel::Webhook)));
    lane
}

/// Makes a try that fails at `age`, and returns how many deliveries were given up.
fn fail(lane: &mut Lane, retry_after: Option<Duration>, start: Instant, age: Duration) -> usize {
    let (tried, error) = (lane.begin_try(), SendError { cause: String::new(), retry_after });
    lane.fail(tried, &error, start + age, Time::default() + age).expired.len()
}

fn jobs_of(batch: &[Delivery]) -> String {
    batch.iter().map(|it| it.job.name()).collect()
}

#[test]
fn an_alert_is_tried_at_most_a_minute_apart_for_a_day() {
    for failure in [DOWN, REFUSED] {
        let (start, mut age) = (Instant::now(), Duration::ZERO);
        let mut lane = lane_of(&["a"], start);
        while fail(&mut lane, failure, start, age) == 0 {
            let next = lane.next_try(false).unwrap() - start;
            assert!((1..=50).contains(&(next - age).as_secs()), "{age:?}");
            age = next;
        }
        assert_eq!(TimeDelta::from_std(age).unwrap().num_minutes(), 24 * 60);
        assert!(lane.deliveries().is_empty());
    }
}

#[test]
fn a_receiver_that_works_gets_each_alert_on_its_own() {
    let now = Instant::now();
    let mut lane = lane_of(&["a", "a", "b", "c", "d", "e", "f"], now);
    for job in "aabcdef".chars() {
        assert_eq!(jobs_of(&lane.begin_try()), job.to_string());
        assert_eq!(lane.next_try(false), None);
        lane.succeed(now);
    }
}

#[test]
fn neither_an_alert_nor_a_summary_that_is_refused_holds_up_the_rest() {
    let now = Instant::now();
    let mut lane = lane_of(&["a", "b", "c", "d", "e", "f"], now);
    fail(&mut lane, DOWN, now, Duration::ZERO);
    fail(&mut lane, REFUSED, now, Duration::ZERO);
    assert_eq!(jobs_of(&lane.begin_try()), "b");
}

#[test]
fn an_alert_that_is_being_sent_is_not_replaced() {
    let now = Instant::now();
    let mut lane = lane_of(&["a"], now);
    fail(&mut lane, DOWN, now, Duration::ZERO);
    lane.begin_try();
    (0..3).for_each(|_| _ = lane.push(delivery("a", Channel::Webhook)));
    lane.succeed(now);
    assert_eq!(Vec::from_iter(lane.deliveries().iter().map(|it| it.notification.count())), [3]);
}

#[test]
fn a_crowded_lane_merges_alerts_but_drops_hooks() {
    for (channel, kept) in [(Channel::Webhook, 300), (Channel::OnFailure, 256)] {
        let mut lane = Lane::new(Instant::now());
        let dropped = (0..300).filter_map(|_| lane.push(delivery("a", channel))).count() as u64;
        let waiting: u64 = lane.deliveries().iter().map(|it| it.notification.count()).sum();
        assert_eq!((waiting, dropped, lane.deliveries().len()), (kept, 300 - kept, 256));
    }
}
