//! The way to the scheduler's thread, from any other.

use std::sync::{Arc, mpsc};

use taskpool::{Clock, RunState, SystemClock};

use super::grants::FreeWorkers;
use super::protocol::Input;
use super::reload::Reload;
use super::status::Status;
use super::timers::TimerQueue;
use crate::event::EventKind;
use crate::job::{JobSet, RunId};
use crate::policy::{Action, Reply};
use crate::process::SignalRequest;

/// Takes the answer to a message. It is sent once the decision's records have been handed over.
pub type Responder<T> = mpsc::SyncSender<T>;

pub enum Message {
    Input(Input),
    /// An event that comes from outside the scheduler.
    Event(EventKind),
    Status(Responder<Status>),
    Jobs(Responder<Arc<JobSet>>),
    /// The answer is `None` if there is no such job.
    Act(String, Action, Responder<Option<Reply>>),
    /// It takes effect only if the answer is `Running`.
    Reload(Box<Reload>, Responder<RunState>),
    /// From the cluster, with whether it has runs that wait for a worker.
    FreeWorkers(bool, Responder<FreeWorkers>),
    /// For every process that is running.
    Forward(SignalRequest),
    /// Leave the runs to another daemon. It takes effect only if the answer is `Running`.
    Detach(Successor, Responder<RunState>),
    /// A worker has left its attempt to that daemon.
    Detached(RunId),
    /// One of the executors has run its last task.
    PoolTidying,
}

/// Where the next daemon comes from.
#[derive(Clone, Copy)]
pub enum Successor {
    /// This process becomes it.
    SameProcess,
    /// A service manager starts it.
    NewProcess,
}

/// Posting never blocks. The queue is still bounded: a worker posts a few messages an attempt,
/// and whoever asks a question waits for the answer.
#[derive(Clone)]
pub struct Inbox {
    messages: mpsc::Sender<Message>,
    timers: Arc<TimerQueue>,
}

/// The scheduler's end.
pub struct InboxReceiver {
    pub inbox: Inbox,
    pub messages: mpsc::Receiver<Message>,
    pub timers: Arc<TimerQueue>,
    pub clock: Arc<dyn Clock>,
}

impl Inbox {
    pub fn new() -> (Self, InboxReceiver) {
        let clock: Arc<dyn Clock> = Arc::new(SystemClock::watched());
        let timers = Arc::new(TimerQueue::new(Arc::clone(&clock)));
        let (sender, messages) = mpsc::channel();
        let inbox = Self { messages: sender, timers: Arc::clone(&timers) };
        (inbox.clone(), InboxReceiver { inbox, messages, timers, clock })
    }

    pub fn input(&self, input: Input) {
        self.post(Message::Input(input));
    }

    pub fn report(&self, event: EventKind) {
        self.post(Message::Event(event));
    }

    pub fn reporter(&self) -> Arc<dyn Fn(EventKind) + Send + Sync> {
        let inbox = self.clone();
        Arc::new(move |event| inbox.report(event))
    }

    /// Waits for the answer to a message. `None` once the scheduler has ended.
    pub fn ask<T>(&self, message: impl FnOnce(Responder<T>) -> Message) -> Option<T> {
        let (responder, answer) = mpsc::sync_channel(1);
        self.post(message(responder));
        answer.recv().ok()
    }

    pub fn post(&self, message: Message) {
        // This fails only when the daemon has ended, and then nothing is left to decide.
        if self.messages.send(message).is_ok() {
            self.timers.wake();
        }
    }
}
