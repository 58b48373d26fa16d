//! Reads crontabs, in three dialects.

mod ambiguity;
pub(super) mod import;
mod line;
mod names;
mod reader;
mod variables;

pub(super) use reader::read;
