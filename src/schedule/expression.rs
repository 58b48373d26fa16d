//! Reads a cron expression as Debian's cron does, with seconds, years, `L`, `W`, `#` and `~` besides.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::dialects::{self, ForeignDialect};
use super::field::{Field, parse_number};
use super::pattern::{Extras, Pattern};
use super::{Calendar, Schedule, Zone, parse_period, stable_hash};

const SHORTHANDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// Why an expression is refused, and where in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault}: {advice}")]
pub struct CronError {
    pub fault: CronFault,
    pub advice: String,
    /// The bytes of the expression that are at fault.
    pub span: Range<usize>,
}

/// The kind of mistake in an expression. It quotes nothing of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CronFault {
    #[error("invalid {0} field")]
    Field(Field),
    #[error("a cron expression has 5, 6 or 7 fields, not {0}")]
    FieldCount(usize),
    #[error("invalid `@` schedule")]
    Shorthand,
    #[error("ambiguous number in the day-of-week field")]
    QuartzWeekday,
    #[error("this date never comes")]
    Never,
    #[error("{0}")]
    Foreign(ForeignDialect),
}

/// Reads expressions. It caches each item's values, so one reader should serve a whole file.
#[derive(Default)]
pub struct CronReader {
    known: [FxHashMap<Box<str>, u64>; Field::COUNT],
}

/// An expression's text, and its fields as slices of that text.
pub(super) struct Columns<'a> {
    text: &'a str,
    fields: [Option<&'a str>; Field::COUNT],
}

impl<'a> Columns<'a> {
    pub fn split(text: &'a str) -> Result<Self, CronError> {
        let count = text.split_whitespace().count();
        if !(5..=Field::COUNT).contains(&count) {
            return Err(CronError {
                fault: CronFault::FieldCount(count),
                advice:
                    "write minute, hour, day of month, month and day of week, as in `30 2 * * *`"
                        .to_owned(),
                span: 0..text.len(),
            });
        }
        let mut fields = [None; Field::COUNT];
        for (field, word) in
            fields[usize::from(count == 5)..].iter_mut().zip(text.split_whitespace())
        {
            *field = Some(word);
        }
        Ok(Self { text, fields })
    }

    pub fn get(&self, field: Field) -> Option<&'a str> {
        self.fields[field as usize]
    }

    pub fn span_of(&self, part: &str) -> Range<usize> {
        span_within(self.text, part)
    }

    fn is_wild(&self, field: Field) -> bool {
        self.get(field).is_some_and(|text| text.starts_with(['*', '?']))
    }

    /// Calls `read` on each item of a field's list, and adds the item's position to an error.
    fn for_each(
        &self,
        field: Field,
        mut read: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<(), CronError> {
        self.get(field).into_iter().flat_map(|list| list.split(',')).try_for_each(|item| {
            let span = self.span_of(item);
            read(item).map_err(|advice| CronError { fault: CronFault::Field(field), advice, span })
        })
    }
}

