//! One try at one message.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use taskpool::CancellationToken;

use super::delivery::{Delivery, Destination};
use super::http::{HttpClient, HttpPost};
use super::lane::SendError;
use super::wording::hook_variables;
use super::{mail, ping, webhook};
use crate::event::RunFacts;
use crate::job::{Attempt, Command, Job, Launch, Overlap};

/// A ping that is older than this may have been overtaken by one from another node.
const PROMPT_PING: TimeDelta = TimeDelta::milliseconds(400);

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

/// What deliveries ask of the history. The calls may block.
pub trait PastRuns: Send + Sync {
    /// The end of what the attempt printed, masked. `None` if it cannot be read now.
    fn output(&self, job: &Job, run: &RunFacts) -> Option<Arc<[u8]>>;

    /// Whether another node may have made a later attempt at the job, and so sent later pings.
    fn may_be_overtaken(&self, job: &Job, run: &RunFacts) -> bool;
}

pub struct Sender {
    hooks: Arc<dyn HookRunner>,
    past: Arc<dyn PastRuns>,
    client: HttpClient,
}

impl Sender {
    pub fn new(hooks: Arc<dyn HookRunner>, past: Arc<dyn PastRuns>) -> Self {
        Self { hooks, past, client: HttpClient::default() }
    }

    /// Sends the deliveries of one lane as one message.
    pub fn send(&self, batch: &mut [Delivery], token: &CancellationToken) -> Result<(), SendError> {
        batch.iter_mut().for_each(|delivery| self.load_output(delivery));
        let notifications = Vec::from_iter(batch.iter().map(|it| it.notification.clone()));
        let Some(first) = batch.first() else { return Ok(()) };
        let launch = &first.job.settings().launch;
        let run = |program, settings, stdin| {
            let (attempt, variables) =
                (first.attempt.as_ref(), hook_variables(&first.notification));
            self.hooks.run(Invocation { program, settings, attempt, variables, stdin }, token)
        };
        let failed = |cause| SendError { cause, retry_after: Some(Duration::ZERO) };
        match first.destination() {
            Some(Destination::Hook(hook)) => {
                let output = first.notification.output.as_deref().unwrap_or_default();
                run(HookProgram::Command(hook.command()), launch, output).map_err(failed)
            }
            Some(Destination::Webhook(url, format)) => {
                self.post(&webhook::post(url, format, &notifications))
            }
            Some(Destination::Ping(_)) if self.is_outdated(first) => Ok(()),
            Some(Destination::Ping(url)) => {
                self.post(&ping::post(url, &first.notification, may_overlap(&first.job)))
            }
            Some(Destination::Mail(alerts)) => {
                let words = mail::sendmail(alerts).map_err(failed)?;
                let message = mail::message(alerts, &notifications);
                run(HookProgram::Words(&words), &mail::launch(launch), &message).map_err(failed)
            }
            None => Ok(()),
        }
    }

    /// For an attempt whose end no daemon saw, or that ended before this one started.
    fn load_output(&self, delivery: &mut Delivery) {
        let notification = &mut delivery.notification;
        if let (None, Some(run)) = (&notification.output, &notification.run)
            && let Some(output) = self.past.output(&delivery.job, run)
        {
            notification.output = Some(output);
            // The history may be pruned before the receiver is back.
            delivery.save();
        }
    }

    fn is_outdated(&self, ping: &Delivery) -> bool {
        let Delivery { notification, job, .. } = ping;
        Utc::now() - notification.time > PROMPT_PING
            && !may_overlap(job)
            && notification.run.as_ref().is_some_and(|run| self.past.may_be_overtaken(job, run))
    }

    fn post(&self, post: &HttpPost) -> Result<(), SendError> {
        let sent = self.client.send(post);
        sent.map_err(|error| SendError {
            cause: error.to_string(),
            retry_after: error.retry_after(),
        })
    }
}

fn may_overlap(job: &Job) -> bool {
    matches!(job.settings().overlap, Overlap::Allow { .. })
}
