//! Finds the lines that the dialects read differently, when the user has named none.

use std::env;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::line::{JobLine, LineError, find_percent, is_time_field, split_after, split_flags};
use crate::jobfile::collector::Collector;
use crate::jobfile::script::is_shell_word;
use crate::sys::program;

/// These names mean a user column even on a machine that has no such user.
const USUAL_USERS: [&str; 3] = ["root", "www-data", "nobody"];

const SCRIPT_EXTENSIONS: [&str; 9] = ["sh", "bash", "py", "php", "pl", "rb", "js", "cgi", "phar"];

/// Looking a name up is slow, and a file with more first words than this has no user column.
const MAX_LOOKUPS: usize = 1000;

/// Which words are programs on this machine, for the lines that are being read.
#[derive(Default)]
pub struct Programs {
    /// The crontab's own `PATH`.
    path: String,
    known: FxHashMap<String, bool>,
    lookups: usize,
}

impl Programs {
    pub fn set_path(&mut self, path: &str) {
        path.clone_into(&mut self.path);
        self.known.clear();
    }

    /// `None` once the lookups are used up.
    fn has(&mut self, word: &str) -> Option<bool> {
        if !self.known.contains_key(word) && self.lookups < MAX_LOOKUPS {
            self.lookups += 1;
            let ours = env::var_os("PATH").unwrap_or_default();
            let paths = [self.path.as_ref(), &*ours, program::DEFAULT_PATH.as_ref()];
            let is_found = paths.iter().any(|it| program::find(word.as_ref(), it, None).is_some());
            self.known.insert(word.to_owned(), is_found);
        }
        self.known.get(word).copied()
    }

    /// Whether `word` is more likely a program, here or on another machine, than an argument.
    fn could_have(&mut self, word: &str) -> bool {
        let is_assignment = word.split_once('=').is_some_and(|(name, _)| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
        });
        let is_path = ["/", "./", "~/", "$HOME/"].iter().any(|start| word.starts_with(start));
        let is_script = |end| SCRIPT_EXTENSIONS.iter().any(|known| end == *known);
        is_shell_word(word)
            || is_assignment
            || word.starts_with('(')
            || self.has(word) == Some(true)
            || is_path
                && !word.ends_with(['/', '*'])
                && (word.contains("bin/") || Path::new(word).extension().is_none_or(is_script))
                && !Path::new(word).is_dir()
    }
}

/// A system crontab's user column that is really a sixth time field.
pub fn check_user<'a>(
    user: &'a str,
    command: &str,
    collector: &mut Collector,
) -> Result<(), LineError<'a>> {
    // `sun` and `0` can be users too, but then no second user follows.
    if is_time_field(user)
        && (!collector.knows_user(user) || collector.knows_user(split_after(command, 1).0))
    {
        return Err(LineError {
            part: user,
            cause: "this is a sixth time field, where the user should be",
            advice: "write five: minute, hour, day of month, month and day of week",
        });
    }
    Ok(())
}

pub fn check<'a>(
    entry: &JobLine<'a>,
    programs: &mut Programs,
    collector: &mut Collector,
) -> Result<(), LineError<'a>> {
    let (first, rest) = split_after(entry.command, 1);
    if !rest.is_empty() && !entry.schedule.starts_with('@') && is_time_field(first) {
        return Err(LineError {
            part: first,
            cause: "this is a sixth time field to supercronic, and the program to cron",
            advice: "pass `--format supercronic` or `--format crontab`",
        });
    }
    // In a system crontab flags follow the user, but after any other word they are its options.
    let unflagged = split_flags(rest).ok().filter(|_| USUAL_USERS.contains(&first));
    let next = split_after(unflagged.map_or(rest, |(_, command)| command), 1).0;
    if is_user_column(first, next, programs, collector) {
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
fn is_user_column(
    word: &str,
    next: &str,
    programs: &mut Programs,
    collector: &mut Collector,
) -> bool {
    let could_be_user =
        !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let could_be_program = next.starts_with(|c: char| c.is_alphabetic() || "/.[({$~".contains(c));
    if !could_be_user || !could_be_program || is_shell_word(word) {
        return false;
    }
    if collector.users_looked_up() < MAX_LOOKUPS && collector.knows_user(word) {
        next.starts_with('/') || programs.has(word) == Some(false) || USUAL_USERS.contains(&word)
    } else {
        USUAL_USERS.contains(&word)
            || programs.has(word) == Some(false) && programs.could_have(next)
    }
}
