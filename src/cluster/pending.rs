//! What waits on the node's thread for a transaction to take it to the database.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::alerts::ClusterAlerts;
use crate::event::AlertChange;
use crate::history::{NewOutput, OnSaved, OutputQueue};
use crate::job::{Attempt, RunId};
use crate::policy::{Action, AttemptEnd, Command, NodeId, Reply};
use crate::scheduler::{ClusterOutput, Responder};

/// A transaction takes no further output once it has this much, so that claims do not wait behind it.
const OUTPUT_PER_TRANSACTION: usize = 1 << 20;
/// A node that starts offers a state for each of its jobs, and one transaction for all would time out.
const STATES_PER_TRANSACTION: usize = 500;

/// What other threads send to the node.
pub enum NodeMessage {
    Scheduler(ClusterOutput),
    /// The error says why the database was not told.
    Act(String, Action, Responder<Result<Reply, String>>),
    /// The scheduler's state or file has changed.
    Wake,
    Alert(AlertChange),
    /// Call this once the database has all that the node was told of the run.
    AfterCommit(RunId, OnSaved),
    /// End after one more transaction, without leaving: the next daemon goes on with the runs.
    Detach,
}

/// An attempt that this node has been granted, and whose end it has yet to hear of.
pub struct HeldAttempt {
    pub attempt: Attempt,
    /// The command that told of its start, to repeat if the node is taken for lost.
    pub running: Option<Command>,
}

/// Commands for jobs, by name, and what goes with them.
#[derive(Default)]
pub struct CommandBatch {
    pub commands: Vec<(String, Command)>,
    /// For the actions among the commands, in their order.
    pub responders: Vec<Responder<Result<Reply, String>>>,
    pub output: Vec<NewOutput>,
    /// Nodes whose runs the commands record as lost.
    pub gone: Vec<NodeId>,
}

pub struct PendingWork {
    pub held: FxHashMap<RunId, HeldAttempt>,
    /// What the next transaction takes. It is kept until a commit is known to have taken place.
    pub batch: CommandBatch,
    pub alerts: ClusterAlerts,
    later: CommandBatch,
    /// The ends of an earlier daemon's attempts, which it may have reported itself.
    pub unverified: Vec<(String, Box<AttemptEnd>)>,
    after_commit: Vec<(RunId, OnSaved)>,
    pub is_detaching: bool,
    output: Arc<OutputQueue>,
}

impl PendingWork {
    pub fn new(output: Arc<OutputQueue>, alerts: ClusterAlerts) -> Self {
        let (held, batch, later, unverified, after_commit, is_detaching) = Default::default();
        Self { held, batch, alerts, later, unverified, after_commit, is_detaching, output }
    }

    /// Returns whether the node should look up now, rather than when it next polls.
    pub fn accept(&mut self, message: NodeMessage) -> bool {
        match message {
            NodeMessage::Scheduler(ClusterOutput::Command(job, Command::Ended(end)))
                if !self.held.contains_key(&end.attempt.run) =>
            {
                self.unverified.push((job.name().to_owned(), end));
            }
            NodeMessage::AfterCommit(run, action) => {
                self.after_commit.push((run, action));
                self.confirm_saved();
                return false;
            }
            NodeMessage::Detach => self.is_detaching = true,
            NodeMessage::Scheduler(ClusterOutput::Command(job, command)) => {
                return self.push(job.name(), command);
            }
            NodeMessage::Act(job, action, responder) => {
                self.push(&job, Command::Act(action));
                self.later.responders.push(responder);
            }
            NodeMessage::Alert(change) => self.alerts.push(change),
            NodeMessage::Scheduler(ClusterOutput::WorkerFreed) | NodeMessage::Wake => {}
        }
        true
    }

