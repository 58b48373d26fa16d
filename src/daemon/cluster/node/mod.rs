//! The loop of the cluster's thread: take turns, ride out the database's absence, and leave.

mod turn;

use std::sync::{Arc, PoisonError, mpsc};
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use taskpool::RunState;

use super::leaders::Leaders;
use super::mail::{Mail, Outbox};
use super::pace::Pace;
use super::roll::{RENEWALS, Roll};
use super::{Joined, PART, Trouble};
use crate::cluster::{ClusterConfig, ClusterError, Database};
use crate::daemon::Inbox;
use crate::event::{EventKind, NodeId, SharedJob};
use crate::history::OutputQueue;
use crate::job::Job;
use crate::policy::shared::{Decisions, Plan, Request};
use crate::policy::{Input, Moment, Policy, Vacancies, Word};
use crate::schedule::Time;

/// The wait before the database is tried again doubles from the first to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// How long a daemon that is otherwise done waits for the database, to report its last runs.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(10);

/// How often a full pool that may grow is asked again whether it has.
const GROWTH_POLL: Duration = Duration::from_millis(10);

pub struct Node {
    config: ClusterConfig,
    database: Database,
    plan: Plan,
    inbox: Inbox,
    mail: mpsc::Receiver<Mail>,
    outbox: Outbox,
    pace: Pace,
    roll: Roll,
    leaders: Leaders,
    enrolment: Option<Enrolment>,
    /// Jobs for which a named pool has a worker.
    called: Vec<String>,
    /// What was decided by a turn that may or may not have committed, and when it began.
    in_doubt: Option<(Decisions, Moment)>,
    /// By the database's clock.
    connected_since: Option<Time>,
    outage: Option<Outage>,
    trouble: Trouble,
}

/// Why the database has yet to hear of this node's jobs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Enrolment {
    NewFile,
    Review,
}

struct Outage {
    next_try: Instant,
    back_off: Duration,
    /// When to stop waiting, once the daemon has nothing else to do.
    give_up: Option<Instant>,
}

impl Node {
    pub fn new(
        joined: Joined,
        inbox: Inbox,
        mail: mpsc::Receiver<Mail>,
        output: Arc<OutputQueue>,
        trouble: Trouble,
    ) -> Self {
        let Joined { config, database, plan } = joined;
        Self {
            outbox: Outbox::new(output),
            pace: Pace::new(config.lease / RENEWALS),
            roll: Roll::new(config.lease),
            leaders: Leaders::default(),
            enrolment: Some(Enrolment::NewFile),
            called: Vec::new(),
            in_doubt: None,
            connected_since: None,
            outage: None,
            config,
            database,
            plan,
            inbox,
            mail,
            trouble,
        }
    }

    pub fn run(mut self) {
        // The answer comes after every report of the policy's earlier decisions.
        while let Some((vacancies, now)) =
            self.inbox.ask(|policy: &mut Policy, now| (policy.vacancies(now), now))
        {
            self.mail.try_iter().for_each(|mail| _ = self.outbox.accept(mail));
            let is_ending = vacancies.is_done && !vacancies.is_open();
            let is_stopping = vacancies.state == RunState::Stop;
            let next = match self.outage.as_ref().map(|outage| outage.next_try) {
                Some(next_try) if next_try > Instant::now() => Some(next_try),
                _ => self.step(vacancies, now).unwrap_or_else(|error| Some(self.break_off(&error))),
            };
            match next {
                Some(_) if is_ending && self.gives_up(is_stopping) => return,
                Some(time) => self.wait_until(time),
                None => return,
            }
        }
    }

    /// Does what is due. Returns when to look again, or `None` once the node has left.
    fn step(&mut self, vacancies: Vacancies, now: Moment) -> Result<Option<Instant>, ClusterError> {
        let is_recovering = self.outage.is_some();
        if is_recovering {
            self.reconnect()?;
        }
        self.follow_policy(&vacancies)?;
        let is_idle = vacancies.is_done && self.outbox.is_empty() && self.outbox.held.is_empty();
        let may_end = is_idle && vacancies.is_open() && self.pace.sees_nothing_ahead();
        let has_run_out = may_end && !self.database.has_future()?;
        if has_run_out && self.pass_on_last_successes()? {
            return Ok(Some(Instant::now()));
        }
        if has_run_out || (is_idle && !vacancies.is_open()) {
            return self.database.leave().map(|()| None);
        }

        let is_busy = !self.outbox.held.is_empty();
        if let Some(end) = self.pace.linger().filter(|_| is_busy) {
            return Ok(Some(end));
        }
        let next = self.pace.next_turn(&vacancies, is_busy);
        let is_last = vacancies.is_done && !vacancies.is_open() && !self.outbox.is_empty();
        if is_last || is_recovering || self.outbox.is_urgent() || next <= Instant::now() {
            self.take_turn(vacancies, now)?;
            self.recover();
            return Ok(Some(Instant::now()));
        }
        Ok(Some(if vacancies.may_grow { next.min(Instant::now() + GROWTH_POLL) } else { next }))
    }

    /// The cluster's last run may have ended since the last turn, with host jobs to follow it.
    fn pass_on_last_successes(&mut self) -> Result<bool, ClusterError> {
        let leaders = self.database.states(self.leaders.names().map(str::to_owned).collect())?;
        Ok(leaders.iter().filter(|(job, state)| self.pass_on_success(job, state)).count() > 0)
    }

