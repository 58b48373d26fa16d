//! Cron expressions against outside references: recorded vectors, and the `croner` crate.

use chrono::DateTime;
use croner::parser::{CronParser, FixedTimeRule};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{cron, time, zone};
use crate::schedule::expression::CronFault;
use crate::schedule::field::Field;
use crate::schedule::{Calendar, CronReader, Time, Zone};

#[test]
fn every_recorded_vector_is_right() {
    let rows: Vec<&str> =
        include_str!("../../../tests/cron-vectors/next.tsv").lines().skip(1).collect();
    assert!(rows.len() > 1500);
    for row in rows {
        let [expression, zone, after, expected] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("malformed row: {row}");
        };
        let found: Vec<Time> = cron(expression, zone).instants_after(time(after)).take(5).collect();
        assert_eq!(found, expected.split(',').map(time).collect::<Vec<_>>(), "{row}");
    }
}

#[test]
fn every_recorded_mistake_is_refused_with_its_field() {
    let fields = [Field::Minute, Field::Hour, Field::Day, Field::Month, Field::Weekday];
    for line in include_str!("../../../tests/cron-vectors/invalid.txt").lines() {
        let fault = Calendar::cron(line, Zone::utc()).expect_err(line).fault;
        let words: Vec<&str> = line.split(' ').collect();
        let expected = match words.iter().position(|&word| word != "*") {
            _ if line.starts_with('@') => CronFault::Shorthand,
            Some(column) if words.len() == 5 => CronFault::Field(fields[column]),
            _ => CronFault::FieldCount(words.len()),
        };
        assert_eq!(fault, expected, "{line}");
    }
}

fn field(lowest: u32, highest: u32) -> BoxedStrategy<String> {
    let range = (lowest..=highest, lowest..=highest)
        .prop_map(|(a, b)| format!("{}-{}", a.min(b), a.max(b)));
    let item = prop_oneof![
        (lowest..=highest).prop_map(|value| value.to_string()),
        range.clone(),
        (range, 1..6).prop_map(|(range, step)| format!("{range}/{step}")),
        (lowest..highest, 2..6).prop_map(|(start, step)| format!("{start}/{step}")),
    ];
    let list = prop::collection::vec(item, 1..3).prop_map(|items| items.join(","));
    prop_oneof![2 => Just("*".to_owned()), 1 => "\\*/[2-6]", 3 => list].boxed()
}

fn expression() -> impl Strategy<Value = [String; 6]> {
    let second = prop_oneof![3 => Just("0".to_owned()), 1 => field(0, 59)];
    let day = prop_oneof![6 => field(1, 28), 1 => "L|LW|[12][1-8]W"];
    let weekday = prop_oneof![6 => field(0, 6), 1 => "[1-6]L|[0-6]#[1-4]|MON-FRI"];
    [second.boxed(), field(0, 59), field(0, 23), day.boxed(), field(1, 12), weekday.boxed()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_adapter_agrees_with_croner(
        fields in expression(),
        zone_name in "UTC|America/New_York|Europe/Berlin|Australia/Sydney",
        second in 1_800_000_000..1_900_000_000_i64,
        before_change in prop::option::of(-4000..9000_i64),
    ) {
        let text = fields.join(" ");
        let is_wild = |column: usize| fields[column].starts_with('*');
        let rule = if is_wild(1) || is_wild(2) { FixedTimeRule::NoWildcard } else { FixedTimeRule::All };
        let parser = CronParser::builder().sloppy_ranges(true).dom_and_dow(is_wild(3) || is_wild(5));
        let theirs = parser.fixed_time_rule(rule).build().parse(&text).unwrap();
        let Ok(ours) = Calendar::cron(&text, zone(&zone_name)) else {
            return Err(TestCaseError::reject("the date never comes"));
        };
        let near_change = before_change.zip(zone(&zone_name).change_after(second));
        let second = near_change.map_or(second, |(before, change)| change - before);

        let mut expected = jiff::Timestamp::from_second(second).unwrap().in_tz(&zone_name).unwrap();
        for found in ours.instants_after(DateTime::from_timestamp(second, 0).unwrap()).take(4) {
            expected = theirs.find_next_occurrence(&expected, false).unwrap();
            prop_assert_eq!(found.timestamp(), expected.timestamp().as_second(), "{} gave {}, not {}", text, found, expected);
        }
    }

    #[test]
    fn no_expression_makes_the_adapter_panic_or_hang(
        text in "(([*?LW#/,-]|[0-9]{1,2}|[0-9]{4,11}|mon|DEC|é|@every){1,3} ){5,7}|((\\*|[0-9]|L|31W|7#5|\\*/99|2100) ){5,7}|\\PC{0,20}",
        after in -100_000_000_000..300_000_000_000_i64,
    ) {
        let after = DateTime::from_timestamp(after, 0).unwrap();
        match CronReader::default().schedule(&text, "", &zone("Pacific/Apia")) {
            Ok(schedule) => {
                prop_assert!(!schedule.describe().is_empty());
                let next = schedule.calendar().and_then(|calendar| calendar.next_after(after));
                prop_assert!(next.is_none_or(|next| next > after));
            }
            Err(error) => prop_assert!(text.get(error.span).is_some()),
        }
    }
}
