//! The loop of the scheduler's thread: feed the scheduler, and carry out its effects.
//!
//! It never waits for anything but the next timer or message.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskpool::RunState;

use super::workers::{AttemptRunner, WorkerPools};
use crate::event::{Event, EventKind};
use crate::job::{JobSet, RunId};
use crate::keeper::Receipt;
use crate::process::SignalRequest;
use crate::scheduler::{ClusterOutput, Effect, InboxReceiver, Input, Message, Moment, Options};
use crate::scheduler::{Record, RecoveredState, Responder, Scheduler, Successor, Verdict};

/// How long a hanging database, or a start that is stuck on a dead disk, may hold up a restart.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the scheduler's records go. No call may block.
pub trait Journal {
    /// Takes the records of one decision, leaving `records` empty.
    fn write(&mut self, records: &mut Vec<Record>);

    /// Syncs what has been written, and answers with [`Input::Claimed`].
    fn claim(&mut self, _run: RunId) {}

    fn tell_cluster(&mut self, _output: ClusterOutput) {}

    /// Confirms `receipt` once all that has been written about the run is saved.
    fn confirm_when_saved(&mut self, _run: RunId, _receipt: Receipt) {}
}

pub struct EventLoop {
    scheduler: Scheduler,
    receiver: InboxReceiver,
    workers: WorkerPools,
    records: Vec<Record>,
    /// Set once the runs are to be left to another daemon.
    successor: Option<Successor>,
}

/// Why the loop has ended.
pub enum LoopEnd {
    Done(Verdict),
    Detaching(Successor),
}

impl EventLoop {
    pub(super) fn new(
        jobs: Arc<JobSet>,
        past: RecoveredState,
        options: Options,
        receiver: InboxReceiver,
        runner: impl AttemptRunner,
    ) -> io::Result<Self> {
        // First, so that the earliest jobs do not wait for a thread.
        let workers = WorkerPools::new(Arc::new(runner), receiver.inbox.clone())?;
        let now = Moment::of(&*receiver.clock);
        let scheduler = Scheduler::start(jobs, past, options, Arc::clone(&receiver.timers), now);
        Ok(Self { scheduler, receiver, workers, records: Vec::new(), successor: None })
    }

    /// Schedules until nothing is going and nothing more will.
    pub fn run(&mut self, journal: &mut impl Journal) -> LoopEnd {
        self.carry_out(journal);
        loop {
            // One of each in turn, so that a burst of either kind cannot starve the other. The
            // message is first: a run that has ended should not cost its job the next instant.
            let message = self.receiver.messages.try_recv().ok();
            let had_message = message.map(|message| self.receive(message, journal)).is_some();
            if let Some(successor) = self.successor {
                return LoopEnd::Detaching(successor);
            }
            let timer = match self.scheduler.verdict() {
                _ if had_message => self.receiver.timers.poll(),
                Some(verdict) => return LoopEnd::Done(verdict),
                None => self.receiver.timers.take(),
            };
            if let Some(timer) = timer {
                self.receive(Message::Input(Input::Timer(timer.into_work())), journal);
            }
        }
    }

    /// Lets no more timers fire, and waits until each attempt has ended or been left to its keeper,
    /// and the node's thread has ended. Returns a request to shut down that came meanwhile.
    pub fn detach(&mut self, journal: &mut impl Journal) -> Option<Input> {
        self.workers.detach();
        let (deadline, mut shutdown) = (Instant::now() + DETACH_TIMEOUT, None);
        loop {
            let is_done = self.workers.is_idle() && !self.scheduler.is_in_a_cluster();
            let timeout = deadline.saturating_duration_since(Instant::now()) * u32::from(!is_done);
            match self.receiver.messages.recv_timeout(timeout) {
                Ok(Message::Input(input @ (Input::Shutdown | Input::Escalate | Input::Stop))) => {
                    shutdown = Some(input);
                }
                Ok(message) => self.receive(message, journal),
                Err(_) => return shutdown,
            }
            if Instant::now() >= deadline {
                return shutdown;
            }
        }
    }

