//! Durations, times and zone names as people write them, and schedules in words.

use std::time::Duration;

use super::{cron, time, zone};
use crate::schedule::duration::DurationError;
use crate::schedule::time::TimeError;
use crate::schedule::{CronReader, Zone, format_duration, parse_duration, parse_time};

#[test]
fn durations_are_read_in_every_usual_spelling() {
    for text in [
        "5400s",
        "1h30m",
        "1h 30m",
        "1.5h",
        "90 minutes",
        " 1 Hour 30 MIN ",
        "5400000 milliseconds",
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_mins(90)), "{text}");
    }
}

#[test]
fn doubtful_durations_are_refused() {
    for (text, expected) in [
        ("5", DurationError::NoUnit("5".to_owned())),
        ("1M", DurationError::MonthsOrYears),
        ("2 Years", DurationError::MonthsOrYears),
        ("1 30m", DurationError::Malformed),
        ("1,5h", DurationError::Malformed),
        ("-5s", DurationError::Malformed),
        ("1h30", DurationError::Malformed),
        ("", DurationError::Malformed),
        ("500us", DurationError::TooFine),
        ("40000d", DurationError::TooLong),
        ("99999999999999999999999s", DurationError::TooLong),
        ("18446744073709551615s 1000ms", DurationError::TooLong),
    ] {
        assert_eq!(parse_duration(text), Err(expected), "{text}");
    }
}

#[test]
fn durations_are_shown_short() {
    let shown = [0, 40, 3_250, 250_000, 2_500_000, 5_400_000_000, 90_061_000_000]
        .map(Duration::from_micros);
    assert_eq!(
        shown.map(format_duration),
        ["0s", "40µs", "3.2ms", "250ms", "2.5s", "1h 30m", "1d 1h"]
    );
}

#[test]
fn times_are_read_in_every_usual_spelling() {
    for text in [
        "2027-03-04 15:30",
        "2027-03-04T15:30:00",
        "2027-03-04t14:30z",
        "2027/3/4 15:30",
        "2027-03-04 14:30:00.000 UTC",
        "2027-03-04 09:30 -0500",
        "2027-03-04T16:30:00+02:00",
    ] {
        assert_eq!(
            parse_time(text, &zone("Europe/Berlin")),
            Ok(time("2027-03-04T14:30:00Z")),
            "{text}"
        );
    }
}

#[test]
fn doubtful_times_are_refused_with_the_cause() {
    let refusal = |text| parse_time(text, &zone("Europe/Berlin")).unwrap_err();
    assert_eq!(refusal("03/04/2027"), TimeError::AmbiguousOrder);
    assert_eq!(refusal("2027-02-30 10:00"), TimeError::Impossible);
    assert_eq!(refusal("2027-03-04 3:30 PM"), TimeError::Malformed);
    assert_eq!(refusal("15:30"), TimeError::Malformed);
    assert!(refusal("2027-03-28 02:30").to_string().contains("`2027-03-28 03:00:00+02:00`"));
    assert!(
        refusal("2027-10-31 02:30")
            .to_string()
            .contains("02:30:00+02:00` or `2027-10-31 02:30:00+01:00")
    );
}

#[test]
fn zone_names_match_in_any_case_and_are_never_paths() {
    assert_eq!(zone("america/NEW_york").name(), "America/New_York");
    assert_eq!(Zone::named("new york").unwrap_err().advice(), "did you mean `America/New_York`?");
    for name in ["../zoneinfo/UTC", "/etc/localtime", "Europe", ""] {
        assert!(Zone::named(name).is_err(), "{name}");
    }
}

#[test]
fn schedules_are_put_into_words() {
    for (expression, words) in [
        ("30 2 * * 1-5", "at 02:30, Monday to Friday"),
        ("@daily", "at 00:00, every day"),
        ("* * * * *", "every minute"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("*/15 9-17 * * 6,0", "every 15 minutes, from 09:00 to 17:59, on Saturday and Sunday"),
        ("*/45 * * * *", "at minutes 0 and 45, every hour"),
        ("5 */2 * * 0-4", "at minute 5, every 2 hours, Sunday to Thursday"),
        (
            "0 6,18 1,L jan-mar *",
            "at 06:00 and 18:00, on day 1 and the last day of the month, in January to March",
        ),
        ("0 0 13 * fri", "at 00:00, on day 13 of the month, and also on Friday"),
        ("15 0 9 ? * mon#1 2030", "at 09:00:15, on the first Monday of the month, in 2030"),
        ("@every 90s", "every 1m 30s"),
        ("@reboot", "once, at start-up"),
    ] {
        assert_eq!(
            CronReader::default().schedule(expression, "", &Zone::utc()).unwrap().describe(),
            words
        );
    }
}

#[test]
fn ordinary_expressions_draw_no_remark() {
    for expression in
        ["*/15 * * * *", "* 9-17 * * 1-5", "0 4 28-31 * *", "0 4 31 1,3 *", "0 * * * *", "@daily"]
    {
        let remarks =
            cron(expression, "Europe/Berlin").remarks(expression, time("2027-01-01T00:00:00Z"));
        assert!(remarks.is_empty(), "{expression}: {remarks:?}");
    }
}
