//! The command of a job or a hook.

/// What a job runs. No word holds a NUL, so NUL can separate them.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Command<'a> {
    /// Text for the shell.
    Script(&'a str),
    /// A program and its arguments, joined by [`Command::SEPARATOR`].
    Argv(&'a str),
}

impl<'a> Command<'a> {
    pub const SEPARATOR: &'static str = "\0";

    /// Says why it could never start, if that is so.
    pub fn check(self) -> Result<(), &'static str> {
        const LONGEST_WORD: usize = 128 << 10;
        let words = || self.text().split('\0');
        if words().next().is_none_or(|program| program.trim().is_empty()) {
            Err("the command is empty")
        } else if words().any(|word| word.len() >= LONGEST_WORD) {
            Err("Linux cannot pass on an argument of 128 KiB or more: move the text into a file")
        } else {
            Ok(())
        }
    }

    pub(super) fn from_parts(text: &'a str, is_argv: bool) -> Self {
        if is_argv { Self::Argv(text) } else { Self::Script(text) }
    }

    pub fn text(self) -> &'a str {
        let (Self::Script(text) | Self::Argv(text)) = self;
        text
    }

    pub fn is_argv(self) -> bool {
        matches!(self, Self::Argv(_))
    }
}
