//! Names for a crontab's jobs: `pg_dump-3fa2c1`, or `php.sessionclean-9b01e4` among many files.
//!
//! A name is the program and a hash of the line. So it shows no argument that could be a secret,
//! and does not depend on where the line is or on what else is in the file.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::line::JobLine;
use crate::jobfile::script::{commands, file_name, is_shell_word, main_program};
use crate::schedule::stable_hash;

const MAX_STEM_CHARS: usize = 32;

/// Programs that only run the rest of their arguments.
const WRAPPERS: &[&str] = &[
    "chronic",
    "cronic",
    "env",
    "flock",
    "ionice",
    "nice",
    "nohup",
    "run-one",
    "setsid",
    "sudo",
    "systemd-cat",
    "timeout",
];
const INTERPRETERS: &[&str] = &["bash", "dash", "node", "perl", "php", "python", "ruby", "sh"];

pub struct JobNamer {
    /// The file's label, if it is one of many.
    label: Option<String>,
    uses: FxHashMap<u64, u32>,
    latest: String,
}

impl JobNamer {
    pub fn new(label: Option<String>) -> Self {
        Self { label, uses: FxHashMap::default(), latest: String::new() }
    }

    pub fn next(&mut self, entry: &JobLine, script: &str) -> &str {
        let name = &mut self.latest;
        name.clear();
        match &self.label {
            // State is kept by name, so the rule for a crontab on its own can never change.
            None if entry.command.starts_with('-') => name.push_str("job"),
            None => {
                let program = main_program(script).map_or("", |program| program.word);
                let file = program.trim_matches(['"', '\'']).rsplit('/').next();
                name.push_str(stem(file.unwrap_or_default()).unwrap_or("job"));
            }
            Some(label) => {
                name.push_str(label);
                if let Some(program) = subject(script).and_then(stem).filter(|it| it != label) {
                    name.extend([".", program]);
                }
            }
        }
        let words = entry.schedule.split_whitespace().chain(entry.user).chain([entry.command]);
        let hash =
            words.fold(0_u64, |hash, word| stable_hash(&[&hash.to_le_bytes(), word.as_bytes()]));
        // Writing to a string cannot fail.
        let _ = write!(name, "-{:06x}", hash >> 40);
        let uses = self.uses.entry(stable_hash(&[name.as_bytes()])).or_default();
        *uses += 1;
        if *uses > 1 {
            let _ = write!(name, "_{uses}");
        }
        name
    }
}

/// The plain beginning of a file's name.
fn stem(file: &str) -> Option<&str> {
    let plain = file.chars().take_while(|&c| c.is_alphanumeric() || c == '-' || c == '_');
    let stem = &file[..plain.take(MAX_STEM_CHARS).map(char::len_utf8).sum()];
    (!stem.is_empty() && !stem.starts_with('-')).then_some(stem)
}

/// What a person would say that the script runs: not a guard, a random wait, `nice` or `python3`.
fn subject(script: &str) -> Option<&str> {
    let mut inline_code = None;
    for command in commands(script) {
        let words = without_wrappers(&command.words);
        let Some(&word) = words.first() else { continue };
        if is_shell_word(word) || word.contains(['<', '>', '`']) {
            continue;
        }
        let program = file_name(word);
        let operand = words[1..].iter().find(|word| !word.starts_with('-'));
        let path =
            operand.filter(|word| word.contains(['/', '.']) && !word.contains([' ', '=', '>']));
        if program == "run-parts" {
            // `/etc/cron.daily` is known as "daily".
            return path.and_then(|path| file_name(path).rsplit('.').next()).or(Some(program));
        } else if !INTERPRETERS
            .contains(&program.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()))
        {
            return Some(program);
        } else if words.iter().take(3).any(|word| ["-c", "-e", "-r"].contains(word)) {
            inline_code = inline_code.or(Some(program));
        } else {
            return Some(path.map_or(program, |path| file_name(path)));
        }
    }
    inline_code
}

/// The words from the real program on; all of them if a wrapper's arguments are not understood.
fn without_wrappers<'w, 'a>(all: &'w [&'a str]) -> &'w [&'a str] {
    let mut words = all;
    while let [wrapper, rest @ ..] = words
        && WRAPPERS.contains(&file_name(wrapper))
    {
        let is_argument = |at: usize| {
            let takes_value = at > 0 && ["-u", "-g", "-t", "-s", "-p"].contains(&rest[at - 1]);
            takes_value && file_name(wrapper) != "flock"
                || rest[at].contains('=')
                || rest[at].starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        let operands = (0..rest.len()).filter(|&at| !is_argument(at));
        // The first operand of `flock` is its lock file.
        match operands.into_iter().nth(usize::from(file_name(wrapper) == "flock")) {
            Some(at) if !rest[at].contains([' ', '\t']) => words = &rest[at..],
            _ => return all,
        }
    }
    words
}
