//! The loop of the node's thread: run transactions, ride out the database's absence, and leave.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use chrono::Utc;
use taskpool::RunState;

use super::file::ClusterFile;
use super::leaders::LeaderWatch;
use super::pass::{PassResult, SchedulingPass};
use super::peers::{PeerMonitor, RENEWALS};
use super::pending::{HeldAttempt, NodeMessage, PendingWork};
use super::placement::Placement;
use super::poll_timer::{OVERDUE, PollTimer, TransactionSummary};
use super::postgres::{
    ClusterConfig, ClusterError, CommitRequest, Database, LockRequest, OpenTransaction, Peer,
};
use crate::event::EventKind;
use crate::job::Job;
use crate::policy::{Command, JobState, NodeId, StopCause};
use crate::schedule::Time;
use crate::scheduler::{ClusterInput, FreeWorkers, Inbox, Input, Message, Moment};

/// The name that `degraded` and `recovered` give the database.
pub const PART: &str = "cluster";
/// The wait before the database is tried again doubles from the first to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// How long a daemon that is otherwise done waits for the database, to report its last runs.
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a full pool that may grow is asked again whether it has.
const GROWTH_POLL: Duration = Duration::from_millis(10);
/// A transaction takes no more runs than this, so that it is short and a burst spreads over the nodes.
const RUNS_PER_TRANSACTION: u32 = 64;

/// Why the database cannot be used, while that is so.
pub type OutageReason = Arc<Mutex<Option<String>>>;

pub struct Node {
    config: ClusterConfig,
    database: Database,
    file: ClusterFile,
    inbox: Inbox,
    messages: mpsc::Receiver<NodeMessage>,
    pending: PendingWork,
    timer: PollTimer,
    peers: PeerMonitor,
    placement: Placement,
    leaders: LeaderWatch,
    registration: Option<Registration>,
    /// Jobs for which a named pool has a worker.
    next_in_pools: Vec<String>,
    /// What was decided by a transaction that may or may not have committed, and when it began.
    unconfirmed: Option<(PassResult, Moment)>,
    /// By the database's clock: since when it has been there without a break, and its latest reading.
    connected: Option<(Time, Time)>,
    outage: Option<Outage>,
    outage_reason: OutageReason,
}

/// Why the database has yet to hear of this node's jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Registration {
    /// Other nodes, or the database's clock, may have changed things.
    Review,
    NewFile,
    /// The same file again, so perhaps it is a time zone's rules that have changed.
    SameFile,
}

struct Outage {
    next_try: Instant,
    back_off: Duration,
    /// When to stop waiting, once the daemon has nothing else to do.
    give_up: Option<Instant>,
    /// The kind of error that was last reported.
    reported: Option<mem::Discriminant<ClusterError>>,
}

impl Outage {
    fn new() -> Self {
        Self { next_try: Instant::now(), back_off: BACK_OFF.0, give_up: None, reported: None }
    }
}

impl Node {
    pub fn new(
        (config, database, file): (ClusterConfig, Database, ClusterFile),
        inbox: Inbox,
        messages: mpsc::Receiver<NodeMessage>,
        pending: PendingWork,
        outage_reason: OutageReason,
    ) -> Self {
        Self {
            timer: PollTimer::new(config.lease / RENEWALS),
            peers: PeerMonitor::new(config.lease),
            placement: Placement::new(&config.node, &config.tags),
            leaders: LeaderWatch::default(),
            registration: Some(Registration::NewFile),
            next_in_pools: Vec::new(),
            unconfirmed: None,
            connected: None,
            outage: None,
            config,
            database,
            file,
            inbox,
            messages,
            pending,
            outage_reason,
        }
    }

