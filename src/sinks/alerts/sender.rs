//! Sending one delivery, retrying it, and reporting its failure.

use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use taskpool::CancellationToken;

use super::delivery::{Delivery, Destination};
use super::health::ChannelHealth;
use super::http::{self, HttpPost};
use super::{mail, ping, webhook};
use crate::event::EventKind;
use crate::job::{Attempt, Command, Launch};
use crate::sinks::Reporter;

/// The waits between the tries of a request. Commands get one try: they may have had an effect.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(25)];

/// The wait between tries during shutdown.
const SHUTDOWN_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Runs commands as jobs are run.
pub trait HookRunner: Send + Sync {
    /// Blocks until the command has ended, which it does soon after `token` is cancelled. An
    /// error gives the cause, and quotes neither the command nor its output.
    fn run(&self, invocation: Invocation<'_>, token: &CancellationToken) -> Result<(), String>;
}

pub struct Invocation<'a> {
    pub program: HookProgram<'a>,
    pub settings: &'a Launch,
    pub attempt: Option<&'a Attempt>,
    pub variables: Vec<(&'static str, String)>,
    pub stdin: &'a [u8],
}

pub enum HookProgram<'a> {
    Command(Command<'a>),
    Words(&'a [OsString]),
}

pub struct Sender {
    hooks: Arc<dyn HookRunner>,
    report: Reporter,
    client: http::HttpClient,
    health: Arc<ChannelHealth>,
    is_closing: Mutex<bool>,
    closing: Condvar,
}

impl Sender {
    pub fn new(hooks: Arc<dyn HookRunner>, report: Reporter, health: Arc<ChannelHealth>) -> Self {
        Self {
            hooks,
            report,
            client: http::HttpClient::default(),
            health,
            is_closing: Mutex::new(false),
            closing: Condvar::new(),
        }
    }

    pub fn deliver(&self, delivery: &Delivery, token: &CancellationToken) {
        let result = self.send(delivery, token);
        // One that was cut short has been reported as dropped.
        if !token.is_cancelled()
            && let Some(event) = self.health.record(delivery, result)
        {
            (self.report)(event);
        }
    }

    pub fn report_dropped(&self, count: u64) {
        if count > 0 {
            (self.report)(EventKind::Dropped { what: "alerts", count });
        }
    }

    /// Shortens the waits between tries, those under way too.
    pub fn shorten_delays(&self) {
        *self.is_closing.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.closing.notify_all();
    }

    fn send(&self, delivery: &Delivery, token: &CancellationToken) -> Result<(), String> {
        let notification = &*delivery.notification;
        let launch = &notification.job.settings().launch;
        let run = |program, settings, stdin| {
            let (attempt, variables) = (notification.attempt.as_ref(), notification.variables());
            self.hooks.run(Invocation { program, settings, attempt, variables, stdin }, token)
        };
        match delivery.destination() {
            Some(Destination::Hook(hook)) => {
                run(HookProgram::Command(hook.command()), launch, notification.output())
            }
            Some(Destination::Webhook(url)) => self.post(&webhook::post(url, notification), token),
            Some(Destination::Ping(url)) => self.post(&ping::post(url, notification), token),
            Some(Destination::Mail(recipients)) => {
                let (words, message) = (mail::sendmail()?, mail::message(recipients, notification));
                run(HookProgram::Words(&words), &mail::launch(launch), message.as_bytes())
            }
            None => Ok(()),
        }
    }

    fn post(&self, post: &HttpPost, token: &CancellationToken) -> Result<(), String> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let Err(failure) = self.client.send(post) else { return Ok(()) };
            let Some((least, delay)) = failure.retry_after().zip(delays.next()) else {
                return Err(failure.to_string());
            };
            let earliest = Instant::now() + least.max(SHUTDOWN_RETRY_DELAY);
            self.wait_unless_closing(delay);
            let rest = earliest.saturating_duration_since(Instant::now());
            token.sleep(rest).map_err(|_| failure.to_string())?;
        }
    }

    fn wait_unless_closing(&self, delay: Duration) {
        let is_closing = self.is_closing.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.closing.wait_timeout_while(is_closing, delay, |is_closing| !*is_closing));
    }
}
