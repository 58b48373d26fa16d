//! The notes that `check` makes on keys which do not do what they seem to.

use std::time::Duration;

use super::keys::{OwnKeys, SharedKeys};
use super::settings::{Defaults, pick};
use super::values::{CatchUpMode, OverlapMode};
use crate::jobfile::diagnostics::{ByteRange, DiagnosticsBuilder};
use crate::jobfile::script::seems_to_expand;
use crate::schedule::Schedule;

pub fn on_job(
    own: &OwnKeys,
    job: &SharedKeys,
    defaults: &Defaults,
    schedule: Option<&(Schedule, ByteRange)>,
    notes: &mut DiagnosticsBuilder,
) {
    on_ineffective_keys(job, defaults, notes);
    on_env(job, notes);
    if let Some((command, span)) = own.command.located()
        && command.as_command().text().contains("TASKPOOL_LAST_SUCCESS_DUE")
        && pick!(defaults, job.overlap) == Some(&OverlapMode::Allow)
    {
        let cause = "under `overlap = \"allow\"`, runs that overlap get the same watermark, and the same rows";
        notes.add(span, cause, "leave `overlap` out, or write `overlap = \"queue\"`");
    }
    if let Some((schedule, span)) = schedule {
        on_ignored_zone(job, defaults, schedule, span, notes);
    }
}

/// Notes the job's own keys that do nothing without another.
fn on_ineffective_keys(job: &SharedKeys, defaults: &Defaults, notes: &mut DiagnosticsBuilder) {
    let overlap = pick!(defaults, job.overlap);
    let catches_up = pick!(defaults, job.catch_up).is_some_and(|&mode| mode != CatchUpMode::None);
    let retries = pick!(defaults, job.retries).is_some_and(|count| count.0 > 0);
    let mails = pick!(defaults, job.mail_to).is_some();
    let needs = [
        (job.max_queued.key(), overlap == Some(&OverlapMode::Queue), "`overlap = \"queue\"`"),
        (job.max_instances.key(), overlap == Some(&OverlapMode::Allow), "`overlap = \"allow\"`"),
        (job.catch_up_window.key(), catches_up, "`catch_up`"),
        (job.retry_delay.key(), retries, "`retries`"),
        (job.retry_backoff.key(), retries, "`retries`"),
        (job.retry_max_delay.key(), retries, "`retries`"),
        (job.retry_on.key(), retries, "`retries`"),
        (job.jitter_group.key(), pick!(defaults, job.jitter).is_some(), "`jitter`"),
        (job.pass_env.key(), pick!(defaults, job.user).is_some(), "`user`"),
        (job.mail_from.key(), mails, "`mail_to`"),
        (job.mail_on.key(), mails, "`mail_to`"),
    ];
    for (key, is_met, needed) in needs {
        if let Some(key) = key.filter(|_| !is_met) {
            notes.add(key, "this key has no effect", format_args!("it needs {needed}"));
        }
    }
}

/// For a job's keys, or those of `[defaults]`.
pub fn on_env(keys: &SharedKeys, notes: &mut DiagnosticsBuilder) {
    let Some((table, span)) = keys.env.located() else { return };
    for (name, _) in table.0.iter().filter(|(_, value)| seems_to_expand(value)) {
        let cause = format_args!("nothing is expanded in the value of `{name:.64}`");
        notes.add(span.clone(), cause, "write the value in full, or set it in the command");
    }
}

fn on_ignored_zone(
    job: &SharedKeys,
    defaults: &Defaults,
    schedule: &Schedule,
    span: &ByteRange,
    notes: &mut DiagnosticsBuilder,
) {
    let Some(period) = schedule.calendar().and_then(|calendar| calendar.period_in_utc()) else {
        return;
    };
    // A zone in `[defaults]` is there for other jobs, and hardly any zone would move a short period.
    let is_inherited = pick!(defaults, job.timezone).is_some_and(|zone| zone.name() != "UTC")
        && period > Duration::from_hours(1);
    if let Some(span) = job.timezone.key().or(is_inherited.then(|| span.clone())) {
        let cause =
            "`timezone` does not move a period that is not whole days: it is counted in UTC";
        notes.add(span, cause, "for local times, write an expression such as `0 */6 * * *`");
    }
}
