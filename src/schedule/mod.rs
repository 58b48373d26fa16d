//! When jobs are due: plain data and pure arithmetic, with no clock and no I/O but tzdata.

mod calendar;
mod dialects;
mod duration;
mod expression;
mod field;
mod hash;
mod pattern;
mod remarks;
mod spelling;
mod time;
mod words;
mod zone;

use std::sync::Arc;
use std::time::Duration;

pub use calendar::{Calendar, Span};
pub use duration::{format_duration, format_exact_duration, parse_duration, parse_period};
pub use expression::{CronError, CronFault, CronReader, span_within};
pub use hash::stable_hash;
pub use spelling::nearest;
pub use time::{TimeError, format_time, parse_time};
pub use zone::{Zone, ZoneError};

/// An instant on the wall clock. Due instants are whole milliseconds.
pub type Time = chrono::DateTime<chrono::Utc>;

/// What makes a job due.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// Instants on the wall clock: `cron`, `at`, and `every` on its own.
    Calendar(Arc<Calendar>),
    /// `every` with `initial_delay`: counted from start-up.
    FixedRate { initial_delay: Duration, period: Duration },
    /// Due after `initial_delay`, then `delay` after each run ends.
    FixedDelay { initial_delay: Duration, delay: Duration },
    /// Once after each start-up: `initial_delay` alone, or `@reboot`.
    Startup { delay: Duration },
    /// When all of the named jobs have done a new round.
    After(Arc<[String]>),
    /// Only on `trigger`.
    Manual,
}

impl Schedule {
    pub fn calendar(&self) -> Option<&Arc<Calendar>> {
        match self {
            Self::Calendar(calendar) => Some(calendar),
            _ => None,
        }
    }

    /// The jobs that it runs after.
    pub fn leaders(&self) -> &[String] {
        if let Self::After(leaders) = self { leaders } else { &[] }
    }

    /// About how long it is from one due instant to the next, if it repeats by itself.
    pub fn period(&self, now: Time) -> Option<Duration> {
        match self {
            Self::Calendar(calendar) => {
                let instants: Vec<Time> = calendar.instants_after(now).take(8).collect();
                let [first, .., last] = instants[..] else { return None };
                ((last - first) / (instants.len() as i32 - 1)).to_std().ok()
            }
            Self::FixedRate { period, .. } | Self::FixedDelay { delay: period, .. } => {
                Some(*period)
            }
            Self::Startup { .. } | Self::After(_) | Self::Manual => None,
        }
    }

    /// The same schedule in the zone that `replace` gives for its own, if it gives one.
    pub fn with_zone(&self, replace: impl Fn(&Zone) -> Option<Zone>) -> Self {
        let moved = self.calendar().and_then(|calendar| {
            Some(Calendar { zone: replace(&calendar.zone)?, rule: calendar.rule.clone() })
        });
        moved.map_or_else(|| self.clone(), |calendar| Self::Calendar(Arc::new(calendar)))
    }

    /// As [`Self::fingerprint`], but it also differs between hosts whose zones have no name to
    /// tell them apart. On one host such a zone keeps its fingerprint, whatever its rules become.
    pub fn cluster_fingerprint(&self) -> u64 {
        match self.calendar().and_then(|calendar| calendar.zone.unnamed_rules()) {
            Some(rules) => stable_hash(&[&self.fingerprint().to_le_bytes(), &rules.to_le_bytes()]),
            None => self.fingerprint(),
        }
    }

    /// A number that changes when the schedule does, and is the same on every host and release.
    pub fn fingerprint(&self) -> u64 {
        let timed = |kind: &str, first: &Duration, then: &Duration| {
            let [first, then] = [first, then].map(|duration| duration.as_millis().to_le_bytes());
            stable_hash(&[kind.as_bytes(), &first, &then])
        };
        match self {
            Self::Calendar(calendar) => calendar.fingerprint(),
            Self::FixedRate { initial_delay, period } => timed("rate", initial_delay, period),
            Self::FixedDelay { initial_delay, delay } => timed("delay", initial_delay, delay),
            Self::Startup { delay } => timed("startup", delay, &Duration::ZERO),
            Self::After(jobs) => {
                let mut names: Vec<&str> = jobs.iter().map(String::as_str).collect();
                names.sort_unstable();
                stable_hash(&[b"after", names.join("\0").as_bytes()])
            }
            Self::Manual => stable_hash(&[b"manual"]),
        }
    }
}

#[cfg(test)]
mod tests;
