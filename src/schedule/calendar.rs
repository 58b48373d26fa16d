//! Instants on the wall clock, and what daylight saving does to them.

use std::time::{Duration, SystemTime};

use chrono::DateTime;

use super::pattern::{DAY, Pattern};
use super::zone::LocalResult;
use super::{Time, Zone, stable_hash};

/// A set of due instants: a cron expression, an aligned period, or a single time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Calendar {
    pub(super) rule: Rule,
    pub(super) zone: Zone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule {
    Cron(Pattern),
    /// Multiples of this many milliseconds since the Unix epoch.
    Every(i64),
    /// Midnight on the days that are multiples of this many since the Unix epoch.
    EveryDays(i64),
    /// In Unix milliseconds.
    At(i64),
}

/// Consecutive due instants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub first: Time,
    pub last: Time,
    pub count: u64,
    /// Whether counting stopped at its limit, so that there are more than `count`.
    pub at_least: bool,
}

impl Calendar {
    /// Multiples of `period` since the Unix epoch; whole days fall on midnight in `zone`.
    pub fn every(period: Duration, zone: Zone) -> Self {
        let millis = period.as_millis().clamp(1, 1 << 60) as i64;
        match millis % (DAY * 1000) {
            0 => Self { rule: Rule::EveryDays(millis / (DAY * 1000)), zone },
            _ => Self { rule: Rule::Every(millis), zone: Zone::utc() },
        }
    }

    pub fn at(time: Time) -> Self {
        Self { rule: Rule::At(time.timestamp_millis()), zone: Zone::utc() }
    }

    pub(super) fn matching(pattern: Pattern, zone: Zone) -> Self {
        Self { rule: Rule::Cron(pattern), zone }
    }

    /// Whether it names times of day, which neither a clock change nor a short stall cancels.
    pub fn is_fixed_time(&self) -> bool {
        match &self.rule {
            Rule::Cron(pattern) => pattern.fixed_time,
            Rule::Every(_) => false,
            Rule::EveryDays(_) | Rule::At(_) => true,
        }
    }

    /// The period, if it is one that is counted in UTC whatever the job's zone.
    pub fn period_in_utc(&self) -> Option<Duration> {
        let Rule::Every(millis) = self.rule else { return None };
        Some(Duration::from_millis(millis as u64))
    }

    pub fn is_single_instant(&self) -> bool {
        matches!(self.rule, Rule::At(_))
    }

    /// Whether its last instant is at or before `now`.
    pub fn has_expired(&self, now: Time) -> bool {
        let is_endless =
            matches!(&self.rule, Rule::Cron(pattern) if pattern.extras().years.is_empty());
        !is_endless && self.next_after(now).is_none()
    }

    /// The first instant strictly after `time`.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        DateTime::from_timestamp_millis(self.next_millis(time.timestamp_millis())?)
    }

    /// The last instant at or before `time`.
    pub fn last_through(&self, time: Time) -> Option<Time> {
        let just_before = time - Duration::from_millis(1);
        let span =
            self.between(just_before, time, 1).or_else(|| self.between(Time::UNIX_EPOCH, time, 1));
        span.map(|span| span.last)
    }

    /// Every instant strictly after `time`, in order.
    pub fn instants_after(&self, time: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next_after(time), |&time| self.next_after(time))
    }

    /// The instants in `(after, through]`. A cron expression's are counted up to `count_limit`.
    pub fn between(&self, after: Time, through: Time, count_limit: u64) -> Option<Span> {
        let through = through.timestamp_millis();
        let next = |time| self.next_millis(time).filter(|&next| next <= through);
        let first = next(after.timestamp_millis())?;
        let (mut last, mut count) = (first, 1);
        let mut at_least = false;
        match self.rule {
            Rule::At(_) => {}
            Rule::Every(period) => {
                let periods = (through - first) / period;
                (last, count) = (first + periods * period, periods as u64 + 1);
            }
            Rule::EveryDays(days) => {
                // Rounded, since daylight saving makes some days an hour longer or shorter.
                let period = days * DAY * 1000;
                last = bisect_last(first, through, next);
                count += ((last - first + period / 2) / period) as u64;
            }
            Rule::Cron(_) => {
                while let Some(later) = next(last) {
                    if count >= count_limit {
                        (last, at_least) = (bisect_last(later, through, next), true);
                        break;
                    }
                    (last, count) = (later, count + 1);
                }
            }
        }
        let time = DateTime::from_timestamp_millis;
        Some(Span { first: time(first)?, last: time(last)?, count, at_least })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let (kind, value) = match &self.rule {
            Rule::Cron(pattern) => ("cron", pattern.to_stable_bytes()),
            Rule::Every(millis) => ("every", millis.to_le_bytes().to_vec()),
            Rule::EveryDays(days) => ("days", days.to_le_bytes().to_vec()),
            Rule::At(millis) => ("at", millis.to_le_bytes().to_vec()),
        };
        stable_hash(&[kind.as_bytes(), &value, self.zone.name().as_bytes()])
    }

    fn next_millis(&self, after: i64) -> Option<i64> {
        let second = after.div_euclid(1000);
        let next = match &self.rule {
            &Rule::At(millis) => return (millis > after).then_some(millis),
            &Rule::Every(period) => return Some(next_multiple(after + 1, period)),
            Rule::EveryDays(days) => {
                self.next_fixed(second, |from| Some(next_multiple(from, days * DAY)))
            }
            Rule::Cron(pattern) if pattern.fixed_time => {
                self.next_fixed(second, |from| pattern.next_from(from))
            }
            Rule::Cron(pattern) => self.next_wildcard(second, pattern),
        };
        next.map(|second| second * 1000)
    }

    /// Each local time is due once: at the end of a gap that skips it, or in a fold's first pass.
    fn next_fixed(&self, after: i64, next_local: impl Fn(i64) -> Option<i64>) -> Option<i64> {
        let mut civil = after + self.zone.offset_at(after);
        loop {
            civil = next_local(civil + 1)?;
            let (LocalResult::Once(due) | LocalResult::Skipped(due) | LocalResult::Twice(due, _)) =
                self.zone.resolve(civil);
            if due > after {
                return Some(due);
            }
        }
    }

    /// Due whenever the clocks show a matching local time: never in a gap, and twice in a fold.
    fn next_wildcard(&self, after: i64, pattern: &Pattern) -> Option<i64> {
        let mut from = after + 1;
        loop {
            let offset = self.zone.offset_at(from);
            let due = pattern.next_from(from + offset).map(|civil| civil - offset);
            // With no later local time, only a fold that is about to begin can bring one back.
            let horizon = due.unwrap_or(after + DAY);
            match self.zone.change_after(from) {
                Some(change) if change <= horizon => from = change,
                _ => return due,
            }
        }
    }
}

impl taskpool::NextTime for Calendar {
    fn next_after(&self, after: SystemTime) -> Option<SystemTime> {
        Calendar::next_after(self, after.into()).map(Into::into)
    }
}

fn next_multiple(from: i64, period: i64) -> i64 {
    from + (-from).rem_euclid(period)
}

/// The last instant up to `through`, given an earlier one and a search that stops at `through`.
fn bisect_last(mut known: i64, mut through: i64, next: impl Fn(i64) -> Option<i64>) -> i64 {
    while known < through {
        let middle = known + (through - known) / 2;
        match next(middle) {
            Some(later) => known = later,
            None => through = middle,
        }
    }
    known
}
