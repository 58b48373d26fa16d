//! Hiding secrets in output.

use memchr::memmem;

pub(super) const STARS: &[u8] = b"***";

/// A line this short in a secret of several lines is punctuation, such as JSON's braces.
const SHORTEST_LINE: usize = 4;

/// The secrets of one attempt, longest first, so that one which contains another goes whole.
#[derive(Default)]
pub struct Mask(Vec<Vec<u8>>);

impl Mask {
    /// Output is passed on a line at a time, so each line of a secret is hidden on its own.
    pub fn add(&mut self, secret: &str) {
        let shortest = if secret.trim().contains('\n') { SHORTEST_LINE } else { 1 };
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= shortest);
        self.0.extend(lines.map(|line| line.as_bytes().to_vec()));
        self.0.sort_by_key(|line| std::cmp::Reverse(line.len()));
    }

    /// How far from the end of unfinished text a secret could have begun.
    pub fn reach(&self) -> usize {
        self.0.first().map_or(0, Vec::len)
    }

    /// How much of `text` can be passed on without an end that may be the start of a secret.
    pub fn before_partial_secret(&self, text: &[u8]) -> usize {
        let is_partial = |end: &[u8]| self.0.iter().any(|it| it != end && it.starts_with(end));
        let mut starts = text.len().saturating_sub(self.reach())..text.len();
        let partial = starts.find(|&at| is_partial(&text[at..]));
        partial.map_or(text.len(), |at| self.clear_of_secrets(text, at))
    }

    /// The first place at or after `cut` that is not inside a secret.
    pub fn clear_of_secrets(&self, text: &[u8], cut: usize) -> usize {
        let ends = self.0.iter().filter_map(|secret| {
            let from = (cut + 1).saturating_sub(secret.len());
            let around = &text[from..text.len().min(cut + secret.len() - 1)];
            memmem::find(around, secret).map(|at| from + at + secret.len())
        });
        ends.max().unwrap_or(cut)
    }

    pub fn apply<'a>(&self, text: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        let mut text = std::borrow::Cow::Borrowed(text);
        for secret in &self.0 {
            let (mut masked, mut copied) = (Vec::new(), 0);
            for at in memmem::find_iter(&text, secret) {
                masked.extend_from_slice(&text[copied..at]);
                masked.extend_from_slice(STARS);
                copied = at + secret.len();
            }
            if copied > 0 {
                masked.extend_from_slice(&text[copied..]);
                text = masked.into();
            }
        }
        text
    }
}
