//! Parses TOML, after making sure that doing so is affordable.

use std::hint::black_box;

use toml::de::{DeTable, Error};
use toml_parser::lexer::TokenKind;

use super::table::Context;
use crate::jobfile::collector::MAX_JOBS;
use crate::jobfile::diagnostics::ByteRange;

const MAX_DEPTH: usize = 16;
/// This allows every job a dozen keys at the job limit.
const MAX_TOKENS: usize = 20_000_000;
/// What the parser needs at its peak.
const BYTES_PER_TOKEN: usize = 120;
/// Recovery keeps every error that it meets, so a larger file gets only its first.
const MAX_BYTES_RECOVERED: usize = 1 << 20;

/// The document, or as much as can be recovered of it.
pub fn parse<'i>(text: &'i str, context: &mut Context) -> Option<DeTable<'i>> {
    context.collector.symbols.is_incomplete = true;
    if !is_within_limits(text, context) {
        return None;
    }
    let (document, errors) = match DeTable::parse(text) {
        Ok(document) => {
            context.collector.symbols.is_incomplete = false;
            return Some(document.into_inner());
        }
        Err(error) if text.len() > MAX_BYTES_RECOVERED => (None, vec![error]),
        Err(_) => {
            let (document, errors) = DeTable::parse_recoverable(text);
            (Some(document.into_inner()), errors)
        }
    };
    for error in &errors {
        report(error, text, context);
        if context.collector.errors.is_full() {
            return None;
        }
    }
    document
}

fn report(error: &Error, text: &str, context: &mut Context) {
    let span = error.span().unwrap_or_default();
    if context.is_damaged(&span) {
        return;
    }
    let line = line_around(text, span.start);
    let advice = advice(error.message(), text[line.clone()].trim());
    context.error(span, format_args!("invalid TOML: {}", error.message()), advice);
    context.damaged.push(line.start..line.end + 1);
}

fn line_around(text: &str, position: usize) -> ByteRange {
    let (before, after) = text.split_at(text.floor_char_boundary(position));
    before.rfind('\n').map_or(0, |newline| newline + 1)
        ..before.len() + after.find('\n').unwrap_or(after.len())
}

fn advice(message: &str, line: &str) -> &'static str {
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    if line.contains(['“', '”', '‘', '’']) {
        "replace the typographic quotes with plain ones"
    } else if line.contains('\u{a0}') {
        "replace the no-break space with a plain one"
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if message.contains("duplicate") {
        "remove or rename one of the two"
    } else if message.contains("escape") {
        "write a backslash as \\\\, or put the text in 'single quotes'"
    } else if line.starts_with('[') {
        "write a header such as [jobs.backup], or [jobs.\"any other name\"]"
    } else if line.starts_with(['*', '@']) || line.starts_with(|c: char| c.is_ascii_digit()) {
        "if this is a crontab, pass `--format crontab`"
    } else if value.is_some_and(|value| value.starts_with(['"', '\''])) {
        "check the quotes; text that holds \" can go in 'single quotes'"
    } else if value.is_some_and(|value| value.starts_with(['[', '{'])) {
        "check the commas, quotes and closing bracket"
    } else if value.is_some() {
        "put the value in quotes"
    } else {
        "write `key = \"value\"`"
    }
}

/// One pass over the tokens, which keeps none of them.
fn is_within_limits(text: &str, context: &mut Context) -> bool {
    let (mut tokens, mut depth, mut dots, mut line_start) = (0, 0_usize, 0, 0);
    // Two ways to count jobs, since they need not have headers.
    let (mut headers, mut commands) = (0, 0);
    for token in toml_parser::Source::new(text).lex() {
        let span = token.span().start()..token.span().end();
        tokens += 1;
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
                headers += usize::from(
                    depth == 0 && dots == 1 && text[line_start..].starts_with("[jobs."),
                );
                dots = 0;
            }
            TokenKind::Atom => commands += usize::from(&text[span.clone()] == "command"),
            TokenKind::Dot => dots += 1,
            TokenKind::Newline => (dots, line_start) = (0, span.end),
            TokenKind::Equals | TokenKind::Comma | TokenKind::Whitespace => dots = 0,
            _ => {}
        }
        if depth.max(dots) > MAX_DEPTH {
            let cause = format_args!("nested deeper than the limit of {MAX_DEPTH} levels");
            context.error(span, cause, "check that every bracket is closed");
        } else if headers > MAX_JOBS || commands > MAX_JOBS + 1 {
            // One more, for a job that is called `command`.
            context.collector.refuse_job_count(line_start..span.end);
        } else if tokens > MAX_TOKENS {
            let cause = format_args!("more TOML tokens than the limit of {MAX_TOKENS}");
            context.error(span, cause, "split the file");
        } else {
            continue;
        }
        return false;
    }
    has_room_for(tokens * BYTES_PER_TOKEN, context)
}

/// Running out of memory inside the parser would abort, which a reload must not do to the daemon.
fn has_room_for(bytes: usize, context: &mut Context) -> bool {
    // A smaller request would teach glibc's allocator to keep large blocks after they are freed.
    const SMALLEST_TRIED: usize = 33 << 20;
    let has_room =
        bytes < SMALLEST_TRIED || black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
    if !has_room {
        let cause = format_args!(
            "reading this file needs about {} MiB, which is more memory than is allowed",
            bytes >> 20
        );
        context.error(0..0, cause, "raise the limit, or split the file");
    }
    has_room
}
