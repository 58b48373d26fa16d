//! `/metrics`.

use std::fs::File;

use super::Site;
use crate::alerts::outages::flaky;
use crate::alerts::receiver::Receiver;
use crate::fixture::{Ran, Signal, eventually};

const FLAKY: &str = "
    [jobs.flaky]
    manual = true
    command = 'test $TASKPOOL_ATTEMPT = 2'
    retries = 1
    retry_delay = '1ms'
";
const ODD: &str = r#"
    [pools.'p"\']
    workers = 1
    [jobs.'a"} 1 \é']
    initial_delay = '1ms'
    command = 'exit 1'
    on_failure = 'exit 1'
    pool = 'p"\'
"#;

#[track_caller]
fn value(site: &Site, series: &str) -> Option<f64> {
    let text = site.send("GET", "/metrics", &[]).into_body();
    let mut values =
        text.lines().filter_map(|line| line.strip_prefix("taskpool_")?.strip_prefix(series));
    values.next().map(|value| value.trim().parse().unwrap())
}

#[test]
fn metrics_are_zero_before_any_run_and_survive_a_reload() {
    let mut site = Site::serving(FLAKY);
    let series = [
        r#"runs_total{job_name="flaky",outcome="success"}"#,
        r#"runs_total{job_name="flaky",outcome="failed"}"#,
        r#"retries_total{job_name="flaky"}"#,
        r#"run_duration_seconds_count{pool=""}"#,
        r#"start_lateness_seconds_count{pool=""}"#,
    ];
    let last_success = r#"last_success_timestamp_seconds{job_name="flaky"}"#;
    assert_eq!(series.map(|it| value(&site, it)), [Some(0.0); 5]);
    assert_eq!(value(&site, last_success), Some(0.0));

    site.json("POST", "/api/trigger?job=flaky");
    site.daemon.until(2, "finished", "flaky");
    site.folder.write("jobs.toml", format!("[jobs.new]\nmanual = true\ncommand = 'true'{FLAKY}"));
    site.daemon.signal(Signal::HUP);
    site.daemon.next("reloaded", None);

    assert_eq!(series.map(|it| value(&site, it)), [1.0, 0.0, 1.0, 2.0, 2.0].map(Some));
    assert!(value(&site, last_success) > Some(1e9));
    assert_eq!(value(&site, r#"runs_total{job_name="new",outcome="success"}"#), Some(0.0));
    assert_eq!(value(&site, "reloads_total"), Some(1.0));
}

#[test]
fn a_run_that_spans_a_reload_counts_for_its_own_job_and_a_removed_job_has_no_series() {
    let slow =
        "[jobs.slow]\ninitial_delay = '1ms'\ncommand = 'until test -e go; do sleep 0.01; done'";
    let mut site = Site::serving(&format!("{FLAKY}{slow}"));
    site.daemon.next("started", "slow");
    site.folder.write("jobs.toml", slow);
    site.daemon.signal(Signal::HUP);
    site.daemon.next("reloaded", None);
    site.folder.write("go", "");
    site.daemon.next("finished", "slow");

    assert_eq!(value(&site, r#"runs_total{job_name="slow",outcome="success"}"#), Some(1.0));
    assert!(!site.send("GET", "/metrics", &[]).body().contains("flaky"));
}

#[test]
fn names_stay_text_in_labels() {
    let mut site = Site::serving(ODD);
    site.daemon.next("degraded", None);
    assert_eq!(value(&site, r#"runs_total{job_name="a\"} 1 \\é",outcome="failed"}"#), Some(1.0));
    assert_eq!(value(&site, r#"pool_workers{pool="p\"\\"}"#), Some(1.0));
    assert_eq!(value(&site, r#"degraded_total{part="on_failure"}"#), Some(1.0));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let mut site = Site::serving(&format!("{FLAKY}{ODD}"));
    site.daemon.next("degraded", None);
    let metrics = site.folder.write("metrics", site.send("GET", "/metrics", &[]).body());
    let mut promtool = site.folder.program("promtool");
    Ran::of(promtool.args(["check", "metrics"]).stdin(File::open(metrics).unwrap())).with_status(0);
}

#[test]
fn alerts_are_counted_until_they_are_delivered() {
    let webhook = Receiver::down();
    let site = Site::serving(&flaky("job", &webhook.url, ""));
    site.json("POST", "/api/trigger?job=job");
    webhook.until(1);
    assert_eq!(value(&site, "undelivered_alerts"), Some(1.0));
    assert_eq!(site.json("GET", "/api/overview")["undelivered_alerts"], 1);

    webhook.come_back();
    eventually("the delivery", || (value(&site, "undelivered_alerts") == Some(0.0)).then_some(()));
}
