//! Notifications in words, shared by all channels.

use std::borrow::Cow;
use std::collections::BTreeSet;

use chrono::SecondsFormat;

use crate::event::{AlertKind, Notification, RunFacts, Topic};
use crate::job::Outcome;
use crate::schedule::{Time, format_duration, stable_hash};
use crate::sinks::console::counted;

/// Receivers limit the length of a message, and a job's name has no such limit.
const LONGEST_NAME: usize = 120;

/// Plain text about one notification, or a summary of several.
pub struct Wording {
    pub id: String,
    /// The job's name, or "taskpool" for a summary.
    pub subject: String,
    /// Follows `subject`: "on db1 timed out".
    pub predicate: String,
    /// Short lines.
    pub details: Vec<String>,
    /// The run's output, or a line for each notification.
    pub quote: String,
}

impl Wording {
    pub fn of(batch: &[Notification]) -> Self {
        let [it] = batch else { return Self::summary(batch) };
        let replaced = it.replaces.map(|replaced| {
            let (count, since) =
                (counted(replaced.count, "earlier message"), stamp(replaced.since));
            format!("This also stands for {count} that could not be delivered, since {since}.")
        });
        Self {
            id: it.id.clone(),
            subject: short_name(&it.job).into_owned(),
            predicate: format!("on {} {}", it.host, what_happened(it)),
            details: it.run.iter().map(which_run).chain(replaced).collect(),
            quote: output_text(it).into_owned(),
        }
    }

    fn summary(batch: &[Notification]) -> Self {
        let ids = Vec::from_iter(batch.iter().map(|it| it.id.as_bytes()));
        let alerts = counted(batch.iter().map(Notification::count).sum(), "alert");
        let jobs = BTreeSet::from_iter(batch.iter().map(|it| &it.job));
        let mut failing = BTreeSet::new();
        for it in batch {
            match it.alert() {
                Some((AlertKind::Recovery, _)) => _ = failing.remove(&it.job),
                Some(_) => _ = failing.insert(&it.job),
                None => {}
            }
        }
        // A chat message has room only for the last lines.
        let mut lines = Vec::from_iter(batch);
        lines.sort_by_key(|it| failing.contains(&it.job));
        let since = batch.iter().map(Notification::since).min().unwrap_or_default();
        Self {
            id: format!("{:016x}", stable_hash(&ids)),
            subject: "taskpool".to_owned(),
            predicate: format!(
                "on {} has {alerts} about {}, {} still failing",
                crate::sys::host_name(),
                counted(jobs.len() as u64, "job"),
                failing.len()
            ),
            details: vec![format!("They could not be delivered since {}.", stamp(since))],
            quote: lines.into_iter().map(|it| summary_line(it) + "\n").collect(),
        }
    }

    pub fn headline(&self) -> String {
        format!("{} {}", self.subject, self.predicate)
    }
}

pub fn summary_line(it: &Notification) -> String {
    format!("{} {} {}", stamp(it.time), short_name(&it.job), what_happened(it))
}

pub fn output_text(notification: &Notification) -> Cow<'_, str> {
    String::from_utf8_lossy(notification.output.as_deref().unwrap_or_default())
}

pub fn short_name(name: &str) -> Cow<'_, str> {
    match name.floor_char_boundary(LONGEST_NAME) {
        end if end < name.len() => format!("{}…", &name[..end]).into(),
        _ => name.into(),
    }
}

/// Worded to follow the job's name: "timed out".
fn what_happened(notification: &Notification) -> String {
    let outcome = notification.run.as_ref().map(outcome_text).unwrap_or_default();
    let (kind, failures, period) = match notification.topic {
        Topic::Alert { kind, failures, period } => (kind, failures, period),
        Topic::File(AlertKind::Recovery) => return "no longer has an error".to_owned(),
        Topic::File(_) => return "has an error, and is not loaded".to_owned(),
        Topic::RunStarted | Topic::RunEnded => return outcome,
    };
    match (kind, failures) {
        (AlertKind::Failure, ..=1) => outcome,
        (AlertKind::Failure, _) => format!("{outcome}, {failures} failures in a row"),
        (AlertKind::Recovery, 0) => "succeeded again".to_owned(),
        (AlertKind::Recovery, _) => {
            format!("recovered after {}", counted(failures.into(), "failure"))
        }
        (AlertKind::Overdue, _) => {
            format!("has not succeeded for {}", format_duration(period.unwrap_or_default()))
        }
    }
}

fn outcome_text(run: &RunFacts) -> String {
    let Some(outcome) = run.outcome else { return "started".to_owned() };
    match (outcome, run.exit_code) {
        (Outcome::Success, _) => "succeeded".to_owned(),
        (Outcome::Failed, _) if run.error.is_some() => "could not start".to_owned(),
        (Outcome::Failed, _) if let Some(cause) = &run.kill_cause => format!("was {cause}"),
        (Outcome::Failed, Some(code)) => format!("failed with exit status {code}"),
        (Outcome::Failed, None) => "failed".to_owned(),
        (Outcome::Timeout, _) => "timed out".to_owned(),
        (Outcome::Cancelled | Outcome::Interrupted | Outcome::Lost, _) => format!("was {outcome}"),
    }
}

fn which_run(run: &RunFacts) -> String {
    let which = format!("Run {}, attempt {}, due {}", run.id, run.attempt, stamp(run.due));
    match &run.error {
        Some(error) => format!("{which}: {error}."),
        None if run.outcome == Some(Outcome::Lost) => format!("{which}."),
        None => format!("{which}, took {}.", format_duration(run.duration)),
    }
}

fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A hook's environment variables, besides those that the run itself had.
pub fn hook_variables(notification: &Notification) -> Vec<(&'static str, String)> {
    let (alert, failures) = notification.alert().unzip();
    let (job, run) = (&notification.job, notification.run.as_ref());
    let variables = [
        ("TASKPOOL_JOB", Some(job.clone())),
        ("TASKPOOL_ALERT", alert.map(|kind| kind.to_string())),
        ("TASKPOOL_FAILURES", Some(failures.unwrap_or(0).to_string())),
        ("TASKPOOL_OUTCOME", run.and_then(|it| it.outcome).map(|it| it.to_string())),
        ("TASKPOOL_EXIT_CODE", run.and_then(|it| it.exit_code).map(|it| it.to_string())),
        ("TASKPOOL_DURATION_MS", run.map(|it| it.duration.as_millis().to_string())),
        ("TASKPOOL_SUMMARY", Some(format!("{job} {}", what_happened(notification)))),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The end of `text`, in at most `bytes`.
pub fn last_bytes(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The same, less a first line that has been cut, if that line is short.
pub fn last_lines(text: &str, bytes: usize) -> &str {
    let end = last_bytes(text, bytes);
    match end.split_once('\n') {
        Some((cut, rest)) if end.len() < text.len() && cut.len() < bytes / 8 => rest,
        _ => end,
    }
}
