//! The decisions about cluster jobs: locked rows go in, and come out changed.
//!
//! A node takes a [`Turn`] inside one transaction. It applies what it has to report, admits the
//! instants that are due, and takes as many waiting attempts as it has workers for. The rules
//! are the very functions that decide on a single host.

mod calendar;
mod orders;
mod runs;
mod seating;

use std::sync::Arc;

use chrono::TimeDelta;
pub use orders::{Answer, Order};
use rustc_hash::FxHashMap;

use super::chain;
use super::member::{Grant, Report, Vacancies};
use crate::event::{EventKind, JobRow, NodeId, Owner, PoolRow};
use crate::history::{EntryKind, HistoryEntry};
use crate::job::{Job, JobIndex, JobSet, RunId, Scope};
use crate::schedule::{Time, stable_hash};

/// A node's job file, with what follows from it.
pub struct Plan {
    pub jobs: Arc<JobSet>,
    /// Equal on hosts whose files would make the same decisions and run the same commands.
    pub digest: u64,
    followers: FxHashMap<JobIndex, Vec<JobIndex>>,
}

impl Plan {
    pub fn new(jobs: Arc<JobSet>) -> Self {
        let digest = jobs.iter().fold(0_u64, |digest, job| {
            let (command, rules) =
                (format!("{:?}", job.command()), job.rules_digest().to_le_bytes());
            stable_hash(&[&digest.to_le_bytes(), job.name().as_bytes(), command.as_bytes(), &rules])
        });
        Self { followers: chain::followers(&jobs), digest, jobs }
    }

    /// The enabled cluster jobs, in the order of their names.
    pub fn cluster_jobs(&self) -> impl Iterator<Item = Job> {
        self.jobs.by_name().iter().map(|&job| self.jobs.job(job)).filter(is_for_the_cluster)
    }

    /// The enabled cluster job of this name.
    pub fn job(&self, name: &str) -> Option<Job> {
        Some(self.jobs.job(self.jobs.index_of(name)?)).filter(is_for_the_cluster)
    }

    /// The cluster jobs that host jobs run after.
    pub fn leaders_of_host_jobs(&self) -> impl Iterator<Item = &str> {
        let scope = |job| self.jobs.settings(job).scope;
        (self.followers.iter())
            .filter(move |&(&leader, _)| scope(leader) == Scope::Cluster)
            .filter(move |(_, followers)| followers.iter().any(|&it| scope(it) == Scope::Host))
            .map(|(&leader, _)| self.jobs.name(leader))
    }

    /// The cluster jobs that run after `leader`.
    pub fn followers(&self, leader: &str) -> impl Iterator<Item = Job> {
        let followers = self.jobs.index_of(leader).and_then(|job| self.followers.get(&job));
        followers.into_iter().flatten().map(|&job| self.jobs.job(job)).filter(is_for_the_cluster)
    }

    /// The named pools that a turn over these rows needs, sorted.
    pub fn pools_for(&self, rows: &[JobRow]) -> Vec<String> {
        let in_file = rows.iter().filter_map(|row| Some(self.job(&row.name)?.pool()?.to_owned()));
        let in_use = rows.iter().flat_map(|row| &row.state.runs).filter_map(|it| it.pool.clone());
        let mut pools: Vec<String> = in_file.chain(in_use).collect();
        pools.sort_unstable();
        pools.dedup();
        pools
    }
}

fn is_for_the_cluster(job: &Job) -> bool {
    job.settings().enabled && job.settings().scope == Scope::Cluster
}

/// A change that a node wants to make to one job.
#[derive(Clone, Debug)]
pub enum Request {
    /// With when, and on which worker, the attempt started, if it did.
    Report(Report, Option<(Time, Option<u32>)>),
    /// Nobody knows what has become of a run that `node` has taken.
    Lose {
        job: String,
        run: RunId,
        node: NodeId,
    },
    Order {
        job: String,
        order: Order,
    },
}

impl Request {
    pub fn job(&self) -> Option<&str> {
        match self {
            Self::Report(Report::Vacancy, _) => None,
            Self::Report(Report::Upstream { follower, .. }, _) => Some(follower.name()),
            Self::Report(
                Report::Going { attempt, .. }
                | Report::Ended { attempt, .. }
                | Report::Declined(attempt),
                _,
            ) => Some(attempt.job.name()),
            Self::Lose { job, .. } | Self::Order { job, .. } => Some(job),
        }
    }
}