    /// Shuts the daemon down, and fails, if the node turns out never to be able to join.
    pub fn run(&mut self) -> Result<(), ClusterError> {
        // The answer comes after every command of the scheduler's earlier decisions.
        while let Some(free) = self.inbox.ask(|it| Message::FreeWorkers(self.timer.is_behind(), it))
        {
            self.messages.try_iter().for_each(|message| _ = self.pending.accept(message));
            if self.pending.is_detaching {
                self.detach(free);
                break;
            }
            let (is_ending, is_stopping) =
                (free.is_done && !free.is_open(), free.state == RunState::Stop);
            let next = match self.outage.as_ref().map(|outage| outage.next_try) {
                Some(next_try) if next_try > Instant::now() => Some(next_try),
                _ => match self.step(free) {
                    Err(error) if error.is_permanent() && !self.database.has_joined => {
                        self.report_outage(&error);
                        self.inbox.input(Input::Shutdown);
                        return Err(error);
                    }
                    next => next.unwrap_or_else(|error| Some(self.note_failure(&error))),
                },
            };
            match next {
                Some(_) if is_ending && self.gives_up(is_stopping) => break,
                Some(time) => self.wait_until(time),
                None => break,
            }
        }
        Ok(())
    }

    /// What cannot be reported now stays with the keepers, for the next daemon.
    fn detach(&mut self, mut free: FreeWorkers) {
        free.in_pool.fill(0);
        if self.outage.is_none() && !self.pending.is_empty() {
            _ = self.transact(free);
        }
    }

    /// Reporting an end twice would repeat its entry, and run its followers again.
    fn verify_ends(&mut self) -> Result<(), ClusterError> {
        while let Some((_, end)) = self.pending.unverified.first() {
            let is_known = self.database.has_end_of(&end.attempt)?;
            let (job, end) = self.pending.unverified.remove(0);
            if is_known {
                self.pending.confirm_saved();
            } else {
                self.pending.push(&job, Command::Ended(end));
            }
        }
        Ok(())
    }

    /// Does what is due. Returns when to look again, or `None` once the node has left.
    fn step(&mut self, free: FreeWorkers) -> Result<Option<Instant>, ClusterError> {
        let is_recovering = self.outage.is_some();
        if is_recovering {
            self.reconnect()?;
        }
        self.register(&free)?;
        self.verify_ends()?;
        let is_busy = !self.pending.held.is_empty();
        let is_idle = free.is_done && self.pending.is_empty() && !is_busy;
        let may_end = is_idle && free.is_open() && self.timer.sees_nothing_ahead();
        let has_run_out = may_end && !self.database.has_future()?;
        if has_run_out && self.pass_on_last_progress()? {
            return Ok(Some(Instant::now()));
        }
        if has_run_out || (is_idle && !free.is_open()) {
            // Once this node has left, others take over its alerts and would send them again.
            self.pending.alerts.flush();
            self.messages.try_iter().for_each(|message| _ = self.pending.accept(message));
            self.database.save_alerts(self.pending.alerts.unsaved())?;
            let states = self.database.leave()?;
            self.tell(ClusterInput::HandBack(states));
            return Ok(None);
        }
        if let Some(end) = self.timer.batch_wait().filter(|_| is_busy) {
            return Ok(Some(end));
        }
        let next = self.timer.next_transaction(&free, is_busy);
        let is_last = free.is_done && !free.is_open() && !self.pending.is_empty();
        if is_last || is_recovering || self.pending.is_urgent() || next <= Instant::now() {
            self.transact(free)?;
            if self.outage.take().is_some() && self.set_outage_reason(None).is_some() {
                self.inbox.report(EventKind::Recovered { part: PART });
            }
            return Ok(Some(Instant::now()));
        }
        Ok(Some(if free.may_grow { next.min(Instant::now() + GROWTH_POLL) } else { next }))
    }

