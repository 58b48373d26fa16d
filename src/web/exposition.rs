//! The daemon's counts and status in Prometheus's text format.
//!
//! Jobs are labelled `job_name`, because Prometheus sets `job` itself.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::control::{JobReport, StatusReport};
use crate::job::Outcome;
use crate::scheduler::PoolStatus;
use crate::sinks::metrics::{JobCounts, Metrics, PoolCounts};

pub fn text(metrics: Arc<Metrics>, status: StatusReport) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("taskpool");
    registry.register_collector(Box::new(Scrape { metrics, status }));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

#[derive(Debug)]
struct Scrape {
    metrics: Arc<Metrics>,
    status: StatusReport,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = Encoder(encoder);
        self.daemon(&mut out)?;
        self.pools(&mut out)?;
        self.job_counts(&mut out)?;
        self.job_states(&mut out)
    }
}

impl Scrape {
    fn daemon(&self, out: &mut Encoder) -> fmt::Result {
        let Self { metrics, status } = self;
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        out.metric("build", "The version of taskpool.", &version)?;
        let started = ConstGauge::new(status.started.timestamp());
        out.metric("start_time_seconds", "When the daemon started.", &started)?;
        out.metric("jobs", "Jobs in the file.", &ConstGauge::new(status.jobs.len()))?;
        let undelivered = ConstGauge::new(status.undelivered_alerts);
        out.metric("undelivered_alerts", "Alerts that are still being tried.", &undelivered)?;
        out.metric("reloads", "Reloads that took effect.", &metrics.reloads)?;
        out.metric("reload_failures", "Reloads that were refused.", &metrics.reload_failures)?;
        out.metric("degraded", "Failures of a part of the daemon.", &metrics.degraded)?;
        out.metric("dropped", "What was given up, by kind.", &metrics.dropped)
    }

    fn pools(&self, out: &mut Encoder) -> fmt::Result {
        let main = &self.status.pool;
        let (workers, max_workers) = (main.workers, main.max_workers);
        let main =
            PoolStatus { name: None, workers, max_workers, busy: main.busy, waiting: main.waiting };
        let mut gauge = |name, help, value: fn(&PoolStatus) -> u32| {
            let pools = [&main].into_iter().chain(&self.status.pools);
            out.family(
                name,
                help,
                pools.map(|it| (pool_label(&it.name), ConstGauge::new(value(it)))),
            )
        };
        gauge("pool_workers", "The size of the pool.", |pool| pool.workers)?;
        gauge("pool_max_workers", "The size that it may grow to.", |pool| pool.max_workers)?;
        gauge("pool_busy_workers", "Workers that have a run.", |pool| pool.busy)?;
        gauge("pool_waiting_runs", "Runs that wait for a worker.", |pool| pool.waiting)?;

        let table = self.metrics.table();
        let mut histogram = |name, help, value: fn(&PoolCounts) -> &Histogram| {
            out.family(
                name,
                help,
                table.pools.iter().map(|it| (pool_label(&it.name), value(it).clone())),
            )
        };
        histogram("start_lateness_seconds", "How late attempts started.", |pool| &pool.lateness)?;
        histogram("run_duration_seconds", "How long attempts took.", |pool| &pool.duration)
    }

    fn job_counts(&self, out: &mut Encoder) -> fmt::Result {
        let (table, zeros) = (self.metrics.table(), JobCounts::default());
        let jobs = || table.jobs().map(|(name, counts)| (name, counts.unwrap_or(&zeros)));
        let runs = jobs().flat_map(|(name, counts)| {
            Outcome::VARIANTS.iter().map(move |&outcome| {
                let labels = [("job_name", name), ("outcome", outcome.into())];
                (labels, ConstCounter::new(counts.runs(outcome).get()))
            })
        });
        out.family("runs", "Runs that ended, by the outcome of their last attempt.", runs)?;

        let mut counter = |name, help, value: fn(&JobCounts) -> u64| {
            out.family(
                name,
                help,
                jobs().map(|(job, it)| ([("job_name", job)], ConstCounter::new(value(it)))),
            )
        };
        counter("retries", "Failed attempts that were to be made again.", |it| it.retries.get())?;
        counter("skipped", "Due instants that were skipped.", |it| it.skipped.get())?;
        counter("missed", "Due instants that passed while down or stalled.", |it| it.missed.get())?;

        let durations =
            jobs().map(|(job, it)| ([("job_name", job)], ConstGauge::new(it.last_duration.get())));
        out.family("last_duration_seconds", "How long the latest attempt took.", durations)
    }

    fn job_states(&self, out: &mut Encoder) -> fmt::Result {
        let mut gauge = |name, help, value: fn(&JobReport) -> i64| {
            let jobs = self.status.jobs.iter();
            out.family(
                name,
                help,
                jobs.map(|job| ([("job_name", job.name.as_str())], ConstGauge::new(value(job)))),
            )
        };
        gauge("last_success_timestamp_seconds", "When a run last succeeded, or 0.", |job| {
            job.last_success_at.map_or(0, |time| time.timestamp())
        })?;
        gauge("next_due_timestamp_seconds", "When the job is next due, or 0.", |job| {
            job.next_due.map_or(0, |time| time.timestamp())
        })?;
        gauge("consecutive_failures", "Failed runs since the last success.", |job| {
            job.failures.into()
        })?;
        gauge("running", "Whether the job has a process.", |job| job.running.into())?;
        gauge("paused", "Whether the job is paused.", |job| job.paused.into())
    }
}

struct Encoder<'a>(DescriptorEncoder<'a>);

impl Encoder<'_> {
    fn metric(&mut self, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    fn family<'l, M: EncodeMetric + TypedMetric, const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        mut series: impl Iterator<Item = ([(&'l str, &'l str); LABELS], M)>,
    ) -> fmt::Result {
        let mut encoder = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        series.try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(&labels)?))
    }
}

/// Empty for the main pool, since any name could be that of another.
fn pool_label(name: &Option<String>) -> [(&str, &str); 1] {
    [("pool", name.as_deref().unwrap_or_default())]
}
