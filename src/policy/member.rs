//! This host's part in a cluster: it lends its workers, one attempt at a time.
//!
//! All else about a cluster job is decided in [`super::shared`], by whichever node has its row.

use std::sync::Arc;
use std::time::Duration;

use taskpool::{RunState, Workload};

use super::pool::PoolId;
use super::run::{Phase, Run, StopCause};
use super::{Effect, Moment, Policy};
use crate::event::Record;
use crate::job::{
    Attempt, Ending, Job, JobIndex, JobSet, Outcome, PoolIndex, RunId, Scope, SkipReason,
};
use crate::schedule::Time;

/// A grant that is older than this is handed back. Others count on that when they work out how
/// long a lost run can last.
pub const GRANT_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    Alone,
    Member {
        /// The cluster is to hear when a worker comes free.
        awaits_vacancy: bool,
    },
    Left,
}

/// An attempt that the cluster has given to this node.
#[derive(Clone, Debug)]
pub struct Grant {
    pub attempt: Attempt,
    pub release: Time,
}

/// What the cluster tells the policy.
pub enum Word {
    Granted {
        grants: Vec<Grant>,
        /// A moment before the transaction began.
        asked: Moment,
    },
    Cancel(RunId),
    /// A cluster job that host jobs run after has succeeded, on any node.
    Succeeded {
        leader: String,
        due: Time,
    },
    /// Nothing more will be granted, and nothing more can be reported.
    Left,
}

/// What the policy tells the cluster.
#[derive(Clone, Debug)]
pub enum Report {
    Going {
        attempt: Attempt,
        since: Time,
        worker: u32,
    },
    Ended {
        attempt: Attempt,
        at: Time,
        outcome: Outcome,
        ending: Ending,
        retry_in: Option<Duration>,
    },
    /// It was granted, but not started.
    Declined(Attempt),
    /// A host job that this cluster job runs after has succeeded.
    Upstream {
        follower: Job,
        leader: String,
        due: Time,
    },
    Vacancy,
}

/// The workers that could start an attempt at once.
#[derive(Clone, Debug)]
pub struct Vacancies {
    pub jobs: Arc<JobSet>,
    pub state: RunState,
    /// By the file's pool index.
    pub in_pool: Vec<u32>,
    /// How many of the main pool's may go to jobs declared `cpu`.
    pub cpu_bound: u32,
    /// The main pool is full, but grows if its runs go on.
    pub may_grow: bool,
    /// The host's own jobs give the daemon no reason to stay.
    pub is_done: bool,
}

const MAIN_LANE: &str = "main";
const CPU_LANE: &str = "cpu";

/// Names the kind of worker that a job needs.
pub fn lane(job: &Job) -> String {
    match job.pool() {
        Some(pool) => pool_lane(pool),
        None if job.settings().workload == Some(Workload::CpuBound) => CPU_LANE.to_owned(),
        None => MAIN_LANE.to_owned(),
    }
}

fn pool_lane(pool: &str) -> String {
    format!("pool {pool}")
}

impl Vacancies {
    /// Whether the node takes new work at all.
    pub fn is_open(&self) -> bool {
        self.state == RunState::Running
    }

    pub fn total(&self) -> u32 {
        self.in_pool.iter().sum()
    }

    pub fn closed_lanes(&self) -> Vec<String> {
        let main = [(MAIN_LANE, self.in_pool[0]), (CPU_LANE, self.in_pool[0].min(self.cpu_bound))];
        let named = self.jobs.file().pools.iter().zip(&self.in_pool[1..]);
        (main.into_iter().map(|(lane, free)| (lane.to_owned(), free)))
            .chain(named.map(|(pool, &free)| (pool_lane(&pool.name), free)))
            .filter_map(|(lane, free)| (free == 0).then_some(lane))
            .collect()
    }

    pub fn fits(&self, job: &Job) -> bool {
        self.in_pool[usize::from(job.settings().pool.0)] > 0
            && (self.cpu_bound > 0 || !is_cpu_limited(job))
    }

