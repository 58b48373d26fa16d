//! The way to the deciding thread, from any other.

use std::sync::{Arc, mpsc};

use taskpool::{Clock, SystemClock};

use crate::event::EventKind;
use crate::policy::{AlarmQueue, Input, Moment, Policy};
use crate::process::SignalRequest;
use crate::sinks::Reporter;

pub(super) enum Message {
    Input(Input),
    /// An event that comes from outside the policy.
    Report(EventKind),
    Question(Question),
    /// An order for every process that is running.
    Forward(SignalRequest),
}

type Question = Box<dyn FnOnce(&mut Policy, Moment) + Send>;

/// Posting never blocks. The queue is still bounded: a worker posts a few messages an attempt,
/// and whoever asks a question waits for the answer.
#[derive(Clone)]
pub struct Inbox {
    messages: mpsc::Sender<Message>,
    alarms: Arc<AlarmQueue>,
}

/// The deciding thread's end.
pub(super) struct Mail {
    pub inbox: Inbox,
    pub messages: mpsc::Receiver<Message>,
    pub alarms: Arc<AlarmQueue>,
    pub clock: Arc<dyn Clock>,
}

impl Inbox {
    pub(super) fn new() -> (Self, Mail) {
        let clock: Arc<dyn Clock> = Arc::new(SystemClock::watched());
        let alarms = Arc::new(AlarmQueue::new(Arc::clone(&clock)));
        let (sender, messages) = mpsc::channel();
        let inbox = Self { messages: sender, alarms: Arc::clone(&alarms) };
        (inbox.clone(), Mail { inbox, messages, alarms, clock })
    }

    pub fn input(&self, input: Input) {
        self.post(Message::Input(input));
    }

    pub fn report(&self, event: EventKind) {
        self.post(Message::Report(event));
    }

    pub fn reporter(&self) -> Reporter {
        let inbox = self.clone();
        Arc::new(move |event| inbox.report(event))
    }

    /// Runs `question` on the deciding thread, so it must be quick. `None` once that has ended.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Policy, Moment) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.post(Message::Question(Box::new(move |policy, now| {
            drop(answer.send(question(policy, now)));
        })));
        answered.recv().ok()
    }

    pub(super) fn post(&self, message: Message) {
        // This fails only when the daemon has ended, and then nothing is left to decide.
        if self.messages.send(message).is_ok() {
            self.alarms.wake();
        }
    }
}
