//! Reads crontabs, in three dialects.

mod ambiguity;
mod import;
mod line;
mod names;
mod notes;
mod reader;
mod variables;

pub(super) use import::Translation;
pub(super) use reader::{Observer, read};
