//! Carrying out control requests: each goes to the scheduler, the store or the cluster.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskpool::RunState;

use super::endings::Endings;
use super::reload::Reloader;
use super::restart::Restarter;
use super::state;
use crate::cluster::Cluster;
use crate::control::{Refusal, Reloaded, Restarted, RunEnd, Service, StatusReport, Triggered};
use crate::history::{
    EntryKind, History, HistoryEntry, HistoryQuery, LogQuery, LogReader, read_logs,
};
use crate::job::{JobSet, RunId, Scope};
use crate::policy::{Action, Reply};
use crate::scheduler::{Inbox, Input, Message, Responder, Successor};
use crate::sinks::alerts::AlertSink;
use crate::store::{SaveWatch, Store, StoreError};

/// How often a cluster's database is asked for the end of a run, or for more of its output.
const POLL: Duration = Duration::from_millis(100);

/// How long a restart waits for alerts that are under way, while scheduling goes on.
const ALERTS_TIMEOUT: Duration = Duration::from_secs(5);

pub struct DaemonService {
    pub inbox: Inbox,
    pub reloader: Arc<Reloader>,
    pub restarter: Arc<Restarter>,
    pub store: Option<Store>,
    pub cluster: Option<Cluster>,
    pub endings: Arc<Endings>,
    pub alerts: AlertSink,
    /// The link that signs in to the dashboard, if there is one.
    pub link: Option<String>,
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl DaemonService {
    fn ask<T>(&self, message: impl FnOnce(Responder<T>) -> Message) -> Result<T, Refusal> {
        self.inbox.ask(message).ok_or(Refusal::ShuttingDown)
    }

    fn store(&self) -> Result<&Store, Refusal> {
        self.store.as_ref().ok_or(Refusal::NoState)
    }

    /// The cluster, if the job is its, or was before it left the file.
    fn cluster_of(&self, name: &str, jobs: &JobSet) -> Result<Option<&Cluster>, Refusal> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let is_shared = match jobs.index_of(name) {
            Some(job) => jobs.settings(job).scope == Scope::Cluster,
            None => cluster.reader.knows(name)?,
        };
        Ok(is_shared.then_some(cluster))
    }
}

impl Service for DaemonService {
    fn status(&self) -> Result<StatusReport, Refusal> {
        let status = self.ask(Message::Status)?;
        let mut report = match &self.cluster {
            Some(cluster) => cluster.report(status),
            None => status.into(),
        };
        let error = self.store.as_ref().and_then(Store::write_error);
        report.degraded.extend(error.map(|reason| format!("{}: {reason}", state::PART)));
        report.degraded.extend(self.reloader.bad_files.messages());
        report.degraded.extend(self.alerts.failures());
        // If the cluster has answered, it has counted its own.
        report.undelivered_alerts += self.alerts.undelivered(report.nodes.is_empty());
        Ok(report)
    }

    fn jobs(&self) -> Result<Arc<JobSet>, Refusal> {
        self.ask(Message::Jobs)
    }

    fn past_run(&self, run: RunId) -> Result<HistoryEntry, Refusal> {
        let find = |history: &dyn History| {
            let job = history.job_of(run)?.ok_or(Refusal::NoSuchRun(run))?;
            history.end_of(&job, run)?.ok_or(Refusal::NotOver(run))
        };
        match self.cluster.as_ref().filter(|_| run.is_from_the_cluster()) {
            Some(cluster) => find(&*cluster.reader),
            None => find(&self.store()?.reader()?),
        }
    }

    fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal> {
        let Some(cluster) = &self.cluster else {
            return Ok(self.store()?.reader()?.entries(query)?);
        };
        let jobs = self.jobs()?;
        if let Some(job) = &query.job {
            return Ok(match self.cluster_of(job, &jobs)? {
                Some(cluster) => cluster.reader.entries(query)?,
                None => self.store()?.reader()?.entries(query)?,
            });
        }
        let mut entries = cluster.reader.entries(query)?;
        let Some(store) = self.store.as_ref().map(Store::reader).transpose()? else {
            return Ok(entries);
        };
        // One by one, since the local store also has the cluster's runs on this host.
        for job in jobs.iter().filter(|job| job.settings().scope == Scope::Host) {
            let own = store
                .entries(&HistoryQuery { job: Some(job.name().to_owned()), ..query.clone() })?;
            let node = || Some(cluster.node_name.clone());
            entries.extend(own.into_iter().map(|entry| HistoryEntry { node: node(), ..entry }));
            let is_going = |kind: &_| matches!(kind, EntryKind::Waiting(_) | EntryKind::Running(_));
            entries.sort_by_key(|entry| Reverse((is_going(&entry.kind), entry.time)));
            entries.truncate(query.limit.min(HistoryQuery::MAX_LIMIT) as usize);
        }
        Ok(entries)
    }

