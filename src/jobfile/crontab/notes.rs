//! The notes that `check` makes on a crontab's commands.

use super::line::find_percent;
use crate::jobfile::script::{commands, file_name};

/// Programs that people do give their input through `%`.
const INPUT_READERS: [&str; 9] =
    ["cat", "mail", "mailx", "mysql", "psql", "sendmail", "tee", "wall", "write"];

/// Whether a `%` cuts `command` short at `script`, and its author probably did not know.
pub fn is_cut_by_mistake(command: &str, script: &str) -> bool {
    let is_unclosed = || {
        ['"', '\'', '`'].iter().any(|&quote| script.matches(quote).count() % 2 == 1)
            || script.matches('(').count() > script.matches(')').count()
    };
    let reads_input = || {
        let programs = commands(script).into_iter().filter_map(|it| it.words.first().copied());
        programs.map(file_name).any(|program| INPUT_READERS.contains(&program))
    };
    find_percent(command).is_some() && (is_unclosed() || !reads_input())
}

/// Whether both streams go elsewhere, so that cron had nothing to mail.
pub fn is_silenced(script: &str) -> bool {
    let to_files = script.matches('>').count();
    script.contains("&>") || script.contains("2>") && (to_files > 1 || script.contains('|'))
}