    /// Locks rows, applies the rules to them, commits, and acts on what was decided.
    fn transact(&mut self, mut free: FreeWorkers) -> Result<(), ClusterError> {
        if !self.pending.fill_batch() {
            // Otherwise output could pile up faster than the database takes it.
            free.in_pool.fill(0);
        }
        let (request, closed_before) = (self.lock_request(&free), free.closed_lanes());
        let mut locked = self.database.lock(&request, |rows| self.file.pools_for(rows))?;
        let (now, clock_offset, began) =
            (locked.now, self.database.heartbeat.clock_offset, free.now);
        let (since, latest) = self.connected.unwrap_or((now, now));
        if now + Duration::from_secs(1) < latest {
            self.registration = self.registration.max(Some(Registration::Review));
        }
        self.connected = Some((since.min(now), now));
        let (batch, held) = (&self.pending.batch, &self.pending.held);
        let node = self.database.node();
        let transaction = OpenTransaction::new(&mut self.database, mem::take(&mut locked.run_ids));
        let pass = SchedulingPass {
            file: &self.file,
            cluster: &self.config.name,
            node: (node, &self.config.node),
            now,
            clock_offset,
            connected_since: since,
            free: &mut free,
            placement: &self.placement,
            lookups: &transaction,
            busy_with: &|| held.values().map(|it| it.attempt.job.clone()).collect(),
            result: PassResult::default(),
        };
        let mut result = pass.run(&mut locked.rows, &mut locked.pools, &batch.commands);
        transaction.check()?;

        let closed_lanes = free.closed_lanes();
        let alerts = self.pending.alerts.writes(&mut result.events, now);
        let lists_nodes = self.peers.is_due(&self.database.heartbeat);
        let commit = CommitRequest {
            output: &batch.output,
            gone: &batch.gone,
            jobs: &self.file.jobs,
            lists_nodes,
            alerts: &alerts,
            alert_claim: self.pending.alerts.claim(lists_nodes),
            closed_lanes: &self.placement.close_lanes(closed_lanes.clone(), &self.file.restricted),
        };
        let mut committed = match self.database.commit(&locked, &commit) {
            Ok(committed) => committed,
            Err(error) => {
                self.unconfirmed = Some((result, began));
                return Err(error);
            }
        };
        let has_filled_up = result.grants.len() > 1 && closed_lanes != closed_before;
        self.carry_out(result, began);
        self.pending.alerts.committed(mem::take(&mut committed.claimed_alerts));
        let locked_states = locked.rows.iter().map(|row| (&row.name, &row.state));
        let watched = locked.watched.iter().map(|(name, state)| (name, state));
        watched.chain(locked_states).for_each(|(job, state)| self.observe(job, state));

        self.next_in_pools = mem::take(&mut committed.next_in_pools);
        let has_pool_work = self.next_in_pools.iter().any(|job| !request.named.contains(job))
            || (committed.made_progress && !self.next_in_pools.is_empty());
        self.timer.record(TransactionSummary {
            committed: &committed,
            clock: (now, clock_offset),
            has_pool_work: has_pool_work && self.startable_in_pools(&free).next().is_some(),
            other_nodes: self.peers.other_nodes,
            closed_lanes,
            has_filled_up,
            has_watched: !request.watched.is_empty(),
        });
        self.review_peers(&committed.peers)
    }

    fn lock_request(&self, free: &FreeWorkers) -> LockRequest {
        let batch = &self.pending.batch;
        let jobs_with = |is_wanted: fn(&Command) -> bool| {
            Vec::from_iter(
                batch.commands.iter().filter(|it| is_wanted(&it.1)).map(|it| it.0.clone()),
            )
        };
        let mut named = jobs_with(|_| true);
        named.extend(self.startable_in_pools(free).cloned());
        named.extend(batch.output.iter().map(|output| output.job.name().to_owned()));
        let held = self.pending.held.values().map(|held| held.attempt.job.name());
        let watched = held.chain(self.leaders.names()).filter(|_| self.timer.is_time_to_watch());
        let is_in_a_burst = free.is_fair && free.in_pool[0] > 0 && self.timer.is_behind();
        // A new job that is looked at before this host's state for it arrives would begin afresh.
        let takes_overdue =
            free.is_open() && self.timer.expects_overdue() && !self.pending.has_states_to_offer();
        LockRequest {
            named,
            acted_on: jobs_with(|command| matches!(command, Command::Act(_))),
            leaders: jobs_with(|command| !matches!(command, Command::Running(..))),
            free_workers: free.total().min(RUNS_PER_TRANSACTION),
            closed_lanes: self.placement.close_lanes(free.closed_lanes(), &self.file.restricted),
            punctual: is_in_a_burst.then(|| self.file.frequent.clone()),
            overdue_by: takes_overdue.then_some(OVERDUE),
            watched: watched.map(str::to_owned).collect(),
        }
    }

