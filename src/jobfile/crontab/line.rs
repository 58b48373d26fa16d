//! The grammar of one crontab line.

use std::borrow::Cow;

use crate::jobfile::input::Dialect;
use crate::schedule::{parse_period, span_within};

/// A line, as slices of it.
pub enum Line<'a> {
    Blank,
    Comment(&'a str),
    Variable { name: &'a str, value: &'a str },
    Job(JobLine<'a>),
}

pub struct JobLine<'a> {
    pub schedule: &'a str,
    pub user: Option<&'a str>,
    /// All that follows, with any flags and `%` still in it.
    pub command: &'a str,
}

/// What cronie and OpenBSD let a line say before its command.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    /// `-n`.
    pub mails_only_failures: bool,
    /// `-s`.
    pub runs_alone: bool,
}

/// An error at `part` of the line.
pub struct LineError<'a> {
    pub part: &'a str,
    pub cause: &'static str,
    pub advice: &'static str,
}

pub fn parse(line: &str, dialect: Dialect) -> Result<Line<'_>, LineError<'_>> {
    let line = line.trim();
    let refuse = |cause, advice| Err(LineError { part: line, cause, advice });
    match line.bytes().next() {
        None => Ok(Line::Blank),
        Some(b'#') => Ok(Line::Comment(line)),
        _ if line.contains('\0') => {
            refuse("the line holds a NUL character", "save the file as plain UTF-8 text")
        }
        // A `-` only keeps the start out of cronie's syslog.
        _ if is_job(line) => entry(line.strip_prefix('-').unwrap_or(line), dialect).map(Line::Job),
        Some(b'[') => refuse(
            "this is not a crontab line",
            "for a job file, name it *.toml or pass `--format toml`",
        ),
        _ => match line
            .split_once('=')
            .map(|(name, value)| (unquote(name.trim_end()), unquote(value.trim_start())))
        {
            Some(("CRON_TZ" | "TZ", value)) if value.split_whitespace().count() > 5 => refuse(
                "a zone before the time fields is the form of Go's cron libraries",
                "put `CRON_TZ=ZONE` on a line of its own, above the job",
            ),
            Some((name, value)) if !name.is_empty() && !name.contains(char::is_whitespace) => {
                Ok(Line::Variable { name, value })
            }
            _ if line.starts_with("export ") => {
                refuse("a crontab is not a shell script", "write NAME=value, without `export`")
            }
            _ => refuse(
                "this is neither a job nor a variable",
                "write five time fields and a command, NAME=value, or # and a comment",
            ),
        },
    }
}

/// Whether the line begins with a schedule. Jenkins's `H` counts, so that its error can name it.
pub fn is_job(line: &str) -> bool {
    matches!(
        line.strip_prefix('-').unwrap_or(line).as_bytes(),
        [b'0'..=b'9' | b'*' | b'@' | b'~', ..] | [b'H', b'/' | b'(', ..]
    ) || line.strip_prefix("H ").is_some_and(|rest| !rest.trim_start().starts_with('='))
}

/// The flags that `command` begins with, and the rest of it.
pub fn split_flags(mut command: &str) -> Result<(Flags, &str), LineError<'_>> {
    let mut flags = Flags::default();
    while command.starts_with('-') {
        let (word, rest) = split_after(command, 1);
        if word == "-" || rest.is_empty() || !word[1..].chars().all(|flag| "nqs".contains(flag)) {
            let advice = "write -n to mail only failures, -s to run one at a time, or the command";
            return Err(LineError { part: word, cause: "this is no flag of a command", advice });
        }
        flags.mails_only_failures |= word.contains('n');
        flags.runs_alone |= word.contains('s');
        command = rest;
    }
    Ok((flags, command))
}

pub fn unquote(text: &str) -> &str {
    let between = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    between('"').or_else(|| between('\'')).unwrap_or(text)
}

fn entry(line: &str, dialect: Dialect) -> Result<JobLine<'_>, LineError<'_>> {
    let (schedule, rest) = split_after(line, schedule_words(line, dialect));
    let (user, command) = split_after(rest, usize::from(dialect == Dialect::System));
    if command.is_empty() {
        let advice = match dialect {
            Dialect::System => "write five time fields, a user and a command",
            _ => "write five time fields and a command, as in `30 2 * * * backup`",
        };
        return Err(LineError { part: line, cause: "the line ends before its command", advice });
    }
    Ok(JobLine { schedule, user: Some(user).filter(|user| !user.is_empty()), command })
}

/// The first `count` words, and what follows them.
pub fn split_after(text: &str, count: usize) -> (&str, &str) {
    let end =
        text.split_whitespace().take(count).last().map_or(0, |word| span_within(text, word).end);
    (&text[..end], text[end..].trim_start())
}

fn schedule_words(line: &str, dialect: Dialect) -> usize {
    if line.starts_with('@') {
        let (word, rest) = split_after(line, 1);
        if !word.eq_ignore_ascii_case("@every") {
            return 1;
        }
        // The period may be several words, as in `1h 30m` or `5 minutes`.
        let is_period = |&count: &usize| {
            let (period, command) = split_after(rest, count);
            !command.is_empty() && parse_period(period).is_ok()
        };
        return 1 + (2..=6).rev().find(is_period).unwrap_or(1);
    }
    match dialect {
        Dialect::Supercronic => {
            let mut extra = line.split_whitespace().skip(5);
            let is_year = |word: &str| is_time_field(word) && !word.contains(char::is_alphabetic);
            match (extra.next().unwrap_or_default(), extra.next().unwrap_or_default()) {
                (sixth, seventh) if is_time_field(sixth) && is_year(seventh) => 7,
                (sixth, _) if is_time_field(sixth) => 6,
                _ => 5,
            }
        }
        _ => 5,
    }
}

/// Whether `word` looks like a day of the week or a year, and so not like a program.
pub fn is_time_field(word: &str) -> bool {
    let is_value = |part: &str| {
        let part = part.strip_suffix(['L', 'l']).filter(|day| !day.is_empty()).unwrap_or(part);
        let is_number = !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        is_number || part == "*" || part == "?" || part.parse::<chrono::Weekday>().is_ok()
    };
    word == "~" || word.split([',', '-', '/', '#', '~']).all(is_value)
}

/// Where the first `%` that no backslash protects is.
pub fn find_percent(command: &str) -> Option<usize> {
    memchr::memchr_iter(b'%', command.as_bytes())
        .find(|&at| command[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0)
}

/// The script and its standard input, by the rules of Debian's cron: the first bare `%` divides
/// them, and later ones end lines.
pub fn split_input(command: &str) -> (Cow<'_, str>, Option<String>) {
    if memchr::memchr2(b'%', b'\\', command.as_bytes()).is_none() {
        return (command.into(), None);
    }
    let (script, input) = match find_percent(command) {
        Some(at) => (&command[..at], &command[at + 1..]),
        None => (command, ""),
    };
    let mut input = unescape(input, &['%']);
    if !input.is_empty() && !input.ends_with('\n') {
        input.push('\n');
    }
    (unescape(script, &['%', '\\']).into(), Some(input).filter(|input| !input.is_empty()))
}

fn unescape(text: &str, escapable: &[char]) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' => plain.push('\n'),
            '\\' => match characters.next() {
                Some(next) if escapable.contains(&next) => plain.push(next),
                next => plain.extend(['\\'].into_iter().chain(next)),
            },
            _ => plain.push(character),
        }
    }
    plain
}