    /// Shuts down, if it was the end of the jobs that ended the daemon, and reports TIDYING once
    /// every pool has got there.
    pub fn await_tidying(&mut self, journal: &mut impl Journal) {
        self.receive(Message::Input(Input::Shutdown), journal);
        while self.workers.state() < RunState::Tidying
            && let Ok(message) = self.receiver.messages.recv()
        {
            self.receive(message, journal);
        }
        self.publish(EventKind::State { state: RunState::Tidying }, journal);
    }

    pub fn await_termination(&mut self, journal: &mut impl Journal) {
        self.workers.await_termination();
        self.publish(EventKind::State { state: self.workers.state() }, journal);
    }

    /// Publishes what others have reported since the scheduler was done.
    pub fn publish_reports(&mut self, journal: &mut impl Journal) {
        while let Ok(message) = self.receiver.messages.try_recv() {
            if let Message::Event(event) = message {
                self.publish(event, journal);
            }
        }
    }

    pub fn publish(&mut self, kind: EventKind, journal: &mut impl Journal) {
        let time = Moment::of(&*self.receiver.clock).wall;
        journal.write(&mut vec![Record::Event(Event { time, kind })]);
    }

    fn receive(&mut self, message: Message, journal: &mut impl Journal) {
        let now = Moment::of(&*self.receiver.clock);
        match message {
            Message::Input(input) => {
                let started = if let Input::Started { run, .. } = input { Some(run) } else { None };
                let ended = if let Input::Exited { run, .. } = input { Some(run) } else { None };
                let receipt = ended.and_then(|run| self.workers.release(run));
                self.scheduler.handle(input, now);
                self.carry_out(journal);
                started.into_iter().for_each(|run| self.workers.note_announced(run));
                if let Some((run, receipt)) = ended.zip(receipt) {
                    journal.confirm_when_saved(run, receipt);
                }
            }
            Message::Event(event) => self.publish(event, journal),
            Message::Status(responder) => {
                self.respond(self.scheduler.status(now), responder, journal)
            }
            Message::Jobs(responder) => {
                self.respond(Arc::clone(self.scheduler.jobs()), responder, journal)
            }
            Message::Act(job, action, responder) => {
                let reply = self.scheduler.act(&job, action, now);
                self.respond(reply, responder, journal);
            }
            Message::Reload(reload, responder) => {
                self.scheduler.reload(*reload, now);
                self.respond(self.scheduler.state(), responder, journal);
            }
            Message::FreeWorkers(has_waiting_runs, responder) => {
                let free = self.scheduler.free_workers(has_waiting_runs, now);
                self.respond(free, responder, journal);
            }
            Message::Forward(request) => self.workers.signal_all(request),
            Message::Detach(successor, responder) => {
                let state = self.scheduler.state();
                if state == RunState::Running {
                    self.successor.get_or_insert(successor);
                }
                self.respond(state, responder, journal);
            }
            Message::Detached(run) => _ = self.workers.release(run),
            Message::PoolTidying => {}
        }
    }

    fn respond<T>(&mut self, answer: T, responder: Responder<T>, journal: &mut impl Journal) {
        self.carry_out(journal);
        // Whoever asked may have gone.
        _ = responder.send(answer);
    }

    /// Records go last, so that nothing stands between a due instant and its start.
    pub fn carry_out(&mut self, journal: &mut impl Journal) {
        let mut claims = Vec::new();
        for effect in self.scheduler.effects() {
            match effect {
                Effect::Start(attempt) => self.workers.start(attempt),
                Effect::Adopt(run) => self.workers.adopt(run),
                Effect::Stop { run, signal, outcome } => {
                    self.workers.signal(run, SignalRequest::Stop(signal.number(), outcome))
                }
                Effect::Kill(run) => self.workers.signal(run, SignalRequest::Kill),
                Effect::SizePools(sizes) => self.workers.resize(sizes),
                Effect::ShutDownPools => self.workers.shut_down(),
                Effect::StopPools => self.workers.stop(),
                Effect::Claim(run) => claims.push(run),
                Effect::Cluster(output) => journal.tell_cluster(*output),
                Effect::Record(record) => self.records.push(record),
            }
        }
        if !self.records.is_empty() {
            journal.write(&mut self.records);
            // A start-up with many jobs makes one batch far larger than any later one.
            self.records.shrink_to(64);
        }
        claims.into_iter().for_each(|run| journal.claim(run));
    }
}
