//! Gives the command to the daemon's scheduler, as the only job of a set.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::exit::ExitReporter;
use super::runner::CommandRunner;
use super::signals::{SignalAction, SignalListener};
use crate::daemon::event_loop::{EventLoop, Journal};
use crate::daemon::{StartError, cannot};
use crate::event::{Event, EventKind};
use crate::job::{
    CatchUp, Command, FileSettings, JobSetBuilder, Retry, Settings, Stopping, Workers,
};
use crate::schedule::{Calendar, Schedule, Time, Zone};
use crate::scheduler::{Inbox, Input, Message, Options, Record, RecoveredState, Sizing};

#[derive(Clone, Copy)]
pub enum Start {
    In(Duration),
    At(Time),
}

/// Returns when the last attempt has ended, or a signal has come before the next.
pub fn run(
    start: Start,
    stopping: Stopping,
    retry: Retry,
    runner: CommandRunner,
    signals: SignalListener,
    exit: &mut ExitReporter,
) -> Result<(), StartError> {
    let (schedule, cursor) = match start {
        Start::In(delay) => (Schedule::Startup { delay }, None),
        Start::At(time) => (
            Schedule::Calendar(Arc::new(Calendar::at(time))),
            Some(time - Duration::from_millis(1)),
        ),
    };
    // However late the machine wakes, the command still runs.
    let catch_up = CatchUp::Latest { window: None };
    let settings = Settings { stopping, retry, catch_up, ..Settings::new(Zone::utc()) };
    let mut jobs = JobSetBuilder::default();
    jobs.push("once", Command::Argv(""), &schedule, &settings);

    let (inbox, receiver) = Inbox::new();
    let act = move |action| match action {
        SignalAction::Shutdown => inbox.input(Input::Shutdown),
        SignalAction::Forward(request) => inbox.post(Message::Forward(request)),
        SignalAction::RereadClock => inbox.input(Input::ClockChanged),
    };
    signals.start(act).map_err(cannot("listen for signals"))?;

    let past =
        RecoveredState { cursors: vec![cursor], clean_stop: true, ..RecoveredState::default() };
    let sizing =
        Sizing { cpus: 1, workers: Some(Workers::Exactly(NonZeroU32::MIN)), max_workers: None };
    let options = Options {
        sizing,
        grace: None,
        jitter_seed: String::new(),
        has_store: false,
        stay: false,
        cluster: false,
    };
    EventLoop::new(jobs.build(FileSettings::default()), past, options, receiver, runner)
        .map_err(cannot("start the worker"))?
        .run(exit);
    Ok(())
}

impl Journal for ExitReporter {
    fn write(&mut self, records: &mut Vec<Record>) {
        for record in records.drain(..) {
            let Record::Event(Event { kind, .. }) = record else { continue };
            if let EventKind::Finished { attempt, outcome, ending, retry_in } = kind {
                self.attempt_finished(attempt.number, outcome, ending, retry_in);
            }
        }
    }
}
