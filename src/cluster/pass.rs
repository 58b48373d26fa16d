//! What one node does inside one transaction: locked rows go in, and come out changed.
//!
//! It applies its own commands, then what the time calls for, and then takes as many ready runs as
//! it has workers for. The rules are those of [`crate::policy`], as on a single host.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use rustc_hash::FxHashMap;

use super::file::ClusterFile;
use super::placement::{Placement, lane};
use super::rows::{JobRow, PoolPlace, PoolRow, Wake};
use crate::event::{Event, EventKind};
use crate::history::HistoryEntry;
use crate::job::{Attempt, AttemptStart, Job, RunId, Scope};
use crate::policy::{self, Command, Context, Holder, JobState, LeaderUpdate, NodeId, Output};
use crate::policy::{Presence, Progress, Reply, Run};
use crate::schedule::Time;
use crate::scheduler::{FreeWorkers, GRANT_LIFE, Grant, NAMED_HOLDERS};

/// What a pass can ask of the database, inside its transaction.
pub trait Lookups {
    fn new_run_id(&self) -> RunId;
    /// Reads jobs that are not locked.
    fn states(&self, jobs: Vec<String>) -> Vec<(String, JobState)>;
}

/// A keeper's `KILL` needs a moment to take effect, before a lost run's successor may start.
const KILL_ALLOWANCE: Duration = Duration::from_secs(1);

pub struct SchedulingPass<'a> {
    pub file: &'a ClusterFile,
    pub cluster: &'a str,
    pub node: (NodeId, &'a str),
    /// By the database's clock.
    pub now: Time,
    /// How far the node's clock is ahead of that.
    pub clock_offset: TimeDelta,
    /// Since when the node has had the database without a break.
    pub connected_since: Time,
    pub free: &'a mut FreeWorkers,
    pub placement: &'a Placement,
    pub lookups: &'a dyn Lookups,
    /// The jobs that hold this node's workers.
    pub busy_with: &'a dyn Fn() -> Vec<Job>,
    pub result: PassResult,
}

/// What the node is to do, if the transaction commits.
#[derive(Debug, Default)]
pub struct PassResult {
    pub events: Vec<EventKind>,
    pub grants: Vec<Grant>,
    /// To the operators' actions among the commands, in their order.
    pub replies: Vec<Reply>,
    /// For the next transaction, which locks the followers that this one had no reason to.
    pub to_announce: Vec<(String, Command)>,
}