    /// The jobs whose turn it is in their pools, and that this node has a worker for. One that no
    /// living node may run is among them, so that it is taken out of the line.
    fn startable_in_pools<'a>(&'a self, free: &'a FreeWorkers) -> impl Iterator<Item = &'a String> {
        let is_ours =
            |job: &Job| self.placement.is_for_this_node(job) || !self.placement.has_a_node(job);
        let is_startable = move |job: Job| free.fits(&job) && is_ours(&job);
        self.next_in_pools.iter().filter(move |job| self.file.job(job).is_some_and(is_startable))
    }

    /// Acts on a transaction that has committed.
    fn carry_out(&mut self, result: PassResult, began: Moment) {
        let PassResult { events, grants, replies, to_announce } = result;
        to_announce.into_iter().for_each(|(job, command)| _ = self.pending.push(&job, command));
        for grant in &grants {
            let held = HeldAttempt { attempt: grant.attempt.clone(), running: None };
            self.pending.held.insert(grant.attempt.run, held);
        }
        if !grants.is_empty() {
            self.tell(ClusterInput::Granted { grants, asked: began });
        }
        events.into_iter().for_each(|event| self.inbox.report(event));
        let responders = mem::take(&mut self.pending.batch).responders.into_iter();
        // Whoever asked may have gone.
        responders.zip(replies).for_each(|(responder, reply)| _ = responder.send(Ok(reply)));
        self.pending.confirm_saved();
        if let Some(error) = self.database.take_pruning_error() {
            let message = format!("the cluster's history was not pruned: {error}");
            self.inbox.report(EventKind::Note { message });
        }
    }

    /// Acts on what other nodes have written in a job's row.
    fn observe(&mut self, job: &str, state: &JobState) {
        for run in &state.runs {
            let held = self.pending.held.get(&run.id).filter(|it| it.attempt.number == run.attempt);
            let Some((held, holder)) = held.zip(run.holder()) else { continue };
            if holder.stop == Some(StopCause::Cancelled) {
                self.tell(ClusterInput::Cancel(run.id));
            }
            if let Some(running) = held.running.clone().filter(|_| holder.is_away) {
                self.pending.push(job, running);
            }
        }
        self.pass_on_progress(job, state);
    }

    /// The cluster's last run may have ended since the last transaction, with host jobs to follow it.
    fn pass_on_last_progress(&mut self) -> Result<bool, ClusterError> {
        let leaders = self.database.states(self.leaders.names().map(str::to_owned).collect())?;
        Ok(leaders.iter().filter(|(job, state)| self.pass_on_progress(job, state)).count() > 0)
    }

    /// Returns whether host jobs run after the job, and had news of it.
    fn pass_on_progress(&mut self, job: &str, state: &JobState) -> bool {
        let progress = state.progress(Utc::now() - self.database.heartbeat.clock_offset);
        let is_news = self.leaders.is_news(job, progress);
        if is_news {
            self.tell(ClusterInput::Progress { leader: job.to_owned(), progress });
        }
        is_news
    }

    fn review_peers(&mut self, peers: &[Peer]) -> Result<(), ClusterError> {
        if peers.is_empty() {
            return Ok(());
        }
        self.placement.set_nodes(peers.iter().map(|peer| &peer.status));
        let review = self.peers.review(peers, self.database.node());
        review.notes.into_iter().for_each(|message| self.inbox.report(EventKind::Note { message }));
        self.registration =
            self.registration.max(review.needs_registration.then_some(Registration::Review));
        if !review.dead.is_empty() {
            self.lose_runs_of(&review.dead)?;
            self.pending.batch.gone = review.dead;
        }
        Ok(())
    }

    /// Tells the database of a new file, or that the node is draining.
    fn register(&mut self, free: &FreeWorkers) -> Result<(), ClusterError> {
        if !Arc::ptr_eq(&self.file.jobs, &free.jobs) {
            let file = ClusterFile::new(Arc::clone(&free.jobs), Some(&self.file), Utc::now());
            let is_same = mem::replace(&mut self.file, file).digest == self.file.digest;
            self.registration =
                Some(if is_same { Registration::SameFile } else { Registration::NewFile });
        }
        let heartbeat = &mut self.database.heartbeat;
        (heartbeat.file, heartbeat.is_draining) = (self.file.digest, !free.is_open());
        if let Some(registration) = self.registration {
            let jobs: Vec<Job> = self.file.cluster_jobs().collect();
            self.database.register_jobs(&jobs, registration > Registration::Review)?;
            self.database.wake_jobs(registration == Registration::SameFile)?;
            self.leaders.follow(&self.file);
            self.registration = None;
            self.timer.hurry();
        }
        Ok(())
    }

