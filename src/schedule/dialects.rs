//! Recognises the cron expressions of other schedulers, to say what to write in their place.

use super::field::parse_number;

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// A scheduler whose expressions look like cron's, but are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum ForeignDialect {
    #[strum(to_string = "this is an AWS schedule, whose fields are not cron's")]
    Aws,
    #[strum(to_string = "`H` is Jenkins's, and not cron's")]
    Jenkins,
    #[strum(to_string = "a zone inside the expression is the form of Go's cron libraries")]
    ZonePrefix,
}

/// The dialect of an expression that was refused, and advice with its translation.
pub(super) fn recognise(expression: &str) -> Option<(ForeignDialect, String)> {
    let text = expression.trim();
    let inside = |name: &str| text.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')');
    if let Some(period) = inside("rate") {
        return Some((ForeignDialect::Aws, format!("write `@every {period}`")));
    }
    let words: Vec<&str> = inside("cron").unwrap_or(text).split_whitespace().collect();
    if let Some(zone) = ["CRON_TZ=", "TZ="].iter().find_map(|it| words.first()?.strip_prefix(it)) {
        let rest = words[1..].join(" ");
        let advice = format!("write `{rest}`, with `timezone = \"{zone}\"` or `--timezone {zone}`");
        return Some((ForeignDialect::ZonePrefix, advice));
    }
    match words[..] {
        // AWS ends with a year, and needs a `?` in one of its day fields.
        [minute, hour, day, month, weekday, year] if day == "?" || weekday == "?" => {
            let five = format!("{minute} {hour} {day} {month} {}", aws_weekdays(weekday));
            let ours = if year == "*" { five } else { format!("0 {five} {year}") };
            let advice = format!("write `{}`; AWS reads it in UTC", ours.replace('?', "*"));
            Some((ForeignDialect::Aws, advice))
        }
        _ if words.iter().flat_map(|word| word.split(',')).any(|it| jenkins_item(it).is_some()) => {
            let field = |word: &&str| {
                let items = word.split(',').map(|it| jenkins_item(it).unwrap_or(it.to_owned()));
                items.collect::<Vec<_>>().join(",")
            };
            let ours = words.iter().map(field).collect::<Vec<_>>().join(" ");
            Some((ForeignDialect::Jenkins, format!("write `{ours}`")))
        }
        _ => None,
    }
}

/// AWS counts from Sunday as 1, so each day is given by its name.
fn aws_weekdays(field: &str) -> String {
    let mut is_day = true;
    let pieces = field.split_inclusive([',', '-', '/', '#', 'L']).map(|piece| {
        let number = piece.trim_end_matches([',', '-', '/', '#', 'L']);
        let name = parse_number(number).and_then(|day| WEEKDAYS.get(day.checked_sub(1)? as usize));
        // A number after `/` or `#` is a step or a week.
        let was_day = std::mem::replace(&mut is_day, !piece.ends_with(['/', '#']));
        name.filter(|_| was_day).map_or(piece.to_owned(), |name| piece.replacen(number, name, 1))
    });
    pieces.collect()
}

/// `H`, `H(0-29)`, `H/15` or `H(0-29)/10`, as we would write it.
fn jenkins_item(item: &str) -> Option<String> {
    let rest = item.strip_prefix('H')?;
    let (range, step) = match rest.strip_prefix('(') {
        Some(rest) => rest.split_once(')')?,
        None => ("*", rest),
    };
    match (range, step) {
        ("*", "") => Some("~".to_owned()),
        (range, "") => Some(range.replace('-', "~")),
        (range, step) => step.starts_with('/').then(|| format!("{range}{step}")),
    }
}
