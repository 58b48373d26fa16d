//! Carrying out control requests for the whole cluster.

use std::cmp::Reverse;
use std::sync::{Arc, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::mail::Mail;
use super::{Cluster, PART};
use crate::cluster::{ClusterError, ClusterReader, ClusterSnapshot};
use crate::control::{JobReport, Refusal, Reloaded, RunEnd};
use crate::control::{Service, StatusReport, Triggered};
use crate::daemon::{Inbox, requests};
use crate::event::{ActiveRun, JobStatus, NodeState, RunPhase, SharedJob, SharedRun};
use crate::history::{
    EntryKind, History, HistoryEntry, HistoryQuery, LogQuery, LogReader, read_logs,
};
use crate::job::{Job, JobSet, RunId, Scope};
use crate::policy::runs_at_once;
use crate::policy::shared::{Answer, Order};
use crate::schedule::Time;

/// How often the database is asked for the end of a run, or for more of its output.
const POLL: Duration = Duration::from_millis(100);

pub struct ClusterRequests {
    pub local: Arc<dyn Service>,
    pub inbox: Inbox,
    pub cluster: Cluster,
    pub reader: ClusterReader,
}

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl ClusterRequests {
    fn jobs(&self) -> Result<Arc<JobSet>, Refusal> {
        self.inbox.ask(|policy, _| Arc::clone(policy.jobs())).ok_or(Refusal::ShuttingDown)
    }

    /// The job, if this node's file has it and gives it to the cluster.
    fn shared(&self, name: &str) -> Result<Option<Job>, Refusal> {
        let jobs = self.jobs()?;
        Ok(jobs.index_of(name).map(|job| jobs.job(job)).filter(is_shared))
    }

    /// Whether the job's past is in the cluster's database, as is that of one that has been removed.
    fn is_in_the_cluster(&self, name: &str) -> Result<bool, Refusal> {
        let jobs = self.jobs()?;
        match jobs.index_of(name) {
            Some(job) => Ok(is_shared(&jobs.job(job))),
            None => Ok(self.reader.knows(name)?),
        }
    }

    fn trouble(&self) -> Option<String> {
        self.cluster.trouble.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// `None` if the job is not the cluster's. It returns once the order is committed.
    fn order(&self, name: &str, order: Order) -> Result<Option<Answer>, Refusal> {
        let Some(job) = self.shared(name)? else { return Ok(None) };
        if let Some(reason) = self.trouble() {
            return Err(Refusal::Failed(reason));
        }
        if !job.settings().enabled && !matches!(order, Order::Cancel) {
            return Err(Refusal::Failed(format!("`{name}` has `enabled = false` in the job file")));
        }
        let (reply, answer) = mpsc::sync_channel(1);
        self.cluster.post(Mail::Order { job: name.to_owned(), order, reply });
        // A job that was never enabled has no row, and so no runs.
        let unanswered = match job.settings().enabled {
            true => Err(Refusal::ShuttingDown),
            false => Ok(Answer::Cancelled(Vec::new())),
        };
        answer.recv().unwrap_or(unanswered).map(Some)
    }
}

fn is_shared(job: &Job) -> bool {
    job.settings().scope == Scope::Cluster
}

impl Service for ClusterRequests {
    /// With the database away, it shows what this host knows.
    fn status(&self) -> Result<StatusReport, Refusal> {
        let mut report = self.local.status()?;
        let snapshot = match self.trouble() {
            None => self.reader.snapshot().map_err(|error| error.to_string()),
            Some(reason) => Err(reason),
        };
        match snapshot {
            Ok(snapshot) => widen(&mut report, snapshot, &self.jobs()?),
            Err(reason) => report.degraded.push(format!("{PART}: {reason}")),
        }
        Ok(report)
    }

    fn health_check(&self) -> Result<(), Refusal> {
        self.local.health_check()
    }

    fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEntry>, Refusal> {
        if let Some(job) = &query.job
            && !self.is_in_the_cluster(job)?
        {
            return self.local.history(query);
        }
        let mut entries = self.reader.entries(query)?;
        // One by one, since the local store also has the cluster's runs on this host.
        for job in self.jobs()?.iter().filter(|job| query.job.is_none() && !is_shared(job)) {
            let query = HistoryQuery { job: Some(job.name().to_owned()), ..query.clone() };
            let own = match self.local.history(&query) {
                Err(Refusal::NoState) => break,
                own => own?,
            };
            let node = Some(&self.cluster.config.node);
            entries.extend(own.into_iter().map(|it| HistoryEntry { node: node.cloned(), ..it }));
            let is_going = |kind: &_| matches!(kind, EntryKind::Waiting(_) | EntryKind::Running(_));
            entries.sort_by_key(|entry| Reverse((is_going(&entry.kind), entry.time)));
            entries.truncate(query.limit.min(HistoryQuery::MAX_LIMIT) as usize);
        }
        Ok(entries)
    }

    fn logs(&self, query: &LogQuery, reader: LogReader<'_>) -> Result<(), Refusal> {
        if !self.is_in_the_cluster(&query.job)? {
            return self.local.logs(query, reader);
        }
        let wait = || {
            std::thread::sleep(POLL);
            self.health_check().is_ok()
        };
        Ok(read_logs(&self.reader, query, wait, reader)?)
    }

    fn trigger(&self, job: &str) -> Result<Triggered, Refusal> {
        if self.inbox.ask(|policy, _| policy.state()) != Some(taskpool::RunState::Running) {
            return Err(Refusal::ShuttingDown);
        }
        match (self.order(job, Order::Trigger)?, job.to_owned()) {
            (Some(Answer::Triggered { run, due }), job) => Ok(Triggered { job, due, run }),
            (Some(Answer::Skipped(reason)), job) => Err(Refusal::Skipped { job, reason }),
            _ => self.local.trigger(job),
        }
    }

    fn wait(&self, run: &Triggered, patience: Duration) -> Result<Option<RunEnd>, Refusal> {
        if !run.run.is_from_the_cluster() {
            return self.local.wait(run, patience);
        }
        let deadline = Instant::now() + patience;
        loop {
            // The run goes on while the database is away, and so does the wait.
            match self.reader.end_of(&run.job, run.run).ok().flatten().map(|entry| entry.kind) {
                Some(EntryKind::Skipped { reason, .. }) => {
                    return Ok(Some(RunEnd::Skipped { reason }));
                }
                Some(EntryKind::Finished { attempt, end }) => {
                    return Ok(Some(RunEnd::Finished {
                        run: attempt.run,
                        attempt: attempt.number,
                        outcome: end.outcome,
                        exit_code: end.exit_code,
                        duration_ms: end.duration_ms as u64,
                        error: end.error,
                    }));
                }
                _ if Instant::now() >= deadline => return Ok(None),
                _ => std::thread::sleep(POLL),
            }
        }
    }

    fn cancel(&self, job: &str) -> Result<Vec<RunId>, Refusal> {
        match self.order(job, Order::Cancel) {
            Ok(Some(Answer::Cancelled(runs))) => Ok(runs),
            Ok(_) => self.local.cancel(job),
            // What goes on this host can be stopped without the database.
            Err(refusal) => {
                Some(self.local.cancel(job)?).filter(|it| !it.is_empty()).ok_or(refusal)
            }
        }
    }

    fn pause(&self, job: &str, duration: Option<Duration>) -> Result<Option<Time>, Refusal> {
        duration.map(requests::end_of_pause).transpose()?;
        match self.order(job, Order::Pause(duration))? {
            Some(Answer::Paused { until }) => Ok(until),
            _ => self.local.pause(job, duration),
        }
    }

    fn resume(&self, job: &str) -> Result<bool, Refusal> {
        match self.order(job, Order::Resume)? {
            Some(Answer::Resumed { was_paused }) => Ok(was_paused),
            _ => self.local.resume(job),
        }
    }

    fn dashboard(&self) -> Result<String, Refusal> {
        self.local.dashboard()
    }

    fn reload(&self) -> Result<Reloaded, Refusal> {
        self.local.reload()
    }

    fn stop(&self, now: bool) -> Result<(), Refusal> {
        self.local.stop(now)
    }
}

/// Puts the cluster's view of its jobs, pools and nodes in place of this host's.
fn widen(report: &mut StatusReport, mut snapshot: ClusterSnapshot, jobs: &Arc<JobSet>) {
    for entry in &mut report.jobs {
        let job = jobs.index_of(&entry.name).map(|job| jobs.job(job)).filter(is_shared);
        if let Some((job, state)) = job.zip(snapshot.jobs.remove(&entry.name)) {
            let status = job_status(&job, state);
            *entry = JobReport::new(&job, std::mem::take(&mut entry.schedule), status);
        }
    }
    for pool in &mut report.pools {
        if let Some(row) = snapshot.pools.iter().find(|row| Some(&row.name) == pool.name.as_ref()) {
            let seated = row.seated().count();
            pool.busy = pool.busy.max(seated as u32);
            pool.waiting += (row.places.len() - seated) as u32;
        }
    }
    // Namesakes are in the order of their starts, and a lost one is of no interest once replaced.
    report.nodes = snapshot.nodes.into_iter().rev().map(|peer| peer.status).collect();
    report
        .nodes
        .dedup_by(|older, newer| older.name == newer.name && older.state == NodeState::Lost);
    report.nodes.reverse();
}

fn job_status(job: &Job, state: SharedJob) -> JobStatus {
    let at_once = runs_at_once(job.settings().overlap);
    let active = (state.runs.iter().enumerate())
        .filter(|(position, run)| *position < at_once || run.holder.is_some());
    let runs: Vec<ActiveRun> = active.map(|(_, run)| active_run(run)).collect();
    JobStatus {
        index: job.index(),
        next_due: state.next_due.filter(|_| job.settings().enabled),
        queued: (state.runs.len() - runs.len()) as u32,
        runs,
        memory: Some(Arc::new(state.memory)),
    }
}

fn active_run(run: &SharedRun) -> ActiveRun {
    let holder = run.holder.as_ref();
    ActiveRun {
        run: run.run,
        due: run.due,
        attempt: run.attempt,
        phase: match holder {
            Some(holder) if holder.is_away => RunPhase::Lost,
            Some(holder) if holder.is_cancelled => RunPhase::Stopping,
            Some(_) => RunPhase::Running,
            None if run.attempt > 1 => RunPhase::Retrying,
            None => RunPhase::Waiting,
        },
        started: holder.map(|holder| holder.since),
        worker: holder.and_then(|holder| holder.worker),
        node: holder.map(|holder| holder.name.clone()),
    }
}
