//! One `[jobs.NAME]` table.

use std::sync::Arc;
use std::time::Duration;

use toml::de::DeTable;

use super::keys::{OwnKeys, SharedKeys, TopKeys};
use super::notes;
use super::settings::{Defaults, pick};
use super::table::{Context, Key};
use super::values::JobNames;
use crate::jobfile::diagnostics::ByteRange;
use crate::jobfile::draft::{Expression, JobDraft};
use crate::schedule::{Calendar, CronFault, Schedule, Zone, parse_time};

/// At four bytes a character, such a name still fits in a key of PostgreSQL's indexes.
const MAX_NAME_CHARS: usize = 500;

/// Adds the job to the collector.
pub fn read(name: &Key, table: &DeTable, defaults: &Defaults, context: &mut Context) {
    check_name(name, context);
    let (mut own, mut shared) = (OwnKeys::default(), SharedKeys::default());
    let mut has_unknown_key = false;
    for (key, item) in table {
        if !own.take(key, item, context) && !shared.take(key, item, context) {
            has_unknown_key = true;
            let advice = match item.get_ref().as_table() {
                Some(table) if table.contains_key("command") => {
                    "a job's name needs quotes if it holds a dot: [jobs.\"a.b\"]"
                }
                _ => misplaced(key),
            };
            context.unknown_key(key, &[OwnKeys::NAMES, SharedKeys::NAMES].concat(), advice);
        }
    }
    // An unknown key is probably the missing one, mistyped.
    if !has_unknown_key {
        require_command_and_schedule(name, &own, context);
    }
    let shared = &shared;
    let zone = match pick!(defaults, shared.timezone) {
        Some(zone) => zone.clone(),
        None => context.collector.system_zone(&name.span()),
    };
    let schedule = schedule(name.get_ref(), &own, &zone, context);
    if context.collector.is_checking() {
        notes::on_job(&own, shared, defaults, schedule.as_ref(), &mut context.collector.notes);
    }
    if let (Some((schedule, span)), Some((command, command_span))) =
        (schedule, own.command.located())
    {
        context.collector.add(&JobDraft {
            name: name.get_ref(),
            command: command.as_command(),
            schedule: &schedule,
            settings: &defaults.settings(shared, zone),
            name_span: name.span(),
            command_span,
            expression: expression(own.cron.get().map_or("", String::as_str), span, context.text),
        });
    }
    if let Some((JobNames(leaders), span)) = own.after.located()
        && !context.is_damaged(&span)
    {
        context.collector.symbols.followers.push((name.get_ref().to_string(), leaders.clone()));
    }
}

/// Advice for a key that no job has.
pub fn misplaced(key: &Key) -> &'static str {
    match TopKeys::NAMES.contains(&key.get_ref().as_ref()) {
        true => "move it to the top of the file, above every [table]",
        false => "`taskpool schema` lists the keys",
    }
}

/// Checks the name of a job or a pool.
pub fn check_name(key: &Key, context: &mut Context) {
    let name = key.get_ref();
    if name.trim().is_empty()
        || name.chars().count() > MAX_NAME_CHARS
        || name.contains(char::is_control)
    {
        let advice = format_args!("write 1 to {MAX_NAME_CHARS} printable characters");
        context.error(key.span(), "invalid name", advice);
    }
}

/// The keys present that each give a whole schedule, in the file's order.
fn schedule_keys(own: &OwnKeys) -> Vec<ByteRange> {
    let manual = own.manual.key().filter(|_| own.manual.get() != Some(&false));
    let keys = [
        own.cron.key(),
        own.every.key(),
        own.fixed_delay.key(),
        own.at.key(),
        own.after.key(),
        manual,
    ];
    let mut keys: Vec<ByteRange> = keys.into_iter().flatten().collect();
    keys.sort_by_key(|key| key.start);
    keys
}