impl SchedulingPass<'_> {
    /// `rows` are sorted by name, and hold the jobs of `commands` and their followers.
    pub fn run(
        mut self,
        rows: &mut [JobRow],
        pools: &mut [PoolRow],
        commands: &[(String, Command)],
    ) -> PassResult {
        for (job, command) in commands {
            let Some(at) = position(rows, job) else { continue };
            // An earlier daemon on this host may have handed it back already.
            if matches!(command, Command::Declined(it) if !self.is_held_here(&rows[at], it.run)) {
                continue;
            }
            let command = self.localised(command.clone(), &mut rows[at]);
            for update in self.apply(rows, at, command) {
                self.tell_followers(rows, job, update);
            }
        }
        for pool in pools.iter_mut() {
            let spec = self.file.jobs.file().pools.iter().find(|spec| spec.name == pool.name);
            pool.workers = spec.map_or(pool.workers, |spec| spec.workers.get());
        }
        for at in 0..rows.len() {
            self.apply_and_announce_later(rows, at, Command::Load);
            self.update_places(&rows[at], pools);
        }
        self.take_runs(rows, pools);
        rows.iter_mut().for_each(|row| self.set_wake(row, pools));
        self.name_holders(pools);
        self.result
    }

    fn is_held_here(&self, row: &JobRow, run: RunId) -> bool {
        let holder = row.state.run(run).and_then(Run::holder);
        holder.is_some_and(|holder| holder.node_name.as_deref() == Some(self.node.1))
    }

    /// Puts the times of a command from this host on the database's clock.
    fn localised(&self, mut command: Command, row: &mut JobRow) -> Command {
        match &mut command {
            Command::Running(attempt, holder) => {
                let start =
                    AttemptStart { time: holder.since - self.clock_offset, worker: holder.worker };
                **holder = self.holder(&attempt.job, start);
            }
            Command::Ended(end) => {
                end.at = (end.at - self.clock_offset).min(self.now);
                end.attempt.start.iter_mut().for_each(|start| start.time -= self.clock_offset);
                // The host has published the event already.
                self.add_entry(row, Event { time: end.at, kind: end.event() }, None);
            }
            _ => {}
        }
        command
    }

    fn tell_followers(&mut self, rows: &mut [JobRow], leader: &str, update: LeaderUpdate) {
        let command = Command::Leader(leader.to_owned(), Arc::new(update));
        for at in 0..rows.len() {
            if rows[at].follows.iter().any(|it| it == leader) {
                self.apply_and_announce_later(rows, at, command.clone());
            }
        }
    }

    fn apply_and_announce_later(&mut self, rows: &mut [JobRow], at: usize, command: Command) {
        for update in self.apply(rows, at, command) {
            self.result
                .to_announce
                .push((rows[at].name.clone(), Command::Announce(Box::new(update))));
        }
    }

    /// How far each of the jobs has got. `None` is a job that every host runs for itself.
    fn progress(&self, rows: &[JobRow], jobs: &[String]) -> Vec<Option<Progress>> {
        let set = &self.file.jobs;
        let is_shared = |job: &&String| {
            set.index_of(job).is_none_or(|it| set.settings(it).scope == Scope::Cluster)
        };
        let not_locked = jobs.iter().filter(is_shared).filter(|job| position(rows, job).is_none());
        let read = FxHashMap::from_iter(self.lookups.states(not_locked.cloned().collect()));
        let state = |job: &String| position(rows, job).map(|at| &rows[at].state).or(read.get(job));
        let progress =
            |job: &String| state(job).map(|it| it.progress(self.now)).unwrap_or_default();
        jobs.iter().map(|job| is_shared(&job).then(|| progress(job))).collect()
    }

    /// Returns what the job's followers are to be told.
    fn apply(&mut self, rows: &mut [JobRow], at: usize, command: Command) -> Vec<LeaderUpdate> {
        let (job, presence) = self.file.definition(&rows[at]);
        let (mut state, mut outputs, mut updates) =
            (mem::take(&mut rows[at].state), Vec::new(), Vec::new());
        let mut context = Context {
            job: &job,
            presence,
            now: self.now,
            watching_since: self.connected_since,
            // A node that is draining makes nothing due, in case it is the last.
            is_open: self.free.is_open(),
            is_cluster: true,
            jitter_seed: self.cluster,
            new_run_id: &mut || self.lookups.new_run_id(),
            leaders: &mut |jobs| self.progress(rows, jobs),
            outputs: &mut outputs,
        };
        policy::apply(&mut state, command, &mut context);
        let row = &mut rows[at];
        row.state = state;
        for output in outputs {
            match output {
                Output::Event(kind) => self.publish(row, kind, None),
                Output::Lost(end, node) => self.publish(row, end.event(), node),
                Output::Delayed(attempt) if !self.placement.has_a_node(&job) => {
                    let (name, nodes) = (job.name(), job.settings().nodes.join(" or "));
                    let message = format!(
                        "run {} of {name} waits for a node with the name or tag {nodes}",
                        attempt.run
                    );
                    self.publish(row, EventKind::Note { message }, None);
                }
                Output::Delayed(attempt) => {
                    self.publish(row, EventKind::Delayed { attempt, held_by: Vec::new() }, None);
                }
                Output::Found(attempt) => row.found.push((attempt.run, attempt.number)),
                Output::Reply(reply) => self.result.replies.push(reply),
                Output::ToFollowers(update) => updates.push(*update),
                // The row itself tells every node of these, and the commit is the claim.
                Output::Accepted(_)
                | Output::Ready { .. }
                | Output::Withdrawn(_)
                | Output::Stop(_) => {}
            }
        }
        updates
    }

    fn publish(&mut self, row: &mut JobRow, kind: EventKind, node: Option<String>) {
        self.add_entry(row, Event { time: self.now, kind: kind.clone() }, node);
        self.result.events.push(kind);
    }

    fn add_entry(&self, row: &mut JobRow, event: Event, node: Option<String>) {
        let node = || node.or_else(|| Some(self.node.1.to_owned()));
        row.entries.extend(event.entry().map(|entry| HistoryEntry { node: node(), ..entry }));
    }

    /// Takes runs in the order of due time, then of position in the file. In a main pool with no
    /// named size, runs that came due together take turns with others, as on a single host.
    fn take_runs(&mut self, rows: &mut [JobRow], pools: &mut [PoolRow]) {
        let mut ready = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            let (job, Presence::Enabled) = self.file.definition(row) else { continue };
            let next_due = row.state.next.map(|next| next.due);
            ready.extend(row.state.ready().map(|run| (run.due, next_due, job.clone(), at, run.id)));
        }
        ready.sort_by_key(|(due, _, job, ..)| (*due, job.index()));
        if self.free.is_fair {
            let mut rounds = FxHashMap::<_, u32>::default();
            ready.sort_by_cached_key(|(due, next_due, job, ..)| {
                let round = rounds.entry((*due, *next_due)).and_modify(|it| *it += 1).or_default();
                job.pool().is_none().then_some((*round, *next_due))
            });
        }
        for (.., job, at, id) in ready {
            let has_turn = rows[at].state.run(id).is_some_and(|run| has_turn(run, pools));
            if has_turn && self.free.fits(&job) && self.placement.is_for_this_node(&job) {
                self.free.fill(&job);
                self.take(rows, at, &job, id);
                self.update_places(&rows[at], pools);
            }
        }
    }

    fn take(&mut self, rows: &mut [JobRow], at: usize, job: &Job, id: RunId) {
        let latest_start = AttemptStart { time: self.now + GRANT_LIFE, worker: None };
        let holder = Holder { since: self.now, ..self.holder(job, latest_start) };
        self.apply(rows, at, Command::Assign(id, Box::new(holder)));
        self.result.grants.extend(rows[at].state.run(id).map(|run| Grant {
            attempt: Attempt { start: None, ..run.attempt_at(job) },
            release: run.release + self.clock_offset,
        }));
    }

    fn holder(&self, job: &Job, start: AttemptStart) -> Holder {
        let holder = Holder::new(job, start);
        Holder {
            node: Some(self.node.0),
            node_name: Some(self.node.1.to_owned()),
            deadline: holder.deadline.map(|deadline| deadline + KILL_ALLOWANCE),
            ..holder
        }
    }

    /// Makes the pools agree with the job's runs.
    fn update_places(&self, row: &JobRow, pools: &mut [PoolRow]) {
        let (job, presence) = self.file.definition(row);
        // A node that does not own the job leaves its ready runs to one that does.
        let is_own = presence == Presence::Enabled;
        // One that no living node may take would hold up the line.
        let is_in_line = is_own && self.placement.has_a_node(&job);
        let position = if is_own { job.index().0 } else { row.wake.position };
        for pool in pools {
            pool.places.retain(|place| place.job != row.name);
            for run in row.state.runs.iter().filter(|run| run.pool.as_ref() == Some(&pool.name)) {
                let (has_worker, job) = (run.holder().is_some(), row.name.clone());
                if has_worker || (is_in_line && run.is_ready()) {
                    pool.places.push(PoolPlace {
                        due: run.due,
                        position,
                        run: run.id,
                        job,
                        has_worker,
                    });
                }
            }
            pool.places.sort();
        }
    }

    fn set_wake(&self, row: &mut JobRow, pools: &[PoolRow]) {
        let (job, presence) = self.file.definition(row);
        // The database keeps microseconds, and must not call a node early.
        let rounded = |time: Time| (time + Duration::from_nanos(999)).trunc_subsecs(6);
        let due_at = policy::wake_time(&row.state, &job, presence, self.now).map(rounded);
        // One that waits in a pool's queue is called by the pool.
        let ready = row
            .state
            .ready()
            .filter(|run| has_turn(run, pools) || !self.placement.has_a_node(&job));
        let ready_at = ready.map(|run| run.release.trunc_subsecs(6)).min();
        row.wake = match presence {
            Presence::Enabled => {
                Wake { due_at, ready_at, lane: lane(&job), position: job.index().0 }
            }
            Presence::Elsewhere => {
                Wake { due_at: Some(self.now), ready_at: None, ..row.wake.clone() }
            }
            _ => Wake { due_at, ready_at: None, ..row.wake.clone() },
        };
    }

    /// Says what each delayed run is waiting behind, unless this pass has given it a worker.
    fn name_holders(&mut self, pools: &[PoolRow]) {
        let PassResult { events, grants, .. } = &mut self.result;
        events.retain_mut(|event| {
            let EventKind::Delayed { attempt, held_by } = event else { return true };
            *held_by = match pools.iter().find(|pool| Some(&*pool.name) == attempt.job.pool()) {
                Some(pool) => {
                    pool.holders().filter_map(|place| self.file.job(&place.job)).collect()
                }
                None => (self.busy_with)(),
            };
            held_by.truncate(NAMED_HOLDERS);
            grants.iter().all(|grant| grant.attempt.run != attempt.run)
        });
    }
}

/// Whether the run's pool, if it has one, has a worker for it somewhere in the cluster.
fn has_turn(run: &Run, pools: &[PoolRow]) -> bool {
    let pool = pools.iter().find(|pool| Some(&pool.name) == run.pool.as_ref());
    pool.is_none_or(|pool| pool.next_in_line().any(|place| place.run == run.id))
}

fn position(rows: &[JobRow], job: &str) -> Option<usize> {
    rows.binary_search_by(|row| row.name.as_str().cmp(job)).ok()
}
