//! A cron expression as bit sets, and the search for the next local time that it matches.
//!
//! A local time is counted in seconds as if it were UTC, so nothing here knows of zones.

use chrono::{Datelike, NaiveDate};

pub(super) const DAY: i64 = 86_400;
const LAST_YEAR: i32 = 9998;

/// Bit `n` of a set stands for the value `n`; weekdays count from Sunday as 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub minutes: u64,
    pub hours: u32,
    pub days: u32,
    pub months: u16,
    pub weekdays: u8,
    /// Whether one matching day field is enough. Otherwise both must match.
    pub either_day: bool,
    /// Whether neither the minute nor the hour field begins with `*`.
    pub fixed_time: bool,
    /// `None` stands for [`Extras::NONE`].
    pub extras: Option<Box<Extras>>,
}

/// What goes beyond the five plain fields. It is boxed to keep the usual pattern small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Extras {
    pub seconds: u64,
    /// `L` among the days.
    pub last_day: bool,
    /// The numbers in `L-2`.
    pub days_before_last: u32,
    /// `LW`.
    pub last_workday: bool,
    /// The days written as `15W`.
    pub nearest_workdays: u32,
    /// The weekdays written as `5L`.
    pub last_weekdays: u8,
    /// The weekdays written as `5#1`, `5#2` and so on.
    pub nth_weekdays: [u8; 5],
    /// In order; empty for every year.
    pub years: Vec<u16>,
}

impl Extras {
    pub const NONE: Self = Self {
        seconds: 1,
        last_day: false,
        days_before_last: 0,
        last_workday: false,
        nearest_workdays: 0,
        last_weekdays: 0,
        nth_weekdays: [0; 5],
        years: Vec::new(),
    };
}

/// All that the day fields need to know about a month.
#[derive(Clone, Copy)]
struct MonthShape {
    length: u32,
    first_weekday: u32,
}

impl MonthShape {
    fn weekday(self, day: u32) -> u32 {
        (self.first_weekday + day - 1) % 7
    }

    /// The days that fall on one of `weekdays`.
    fn days_on(self, weekdays: u8) -> u64 {
        const EVERY_WEEK: u64 = 1 | 1 << 7 | 1 << 14 | 1 << 21 | 1 << 28 | 1 << 35;
        (u64::from(weekdays) * EVERY_WEEK) >> self.first_weekday << 1
    }

    /// The day from Monday to Friday that is nearest to `day` and in this month.
    fn nearest_workday(self, day: u32) -> u32 {
        match self.weekday(day) {
            6 if day == 1 => 3,
            6 => day - 1,
            0 if day == self.length => day - 2,
            0 => day + 1,
            _ => day,
        }
    }
}

impl Pattern {
    pub fn extras(&self) -> &Extras {
        static NONE: Extras = Extras::NONE;
        self.extras.as_deref().unwrap_or(&NONE)
    }

    /// The first matching local time from `start` on.
    pub fn next_from(&self, start: i64) -> Option<i64> {
        let today = start.div_euclid(DAY);
        let mut day = self.next_day(today)?;
        if day == today {
            if let Some(time) = self.next_time(start.rem_euclid(DAY) as u32) {
                return Some(day * DAY + i64::from(time));
            }
            day = self.next_day(today + 1)?;
        }
        Some(day * DAY + i64::from(self.next_time(0)?))
    }

    /// Whether any date matches, which 30 February does not.
    pub fn ever_matches(&self) -> bool {
        // The calendar repeats every 28 years, so the search is short when it succeeds. Trying the
        // shapes that a month can have keeps it short when it does not.
        let can_match = |month: u32| {
            let lengths = match month {
                2 => 28..=29,
                4 | 6 | 9 | 11 => 30..=30,
                _ => 31..=31,
            };
            let shapes =
                |length| (0..7).map(move |first_weekday| MonthShape { length, first_weekday });
            lengths.flat_map(shapes).any(|shape| self.days_in(shape) != 0)
        };
        members(self.months.into()).any(can_match)
            && (self.extras().years.is_empty() || self.next_day(0).is_some())
    }

