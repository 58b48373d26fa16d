//! Names for a crontab's jobs, such as `pg_dump-3fa2c1`.
//!
//! A name is the program and a hash of the line. So it shows no argument, and does not depend on
//! where the line is or on what else is in the file.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::line::JobLine;
use crate::jobfile::script::main_program;
use crate::schedule::stable_hash;

const MAX_STEM_CHARS: usize = 32;

#[derive(Default)]
pub struct JobNamer {
    uses: FxHashMap<u64, u32>,
    latest: String,
}

impl JobNamer {
    pub fn next(&mut self, entry: &JobLine, script: &str) -> &str {
        let name = &mut self.latest;
        name.clear();
        let program = main_program(script).map_or("", |program| program.word);
        let file = program.trim_matches(['"', '\'']).rsplit('/').next().unwrap_or_default();
        name.extend(
            file.chars()
                .take_while(|&c| c.is_alphanumeric() || c == '-' || c == '_')
                .take(MAX_STEM_CHARS),
        );
        if name.is_empty() || name.starts_with('-') {
            name.replace_range(.., "job");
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
