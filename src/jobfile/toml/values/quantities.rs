//! Values that measure something: counts, sizes, durations and times.

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::DeValue;

use crate::job::{Backoff, Workers};
use crate::jobfile::toml::table::{Context, Item, Value, ValueError};
use crate::schedule::{parse_duration, parse_period};

/// The item as a number of type `T`, in whichever notation TOML allows.
fn number<T: for<'de> Deserialize<'de>>(item: &Item) -> Option<T> {
    T::deserialize(item.clone().into_deserializer()).ok()
}

pub(super) fn integer(item: &Item, range: RangeInclusive<i64>) -> Result<i64, ValueError> {
    let quotes = if item.get_ref().is_str() { ", without quotes" } else { "" };
    let advice =
        || format!("write a whole number from {} to {}{quotes}", range.start(), range.end()).into();
    number(item).filter(|value| range.contains(value)).ok_or_else(advice)
}

/// The text of a string or a bare number, so that the advice can be about the missing unit.
fn text_with_unit<'a>(item: &'a Item) -> &'a str {
    match item.get_ref() {
        DeValue::String(text) => text,
        DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
        DeValue::Float(number) => number.as_str(),
        _ => "",
    }
}

pub struct Count<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Value for Count<MIN, MAX> {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(Self(integer(item, MIN.into()..=MAX.into())? as u32))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}

pub struct Nice(pub i8);

impl Value for Nice {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(Self(integer(item, -20..=19)? as i8))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": -20, "maximum": 19 })
    }
}

/// In thousandths of a CPU.
pub struct CpuLimit(pub u32);

impl CpuLimit {
    /// The kernel's smallest quota is a hundredth of its period.
    const CPUS: RangeInclusive<f64> = 0.01..=10_000.0;
}

impl Value for CpuLimit {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let cpus = number(item).filter(|cpus| Self::CPUS.contains(cpus));
        let cpus = cpus.ok_or("write a number of CPUs from 0.01 to 10000, such as 0.5")?;
        Ok(Self((cpus * 1000.0).round() as u32))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "number", "minimum": Self::CPUS.start(), "maximum": Self::CPUS.end() })
    }
}

impl Value for Workers {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(text_with_unit(item).parse()?)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let count = Count::<1, { Workers::LIMIT }>::schema(generator);
        json_schema!({ "anyOf": [{ "enum": ["auto", "cpu", "io"] }, count] })
    }
}

impl Value for Backoff {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(number(item).and_then(Self::new).ok_or("write a factor of at least 1, such as 2.0")?)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "number", "minimum": 1 })
    }
}

/// A size of at least `MIN` bytes.
pub struct ByteSize<const MIN: u64>(pub u64);

impl<const MIN: u64> Value for ByteSize<MIN> {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let size = parse_size(text_with_unit(item));
        match size.ok_or("write a size with its unit, such as \"512MiB\" or \"2GB\"")? {
            bytes if bytes < MIN => Err(format!("write at least \"{}MiB\"", MIN >> 20).into()),
            bytes => Ok(Self(bytes)),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["512MiB", "2GB"] })
    }
}

/// `MB` is decimal; `MiB`, and a bare `M` as in Docker and systemd, are binary.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let amount: f64 = amount.trim().parse().ok()?;
    let factor = match unit.split_at_checked(1) {
        None if amount == 0.0 => 1.0,
        None => return None,
        Some(("b", "")) => 1.0,
        Some((prefix, suffix)) => {
            let power = "kmgt".find(prefix)? as i32 + 1;
            match suffix {
                "b" => 1000_f64.powi(power),
                "" | "i" | "ib" => 1024_f64.powi(power),
                _ => return None,
            }
        }
    };
    Some(amount * factor).filter(|bytes| (0.0..1e18).contains(bytes)).map(|bytes| bytes as u64)
}

impl Value for Duration {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(parse_duration(text_with_unit(item))?)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["30s", "5m", "1h 30m"] })
    }
}

/// A duration longer than zero.
pub struct NonZeroDuration(pub Duration);

impl Value for NonZeroDuration {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        Ok(Self(parse_period(text_with_unit(item))?))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Duration::schema(generator)
    }
}

/// A period, or `"none"` to lift one that `[defaults]` sets.
pub struct OptionalPeriod(pub Option<Duration>);

impl Value for OptionalPeriod {
    fn read(item: &Item, context: &mut Context) -> Result<Self, ValueError> {
        match text_with_unit(item) {
            text if text.eq_ignore_ascii_case("none") => Ok(Self(None)),
            text if parse_duration(text) == Ok(Duration::ZERO) => {
                Err("for no limit, write \"none\"".into())
            }
            _ => Ok(Self(Some(NonZeroDuration::read(item, context)?.0))),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["30s", "1h 30m", "none"] })
    }
}

/// A date and time, still as text: its meaning depends on the job's zone.
pub struct DateTimeText(pub String);

impl Value for DateTimeText {
    fn read(item: &Item, _: &mut Context) -> Result<Self, ValueError> {
        let native = item.get_ref().as_datetime().map(ToString::to_string);
        Ok(Self(native.unwrap_or_else(|| text_with_unit(item).to_owned())))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["2030-01-31 09:00"] })
    }
}
