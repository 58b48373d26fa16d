//! Dates and times as people write them.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, NaiveTime, SubsecRound};

use super::zone::LocalResult;
use super::{Time, Zone};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "write a date and time such as `2027-03-04 15:30`, with an offset such as `+01:00` if you like"
    )]
    Malformed,
    #[error(
        "day and month could be either way round: write year-month-day, as in `2027-03-04 15:30`"
    )]
    AmbiguousOrder,
    #[error("there is no such date or time of day")]
    Impossible,
    #[error("the year must have four digits, from 1970 on")]
    YearOutOfRange,
    #[error("the clocks of {zone} skip that time for daylight saving: write `{resumes}` or later")]
    Skipped { zone: String, resumes: String },
    #[error(
        "the clocks of {zone} show that time twice as daylight saving ends: write `{first}` or `{second}`"
    )]
    Repeated { zone: String, first: String, second: String },
}

/// Reads `2027-03-04 15:30`, with `T` or a space, with or without seconds or an offset.
/// Without an offset the time is in `zone`, and a date alone is its midnight.
pub fn parse_time(text: &str, zone: &Zone) -> Result<Time, TimeError> {
    let (local, offset) = split(&text.trim().to_uppercase())?;
    if !(1970..=9998).contains(&local.year()) {
        return Err(TimeError::YearOutOfRange);
    }
    let reading = local.and_utc().trunc_subsecs(3);
    if let Some(offset) = offset {
        return Ok(reading - offset);
    }
    let show = |second| {
        let time = DateTime::from_timestamp(second, 0).unwrap_or_default();
        zone.local(time).format("%F %T%:z").to_string()
    };
    let name = zone.name().to_owned();
    match zone.resolve(reading.timestamp()) {
        LocalResult::Once(second) => {
            Ok(reading + chrono::TimeDelta::seconds(second - reading.timestamp()))
        }
        LocalResult::Skipped(end) => Err(TimeError::Skipped { zone: name, resumes: show(end) }),
        LocalResult::Twice(first, second) => {
            Err(TimeError::Repeated { zone: name, first: show(first), second: show(second) })
        }
    }
}

/// RFC 3339 in UTC, as jobs get it. [`parse_time`] reads it back.
pub fn format_time(time: Time) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)
}

fn split(text: &str) -> Result<(NaiveDateTime, Option<FixedOffset>), TimeError> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if matches!(digits, 1 | 2) && text[digits..].starts_with(['/', '.', '-']) {
        return Err(TimeError::AmbiguousOrder);
    }
    let mut parsed = Parsed::new();
    let mut take = |text, format| {
        parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).map_err(|error| {
            match error.kind() {
                chrono::format::ParseErrorKind::OutOfRange => TimeError::Impossible,
                _ => TimeError::Malformed,
            }
        })
    };
    let mut rest =
        take(text, if text[digits..].starts_with('/') { "%Y/%m/%d" } else { "%Y-%m-%d" })?;
    let has_time = !rest.is_empty();
    if has_time {
        rest = take(rest.strip_prefix('T').unwrap_or(rest), " %H:%M")?;
    }
    if rest.starts_with(':') {
        rest = take(rest, ":%S%.f")?;
    }
    rest = match rest.trim_start() {
        "" => "",
        "UTC" | "GMT" => take("Z", "%#z")?,
        offset => take(offset, "%#z")?,
    };
    if !rest.is_empty() {
        return Err(TimeError::Malformed);
    }
    let time = if has_time { parsed.to_naive_time() } else { Ok(NaiveTime::MIN) };
    let offset = parsed.offset().map(|_| parsed.to_fixed_offset()).transpose();
    match (parsed.to_naive_date(), time, offset) {
        (Ok(date), Ok(time), Ok(offset)) if parsed.second() != Some(60) => {
            Ok((date.and_time(time), offset))
        }
        _ => Err(TimeError::Impossible),
    }
}
