//! One message about a job, for one channel: which events call for one, and its stored form.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AlertKind, EventKind};
use crate::job::{Alerts, Attempt, Ending, Job, MailOn, Outcome, RunId};
use crate::schedule::{Time, stable_hash};

/// It holds no URL or address, so that it can be stored. Those come from the job file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notification {
    /// The same on every channel, and at every try.
    pub id: String,
    pub channel: Channel,
    pub time: Time,
    pub host: String,
    pub job: String,
    pub topic: Topic,
    /// `None` for an `overdue` alert.
    pub run: Option<RunFacts>,
    /// The end of what the run printed, masked. `None` if only the history has it.
    #[serde(serialize_with = "write_text", deserialize_with = "read_text")]
    pub output: Option<Arc<[u8]>>,
    /// Earlier notifications that were never delivered, and that this one stands for.
    pub replaces: Option<Replaced>,
}

/// A way to send a notification, named by its key in the job file.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Channel {
    OnFailure,
    OnSuccess,
    OnRecovery,
    Webhook,
    Ping,
    MailTo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// A run's first attempt started.
    RunStarted,
    /// A run is over, retries included.
    RunEnded,
    Alert {
        kind: AlertKind,
        failures: u32,
        /// The job's `expect_success_every`.
        period: Option<Duration>,
    },
    /// An included file has an error, or no longer has. `job` is the file, and `output` the error.
    File(AlertKind),
}

/// The attempt that a notification is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunFacts {
    pub id: RunId,
    pub attempt: u32,
    pub due: Time,
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub duration: Duration,
    /// Why nothing was started.
    pub error: Option<String>,
    pub kill_cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaced {
    pub count: u64,
    pub since: Time,
}

/// A change to the table of undelivered alerts.
#[derive(Clone, Debug)]
pub enum AlertChange {
    Add(Notification),
    /// Has no effect on one that is no longer there.
    Update(Notification),
    /// By [`Notification::key`].
    Remove(String),
}

/// The part of an event that notifications are made from.
pub struct Occasion<'a> {
    /// As it was defined when the event happened.
    pub job: &'a Job,
    pub attempt: Option<&'a Attempt>,
    topic: Topic,
    end: Option<(Outcome, &'a Ending)>,
}

impl<'a> Occasion<'a> {
    /// `None` for an event that notifies nobody, or whose job has no alert settings.
    pub fn of(event: &'a EventKind) -> Option<Self> {
        let (job, topic, attempt, end) = match event {
            EventKind::Started { attempt, .. } if attempt.number == 1 => {
                (&attempt.job, Topic::RunStarted, Some(attempt), None)
            }
            EventKind::Finished { attempt, outcome, ending, retry_in: None }
            | EventKind::RetryDropped { attempt, outcome, ending, .. } => {
                (&attempt.job, Topic::RunEnded, Some(attempt), Some((*outcome, ending)))
            }
            &EventKind::Alert { ref job, alert: kind, failures, ref run, .. } => {
                let period = job.settings().alerts.as_ref()?.expect_success_every;
                let (attempt, end) = run.as_ref().map(|it| (&it.0, (it.1, &it.2))).unzip();
                (job, Topic::Alert { kind, failures, period }, attempt, end)
            }
            _ => return None,
        };
        job.settings().alerts.is_some().then_some(Self { job, attempt, topic, end })
    }

    /// `file` stands in for a job: it has the file's name, and the main file's `[defaults]`.
    pub fn of_file(file: &'a Job, kind: AlertKind) -> Self {
        Self { job: file, attempt: None, topic: Topic::File(kind), end: None }
    }

    /// One for each channel that the job has set for this occasion.
    pub fn notifications(&self, time: Time) -> Vec<Notification> {
        let alerts = self.job.settings().alerts.as_deref();
        // A monitor judges the job by its latest ping.
        let is_latest = self.attempt.is_none_or(|attempt| attempt.details.role.is_latest());
        let is_wanted = |&&channel: &&Channel| {
            alerts.filter(|alerts| channel.is_set(alerts)).is_some_and(|alerts| match channel {
                Channel::Ping => is_latest,
                Channel::MailTo => self.is_mailed(alerts.mail_on),
                _ => true,
            })
        };
        let channels = self.channels().iter().filter(is_wanted);
        channels.map(|&channel| self.notification(channel, time)).collect()
    }

    fn has_printed(&self) -> bool {
        let tail = self.end.and_then(|(_, ending)| ending.tail.as_deref());
        tail.is_some_and(|tail| !tail.is_empty())
    }

