//! The end of an attempt's output.

use std::collections::VecDeque;
use std::sync::Arc;

use super::CredentialMask;
use crate::job::Stream;
use crate::schedule::Time;

/// The latest output, in the chunks of whole lines that it came in.
pub struct Tail {
    chunks: VecDeque<(Time, Stream, Vec<u8>)>,
    bytes: usize,
    limit: usize,
}

impl Tail {
    pub fn new(limit: usize) -> Self {
        Self { chunks: VecDeque::new(), bytes: 0, limit }
    }

    /// Keeps the fewest chunks that hold `limit` bytes.
    pub fn push(&mut self, time: Time, stream: Stream, lines: &[u8]) {
        self.bytes += lines.len();
        self.chunks.push_back((time, stream, lines.to_vec()));
        while let Some((.., oldest)) =
            self.chunks.pop_front_if(|it| self.bytes - it.2.len() >= self.limit)
        {
            self.bytes -= oldest.len();
        }
    }

    pub fn into_chunks(self) -> impl Iterator<Item = (Time, Stream, Vec<u8>)> {
        self.chunks.into_iter()
    }

    pub fn into_text(self, mask: &CredentialMask) -> Arc<[u8]> {
        let text: Vec<u8> = self.chunks.into_iter().flat_map(|(.., lines)| lines).collect();
        let text = mask.apply(&text);
        let excess = text.len().saturating_sub(self.limit);
        let line_start =
            memchr::memchr(b'\n', &text[excess..text.len().saturating_sub(1).max(excess)]);
        let start = line_start.filter(|_| excess > 0).map_or(excess, |at| excess + at + 1);
        text[start..].into()
    }
}
