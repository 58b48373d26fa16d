//! Making one delivery: its tries, and the report when none works.

use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use taskpool::CancellationToken;

use super::delivery::{Delivery, Target};
use super::http::{self, Post};
use super::{Troubles, mail, ping, webhook};
use crate::event::EventKind;
use crate::job::{Attempt, Command, Launch};
use crate::sinks::Reporter;

/// The waits between the tries of a request. Commands get one try: they may have had an effect.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(25)];

/// The wait between tries once the daemon is ending.
const HURRIED_DELAY: Duration = Duration::from_millis(500);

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

pub struct Courier {
    hooks: Arc<dyn HookRunner>,
    report: Reporter,
    client: http::Client,
    troubles: Arc<Troubles>,
    is_hurried: Mutex<bool>,
    hurried: Condvar,
}

impl Courier {
    pub fn new(hooks: Arc<dyn HookRunner>, report: Reporter, troubles: Arc<Troubles>) -> Self {
        Self {
            hooks,
            report,
            client: http::Client::default(),
            troubles,
            is_hurried: Mutex::new(false),
            hurried: Condvar::new(),
        }
    }

    pub fn deliver(&self, delivery: &Delivery, token: &CancellationToken) {
        let result = self.send(delivery, token);
        // One that was cut short has been reported as dropped.
        if !token.is_cancelled()
            && let Some(event) = self.troubles.note(delivery, result)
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
    pub fn hurry(&self) {
        *self.is_hurried.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.hurried.notify_all();
    }

    fn send(&self, delivery: &Delivery, token: &CancellationToken) -> Result<(), String> {
        let notice = &*delivery.notice;
        let launch = &notice.job.settings().launch;
        let run = |program, settings, stdin| {
            let (attempt, variables) = (notice.attempt.as_ref(), notice.variables());
            self.hooks.run(Invocation { program, settings, attempt, variables, stdin }, token)
        };
        match delivery.target() {
            Some(Target::Hook(hook)) => {
                run(HookProgram::Command(hook.command()), launch, notice.output())
            }
            Some(Target::Webhook(url)) => self.post(&webhook::post(url, notice), token),
            Some(Target::Ping(url)) => self.post(&ping::post(url, notice), token),
            Some(Target::Mail(recipients)) => {
                let (words, message) = (mail::sendmail()?, mail::message(recipients, notice));
                run(HookProgram::Words(&words), &mail::launch(launch), message.as_bytes())
            }
            None => Ok(()),
        }
    }

    fn post(&self, post: &Post, token: &CancellationToken) -> Result<(), String> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let Err(failure) = self.client.send(post) else { return Ok(()) };
            let Some((least, delay)) = failure.retry_after().zip(delays.next()) else {
                return Err(failure.to_string());
            };
            let earliest = Instant::now() + least.max(HURRIED_DELAY);
            self.wait_unless_hurried(delay);
            let rest = earliest.saturating_duration_since(Instant::now());
            token.sleep(rest).map_err(|_| failure.to_string())?;
        }
    }

    fn wait_unless_hurried(&self, delay: Duration) {
        let is_hurried = self.is_hurried.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.hurried.wait_timeout_while(is_hurried, delay, |is_hurried| !*is_hurried));
    }
}