    fn is_mailed(&self, mail_on: MailOn) -> bool {
        match (mail_on, self.topic) {
            (MailOn::All, _) | (_, Topic::File(_)) => true,
            (_, Topic::Alert { kind: AlertKind::Recovery, .. }) => false,
            (MailOn::Failure, topic) => matches!(topic, Topic::Alert { .. }),
            // Under cron, the shell would have printed why nothing could be started.
            (MailOn::Output, _) => {
                self.has_printed() || self.end.is_some_and(|(_, ending)| ending.error.is_some())
            }
        }
    }

    fn channels(&self) -> &'static [Channel] {
        use Channel::{MailTo, OnFailure, OnRecovery, OnSuccess, Ping, Webhook};
        // Like cron, mail what a run printed. That of a failure goes with its alert.
        let has_printed = self.has_printed();
        match (self.topic, self.end.map(|(outcome, _)| outcome)) {
            (
                Topic::Alert { kind: AlertKind::Recovery, .. } | Topic::File(AlertKind::Recovery),
                _,
            ) => &[OnRecovery, Webhook, MailTo],
            (Topic::Alert { .. } | Topic::File(_), _) => &[OnFailure, Webhook, MailTo],
            (_, Some(Outcome::Success)) if has_printed => &[Ping, OnSuccess, MailTo],
            (_, Some(Outcome::Success)) => &[Ping, OnSuccess],
            (_, Some(outcome)) if has_printed && !self.job.settings().is_failure(outcome) => {
                &[Ping, MailTo]
            }
            _ => &[Ping],
        }
    }

    fn notification(&self, channel: Channel, time: Time) -> Notification {
        let (outcome, ending) = self.end.unzip();
        let run = self.attempt.map(|attempt| RunFacts {
            id: attempt.run,
            attempt: attempt.number,
            due: attempt.due,
            outcome,
            exit_code: ending.and_then(|it| it.exit_code),
            duration: ending.map(|it| it.duration).unwrap_or_default(),
            error: ending.and_then(Ending::start_error).map(String::from),
            kill_cause: ending.and_then(Ending::kill_cause).map(String::from),
        });
        let output = match ending.filter(|it| it.start_error().is_none()) {
            Some(ending) => ending.tail.clone(),
            None => Some(Arc::default()),
        };
        let (host, job, topic) = (crate::sys::host_name(), self.job.name().to_owned(), self.topic);
        let identity = (&host, &job, time, topic, self.attempt.map(|it| it.run));
        let id = stable_hash(&[&serde_json::to_vec(&identity).unwrap_or_default()]);
        let id = format!("{id:016x}");
        Notification { id, channel, time, host, job, topic, run, output, replaces: None }
    }
}

impl Notification {
    /// Names its row among the undelivered alerts.
    pub fn key(&self) -> String {
        format!("{}/{}", self.id, self.channel)
    }

    /// Sorts notifications as they were made.
    pub fn order(&self) -> (Time, Option<RunId>) {
        (self.time, self.run.as_ref().map(|run| run.id))
    }

    pub fn to_json(&self) -> String {
        // It has no map whose keys JSON could refuse.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// `None` for a damaged row, which must not keep the others from being sent.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// The kind of alert, and the failures in a row. `None` if it only tells of a run.
    pub fn alert(&self) -> Option<(AlertKind, u32)> {
        match self.topic {
            Topic::Alert { kind, failures, .. } => Some((kind, failures)),
            Topic::File(kind) => Some((kind, 1)),
            Topic::RunStarted | Topic::RunEnded => None,
        }
    }

    /// How many notifications it stands for, itself included.
    pub fn count(&self) -> u64 {
        1 + self.replaces.map_or(0, |it| it.count)
    }

    /// When the first of those was made.
    pub fn since(&self) -> Time {
        self.replaces.map_or(self.time, |it| it.since)
    }
}

impl AlertChange {
    pub fn key(&self) -> String {
        match self {
            Self::Add(it) | Self::Update(it) => it.key(),
            Self::Remove(key) => key.clone(),
        }
    }
}

impl Channel {
    /// A hook may have had its effect before it failed, and a ping is soon out of date.
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Webhook | Self::MailTo)
    }

    fn is_set(self, alerts: &Alerts) -> bool {
        match self {
            Self::OnFailure => alerts.on_failure.is_some(),
            Self::OnSuccess => alerts.on_success.is_some(),
            Self::OnRecovery => alerts.on_recovery.is_some(),
            Self::Webhook => alerts.webhook.is_some(),
            Self::Ping => alerts.ping.is_some(),
            Self::MailTo => !alerts.mail_to.is_empty(),
        }
    }
}

/// Stored notifications are sent as text in any case.
fn write_text<S: Serializer>(bytes: &Option<Arc<[u8]>>, serializer: S) -> Result<S::Ok, S::Error> {
    bytes.as_deref().map(String::from_utf8_lossy).serialize(serializer)
}

fn read_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<[u8]>>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(|text| text.into_bytes().into()))
}
