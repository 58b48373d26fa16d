//! The content of a message about a job, shared by all channels.

use std::borrow::Cow;

use chrono::SecondsFormat;

use crate::event::{AlertKind, Event, EventKind};
use crate::job::{Alerts, Attempt, Ending, Job, Outcome};
use crate::schedule::{Time, format_duration};

/// Receivers limit the length of a message, and a job's name has no such limit.
const LONGEST_NAME: usize = 120;

pub struct Notification {
    pub time: Time,
    pub job: Job,
    pub topic: Topic,
    /// `None` for an `overdue` alert, which is about no particular run.
    pub attempt: Option<Attempt>,
    pub end: Option<(Outcome, Ending)>,
}

#[derive(Clone, Copy)]
pub enum Topic {
    /// A run's first attempt started.
    RunStarted,
    /// A run is over, retries included.
    RunEnded,
    Alert {
        kind: AlertKind,
        failures: u32,
    },
}

impl Notification {
    /// `None` for an event that notifies nobody, or whose job has no alert settings.
    pub fn of(event: &Event) -> Option<Self> {
        let wanted = |job: &Job| job.settings().alerts.is_some();
        let (job, topic, attempt, end) = match &event.kind {
            EventKind::Started { attempt, .. } if attempt.number == 1 && wanted(&attempt.job) => {
                (&attempt.job, Topic::RunStarted, Some(attempt), None)
            }
            EventKind::Finished { attempt, outcome, ending, retry_in: None }
            | EventKind::RetryDropped { attempt, outcome, ending, .. }
                if wanted(&attempt.job) =>
            {
                (&attempt.job, Topic::RunEnded, Some(attempt), Some((*outcome, ending.clone())))
            }
            EventKind::Alert { job, alert, failures, run } => (
                job,
                Topic::Alert { kind: *alert, failures: *failures },
                run.as_ref().map(|(attempt, ..)| attempt),
                run.as_ref().map(|(_, outcome, ending)| (*outcome, ending.clone())),
            ),
            _ => return None,
        };
        Some(Self { time: event.time, job: job.clone(), topic, attempt: attempt.cloned(), end })
    }

    pub fn settings(&self) -> Option<&Alerts> {
        self.job.settings().alerts.as_deref()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.end.as_ref().map(|(outcome, _)| *outcome)
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.end.as_ref().map(|(_, ending)| ending)
    }

    /// The end of what the run printed.
    pub fn output(&self) -> &[u8] {
        self.ending().and_then(|ending| ending.tail.as_deref()).unwrap_or_default()
    }

    pub fn output_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.output())
    }

    pub fn short_name(&self) -> Cow<'_, str> {
        let name = self.job.name();
        match name.floor_char_boundary(LONGEST_NAME) {
            end if end < name.len() => format!("{}…", &name[..end]).into(),
            _ => name.into(),
        }
    }

    /// What happened, worded to follow the job's name: "timed out".
    pub fn summary(&self) -> String {
        let Topic::Alert { kind, failures } = self.topic else { return self.outcome_text() };
        match (kind, failures) {
            (AlertKind::Failure, ..=1) => self.outcome_text(),
            (AlertKind::Failure, _) => {
                format!("{}, {failures} failures in a row", self.outcome_text())
            }
            (AlertKind::Recovery, 0) => "succeeded again".to_owned(),
            (AlertKind::Recovery, 1) => "recovered after 1 failure".to_owned(),
            (AlertKind::Recovery, _) => format!("recovered after {failures} failures"),
            (AlertKind::Overdue, _) => {
                let expected = self.settings().and_then(|alerts| alerts.expect_success_every);
                format!("has not succeeded for {}", format_duration(expected.unwrap_or_default()))
            }
        }
    }

    fn outcome_text(&self) -> String {
        let Some((outcome, ending)) = &self.end else { return "started".to_owned() };
        match (outcome, ending.exit_code) {
            (Outcome::Success, _) => "succeeded".to_owned(),
            (Outcome::Failed, _) if ending.error.is_some() => "could not start".to_owned(),
            (Outcome::Failed, Some(code)) => format!("failed with exit status {code}"),
            (Outcome::Failed, None) => "failed".to_owned(),
            (Outcome::Timeout, _) => "timed out".to_owned(),
            (Outcome::Cancelled | Outcome::Interrupted | Outcome::Lost, _) => {
                format!("was {outcome}")
            }
        }
    }

    /// A sentence that says which run this is about, and why it did not start if it did not.
    pub fn details(&self) -> Option<String> {
        let (attempt, ending) = self.attempt.as_ref().zip(self.ending())?;
        let due = attempt.due.to_rfc3339_opts(SecondsFormat::Secs, true);
        let which = format!("Run {}, attempt {}, due {due}", attempt.run, attempt.number);
        Some(match &ending.error {
            Some(error) => format!("{which}: {error}."),
            None => format!("{which}, took {}.", format_duration(ending.duration)),
        })
    }

    /// A hook's environment variables, besides those that the run itself had.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let (alert, failures) = match self.topic {
            Topic::Alert { kind, failures } => (Some(kind), failures),
            Topic::RunStarted | Topic::RunEnded => (None, 0),
        };
        let ending = self.ending();
        let variables = [
            ("TASKPOOL_JOB", Some(self.job.name().to_owned())),
            ("TASKPOOL_ALERT", alert.map(|kind| kind.to_string())),
            ("TASKPOOL_FAILURES", Some(failures.to_string())),
            ("TASKPOOL_OUTCOME", self.outcome().map(|outcome| outcome.to_string())),
            ("TASKPOOL_EXIT_CODE", ending.and_then(|it| it.exit_code).map(|it| it.to_string())),
            ("TASKPOOL_DURATION_MS", ending.map(|it| it.duration.as_millis().to_string())),
            ("TASKPOOL_SUMMARY", Some(format!("{} {}", self.job.name(), self.summary()))),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// The end of `text`, in at most `bytes`.
pub fn last_bytes(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