    /// Returns whether the command is urgent.
    pub fn push(&mut self, job: &str, command: Command) -> bool {
        match &command {
            Command::Running(attempt, _) => {
                let held = HeldAttempt { attempt: attempt.clone(), running: Some(command.clone()) };
                self.held.insert(attempt.run, held);
            }
            // Host jobs go on while the database is away, and only the latest success counts.
            Command::Leader(leader, update) if update.repair.is_none() => {
                let is_earlier = |it: &Command| matches!(it, Command::Leader(other, it) if other == leader && it.repair.is_none());
                self.later.commands.retain(|(follower, it)| follower != job || !is_earlier(it));
            }
            _ => _ = ended_run(&command).map(|run| self.held.remove(&run)),
        }
        is_urgent(self.later.commands.push_mut((job.to_owned(), command)))
    }

    /// Calls the actions of those runs of which nothing is left to commit.
    pub fn confirm_saved(&mut self) {
        for (run, action) in std::mem::take(&mut self.after_commit) {
            let is_unsaved = self.commands().any(|(_, it)| ended_run(it) == Some(run))
                || self.unverified.iter().any(|(_, end)| end.attempt.run == run)
                || self.batch.output.iter().any(|output| output.run == run)
                || self.output.has_output_of(run);
            if is_unsaved { self.after_commit.push((run, action)) } else { action() }
        }
    }

    /// Whether the database is yet to hear the last of this run from this node.
    pub fn knows(&self, run: RunId) -> bool {
        self.held.contains_key(&run) || self.commands().any(|(_, it)| ended_run(it) == Some(run))
    }

    /// Whether there are states that the next transaction will not get to.
    pub fn has_states_to_offer(&self) -> bool {
        self.later.commands.iter().any(|(_, command)| matches!(command, Command::Inherit(_)))
    }

    pub fn is_urgent(&self) -> bool {
        !self.batch.gone.is_empty() || self.alerts.is_urgent() || self.commands().any(is_urgent)
    }

    pub fn is_empty(&self) -> bool {
        self.unverified.is_empty()
            && !self.is_urgent()
            && self.output.deadline().is_none()
            && self.batch.output.is_empty()
    }

    /// Fills the batch. Returns `false` if commands had to stay behind, as a run's end does with its output.
    pub fn fill_batch(&mut self) -> bool {
        let batch = &mut self.batch;
        let budget =
            OUTPUT_PER_TRANSACTION.saturating_sub(batch.output.iter().map(NewOutput::size).sum());
        batch.output.extend(self.output.take(budget, |run| !self.held.contains_key(&run)));
        let mut commands = batch.commands.len();
        let can_go = |(_, command): &mut (String, Command)| {
            commands += 1;
            (commands <= STATES_PER_TRANSACTION || !matches!(command, Command::Inherit(_)))
                && ended_run(command).is_none_or(|run| !self.output.has_output_of(run))
        };
        batch.commands.extend(self.later.commands.extract_if(.., can_go));
        batch.responders.append(&mut self.later.responders);
        self.later.commands.is_empty()
    }

    /// Nobody should wait for a database that is away, or be surprised when it comes back.
    pub fn refuse_actions(&mut self, reason: &str) {
        for (batch, fate) in
            [(&mut self.batch, "may or may not have been"), (&mut self.later, "was not")]
        {
            batch.commands.retain(|(_, command)| !matches!(command, Command::Act(_)));
            for responder in batch.responders.drain(..) {
                _ = responder.send(Err(format!("the request {fate} carried out: {reason}")));
            }
        }
    }

    fn commands(&self) -> impl Iterator<Item = &(String, Command)> {
        self.batch.commands.iter().chain(&self.later.commands)
    }
}

/// A start gets no transaction of its own: a short run then reports its start and its end in one.
fn is_urgent((_, command): &(String, Command)) -> bool {
    !matches!(command, Command::Running(..))
}

fn ended_run(command: &Command) -> Option<RunId> {
    match command {
        Command::Ended(end) => Some(end.attempt.run),
        Command::Declined(attempt) => Some(attempt.run),
        _ => None,
    }
}