    /// Uses up a worker for a job that [fits](Self::fits).
    pub fn fill(&mut self, job: &Job) {
        self.in_pool[usize::from(job.settings().pool.0)] -= 1;
        self.cpu_bound -= u32::from(is_cpu_limited(job));
    }
}

fn is_cpu_limited(job: &Job) -> bool {
    job.settings().pool == PoolIndex::MAIN && job.settings().workload == Some(Workload::CpuBound)
}

impl Policy {
    pub fn vacancies(&mut self, now: Moment) -> Vacancies {
        self.now = now;
        let (is_running, main_limit) = (self.state == RunState::Running, self.main_limit());
        let free = |id| {
            let pool = self.pools.get(id);
            let limit = if id == PoolId::MAIN { main_limit } else { pool.workers };
            if is_running { limit.saturating_sub(pool.busy()) } else { 0 }
        };
        let in_pool: Vec<u32> = self.pools.in_file().map(free).collect();
        let cpu_limit = self.options.sizing.cpu_limit(self.jobs.file());
        let cpu_bound = cpu_limit.saturating_sub(self.pools.get(PoolId::MAIN).cpu_bound_holders());
        if let Membership::Member { awaits_vacancy } = &mut self.membership {
            *awaits_vacancy = cpu_bound == 0 || in_pool.contains(&0);
        }
        Vacancies {
            jobs: Arc::clone(&self.jobs),
            state: self.state,
            may_grow: is_running && in_pool[0] == 0 && main_limit < self.size.max_workers,
            is_done: self.is_done(),
            in_pool,
            cpu_bound,
        }
    }

    /// Whether the job is the cluster's to schedule, rather than this policy's.
    pub(super) fn is_shared(&self, job: JobIndex) -> bool {
        self.membership != Membership::Alone && self.jobs.settings(job).scope == Scope::Cluster
    }

    pub(super) fn hear(&mut self, word: Word) {
        match word {
            Word::Granted { grants, asked } => {
                // The elapsed clock may stand still while the machine sleeps.
                let age = self.now.elapsed.saturating_sub(asked.elapsed);
                let is_fresh = age.max(self.now.since(asked.wall)) < GRANT_LIFE;
                for grant in grants {
                    if !(is_fresh && self.start_granted(&grant)) {
                        self.tell(Report::Declined(grant.attempt));
                    }
                }
            }
            Word::Cancel(run) => self.end_early(run, StopCause::Cancelled, SkipReason::Cancelled),
            Word::Succeeded { leader, due } => {
                let leader = self.jobs.index_of(&leader).filter(|&job| self.is_shared(job));
                leader.into_iter().for_each(|leader| self.pass_success_on(leader, due));
            }
            Word::Left => self.membership = Membership::Left,
        }
    }

    /// A granted attempt never waits here, where no other node could take it.
    fn start_granted(&mut self, grant: &Grant) -> bool {
        let id = grant.attempt.run;
        let job = (self.jobs.index_of(grant.attempt.job.name()))
            .filter(|&job| self.is_shared(job) && self.jobs.settings(job).enabled)
            .filter(|_| self.state == RunState::Running && !self.runs.contains_key(&id));
        let Some(job) = job else { return false };
        let attempt = Attempt { job: self.jobs.job(job), ..grant.attempt.clone() };
        let ticket = self.pools.ticket(&attempt);
        let pool = self.pools.get(ticket.pool);
        let limit = if ticket.pool == PoolId::MAIN { self.size.max_workers } else { pool.workers };
        if pool.busy() >= limit {
            return false;
        }
        self.record(Record::Accepted(attempt.clone()));
        let mut run = Run::new(attempt, grant.release);
        (run.phase, run.is_shared) = (Phase::Waiting(ticket), true);
        self.runs.insert(id, run);
        self.state_of(job).runs.push_back(id);
        self.start(id);
        true
    }

    pub(super) fn report_vacancy(&mut self) {
        if self.membership == (Membership::Member { awaits_vacancy: true }) {
            self.membership = Membership::Member { awaits_vacancy: false };
            self.tell(Report::Vacancy);
        }
    }

    pub(super) fn tell(&mut self, report: Report) {
        self.effects.push(Effect::Tell(Box::new(report)));
    }
}
