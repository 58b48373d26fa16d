//! The daemon's handle on its cluster: joining it, sending to the node, and reading what all nodes share.

use std::sync::{Arc, Mutex, PoisonError, mpsc};

use super::alerts::ClusterAlerts;
use super::file::ClusterFile;
use super::identity;
use super::node::{Node, OutageReason, PART};
use super::pending::{NodeMessage, PendingWork};
use super::placement::Placement;
use super::postgres::{ClusterConfig, ClusterError, ClusterReader, ClusterSnapshot, Database};
use crate::control::{NodeState, Refusal, StatusReport, WaitingFor};
use crate::event::{AlertChange, Event, EventKind};
use crate::history::{OnSaved, OutputQueue, Recorder};
use crate::job::{Attempt, JobSet, RunId, Scope};
use crate::policy::{Action, Reply};
use crate::scheduler::{ClusterOutput, Inbox, Status};
use crate::sinks::alerts::{AlertSink, AlertStore};

/// Sending never blocks, and the queue is still bounded: an attempt sends a few messages, and the
/// node grants no more until it has dealt with them.
#[derive(Clone)]
pub struct Cluster {
    pub node_name: String,
    pub reader: Arc<ClusterReader>,
    messages: mpsc::Sender<NodeMessage>,
    output: Arc<OutputQueue>,
    outage_reason: OutageReason,
    join_error: Arc<Mutex<Option<ClusterError>>>,
}

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Cluster {
    /// Fails only for what will not pass by itself; otherwise the node keeps trying. It takes its
    /// first work once the scheduler answers its first question.
    pub fn join(
        mut config: ClusterConfig,
        jobs: &Arc<JobSet>,
        inbox: &Inbox,
        alerts: &AlertSink,
    ) -> Result<Self, ClusterError> {
        let file = ClusterFile::new(Arc::clone(jobs), None, chrono::Utc::now());
        let report = inbox.reporter();
        config.url.on_plain_text(move |message| report(EventKind::Note { message }));
        let mut database = Database::new(config.clone(), file.digest, identity::own())?;
        let first_error = match database.join() {
            Err(error) if error.is_permanent() => return Err(error),
            joined => joined.err(),
        };
        let (sender, messages) = mpsc::channel();
        let cluster = Self {
            node_name: config.node.clone(),
            reader: Arc::new(ClusterReader::new(&config)),
            messages: sender,
            // The node finds output when it next polls. It takes no new runs while it is behind.
            output: OutputQueue::new(usize::MAX, || ()),
            outage_reason: OutageReason::default(),
            join_error: Arc::default(),
        };
        let (output, outage_reason) =
            (Arc::clone(&cluster.output), Arc::clone(&cluster.outage_reason));
        let alerts = ClusterAlerts::new(alerts.clone(), Arc::new(cluster.clone()));
        let pending = PendingWork::new(output, alerts);
        let mut node =
            Node::new((config, database, file), inbox.clone(), messages, pending, outage_reason);
        if let Some(error) = first_error {
            node.report_outage(&error);
        }
        let join_error = Arc::clone(&cluster.join_error);
        let run = move || {
            // The error is in place before the node is dropped, which lets the daemon end.
            let error = node.run().err();
            *join_error.lock().unwrap_or_else(PoisonError::into_inner) = error;
        };
        std::thread::Builder::new()
            .name("cluster".into())
            .spawn(run)
            .map_err(ClusterError::Thread)?;
        Ok(cluster)
    }

    /// Why the node has ended the daemon, if it was refused after the start.
    pub fn take_join_error(&self) -> Option<ClusterError> {
        self.join_error.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn tell(&self, output: ClusterOutput) {
        self.send(NodeMessage::Scheduler(output));
    }

    /// Calls `action` once the database has all that the node has been told of the run.
    pub fn after_commit(&self, run: RunId, action: OnSaved) {
        self.send(NodeMessage::AfterCommit(run, action));
    }

    /// Ends the node's thread, and leaves its runs to the next daemon on this host.
    pub fn detach(&self) {
        self.send(NodeMessage::Detach);
    }

    pub fn see(&self, event: &Event) {
        if matches!(event.kind, EventKind::State { .. } | EventKind::Reloaded { .. }) {
            self.send(NodeMessage::Wake);
        }
    }

    /// A place for the attempt's output, if it is the cluster's.
    pub fn recorder(&self, attempt: &Attempt) -> Option<Recorder> {
        attempt.is_from_the_cluster().then(|| self.output.recorder(attempt))?
    }

    /// Returns once the action is committed.
    pub fn act(&self, job: &str, action: Action) -> Result<Reply, Refusal> {
        self.check_outage().map_err(Refusal::Failed)?;
        let (responder, reply) = mpsc::sync_channel(1);
        self.send(NodeMessage::Act(job.to_owned(), action, responder));
        reply.recv().or(Err(Refusal::ShuttingDown))?.map_err(Refusal::Failed)
    }

    /// Reports the cluster's view of its jobs, pools and nodes in place of this host's. With the
    /// database away, it is what this host knows.
    pub fn report(&self, mut status: Status) -> StatusReport {
        let snapshot =
            self.check_outage().and_then(|()| self.reader.snapshot().map_err(|it| it.to_string()));
        let ClusterSnapshot { mut jobs, pools, nodes, undelivered_alerts } = match snapshot {
            Ok(snapshot) => snapshot,
            Err(reason) => {
                return StatusReport {
                    degraded: vec![format!("{PART}: {reason}")],
                    ..status.into()
                };
            }
        };
        for job in &mut status.jobs {
            let settings = status.set.settings(job.index);
            if let Some(state) =
                jobs.remove(status.set.name(job.index)).filter(|_| settings.scope == Scope::Cluster)
            {
                job.next_due = state.next.map(|next| next.due).filter(|_| settings.enabled);
                job.state = Some(Arc::new(state));
            }
        }
        for pool in &mut status.pools {
            if let Some(row) = pools.iter().find(|row| Some(&row.name) == pool.name.as_ref()) {
                let holders = row.holders().count();
                pool.busy = pool.busy.max(holders as u32);
                pool.waiting += (row.places.len() - holders) as u32;
            }
        }
        // Nodes of one name are in the order of their starts, and a lost one is of no interest once replaced.
        let mut nodes = Vec::from_iter(nodes.into_iter().rev().map(|peer| peer.status));
        nodes.dedup_by(|older, newer| older.name == newer.name && older.state == NodeState::Lost);
        nodes.reverse();
        let mut placement = Placement::new(&self.node_name, &[]);
        placement.set_nodes(nodes.iter());
        let set = Arc::clone(&status.set);
        let mut report = StatusReport { nodes, undelivered_alerts, ..status.into() };
        for waiting in report.jobs.iter_mut().filter(|job| !job.runs.is_empty() && !job.running) {
            let job = set.index_of(&waiting.name).map(|job| set.job(job));
            if let Some(job) = job
                .filter(|job| job.settings().scope == Scope::Cluster && !placement.has_a_node(job))
            {
                waiting.waiting_for =
                    Some(WaitingFor::Node { nodes: job.settings().nodes.clone() });
            }
        }
        report
    }

    fn check_outage(&self) -> Result<(), String> {
        self.outage_reason
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .map_or(Ok(()), Err)
    }

    fn send(&self, message: NodeMessage) {
        // This fails only once the node has left.
        _ = self.messages.send(message);
    }
}

impl AlertStore for Cluster {
    fn change(&self, change: AlertChange) {
        self.send(NodeMessage::Alert(change));
    }

    fn is_shared(&self) -> bool {
        true
    }
}
