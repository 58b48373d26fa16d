//! Finds the lines that the dialects read differently, when the user has named none.

use std::env;

use super::line::{JobLine, LineError, find_percent, is_time_field, split_after};
use crate::jobfile::collector::Collector;
use crate::jobfile::script::is_shell_word;
use crate::sys::program;

/// These names mean a user column even on a machine that has no such user.
const USUAL_USERS: [&str; 3] = ["root", "www-data", "nobody"];

/// Looking a user up is slow, and a file with more first words than this has no user column.
const MAX_LOOKUPS: usize = 1000;

pub fn check<'a>(entry: &JobLine<'a>, collector: &mut Collector) -> Result<(), LineError<'a>> {
    let (first, rest) = split_after(entry.command, 1);
    if !rest.is_empty() && !entry.schedule.starts_with('@') && is_time_field(first) {
        return Err(LineError {
            part: first,
            cause: "this is a sixth time field to supercronic, and the program to cron",
            advice: "pass `--format supercronic` or `--format crontab`",
        });
    }
    if is_user_column(first, split_after(rest, 1).0, collector) {
        return Err(LineError {
            part: first,
            cause: "this is a user in a system crontab, and the program in a user's crontab",
            advice: "pass `--format system-crontab` or `--format crontab`",
        });
    }
    match find_percent(entry.command) {
        Some(at) => Err(LineError {
            part: &entry.command[at..=at],
            cause: "`%` ends the command for cron, and is ordinary for supercronic",
            advice: "write `\\%` for a percent sign, or pass `--format crontab` or `--format supercronic`",
        }),
        None => Ok(()),
    }
}

/// Some names are both a user and a program, such as `mail` and `mysql`: the next word decides.
fn is_user_column(word: &str, next: &str, collector: &mut Collector) -> bool {
    let could_be_user = word.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let could_be_program = next.starts_with(|c: char| c.is_alphabetic() || "/.[({$~".contains(c));
    if !could_be_user || !could_be_program || is_shell_word(word) {
        return false;
    }
    let is_program =
        || program::find(word.as_ref(), &env::var_os("PATH").unwrap_or_default(), None).is_some();
    if collector.users_looked_up() < MAX_LOOKUPS && collector.knows_user(word) {
        next.starts_with('/') || !is_program() || USUAL_USERS.contains(&word)
    } else {
        USUAL_USERS.contains(&word) || ["if", "[", "cd"].contains(&next) && !is_program()
    }
}
