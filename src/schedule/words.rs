//! Schedules in words, such as "at 02:30, Monday to Friday".

use std::time::Duration;

use chrono::{DateTime, Month};

use super::calendar::Rule;
use super::pattern::{Pattern, members};
use super::{Calendar, Schedule, format_exact_duration as exact};

const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const WEEKS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
/// More times of day than this read better as a rule than as a list.
const MOST_TIMES_LISTED: usize = 6;

impl Schedule {
    /// The schedule in words. Times of day are in the job's zone, which is not named.
    pub fn describe(&self) -> String {
        let start = |delay: &Duration| match delay.is_zero() {
            true => "at start-up".to_owned(),
            false => format!("{} after start-up", exact(*delay)),
        };
        match self {
            Self::Calendar(calendar) => calendar.describe(),
            Self::FixedRate { initial_delay, period } => {
                format!("{}, then every {}", start(initial_delay), exact(*period))
            }
            Self::FixedDelay { initial_delay, delay } => {
                format!("{}, then {} after each run", start(initial_delay), exact(*delay))
            }
            Self::Startup { delay } => format!("once, {}", start(delay)),
            Self::After(jobs) => format!("after {}", list(jobs.to_vec())),
            Self::Manual => "only when triggered".to_owned(),
        }
    }
}

impl Calendar {
    fn describe(&self) -> String {
        match &self.rule {
            Rule::Cron(pattern) => describe_pattern(pattern),
            &Rule::Every(millis) => {
                format!("every {}", exact(Duration::from_millis(millis as u64)))
            }
            Rule::EveryDays(1) => "at 00:00, every day".to_owned(),
            Rule::EveryDays(days) => format!("at 00:00, every {days} days"),
            &Rule::At(millis) => {
                let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
                format!("once, at {}", time.format("%F %T%.f UTC"))
            }
        }
    }
}

