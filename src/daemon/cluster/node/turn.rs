//! One turn: lock rows, let the policy's rules decide, commit, and act on what was decided.

use std::mem;

use super::{Enrolment, Node};
use crate::cluster::{ClusterError, CommitRequest, CommitResult, LockRequest};
use crate::daemon::cluster::mail::{Held, Load};
use crate::daemon::cluster::pace::{Lap, NEGLECT};
use crate::event::{EventKind, SharedJob};
use crate::policy::shared::{Decisions, Request, Turn};
use crate::policy::{Moment, Report, Vacancies, Word};

/// A turn takes no more runs than this, so that it is short and a burst spreads over the nodes.
const RUNS_PER_TURN: u32 = 64;

impl Node {
    pub(super) fn take_turn(
        &mut self,
        mut vacancies: Vacancies,
        began: Moment,
    ) -> Result<(), ClusterError> {
        if !self.outbox.pack() {
            // Otherwise output could pile up faster than the database takes it.
            vacancies.in_pool.fill(0);
        }
        let search = self.search(&vacancies);
        let mut locked = self.database.lock(&search, |rows| self.plan.pools_for(rows))?;
        let Load { requests, output, gone, .. } = &self.outbox.load;
        let turn = Turn {
            plan: &self.plan,
            cluster: &self.config.name,
            node: self.database.node(),
            node_name: &self.config.node,
            now: locked.now,
            clock_offset: self.clock_offset(),
            connected_since: *self.connected_since.get_or_insert(locked.now),
            busy_with: &|| self.outbox.held.values().map(|it| it.attempt.job.clone()).collect(),
        };
        let decisions = turn.take(&mut locked.rows, &mut locked.pools, requests, &mut vacancies);

        let closed_lanes = vacancies.closed_lanes();
        let changes = CommitRequest {
            output,
            gone,
            jobs: &self.plan.jobs,
            lists_nodes: self.roll.is_due(&self.database.heartbeat),
            closed_lanes: &closed_lanes,
        };
        let mut outlook = match self.database.commit(&locked, &changes) {
            Ok(outlook) => outlook,
            Err(error) => {
                self.in_doubt = Some((decisions, began));
                return Err(error);
            }
        };
        let has_filled_up = decisions.grants.len() > 1 && closed_lanes != search.closed_lanes;
        self.carry_out(decisions, began);

        let locked_states = locked.rows.iter().map(|row| (&row.name, &row.state));
        let watched = locked.watched.iter().map(|(name, state)| (name, state));
        watched.chain(locked_states).for_each(|(job, state)| self.observe(job, state));
        self.called = mem::take(&mut outlook.next_in_pools);
        let is_called = self.called.iter().any(|job| !search.named.contains(job))
            || (outlook.made_progress && !self.called.is_empty());
        self.pace.record(Lap {
            outlook: &outlook,
            clock: (locked.now, self.clock_offset()),
            is_called: is_called && self.callable(&vacancies).next().is_some(),
            other_nodes: self.roll.other_nodes,
            closed_lanes,
            has_filled_up,
            has_watched: !search.watched.is_empty(),
        });
        self.review_peers(&outlook)
    }

    fn search(&self, vacancies: &Vacancies) -> LockRequest {
        let load = &self.outbox.load;
        let mut named: Vec<String> = self.callable(vacancies).cloned().collect();
        named.extend(load.output.iter().map(|output| output.job.name().to_owned()));
        for request in &load.requests {
            named.extend(request.job().map(str::to_owned));
            if let Request::Report(Report::Ended { attempt, .. }, _) = request {
                let followers = self.plan.followers(attempt.job.name());
                named.extend(followers.map(|job| job.name().to_owned()));
            }
        }
        let held = self.outbox.held.values().map(|held| held.attempt.job.name());
        let watched = held.chain(self.leaders.names()).filter(|_| self.pace.is_time_to_watch());
        let looks_back = vacancies.is_open() && self.pace.expects_neglect();
        LockRequest {
            named,
            free_workers: vacancies.total().min(RUNS_PER_TURN),
            closed_lanes: vacancies.closed_lanes(),
            overdue_by: looks_back.then_some(NEGLECT),
            watched: watched.map(str::to_owned).collect(),
        }
    }

    /// The jobs that pools have called for, and this node has a worker for.
    fn callable<'a>(&'a self, vacancies: &'a Vacancies) -> impl Iterator<Item = &'a String> {
        self.called.iter().filter(|job| self.plan.job(job).is_some_and(|job| vacancies.fits(&job)))
    }

    /// Acts on a turn that has committed.
    pub(super) fn carry_out(&mut self, decisions: Decisions, began: Moment) {
        let Decisions { events, grants, answer } = decisions;
        for grant in &grants {
            let held = Held { attempt: grant.attempt.clone(), start: None };
            self.outbox.held.insert(grant.attempt.run, held);
        }
        if !grants.is_empty() {
            self.say(Word::Granted { grants, asked: began });
        }
        events.into_iter().for_each(|event| self.inbox.report(event));
        let load = mem::take(&mut self.outbox.load);
        if let (Some(reply), Some(answer)) = (load.reply, answer) {
            // Whoever asked may have gone.
            let _ = reply.send(Ok(answer));
        }
        if let Some(error) = self.database.take_pruning_error() {
            let message = format!("the cluster's history was not pruned: {error}");
            self.inbox.report(EventKind::Note { message });
        }
    }

    /// Acts on what other nodes have written in a job's row.
    fn observe(&mut self, job: &str, state: &SharedJob) {
        for run in &state.runs {
            let held = self.outbox.held.get(&run.run).filter(|it| it.attempt.number == run.attempt);
            let (Some(held), Some(holder)) = (held, &run.holder) else { continue };
            if holder.is_cancelled {
                self.say(Word::Cancel(run.run));
            }
            if let Some((since, worker)) = held.start.filter(|_| holder.is_away) {
                let going = Report::Going { attempt: held.attempt.clone(), since, worker };
                self.outbox.push(Request::Report(going, None));
            }
        }
        self.pass_on_success(job, state);
    }

    fn review_peers(&mut self, outlook: &CommitResult) -> Result<(), ClusterError> {
        if outlook.peers.is_empty() {
            return Ok(());
        }
        let findings = self.roll.review(&outlook.peers, self.database.node());
        for message in findings.notes {
            self.inbox.report(EventKind::Note { message });
        }
        if findings.needs_enrolment {
            self.enrolment.get_or_insert(Enrolment::Review);
        }
        if !findings.dead.is_empty() {
            self.lose_runs_of(&findings.dead)?;
            self.outbox.load.gone = findings.dead;
        }
        Ok(())
    }
}
