//! Tests of schedules, and the shorthand that they share.

mod calendars;
mod extensions;
mod texts;
mod vectors;

use super::{Calendar, Time, Zone};

fn time(rfc3339: &str) -> Time {
    rfc3339.parse().unwrap()
}

fn zone(name: &str) -> Zone {
    Zone::named(name).unwrap()
}

fn cron(expression: &str, zone_name: &str) -> Calendar {
    Calendar::cron(expression, zone(zone_name))
        .unwrap_or_else(|error| panic!("{expression}: {error}"))
}