fn describe_pattern(pattern: &Pattern) -> String {
    let listed = listed_times(pattern);
    let days = days(pattern).or_else(|| listed.is_some().then(|| "every day".to_owned()));
    let months = (pattern.months.count_ones() < 12).then(|| {
        let name =
            |month: u32| Month::try_from(month as u8).map_or("", |month| month.name()).to_owned();
        format!("in {}", list(ranges(members(pattern.months.into()), name)))
    });
    let years = pattern.extras().years.iter().map(|&year| u32::from(year));
    let years =
        (years.len() > 0).then(|| format!("in {}", list(ranges(years, |year| year.to_string()))));
    let times = listed.unwrap_or_else(|| times_by_rule(pattern));
    [Some(times), days, months, years].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// "at 02:30 and 14:30", if the times of day are few.
fn listed_times(pattern: &Pattern) -> Option<String> {
    let seconds = pattern.extras().seconds;
    let count = seconds.count_ones() * pattern.minutes.count_ones() * pattern.hours.count_ones();
    if count as usize > MOST_TIMES_LISTED {
        return None;
    }
    let mut times = Vec::new();
    for hour in members(pattern.hours.into()) {
        for minute in members(pattern.minutes) {
            times.extend(members(seconds).map(|second| match seconds {
                1 => format!("{hour:02}:{minute:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}"),
            }));
        }
    }
    Some(format!("at {}", list(times)))
}

/// "every 15 minutes, from 09:00 to 17:59".
fn times_by_rule(pattern: &Pattern) -> String {
    let seconds = pattern.extras().seconds;
    let mut parts = Vec::new();
    if seconds != 1 {
        parts.push(cycle(seconds, "second"));
    }
    if !(stride(seconds, 60).is_some() && stride(pattern.minutes, 60) == Some(1)) {
        parts.push(cycle(pattern.minutes, "minute"));
    }
    let hours = u64::from(pattern.hours);
    let repeats_within_the_hour = stride(pattern.minutes, 60).is_some();
    match stride(hours, 24) {
        Some(1) if repeats_within_the_hour => {}
        Some(1) => parts.push("every hour".to_owned()),
        Some(step) if !repeats_within_the_hour => parts.push(format!("every {step} hours")),
        _ => match runs(members(hours))[..] {
            [(first, last)] => parts.push(format!("from {first:02}:00 to {last:02}:59")),
            _ => parts.push(format!("in hours {}", numbers(hours))),
        },
    }
    parts.join(", ")
}

/// "every minute", "every 15 minutes" or "at minutes 5 and 20".
fn cycle(set: u64, unit: &str) -> String {
    match stride(set, 60) {
        Some(1) => format!("every {unit}"),
        Some(step) => format!("every {step} {unit}s"),
        None => format!("at {unit}{} {}", plural(set), numbers(set)),
    }
}

/// The step of a set that starts at 0 and divides `length` evenly into two parts or more.
fn stride(set: u64, length: u32) -> Option<u32> {
    let step = members(set).nth(1)?;
    (length.is_multiple_of(step) && members(set).eq((0..length).step_by(step as usize)))
        .then_some(step)
}

fn days(pattern: &Pattern) -> Option<String> {
    match (dates(pattern), weekdays(pattern), pattern.either_day) {
        (Some(dates), Some(weekdays), true) => Some(format!("{dates}, and also {weekdays}")),
        (Some(dates), Some(weekdays), false) => Some(format!("{dates}, but only {weekdays}")),
        (_, _, true) => None,
        (dates, weekdays, false) => dates.or(weekdays),
    }
}

/// The day-of-month field, unless it matches every day.
fn dates(pattern: &Pattern) -> Option<String> {
    let (days, extras) = (u64::from(pattern.days), pattern.extras());
    let mut parts = Vec::new();
    parts.extend((days != 0).then(|| format!("day{} {}", plural(days), numbers(days))));
    let nearest = members(extras.nearest_workdays.into());
    parts.extend(nearest.map(|day| format!("the weekday nearest day {day}")));
    parts.extend(members(extras.days_before_last.into()).map(|days| match days {
        1 => "the day before the last".to_owned(),
        _ => format!("the day {days} days before the last"),
    }));
    parts.extend(extras.last_workday.then(|| "the last weekday".to_owned()));
    parts.extend(extras.last_day.then(|| "the last day".to_owned()));
    (days.count_ones() < 31).then(|| format!("on {} of the month", list(parts)))
}

/// The day-of-week field, unless it matches every day.
fn weekdays(pattern: &Pattern) -> Option<String> {
    let extras = pattern.extras();
    let name = |weekday: u32| WEEKDAYS[weekday as usize % 7].to_owned();
    // Sunday ends the week, unless that would split a run such as Sunday to Thursday.
    let set = u64::from(pattern.weekdays);
    let set = if set & 0b100_0011 == 0b11 { set } else { set & !1 | (set & 1) << 7 };
    let mut parts = ranges(members(set), name);
    let by_week =
        WEEKS.into_iter().zip(extras.nth_weekdays).chain([("last", extras.last_weekdays)]);
    for (week, weekdays) in by_week {
        parts.extend(
            members(weekdays.into()).map(|day| format!("the {week} {} of the month", name(day))),
        );
    }
    (set.count_ones() < 7).then(|| match &parts[..] {
        [range] if range.contains(" to ") => range.clone(),
        _ => format!("on {}", list(parts)),
    })
}

fn plural(set: u64) -> &'static str {
    if set.count_ones() == 1 { "" } else { "s" }
}

fn numbers(set: u64) -> String {
    list(ranges(members(set), |number| number.to_string()))
}

/// The first and last of each run of consecutive values.
fn runs(values: impl Iterator<Item = u32>) -> Vec<(u32, u32)> {
    let values: Vec<u32> = values.collect();
    values.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// The values by name, with three or more in a row as "a to c".
fn ranges(values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> Vec<String> {
    let spell = |(first, last): (u32, u32)| match last - first {
        0 | 1 => (first..=last).map(&name).collect(),
        _ => vec![format!("{} to {}", name(first), name(last))],
    };
    runs(values).into_iter().flat_map(spell).collect()
}

/// "a, b and c".
fn list(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}
