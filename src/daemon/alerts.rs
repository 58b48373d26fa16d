//! What the alert sink needs of the databases: a table to keep alerts in, and the history.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::cluster::{ClusterConfig, ClusterReader};
use crate::event::{AlertChange, RunFacts};
use crate::history::{EntryFilter, History, HistoryQuery, LogItem, LogQuery, read_logs};
use crate::job::{Job, JobSet, Scope};
use crate::process::Launcher;
use crate::sinks::Reporter;
use crate::sinks::alerts::{AlertSink, AlertStore, HookRunner, PastRuns};
use crate::store::Store;

/// As much as an alert carries of a run whose end was seen.
const TAIL_BYTES: usize = 64 * 1024;

/// Makes the sink, which goes on with the alerts that `store` has from earlier daemons.
pub fn start(
    jobs: &Arc<JobSet>,
    store: Option<&Store>,
    cluster: Option<&ClusterConfig>,
    hooks: Arc<dyn HookRunner>,
    report: Reporter,
) -> AlertSink {
    let table = store.map(|store| Arc::new(store.clone()) as Arc<dyn AlertStore>);
    let past = StoredRuns { store: store.cloned(), cluster: cluster.map(ClusterReader::new) };
    let sink = AlertSink::new(Arc::clone(jobs), table.clone(), hooks, Arc::new(past), report);
    // The store reports a database that cannot be read, and its rows wait for the next start.
    if let Some((Ok(undelivered), table)) = store.map(Store::undelivered_alerts).zip(table) {
        sink.resume(undelivered, &table);
    }
    sink
}

impl AlertStore for Store {
    fn change(&self, change: AlertChange) {
        self.record([], [change]);
    }

    fn is_shared(&self) -> bool {
        false
    }
}

struct StoredRuns {
    store: Option<Store>,
    cluster: Option<ClusterReader>,
}

impl StoredRuns {
    /// The cluster's database, if the run is in it.
    fn cluster_of(&self, job: &Job, run: &RunFacts) -> Option<&ClusterReader> {
        let is_shared = job.settings().scope == Scope::Cluster && run.id.is_from_the_cluster();
        self.cluster.as_ref().filter(|_| is_shared)
    }
}

impl PastRuns for StoredRuns {
    fn output(&self, job: &Job, run: &RunFacts) -> Option<Arc<[u8]>> {
        let output = match self.cluster_of(job, run) {
            Some(cluster) => stored_output(cluster, job, run),
            None => stored_output(&self.store.as_ref()?.reader().ok()?, job, run),
        };
        // The history hides only `secrets`.
        let output = Launcher::new().credential_mask(&job.settings().launch).apply(&output?);
        Some(output[output.len().saturating_sub(TAIL_BYTES)..].into())
    }

    fn may_be_overtaken(&self, job: &Job, run: &RunFacts) -> bool {
        let Some(cluster) = self.cluster_of(job, run) else { return false };
        let job = Some(job.name().to_owned());
        let query = HistoryQuery { job, since: None, only: EntryFilter::All, limit: 32 };
        cluster.entries(&query).map_or(true, |entries| {
            let attempts = entries.iter().filter_map(|entry| entry.kind.attempt());
            let mut started = attempts.filter(|attempt| attempt.started.is_some());
            started.any(|attempt| (attempt.run, attempt.number) > (run.id, run.attempt))
        })
    }
}

/// What follows the last gap in the attempt's output.
fn stored_output(history: &impl History, job: &Job, run: &RunFacts) -> Option<Vec<u8>> {
    let query = LogQuery { job: job.name().to_owned(), run: Some(run.id), follow: false };
    let mut output = Vec::new();
    let mut keep = |items: Vec<LogItem>| {
        for item in items {
            match item {
                LogItem::Output(chunk) if chunk.attempt == run.attempt => {
                    output.extend_from_slice(chunk.text.as_bytes());
                }
                LogItem::Omitted { attempt, .. } if attempt == run.attempt => output.clear(),
                _ => {}
            }
        }
        ControlFlow::Continue(())
    };
    read_logs(history, &query, || false, &mut keep).ok()?;
    Some(output)
}
