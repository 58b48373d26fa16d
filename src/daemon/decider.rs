//! The loop of the deciding thread: feed the policy, and carry out its effects.
//!
//! It never waits for anything but the next alarm or message.

use std::io;
use std::sync::Arc;

use super::inbox::{Mail, Message};
use super::workers::{AttemptRunner, Workers};
use crate::event::{Event, EventKind, Recollection, Record};
use crate::job::{Cause, JobSet, RunId};
use crate::policy::{Effect, Input, Moment, Options, Policy, Report, Verdict};
use crate::process::SignalRequest;

/// Where the policy's records go. Neither call may block.
pub trait Journal {
    /// Takes the records of one decision, leaving `records` empty.
    fn write(&mut self, records: &mut Vec<Record>);

    /// Syncs what has been written, and answers with [`Input::Claimed`].
    fn claim(&mut self, _run: RunId) {}

    /// Passes a report on to the cluster.
    fn tell(&mut self, _report: Report) {}
}

pub struct Decider {
    policy: Policy,
    mail: Mail,
    workers: Workers,
    records: Vec<Record>,
}

impl Decider {
    pub(super) fn new(
        jobs: Arc<JobSet>,
        past: Recollection,
        options: Options,
        mail: Mail,
        runner: impl AttemptRunner,
    ) -> io::Result<Self> {
        // First, so that the earliest jobs do not wait for a thread.
        let workers = Workers::new(Arc::new(runner), mail.inbox.clone())?;
        let now = Moment::of(&*mail.clock);
        let policy = Policy::start_up(jobs, past, options, Arc::clone(&mail.alarms), now);
        Ok(Self { policy, mail, workers, records: Vec::new() })
    }

    /// Decides until nothing is going and nothing more will.
    pub fn run(&mut self, journal: &mut impl Journal) -> Verdict {
        self.carry_out(journal);
        loop {
            // One of each in turn, so that a burst of either kind cannot starve the other. The
            // message is first: a run that has ended should not cost its job the next instant.
            let message = self.mail.messages.try_recv().ok();
            let had_message = message.map(|message| self.receive(message, journal)).is_some();
            let alarm = match self.policy.verdict() {
                _ if had_message => self.mail.alarms.poll(),
                Some(verdict) => return verdict,
                None => self.mail.alarms.take(),
            };
            if let Some(alarm) = alarm {
                self.receive(Message::Input(Input::Alarm(alarm)), journal);
            }
        }
    }

    /// Publishes what others have reported since the policy was done.
    pub fn publish_reports(&mut self, journal: &mut impl Journal) {
        while let Ok(message) = self.mail.messages.try_recv() {
            if let Message::Report(event) = message {
                self.publish(event, journal);
            }
        }
    }

    pub fn publish(&mut self, kind: EventKind, journal: &mut impl Journal) {
        self.records.push(Record::Event(Event { time: self.now().wall, kind }));
        journal.write(&mut self.records);
    }

    /// Enters SHUTDOWN, if it was the end of the jobs that ended the daemon.
    pub fn shut_down(&mut self, journal: &mut impl Journal) {
        self.receive(Message::Input(Input::Shutdown), journal);
    }

    fn receive(&mut self, message: Message, journal: &mut impl Journal) {
        let now = self.now();
        match message {
            Message::Input(input) => {
                let started = if let Input::Started { run, .. } = input { Some(run) } else { None };
                if let Input::Exited { run, .. } = input {
                    self.workers.release(run, self.policy.core_workers());
                }
                self.policy.handle(input, now);
                self.carry_out(journal);
                started.into_iter().for_each(|run| self.workers.note_announced(run));
            }
            Message::Question(question) => {
                question(&mut self.policy, now);
                self.carry_out(journal);
            }
            Message::Report(event) => self.publish(event, journal),
            Message::Forward(order) => self.workers.order_all(order),
        }
    }

    /// Records go last, so that nothing stands between a due instant and its start.
    pub fn carry_out(&mut self, journal: &mut impl Journal) {
        let (mut claims, mut is_starting) = (Vec::new(), false);
        for effect in self.policy.effects() {
            match effect {
                Effect::Start(attempt) => {
                    self.workers.start(attempt);
                    is_starting = true;
                }
                Effect::Adopt { run, pid, start_ticks } => {
                    self.workers.adopt(run, pid, start_ticks)
                }
                Effect::Stop { run, signal } => {
                    self.workers.order(run, SignalRequest::Stop(signal.number()))
                }
                Effect::Kill(run) => self.workers.order(run, SignalRequest::Kill),
                Effect::Claim(run) => claims.push(run),
                Effect::Tell(report) => journal.tell(*report),
                Effect::Record(record) => self.records.push(record),
            }
        }
        // Waking the store now would take a CPU from the start, whose own news is about to follow.
        let is_unawaited = |record: &Record| match record {
            Record::Accepted(attempt) => attempt.cause == Cause::Schedule,
            record => matches!(record, Record::Cursor { .. }),
        };
        let can_wait = is_starting && claims.is_empty() && self.records.iter().all(is_unawaited);
        if !self.records.is_empty() && !can_wait {
            journal.write(&mut self.records);
            // A start-up with many jobs makes one batch far larger than any later one.
            self.records.shrink_to(64);
        }
        claims.into_iter().for_each(|run| journal.claim(run));
    }

    fn now(&self) -> Moment {
        Moment::of(&*self.mail.clock)
    }
}