    fn logs(&self, query: &LogQuery, reader: LogReader<'_>) -> Result<(), Refusal> {
        if self.cluster.is_some()
            && let Some(cluster) = self.cluster_of(&query.job, &*self.jobs()?)?
        {
            let wait = || {
                std::thread::sleep(POLL);
                self.health_check().is_ok()
            };
            return Ok(read_logs(&*cluster.reader, query, wait, reader)?);
        }
        let store = self.store()?;
        // Before the first read, so that no save falls between reading and watching.
        let mut watch = query.follow.then(|| store.watch());
        let wait = || watch.as_mut().is_some_and(SaveWatch::wait);
        Ok(read_logs(&store.reader()?, query, wait, reader)?)
    }

    fn act(&self, job: &str, action: Action) -> Result<Reply, Refusal> {
        let (jobs, is_cancel) = (self.jobs()?, matches!(action, Action::Cancel));
        let unknown = || Refusal::not_in(&jobs, job);
        let act_here =
            |action| self.ask(|responder| Message::Act(job.to_owned(), action, responder));
        if !is_cancel && jobs.index_of(job).is_none() {
            return Err(unknown());
        }
        let cluster = self.cluster_of(job, &jobs).transpose();
        match cluster.map(|cluster| cluster?.act(job, action.clone())) {
            // What goes on this host can be stopped without the database.
            Some(Err(refusal)) if is_cancel => act_here(action)?
                .filter(|reply| *reply != Reply::Cancelled(Vec::new()))
                .ok_or(refusal),
            Some(reply) => reply,
            None => {
                let is_lasting = !matches!(
                    action,
                    Action::Trigger(_) | Action::ShowBackfill(_) | Action::Watermark(None)
                );
                let reply = act_here(action)?.ok_or_else(unknown)?;
                // What a person was told is done must not be undone by a crash a moment later.
                let synced = self.store.iter().filter(|_| is_lasting).try_for_each(Store::sync);
                synced.map_err(|error| {
                    Refusal::Failed(format!(
                        "that holds in the running daemon, but could not be saved, so a restart may undo it ({error})"
                    ))
                })?;
                Ok(reply)
            }
        }
    }

    fn wait(&self, run: &Triggered, timeout: Duration) -> Result<Option<RunEnd>, Refusal> {
        let Some(cluster) = self.cluster.as_ref().filter(|_| run.run.is_from_the_cluster()) else {
            return self.endings.wait(run.run, timeout);
        };
        let deadline = Instant::now() + timeout;
        loop {
            // The run goes on while the database is away, and so does the wait.
            let end = cluster.reader.end_of(&run.job, run.run).ok().flatten().and_then(RunEnd::of);
            if end.is_some() || Instant::now() >= deadline {
                return Ok(end);
            }
            std::thread::sleep(POLL);
        }
    }

    fn dashboard(&self) -> Result<String, Refusal> {
        self.link.clone().ok_or(Refusal::NoDashboard)
    }

    fn reload(&self) -> Result<Reloaded, Refusal> {
        let result = self.reloader.reload();
        self.store.iter().for_each(Store::flush);
        result
    }

    fn restart(&self) -> Result<(), Refusal> {
        if let Some(error) = self.store()?.write_error() {
            let reason = format!("the state cannot be saved, so the old daemon goes on: {error}");
            return Err(Refusal::Failed(reason));
        }
        // Before the check, since the job file may change during the wait.
        self.alerts.await_tries(ALERTS_TIMEOUT);
        self.restarter.begin(|| {
            let state = self.ask(|it| Message::Detach(Successor::SameProcess, it))?;
            if state == RunState::Running { Ok(()) } else { Err(Refusal::ShuttingDown) }
        })
    }

    fn restart_outcome(&self) -> Result<Option<Restarted>, Refusal> {
        // The scheduler answers once it has made its first decision.
        self.restarter.outcome()?.map(|it| self.health_check().map(|()| it)).transpose()
    }

    fn stop(&self, now: bool) -> Result<(), Refusal> {
        self.inbox.input(if now { Input::Stop } else { Input::Shutdown });
        // No answer means that it has ended already, which is what was asked for.
        self.health_check().or(Ok(()))
    }
}