    /// The first matching second of a day from `start` on.
    fn next_time(&self, start: u32) -> Option<u32> {
        let (hours, seconds) = (u64::from(self.hours), self.extras().seconds);
        let (hour, minute, second) = (start / 3600, start / 60 % 60, start % 60);
        let at = |hour, minute, second| Some(hour * 3600 + minute * 60 + second);
        if has(hours, hour) {
            if has(self.minutes, minute)
                && let Some(second) = first_from(seconds, second)
            {
                return at(hour, minute, second);
            }
            if let Some(minute) = first_from(self.minutes, minute + 1) {
                return at(hour, minute, first_from(seconds, 0)?);
            }
        }
        at(first_from(hours, hour + 1)?, first_from(self.minutes, 0)?, first_from(seconds, 0)?)
    }

    /// The first matching day from `start` on, both counted from the Unix epoch.
    fn next_day(&self, start: i64) -> Option<i64> {
        let start = NaiveDate::from_epoch_days(start.try_into().ok()?)?;
        let years = &self.extras().years;
        let last_year = years.last().map_or(LAST_YEAR, |&year| year.into());
        for year in start.year().max(1969)..=last_year {
            if !years.is_empty() && years.binary_search(&(year as u16)).is_err() {
                continue;
            }
            let from = if year == start.year() { (start.month(), start.day()) } else { (1, 1) };
            for month in members(u64::from(self.months) >> from.0 << from.0) {
                let first = NaiveDate::from_ymd_opt(year, month, 1)?;
                let days = self.days_in(MonthShape {
                    length: first.num_days_in_month().into(),
                    first_weekday: first.weekday().num_days_from_sunday(),
                });
                if let Some(day) = first_from(days, if month == from.0 { from.1 } else { 1 }) {
                    return Some(i64::from(first.to_epoch_days()) + i64::from(day) - 1);
                }
            }
        }
        None
    }

    fn days_in(&self, month: MonthShape) -> u64 {
        let mut by_date = u64::from(self.days);
        let mut by_weekday = month.days_on(self.weekdays);
        if let Some(extras) = &self.extras {
            by_date |= u64::from(extras.last_day) << month.length;
            for before in members(extras.days_before_last.into()) {
                by_date |= 1 << month.length.saturating_sub(before);
            }
            by_date |= u64::from(extras.last_workday) << month.nearest_workday(month.length);
            for day in members(extras.nearest_workdays.into()).filter(|&day| day <= month.length) {
                by_date |= 1 << month.nearest_workday(day);
            }
            let week_from = |day: u32| 0x7f_u64 << day;
            by_weekday |= month.days_on(extras.last_weekdays) & week_from(month.length - 6);
            for (week, &weekdays) in (0..).zip(&extras.nth_weekdays) {
                by_weekday |= month.days_on(weekdays) & week_from(1 + 7 * week);
            }
        }
        let days = if self.either_day { by_date | by_weekday } else { by_date & by_weekday };
        days & ((1 << month.length) - 1) << 1
    }

    /// The pattern as bytes that do not change between releases.
    pub fn to_stable_bytes(&self) -> Vec<u8> {
        let extras = self.extras();
        let sets = [
            extras.seconds,
            self.minutes,
            self.hours.into(),
            self.days.into(),
            self.months.into(),
            extras.nearest_workdays.into(),
        ];
        let flags = [self.either_day, self.fixed_time, extras.last_day, extras.last_workday];
        let mut bytes: Vec<u8> = sets.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(flags.map(u8::from));
        bytes.extend([self.weekdays, extras.last_weekdays]);
        bytes.extend(extras.nth_weekdays);
        bytes.extend(extras.years.iter().flat_map(|year| year.to_le_bytes()));
        // Last and only if used, so that every other pattern keeps its bytes.
        if extras.days_before_last != 0 {
            bytes.extend(extras.days_before_last.to_le_bytes());
        }
        bytes
    }
}

fn has(set: u64, value: u32) -> bool {
    set >> value & 1 == 1
}

fn first_from(set: u64, value: u32) -> Option<u32> {
    let rest = set >> value;
    (rest != 0).then(|| value + rest.trailing_zeros())
}

/// The values in a set, in order. None is above 62.
pub(super) fn members(set: u64) -> impl Iterator<Item = u32> + Clone {
    std::iter::successors(first_from(set, 0), move |&value| first_from(set, value + 1))
}