/// Where `part`, a slice of `text`, lies in it.
pub fn span_within(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

impl Calendar {
    pub fn cron(expression: &str, zone: Zone) -> Result<Self, CronError> {
        CronReader::default().calendar(expression, "", zone)
    }
}

impl CronReader {
    /// Reads anything that the `cron` key takes, including `@reboot` and `@every 90s`.
    /// The same `seed` always gives a `~` the same value.
    pub fn schedule(
        &mut self,
        expression: &str,
        seed: &str,
        zone: &Zone,
    ) -> Result<Schedule, CronError> {
        if expression.trim().eq_ignore_ascii_case("@reboot") {
            return Ok(Schedule::Startup { delay: Duration::ZERO });
        }
        Ok(Schedule::Calendar(Arc::new(self.calendar(expression, seed, zone.clone())?)))
    }

    fn calendar(
        &mut self,
        expression: &str,
        seed: &str,
        zone: Zone,
    ) -> Result<Calendar, CronError> {
        let text = expression.trim();
        if !text.starts_with('@') {
            let pattern = self.pattern(expression, seed).map_err(|error| {
                dialects::recognise(expression).map_or(error, |(dialect, advice)| {
                    let span = span_within(expression, text);
                    CronError { fault: CronFault::Foreign(dialect), advice, span }
                })
            });
            return Ok(Calendar::matching(pattern?, zone));
        }
        let refuse = |advice| CronError {
            fault: CronFault::Shorthand,
            advice,
            span: span_within(expression, text),
        };
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        if word.eq_ignore_ascii_case("@every") {
            let period = parse_period(rest).map_err(|error| refuse(error.to_string()))?;
            return Ok(Calendar::every(period, zone));
        }
        match SHORTHANDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, fields)) => Ok(Calendar::matching(self.pattern(fields, seed)?, zone)),
            None if text.eq_ignore_ascii_case("@reboot") => {
                Err(refuse("`@reboot` is due at start-up, not at a time on the clock".to_owned()))
            }
            None => Err(refuse(
                "write @hourly, @daily, @weekly, @monthly, @yearly, @reboot or `@every 90s`"
                    .to_owned(),
            )),
        }
    }

    fn pattern(&mut self, expression: &str, seed: &str) -> Result<Pattern, CronError> {
        let columns = Columns::split(expression)?;
        let mut extras = Extras::NONE;
        if columns.get(Field::Second).is_some() {
            extras.seconds = self.set(&columns, seed, Field::Second, |_| Ok(false))?;
        }
        let minutes = self.set(&columns, seed, Field::Minute, |_| Ok(false))?;
        let hours = self.set(&columns, seed, Field::Hour, |_| Ok(false))?;
        let days = self.set(&columns, seed, Field::Day, |item| special_day(item, &mut extras))?;
        let months = self.set(&columns, seed, Field::Month, |_| Ok(false))?;
        let weekdays =
            self.set(&columns, seed, Field::Weekday, |item| special_weekday(item, &mut extras))?;
        extras.years = years(&columns)?;
        refuse_quartz_weekday(&columns)?;
        let pattern = Pattern {
            minutes,
            hours: hours as u32,
            days: days as u32,
            months: months as u16,
            weekdays: weekdays as u8,
            either_day: !columns.is_wild(Field::Day) && !columns.is_wild(Field::Weekday),
            fixed_time: !columns.is_wild(Field::Minute) && !columns.is_wild(Field::Hour),
            extras: (extras != Extras::NONE).then(|| Box::new(extras)),
        };
        if pattern.ever_matches() {
            return Ok(pattern);
        }
        Err(CronError {
            fault: CronFault::Never,
            advice: "none of these months has such a day; the last day of a month is `L`"
                .to_owned(),
            span: columns.span_of(columns.get(Field::Day).unwrap_or(expression)),
        })
    }

    /// The values of a field's items as a bit set, leaving out the items that `special` handles.
    fn set(
        &mut self,
        columns: &Columns,
        seed: &str,
        field: Field,
        mut special: impl FnMut(&str) -> Result<bool, String>,
    ) -> Result<u64, CronError> {
        let known = &mut self.known[field as usize];
        let mut set = 0;
        columns.for_each(field, |item| {
            if let Some(values) = known.get(item) {
                set |= values;
            } else if let Some((from, to)) = item.split_once('~') {
                let draw = stable_hash(&[seed.as_bytes(), &[field as u8], item.as_bytes()]);
                set |= 1 << field.pick(from, to, draw)?;
            } else if !special(item)? {
                let values = field.expand(item)?.into_iter().fold(0, |set, value| set | 1 << value);
                known.insert(item.into(), values);
                set |= values;
            }
            Ok(())
        })?;
        Ok(set)
    }
}

/// Takes `L`, `L-2`, `LW` and `15W`.
fn special_day(item: &str, extras: &mut Extras) -> Result<bool, String> {
    if let Some(days) = item.strip_prefix(['L', 'l']).and_then(|rest| rest.strip_prefix('-')) {
        let days = parse_number(days).filter(|days| (1..=30).contains(days));
        extras.days_before_last |= 1 << days.ok_or("the number after `L-` must be from 1 to 30")?;
        return Ok(true);
    }
    match item.strip_suffix(['W', 'w']) {
        Some("L" | "l") => extras.last_workday = true,
        Some(day) if !day.is_empty() => extras.nearest_workdays |= 1 << Field::Day.value(day)?,
        None if item.eq_ignore_ascii_case("L") => extras.last_day = true,
        _ => return Ok(false),
    }
    Ok(true)
}

/// Takes `5L` and `5#2`.
fn special_weekday(item: &str, extras: &mut Extras) -> Result<bool, String> {
    let bit = |weekday| Field::Weekday.value(weekday).map(|weekday| 1_u8 << (weekday % 7));
    if let Some((weekday, week)) = item.split_once('#') {
        let week = parse_number(week).filter(|week| (1..=5).contains(week));
        let week = week.ok_or("the number after `#` must be from 1 to 5")?;
        extras.nth_weekdays[week as usize - 1] |= bit(weekday)?;
    } else if let Some(weekday) = item.strip_suffix(['L', 'l']).filter(|day| !day.is_empty()) {
        extras.last_weekdays |= bit(weekday)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn years(columns: &Columns) -> Result<Vec<u16>, CronError> {
    let mut years = std::collections::BTreeSet::new();
    if columns.get(Field::Year) != Some("*") {
        columns.for_each(Field::Year, |item| {
            years.extend(Field::Year.expand(item)?.into_iter().map(|year| year as u16));
            Ok(())
        })?;
    }
    Ok(years.into_iter().collect())
}

/// An expression with seconds and a `?` is probably from Quartz, whose weekday 1 is Sunday.
fn refuse_quartz_weekday(columns: &Columns) -> Result<(), CronError> {
    if columns.get(Field::Second).is_none() || columns.get(Field::Day) != Some("?") {
        return Ok(());
    }
    let numbered = columns.for_each(Field::Weekday, |item| {
        let weekdays = item.split(['/', '#']).next().unwrap_or(item);
        if weekdays.contains(|c: char| c.is_ascii_digit()) {
            return Err("Quartz counts from Sunday as 1 and cron from Sunday as 0: write names, such as `mon-fri`".to_owned());
        }
        Ok(())
    });
    numbered.map_err(|error| CronError { fault: CronFault::QuartzWeekday, ..error })
}
