//! The scheduler as a member of a cluster: offering its free workers, and taking what is granted.

use std::sync::Arc;

use super::coordinator::Scheduler;
use super::grants::{ClusterInput, FreeWorkers, GRANT_LIFE, Grant, Membership};
use super::pools::PoolId;
use super::protocol::{Effect, Record};
use super::timers::Moment;
use crate::job::Attempt;
use crate::policy::{Command, LeaderUpdate, StopCause};

impl Scheduler {
    pub fn free_workers(&mut self, has_waiting_runs: bool, now: Moment) -> FreeWorkers {
        let (main, is_running) = (self.pools.get(PoolId::MAIN), self.lifecycle.is_running());
        self.main_pool.note_demand(has_waiting_runs || main.waiting() > 0, now.elapsed);
        let free = |&id| {
            self.limit(id, now).saturating_sub(self.pools.get(id).busy()) * u32::from(is_running)
        };
        let in_pool: Vec<u32> = self.pools.in_file().iter().map(free).collect();
        let cpu_bound = self.main_pool.cpu_limit.saturating_sub(main.cpu_bound_holders);
        if self.membership != Membership::Alone {
            let awaits_worker = cpu_bound == 0 || in_pool.contains(&0);
            self.membership = Membership::Member { awaits_worker, has_waiting_runs };
        }
        let has_room_to_grow = self.limit(PoolId::MAIN, now) < self.main_pool.size.max_workers;
        FreeWorkers {
            jobs: Arc::clone(self.jobs.file()),
            state: self.lifecycle.state,
            now,
            may_grow: is_running && in_pool[0] == 0 && has_room_to_grow,
            is_fair: self.options.sizing.named(self.jobs.file().file()).is_none(),
            is_done: self.is_done(),
            in_pool,
            cpu_bound,
        }
    }

    pub(super) fn on_cluster_input(&mut self, input: ClusterInput) {
        match input {
            ClusterInput::Granted { grants, asked } => {
                // The elapsed clock may stand still while the machine sleeps.
                let age = self.decision.now.elapsed.saturating_sub(asked.elapsed);
                let is_fresh = age.max(self.decision.now.since(asked.wall)) < GRANT_LIFE;
                for grant in grants {
                    if !(is_fresh && self.start_granted(&grant)) {
                        self.route(
                            &grant.attempt.job.clone(),
                            true,
                            Command::Declined(grant.attempt),
                        );
                    }
                }
            }
            ClusterInput::Cancel(run) => self.stop_attempt(run, StopCause::Cancelled),
            ClusterInput::Progress { leader, progress } => {
                let leader = self.jobs.find(&leader).filter(|&job| self.jobs.is_shared(job));
                let update = LeaderUpdate { progress, is_remote: true, ..LeaderUpdate::default() };
                if let Some(leader) = leader {
                    self.tell_followers(leader, update);
                }
            }
            ClusterInput::HandBack(states) => {
                for (job, state) in states {
                    let job = self.jobs.find(&job).filter(|&job| self.jobs.is_shared(job));
                    job.map(|job| self.apply(job, Command::HandBack(Arc::new(state))));
                }
            }
            ClusterInput::Left => self.membership = Membership::Alone,
        }
    }

    /// A granted attempt never waits here, where no other node could take it.
    fn start_granted(&mut self, grant: &Grant) -> bool {
        let run = grant.attempt.run;
        let job = (self.jobs.index_of(&grant.attempt.job))
            .filter(|&job| self.jobs.is_shared(job) && self.jobs.is_enabled(job))
            .filter(|_| self.lifecycle.is_running() && self.attempts.get(run).is_none());
        let Some(job) = job.map(|job| self.jobs.job(job)) else { return false };
        let (id, pool) = (self.pools.of(&job), self.pools.get(self.pools.of(&job)));
        if pool.busy()
            >= if id == PoolId::MAIN { self.main_pool.size.max_workers } else { pool.workers }
        {
            return false;
        }
        let slot = self.pools.occupy(&job, run, self.decision.now.elapsed);
        let attempt = Attempt { job, start: None, ..grant.attempt.clone() };
        self.decision.record(Record::Accepted(attempt.clone()));
        self.decision.effects.push(Effect::Start(attempt.clone()));
        self.attempts.add(attempt, grant.release, slot, true, &self.decision);
        true
    }
}
