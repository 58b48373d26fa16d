//! Instants that come due while a run is going, and what an operator can do to a job.

use super::*;
use crate::job::SkipReason;
use crate::policy::{Policy, TriggerError};

fn slow_job(settings: &str) -> World {
    world(&format!("a = {{ every = '10s', {settings} }}"))
}

#[test]
fn skip_is_the_default() {
    let expected =
        ["0 a starts for 0", "10 a skips 10 overlap", "15 a success", "20 a starts for 20"];
    assert_eq!(slow_job("command = '15s'").after("21s").story(), expected);
}

#[test]
fn a_queue_keeps_its_order_and_its_bound() {
    let mut world = slow_job("command = '35s', overlap = 'queue', max_queued = 2");
    let expected =
        ["0 a starts for 0", "30 a skips 30 max_queued", "35 a success", "35 a starts for 10"];
    assert_eq!(world.after("36s").story(), expected);
}

#[test]
fn replace_starts_the_newest_instant_once_the_old_run_is_gone() {
    let mut world = slow_job("command = '1h stubborn', overlap = 'replace', kill_after = '15s'");
    let expected =
        ["0 a starts for 0", "20 a skips 10 replaced", "25 a cancelled", "25 a starts for 20"];
    assert_eq!(world.after("26s").story(), expected);
}

#[test]
fn allow_is_bounded() {
    let mut world = slow_job("command = '1h', overlap = 'allow', max_instances = 2");
    let expected = ["0 a starts for 0", "10 a starts for 10", "20 a skips 20 max_instances"];
    assert_eq!(world.after("21s").story(), expected);
}

#[test]
fn waiting_for_a_retry_counts_as_overlap() {
    let mut world = slow_job("command = '1s fail', retries = 1, retry_delay = '15s'");
    assert_eq!(world.after("11s").story_of("skips"), ["10 a skips 10 overlap"]);
}

#[test]
fn a_trigger_obeys_overlap_but_not_a_pause() {
    let mut world = world("a = { manual = true, command = '5s' }");
    world.request("a", |policy, job, now| policy.pause(job, None, now));
    assert!(world.request("a", Policy::trigger).is_ok());
    assert_eq!(
        world.request("a", Policy::trigger),
        Err(TriggerError::Skipped(SkipReason::Overlap))
    );
}

#[test]
fn a_pause_skips_instants_outlasts_a_restart_and_ends_by_itself() {
    let mut world = slow_job("command = '1s'");
    let until = start() + span("25s");
    world.after("5s").request("a", |policy, job, now| policy.pause(job, Some(until), now));
    world.story();
    let expected = ["10 a skips 10 paused", "20 a skips 20 paused", "30 a starts for 30"];
    assert_eq!(world.after("6s").down_for("1s").after("18.5s").story_of("a"), expected);
}

#[test]
fn cancel_ends_the_run_and_its_queue_with_no_retry() {
    let mut world = slow_job("command = '1h', overlap = 'queue', retries = 3");
    world.after("15s").story();
    assert_eq!(world.request("a", Policy::cancel).len(), 2);
    assert_eq!(world.after("4s").story(), ["15 a skips 10 cancelled", "15 a cancelled"]);
}