    fn reconnect(&mut self) -> Result<(), ClusterError> {
        self.database.join()?;
        let has_committed = self.database.resolve_commit()?;
        if let Some((result, began)) = self.unconfirmed.take().filter(|_| has_committed) {
            self.carry_out(result, began);
        }
        self.peers.note_break();
        self.connected = None;
        self.registration.get_or_insert(Registration::Review);
        // After a failover to a replica that was behind, runs that are long over can be back.
        self.lose_runs_of(&[self.database.node()])
    }

    /// Records as lost the runs that `nodes` have in the database, and this node does not know.
    fn lose_runs_of(&mut self, nodes: &[NodeId]) -> Result<(), ClusterError> {
        for (job, state) in self.database.jobs_held_by(nodes)? {
            for run in state.runs.iter().filter(|run| !run.is_away()) {
                let node = nodes.iter().find(|&&node| run.is_held_by(node));
                if let Some(&node) = node.filter(|_| !self.pending.knows(run.id)) {
                    self.pending.push(&job, Command::Lose(run.id, node));
                }
            }
        }
        Ok(())
    }

    /// Returns when to try again: the first time at once, since connections do get closed.
    fn note_failure(&mut self, error: &ClusterError) -> Instant {
        if self.outage.is_some() {
            return self.report_outage(error);
        }
        self.outage.insert(Outage::new()).next_try
    }

    /// Returns when to try again.
    pub fn report_outage(&mut self, error: &ClusterError) -> Instant {
        let outage = self.outage.get_or_insert_with(Outage::new);
        let next_try = Instant::now() + outage.back_off;
        let longest = BACK_OFF.1.min(self.config.lease / RENEWALS);
        (outage.next_try, outage.back_off) = (next_try, (outage.back_off * 2).min(longest));
        // A node that has yet to join can wait for one thing after another.
        let kind = mem::discriminant(error);
        let is_news = outage
            .reported
            .replace(kind)
            .is_none_or(|last| last != kind && !self.database.has_joined);
        self.pending.refuse_actions(&error.to_string());
        let reason = format!("{error}; no cluster job starts here meanwhile");
        self.set_outage_reason(Some(reason.clone()));
        if is_news {
            self.inbox.report(EventKind::Degraded { part: PART, reason });
        }
        next_try
    }

    fn set_outage_reason(&self, reason: Option<String>) -> Option<String> {
        mem::replace(&mut self.outage_reason.lock().unwrap_or_else(PoisonError::into_inner), reason)
    }

    /// Whether a daemon that has nothing else to do should stop waiting for the database.
    fn gives_up(&mut self, is_stopping: bool) -> bool {
        let has_news = !self.pending.is_empty() || self.unconfirmed.is_some();
        let Some(outage) = self.outage.as_mut().filter(|it| it.back_off > BACK_OFF.0) else {
            return false;
        };
        let time = *outage.give_up.get_or_insert_with(|| Instant::now() + LAST_REPORT_TIMEOUT);
        let gives_up = !has_news || is_stopping || time <= Instant::now();
        if gives_up && has_news {
            let message = "the cluster could not be told of this node's last runs, and will record them as lost";
            self.inbox.report(EventKind::Note { message: message.to_owned() });
        }
        gives_up
    }

    /// Returns early for a message that cannot wait.
    fn wait_until(&mut self, time: Instant) {
        while let Ok(message) =
            self.messages.recv_timeout(time.saturating_duration_since(Instant::now()))
        {
            if self.pending.accept(message) {
                return;
            }
        }
    }

    fn tell(&self, input: ClusterInput) {
        self.inbox.input(Input::Cluster(input));
    }
}

/// The scheduler waits to hear that the node has left, also if a bug ends the thread.
impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let reason = "a bug has taken this node out of the cluster".to_owned();
            self.set_outage_reason(Some(reason.clone()));
            self.inbox.report(EventKind::Degraded { part: PART, reason });
        }
        self.tell(ClusterInput::Left);
    }
}