    /// Returns whether the job has a new success that host jobs run after.
    fn pass_on_success(&mut self, job: &str, state: &SharedJob) -> bool {
        let Some(due) = self.leaders.news(job, &state.memory) else { return false };
        self.say(Word::Succeeded { leader: job.to_owned(), due });
        true
    }

    /// Tells the database of a new file, or that the node is draining.
    fn follow_policy(&mut self, vacancies: &Vacancies) -> Result<(), ClusterError> {
        if !Arc::ptr_eq(&self.plan.jobs, &vacancies.jobs) {
            self.plan = Plan::new(Arc::clone(&vacancies.jobs));
            self.enrolment = Some(Enrolment::NewFile);
        }
        let heartbeat = &mut self.database.heartbeat;
        (heartbeat.file, heartbeat.is_draining) = (self.plan.digest, !vacancies.is_open());
        if let Some(enrolment) = self.enrolment {
            let jobs: Vec<Job> = self.plan.cluster_jobs().collect();
            self.database.register_jobs(&jobs, enrolment == Enrolment::NewFile)?;
            self.leaders.follow(&self.plan);
            self.enrolment = None;
            self.pace.hurry();
        }
        Ok(())
    }

    fn reconnect(&mut self) -> Result<(), ClusterError> {
        self.database.migrate()?;
        let has_committed = self.database.resolve_commit()?;
        if let Some((decisions, began)) = self.in_doubt.take().filter(|_| has_committed) {
            self.carry_out(decisions, began);
        }
        self.roll.note_break();
        self.connected_since = None;
        self.enrolment.get_or_insert(Enrolment::Review);
        // After a failover to a replica that was behind, runs that are long over can be back.
        self.lose_runs_of(&[self.database.node()])
    }

    /// Records as lost the runs that `nodes` have in the database, and this node does not know.
    fn lose_runs_of(&mut self, nodes: &[NodeId]) -> Result<(), ClusterError> {
        for (job, state) in self.database.jobs_held_by(nodes)? {
            for run in state.runs.iter().filter(|run| !run.is_away()) {
                let node = nodes.iter().find(|&&node| run.is_held_by(node));
                if let Some(&node) = node.filter(|_| !self.outbox.knows(run.run)) {
                    let loss = Request::Lose { job: job.clone(), run: run.run, node };
                    self.outbox.push(loss);
                }
            }
        }
        Ok(())
    }

    /// Returns when to try again: the first time at once, since connections do get closed.
    fn break_off(&mut self, error: &ClusterError) -> Instant {
        let now = Instant::now();
        let Some(outage) = &mut self.outage else {
            self.outage = Some(Outage { next_try: now, back_off: BACK_OFF.0, give_up: None });
            return now;
        };
        let longest = BACK_OFF.1.min(self.config.lease / RENEWALS);
        outage.next_try = now + outage.back_off;
        outage.back_off = (outage.back_off * 2).min(longest);
        let next_try = outage.next_try;
        self.outbox.refuse_orders(&error.to_string());
        let reason = format!("{error}; no cluster job starts here until it is back");
        if self.set_trouble(Some(reason.clone())).is_none() {
            self.inbox.report(EventKind::Degraded { part: PART, reason });
        }
        next_try
    }

    fn recover(&mut self) {
        if self.outage.take().is_some() && self.set_trouble(None).is_some() {
            self.inbox.report(EventKind::Recovered { part: PART });
        }
    }

    fn set_trouble(&self, reason: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.trouble.lock().unwrap_or_else(PoisonError::into_inner), reason)
    }

    /// Whether a daemon that has nothing else to do should stop waiting for the database.
    fn gives_up(&mut self, is_stopping: bool) -> bool {
        let has_news = !self.outbox.is_empty() || self.in_doubt.is_some();
        let Some(outage) = self.outage.as_mut().filter(|it| it.back_off > BACK_OFF.0) else {
            return false;
        };
        let time = *outage.give_up.get_or_insert_with(|| Instant::now() + FAREWELL_PATIENCE);
        let gives_up = !has_news || is_stopping || time <= Instant::now();
        if gives_up && has_news {
            let message = "the cluster could not be told of this node's last runs, and will record them as lost";
            self.inbox.report(EventKind::Note { message: message.to_owned() });
        }
        gives_up
    }

    /// Returns early for mail that cannot wait.
    fn wait_until(&mut self, time: Instant) {
        while let Ok(mail) = self.mail.recv_timeout(time.saturating_duration_since(Instant::now()))
        {
            if self.outbox.accept(mail) {
                return;
            }
        }
    }

    fn clock_offset(&self) -> TimeDelta {
        self.database.heartbeat.clock_offset
    }

    fn say(&self, word: Word) {
        self.inbox.input(Input::Cluster(word));
    }
}

/// The policy waits for this word, also if a bug ends the thread.
impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let reason = "a bug has taken this node out of the cluster".to_owned();
            self.set_trouble(Some(reason.clone()));
            self.inbox.report(EventKind::Degraded { part: PART, reason });
        }
        self.say(Word::Left);
    }
}
