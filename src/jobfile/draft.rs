//! A job as a reader found it, with its places in the file.

use super::diagnostics::ByteRange;
use crate::job::{Command, Settings};
use crate::schedule::Schedule;

/// A schedule's text, and where that is in the file.
pub(super) struct Expression<'a> {
    pub text: &'a str,
    pub span: ByteRange,
}

impl Expression<'_> {
    /// Where `part` of the text is; all of it if the file spells it differently, with escapes say.
    pub fn locate(&self, part: ByteRange) -> ByteRange {
        match self.text.len() == self.span.len() {
            true => self.span.start + part.start..self.span.start + part.end,
            false => self.span.clone(),
        }
    }
}

pub(super) struct JobDraft<'a> {
    pub name: &'a str,
    pub command: Command<'a>,
    pub schedule: &'a Schedule,
    pub settings: &'a Settings,
    pub name_span: ByteRange,
    pub command_span: ByteRange,
    pub expression: Expression<'a>,
}