/// One node's view, at the time of one transaction.
pub struct Turn<'a> {
    pub plan: &'a Plan,
    pub cluster: &'a str,
    pub node: NodeId,
    pub node_name: &'a str,
    /// By the database's clock.
    pub now: Time,
    /// How far the node's clock is ahead of that.
    pub clock_offset: TimeDelta,
    /// Since when the node has had the database without a break.
    pub connected_since: Time,
    /// The jobs that hold this node's workers.
    pub busy_with: &'a dyn Fn() -> Vec<Job>,
}

/// What the node is to do, if the transaction commits.
#[derive(Debug, Default)]
pub struct Decisions {
    pub events: Vec<EventKind>,
    pub grants: Vec<Grant>,
    /// To the turn's order. It takes one at most, since each may need the job's one new id.
    pub answer: Option<Answer>,
}

impl Turn<'_> {
    /// `rows` are sorted by name, and hold the jobs of `requests` and their followers.
    pub fn take(
        &self,
        rows: &mut [JobRow],
        pools: &mut [PoolRow],
        requests: &[Request],
        vacancies: &mut Vacancies,
    ) -> Decisions {
        let mut decisions = Decisions::default();
        for request in requests {
            self.apply(request, rows, &mut decisions);
        }
        // A node that is draining makes nothing due, in case it is the last.
        for row in rows.iter_mut().filter(|_| vacancies.is_open()) {
            self.visit(row, &mut decisions).advance();
        }
        self.seat(rows, pools, vacancies, &mut decisions);
        for row in rows {
            self.visit(row, &mut decisions).set_wake(pools);
        }
        decisions
    }

    fn apply(&self, request: &Request, rows: &mut [JobRow], decisions: &mut Decisions) {
        let Some(row) = request.job().and_then(|job| row_of(rows, job)) else { return };
        let mut visit = self.visit(row, decisions);
        match request {
            Request::Report(report, start) => visit.hear(report, *start),
            &Request::Lose { run, node, .. } => visit.lose(run, node),
            &Request::Order { order, .. } => visit.obey(order),
        }
        let Some((leader, due)) = visit.success.map(|due| (row.name.clone(), due)) else { return };
        for follower in self.plan.followers(&leader) {
            if let Some(row) = row_of(rows, follower.name()) {
                chain::add_success(&mut row.state.memory, leader.clone(), due);
            }
        }
    }

    fn visit<'a>(&'a self, row: &'a mut JobRow, decisions: &'a mut Decisions) -> Visit<'a> {
        let job = self.plan.jobs.index_of(&row.name).map(|job| self.plan.jobs.job(job));
        Visit { turn: self, job, row, decisions, success: None }
    }
}

fn row_of<'a>(rows: &'a mut [JobRow], job: &str) -> Option<&'a mut JobRow> {
    let at = rows.binary_search_by(|row| row.name.as_str().cmp(job)).ok()?;
    rows.get_mut(at)
}

/// A turn's dealings with one job.
struct Visit<'a> {
    turn: &'a Turn<'a>,
    /// As this node's file has it. Without it there are no events, only history.
    job: Option<Job>,
    row: &'a mut JobRow,
    decisions: &'a mut Decisions,
    /// The due instant of a run that has just succeeded.
    success: Option<Time>,
}

impl Visit<'_> {
    /// The job, if this node may schedule it.
    fn own_job(&self) -> Option<Job> {
        self.turn.plan.job(&self.row.name).filter(|_| self.row.owner == Owner::ThisNode)
    }

    fn emit(&mut self, event: impl FnOnce(Job) -> EventKind) {
        self.decisions.events.extend(self.job.clone().map(event));
    }

    fn write_down(&mut self, due: Time, kind: EntryKind) -> &mut HistoryEntry {
        let entry = HistoryEntry::new(&self.row.name, self.turn.now, due, kind);
        let node = Some(self.turn.node_name.to_owned());
        self.row.entries.push_mut(HistoryEntry { node, ..entry })
    }
}
