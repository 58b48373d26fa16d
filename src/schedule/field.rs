//! One item of a cron field, such as `mon-fri` or `5/15`: the adapter to the `cron` crate.
//!
//! The crate knows the names and expands ranges and steps. It counts weekdays from Sunday as 1,
//! refuses some items that Debian's cron takes (`*/60`, `jan-6`, `fri-sun`) and does not say why,
//! so each item is checked and restated before the crate sees it.

use std::ops::RangeInclusive;
use std::str::FromStr;

use cron::TimeUnitSpec;

/// A column of a cron expression, in the crate's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Field {
    Second,
    Minute,
    Hour,
    #[strum(to_string = "day-of-month")]
    Day,
    Month,
    #[strum(to_string = "day-of-week")]
    Weekday,
    Year,
}

impl Field {
    pub(super) const COUNT: usize = 7;

    pub(super) fn range(self) -> RangeInclusive<u32> {
        match self {
            Self::Second | Self::Minute => 0..=59,
            Self::Hour => 0..=23,
            Self::Day => 1..=31,
            Self::Month => 1..=12,
            Self::Weekday => 0..=7,
            Self::Year => 1970..=2100,
        }
    }

    /// The values that `item` stands for, or what to write instead.
    pub(super) fn expand(self, item: &str) -> Result<Vec<u32>, String> {
        let (base, step) = match item.split_once('/') {
            Some((base, step)) => (base, Some(parse_step(step)?)),
            None => (item, None),
        };
        let (first, last) = self.bounds(base, step.is_some())?;
        let step = step.unwrap_or(1) as usize;
        let (first, last, sunday) = match self {
            // The crate's week has no second Sunday.
            Self::Weekday if first == 7 => return Ok(vec![0]),
            Self::Weekday => {
                (first + 1, last.min(6) + 1, last == 7 && (7 - first as usize).is_multiple_of(step))
            }
            _ => (first, last, false),
        };
        let restated = match step <= (last - first) as usize {
            true => format!("{first}-{last}/{step}"),
            false => first.to_string(),
        };
        let mut values = self.expand_with_crate(&restated).ok_or_else(|| self.expected(item))?;
        values.extend(sunday.then_some(0));
        Ok(values)
    }

    fn bounds(self, base: &str, has_step: bool) -> Result<(u32, u32), String> {
        let (lowest, highest) = self.range().into_inner();
        let end = if self == Self::Weekday { 6 } else { highest };
        if base == "*" || (base == "?" && matches!(self, Self::Day | Self::Weekday)) {
            return Ok((lowest, end));
        }
        let Some((from, to)) = base.split_once('-').filter(|(a, b)| !a.is_empty() && !b.is_empty())
        else {
            let value = self.value(base)?;
            return Ok((value, if has_step { end.max(value) } else { value }));
        };
        match (self.value(from)?, self.value(to)?) {
            (first, last) if first <= last => Ok((first, last)),
            (first, 0) if self == Self::Weekday => Ok((first, 7)),
            (first, last) => {
                let range = |a, b| if a >= b { format!("{a}") } else { format!("{a}-{b}") };
                let list = format!("{},{}", range(first, end), range(lowest, last));
                Err(format!("the range `{base}` runs backward: write `{list}`"))
            }
        }
    }

    /// The value that `draw` picks for `from~to`, where either end may be left out.
    pub(super) fn pick(self, from: &str, to: &str, draw: u64) -> Result<u32, String> {
        if to.contains('/') {
            return Err("`~` picks one value, so it takes no step: write `*/15` or `0~14`".into());
        }
        let first = if from.is_empty() { *self.range().start() } else { self.value(from)? };
        let last = match self {
            _ if !to.is_empty() => self.value(to)?,
            // A day that every month has, and one Sunday only.
            Self::Day => first.max(28),
            Self::Weekday => first.max(6),
            _ => *self.range().end(),
        };
        let choices = last.checked_sub(first).ok_or("write the smaller number before `~`")? + 1;
        let value = first + (draw % u64::from(choices)) as u32;
        Ok(if self == Self::Weekday { value % 7 } else { value })
    }

    /// A number or a name.
    pub(super) fn value(self, text: &str) -> Result<u32, String> {
        let value = match text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            true if matches!(self, Self::Month | Self::Weekday) && !text.is_empty() => {
                self.expand_with_crate(text).and_then(|values| values.first().copied())
            }
            _ => parse_number(text),
        };
        value.filter(|value| self.range().contains(value)).ok_or_else(|| self.expected(text))
    }

    fn expected(self, found: &str) -> String {
        let (lowest, highest) = self.range().into_inner();
        let names = match self {
            Self::Month => ", or a name such as `jan`",
            Self::Weekday => " (0 and 7 are Sunday), or a name such as `mon`",
            _ => "",
        };
        match found {
            "" => "a value is missing: remove the stray comma or slash".to_owned(),
            _ => format!("write a number from {lowest} to {highest}{names}"),
        }
    }

    /// What the crate makes of `item` in this field, with weekdays counted from Sunday as 0.
    fn expand_with_crate(self, item: &str) -> Option<Vec<u32>> {
        let mut fields = ["*"; Self::COUNT];
        fields[self as usize] = item;
        let schedule = cron::Schedule::from_str(&fields.join(" ")).ok()?;
        Some(match self {
            Self::Second => schedule.seconds().iter().collect(),
            Self::Minute => schedule.minutes().iter().collect(),
            Self::Hour => schedule.hours().iter().collect(),
            Self::Day => schedule.days_of_month().iter().collect(),
            Self::Month => schedule.months().iter().collect(),
            Self::Weekday => schedule.days_of_week().iter().map(|day| day - 1).collect(),
            Self::Year => schedule.years().iter().collect(),
        })
    }
}

fn parse_step(text: &str) -> Result<u32, String> {
    let step = parse_number(text).filter(|&step| step > 0);
    step.ok_or_else(|| "the step after `/` must be a number from 1 up".to_owned())
}

/// Digits only: `str::parse` alone would take `+5`.
pub(super) fn parse_number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
