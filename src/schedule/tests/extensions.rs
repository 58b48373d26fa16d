//! What other schedulers add to cron's expressions.

use std::collections::BTreeSet;

use super::{cron, time};
use crate::schedule::{Calendar, CronReader, Zone};

fn dates(expression: &str, count: usize) -> Vec<String> {
    let calendar = cron(expression, "UTC");
    let instants = calendar.instants_after(time("2028-01-01T00:00:00Z"));
    instants.take(count).map(|instant| instant.format("%m-%d %H").to_string()).collect()
}

#[test]
fn days_are_counted_back_from_the_last_of_each_month() {
    assert_eq!(dates("0 0 7 L-2 * ?", 4), ["01-29 07", "02-27 07", "03-29 07", "04-28 07"]);
    assert_eq!(dates("0 7 L-30 * *", 3), ["01-01 07", "03-01 07", "05-01 07"]);
    assert_ne!(cron("0 7 1,L-2 * *", "UTC").fingerprint(), cron("0 7 1 * *", "UTC").fingerprint());
}

#[test]
fn a_tilde_picks_one_value_of_its_range() {
    let picks = |expression| -> BTreeSet<String> {
        let mut reader = CronReader::default();
        let schedules =
            (0..2000).map(|seed: u32| reader.schedule(expression, &seed.to_string(), &Zone::utc()));
        schedules.map(|schedule| schedule.unwrap().describe()).collect()
    };
    assert_eq!(
        picks("58~ ~0 * * *"),
        ["at 00:58, every day".into(), "at 00:59, every day".into()].into()
    );
    for (expression, count) in
        [("~ 3 * * *", 60), ("0 3 ~ * *", 28), ("0 3 * * ~", 7), ("0 3 * * fri~7", 3)]
    {
        assert_eq!(picks(expression).len(), count, "{expression}");
    }
    for expression in
        ["30~10 * * * *", "0~60 * * * *", "~/5 * * * *", "1~2~3 * * * *", "0 0 L-31 * *"]
    {
        assert!(Calendar::cron(expression, Zone::utc()).is_err(), "{expression}");
    }
}

#[test]
fn another_dialect_is_named_with_an_expression_that_works() {
    for (theirs, dialect, ours) in [
        ("15 7 * * ? *", "AWS", "15 7 * * *"),
        ("cron(0/10 8 ? * 2-6/2,1 *)", "AWS", "0/10 8 * * mon-fri/2,sun"),
        ("0 9 ? * 3#2,6L 2040", "AWS", "0 0 9 * * tue#2,friL 2040"),
        ("rate(5 minutes)", "AWS", "@every 5 minutes"),
        ("H 7 * * *", "Jenkins", "~ 7 * * *"),
        ("H/15 H(1-5) * * THU", "Jenkins", "*/15 1~5 * * THU"),
        ("CRON_TZ=UTC 5 7 * * *", "Go", "5 7 * * *"),
    ] {
        let error = Calendar::cron(theirs, Zone::utc()).unwrap_err().to_string();
        assert!(error.contains(dialect) && error.contains(&format!("write `{ours}`")), "{error}");
        cron(ours, "UTC");
    }
}
