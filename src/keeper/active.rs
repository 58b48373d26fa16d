//! The attempt that a keeper has going: its process, its output and its time limit.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::protocol::{Ended, Started};
use super::records::Records;
use super::request::StartRequest;
use crate::job::{Outcome, Stream};
use crate::process::{
    Capture, CredentialMask, Launcher, LeaderId, OutputSink, Running, SignalRequest, Tail,
};
use crate::sys::{children, procfs};

/// How much of the end of the output goes to alerts.
const TAIL_BYTES: usize = 64 * 1024;

pub struct ActiveAttempt {
    pub leader: Option<LeaderId>,
    /// `None` once it has ended, and only what it left in the background can still print.
    running: Option<Running>,
    capture: Capture,
    tail: Option<(Tail, CredentialMask)>,
    stop_signal: i32,
    kill_after: Duration,
    /// When to stop it or, if it is being stopped, when to kill it.
    deadline: Option<Instant>,
}

impl ActiveAttempt {
    /// `None` if nothing could be started. Either way `records` hears of it.
    pub fn start(
        id: u64,
        mut request: StartRequest,
        launcher: &Launcher,
        records: &mut Records,
    ) -> Option<Self> {
        let StartRequest { timeout, stop_signal, kill_after, .. } = request;
        let (label, began, ticks) =
            (request.label.take(), Instant::now(), procfs::ticks_since_boot());
        let launched = request.launch(launcher);
        let leader = launched.as_ref().ok().map(|(running, ..)| LeaderId {
            pid: running.pid(),
            start_ticks: ticks..=procfs::ticks_since_boot(),
        });
        let time = Utc::now();
        records.note_started(Started { id, label, time, leader: leader.clone() });
        match launched {
            Ok((running, capture, mask)) => Some(Self {
                leader,
                running: Some(running),
                capture,
                tail: mask.map(|mask| (Tail::new(TAIL_BYTES), mask)),
                stop_signal,
                kill_after,
                deadline: timeout.and_then(|timeout| began.checked_add(timeout)),
            }),
            Err(error) => {
                records.note_ended(Ended {
                    time,
                    ending: error.into_ending(),
                    stopped_as: None,
                    is_output_open: false,
                    is_keeper_free: true,
                });
                None
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.running.is_none() && !self.capture.is_open()
    }

    pub fn pipes(&self) -> impl Iterator<Item = (Stream, BorrowedFd<'_>)> {
        self.capture.readers()
    }

    /// How long the keeper may sleep if nothing happens.
    pub fn time_left(&self) -> Option<Duration> {
        let running = self.running.as_ref()?;
        let to_deadline = self.deadline.map(|it| it.saturating_duration_since(Instant::now()));
        to_deadline.into_iter().chain(running.poll_interval()).min()
    }

    /// Whether it can end without a child of the keeper ending.
    pub fn is_polled(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.poll_interval().is_some())
    }

    /// Reads a pipe that is ready.
    pub fn read(&mut self, stream: Stream, records: &mut Records) {
        self.capture.read(stream, &mut Tee(records, &mut self.tail));
        if self.is_over() {
            records.note_output_closed();
        }
    }

    pub fn extend(&mut self, by: Duration) {
        if !self.is_stopping() {
            self.deadline = self.deadline.and_then(|deadline| deadline.checked_add(by));
        }
    }

    pub fn stop(&mut self, outcome: Outcome) {
        if let Some(running) = self.running.as_mut().filter(|running| !running.is_stopping()) {
            running.signal(SignalRequest::Stop(self.stop_signal, outcome));
            self.deadline = Instant::now().checked_add(self.kill_after);
        }
    }

    pub fn kill(&mut self) {
        self.running.iter_mut().for_each(|running| running.signal(SignalRequest::Kill));
        self.deadline = None;
    }

    /// Enforces the time limit.
    pub fn check_deadline(&mut self) {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            if self.is_stopping() { self.kill() } else { self.stop(Outcome::Timeout) }
        }
    }

    fn is_stopping(&self) -> bool {
        self.running.as_ref().is_some_and(Running::is_stopping)
    }

    /// Reaps what has ended, and reports the attempt's end if this is it.
    pub fn reap(&mut self, records: &mut Records) {
        let Some(running) = &mut self.running else {
            children::reap_ended(drop);
            return;
        };
        let Some(mut exit) = running.try_finish() else { return };
        self.running = None;
        self.capture.drain(&mut Tee(records, &mut self.tail));
        exit.ending.tail = self.tail.take().map(|(tail, mask)| tail.into_text(&mask));
        let is_output_open = self.capture.is_open();
        records.note_ended(Ended {
            time: Utc::now(),
            ending: exit.ending,
            stopped_as: exit.stopped_as,
            is_output_open,
            // A later attempt's stop could not tell its own orphans from these.
            is_keeper_free: !is_output_open && !exit.has_descendants,
        });
    }
}

struct Tee<'a>(&'a mut Records, &'a mut Option<(Tail, CredentialMask)>);

impl OutputSink for Tee<'_> {
    fn write(&mut self, stream: Stream, lines: &[u8]) {
        self.0.write(stream, lines);
        self.1.iter_mut().for_each(|(tail, _)| tail.push(Utc::now(), stream, lines));
    }
}