fn require_command_and_schedule(name: &Key, own: &OwnKeys, context: &mut Context) {
    let has_schedule = !schedule_keys(own).is_empty() || own.initial_delay.key().is_some();
    let (missing, advice) = match (own.command.key().is_some(), has_schedule) {
        (true, true) => return,
        (false, true) => ("`command`", "add `command = \"…\"`"),
        (true, false) => (
            "schedule",
            "add `cron`, `every`, `fixed_delay`, `at`, `initial_delay`, `after` or `manual = true`",
        ),
        (false, false) => (
            "`command` and no schedule",
            "add `command = \"…\"` and, for example, `every = \"1h\"`",
        ),
    };
    context.missing(
        name.span(),
        format_args!("job `{:.64}` has no {missing}", name.get_ref()),
        advice,
    );
}

fn schedule(
    job: &str,
    own: &OwnKeys,
    zone: &Zone,
    context: &mut Context,
) -> Option<(Schedule, ByteRange)> {
    let keys = schedule_keys(own);
    let takes_delay = own.every.key().or(own.fixed_delay.key()).is_some();
    if let [first, second, ..] = &keys[..] {
        let advice = format!(
            "remove this or `{}`; a second schedule needs a second job",
            &context.text[first.clone()]
        );
        context.error(second.clone(), "a job has only one schedule", advice);
    } else if let Some(key) = own.initial_delay.key().filter(|_| !keys.is_empty() && !takes_delay) {
        let advice = "it goes with `every` or `fixed_delay`, or stands alone";
        context.error(key, "`initial_delay` does not apply to this schedule", advice);
    }
    let initial_delay = own.initial_delay.get().copied();
    let on_calendar = |calendar| Schedule::Calendar(Arc::new(calendar));
    if let Some((text, span)) = own.cron.located().filter(|(_, span)| !context.is_damaged(span)) {
        let Context { collector, text: file, .. } = context;
        let schedule = collector.cron(text, job, zone).map_err(|mut error| {
            if error.fault == CronFault::Never {
                error.advice = "for a job that is never due, write `manual = true`; the last day of a month is `L`".into();
            }
            collector.refuse_expression(&expression(text, span.clone(), file), error);
        });
        Some((schedule.ok()?, span))
    } else if let Some((text, span)) = own.at.located() {
        let time = parse_time(&text.0, zone)
            .map_err(|error| context.error(span.clone(), "invalid value for `at`", error));
        Some((on_calendar(Calendar::at(time.ok()?)), span))
    } else if let Some((period, span)) = own.every.located() {
        let counted = initial_delay
            .map(|initial_delay| Schedule::FixedRate { initial_delay, period: period.0 });
        Some((
            counted.unwrap_or_else(|| on_calendar(Calendar::every(period.0, zone.clone()))),
            span,
        ))
    } else if let Some((delay, span)) = own.fixed_delay.located() {
        let initial_delay = initial_delay.unwrap_or(Duration::ZERO);
        Some((Schedule::FixedDelay { initial_delay, delay: delay.0 }, span))
    } else if let Some((JobNames(names), span)) = own.after.located() {
        let mut seen = rustc_hash::FxHashSet::default();
        let names = names.iter().map(|(name, _)| name).filter(|name| seen.insert(*name));
        Some((Schedule::After(names.cloned().collect()), span))
    } else if let Some((true, span)) = own.manual.located() {
        Some((Schedule::Manual, span))
    } else {
        own.initial_delay.located().map(|(&delay, span)| (Schedule::Startup { delay }, span))
    }
}

/// The string `value`, whose span in `file` includes its quotes.
fn expression<'a>(value: &'a str, span: ByteRange, file: &str) -> Expression<'a> {
    let quotes = file
        .get(span.clone())
        .filter(|_| !value.is_empty())
        .and_then(|written| written.find(value));
    let inner = quotes.map(|quotes| span.start + quotes..span.start + quotes + value.len());
    Expression { text: value, span: inner.unwrap_or(span) }
}
