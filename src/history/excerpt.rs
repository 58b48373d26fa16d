//! The first and the last part of an attempt's output, on their way to a database.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use chrono::TimeDelta;

use crate::job::Stream;
use crate::schedule::Time;

/// Chunks of one stream are joined into a piece of up to this size, if they are close in time.
const PIECE: usize = 16 << 10;
const PIECE_SPAN: TimeDelta = TimeDelta::milliseconds(20);

/// Whole lines of one stream, with secrets masked.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    /// How many bytes the attempt printed before.
    pub position: u64,
    pub time: Time,
    pub stream: Stream,
    pub text: &'a [u8],
}

impl Chunk<'_> {
    pub fn end(&self) -> u64 {
        self.position + self.text.len() as u64
    }

    /// The part from `position` on, if there is one.
    pub fn starting_at(self, position: u64) -> Option<Self> {
        let skipped = usize::try_from(position.saturating_sub(self.position)).ok()?;
        let text = self.text.get(skipped..).filter(|text| !text.is_empty())?;
        Some(Self { position: self.position + skipped as u64, text, ..self })
    }
}

impl<'a> From<&'a Piece> for Chunk<'a> {
    fn from(piece: &'a Piece) -> Self {
        Self {
            position: piece.position,
            time: piece.time,
            stream: piece.stream,
            text: &piece.bytes,
        }
    }
}

impl From<Chunk<'_>> for Piece {
    fn from(Chunk { position, time, stream, text }: Chunk) -> Self {
        Self { position, time, stream, bytes: text.to_vec() }
    }
}

pub struct Piece {
    /// How many bytes the attempt printed before.
    pub position: u64,
    pub time: Time,
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

impl Piece {
    /// Roughly what a piece takes besides its bytes, in memory or on disk.
    pub const OVERHEAD: usize = 96;

    pub fn end(&self) -> u64 {
        self.position + self.bytes.len() as u64
    }
}

#[derive(Default)]
pub struct Excerpt {
    /// Pieces that have yet to be taken.
    head: VecDeque<Piece>,
    tail: VecDeque<Piece>,
    held: usize,
    /// How many bytes the attempt has printed.
    length: u64,
    /// Where the first part ends, once that is known.
    head_end: Option<u64>,
}

impl Excerpt {
    /// How much is kept from each end.
    pub const KEPT: u64 = 512 << 10;

    /// The memory that the pieces take.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Whether the attempt prints so fast that what could be saved now would soon be deleted again.
    pub fn is_flooding(&self) -> bool {
        self.head.is_empty() && self.held > Self::KEPT as usize / 8
    }

    /// Takes what is new in `chunk`. What comes between the last one and this is a gap.
    pub fn append(&mut self, chunk: Chunk) {
        let Some(chunk) = chunk.starting_at(self.length) else { return };
        let Chunk { stream, text: mut lines, time, position } = chunk;
        self.skip_to(position);
        if self.head_end.is_none() {
            let room = Self::KEPT.saturating_sub(self.length) as usize;
            if lines.len() <= room {
                return self.push(stream, lines, time);
            }
            let fits = memchr::memrchr(b'\n', &lines[..room]).map_or(0, |newline| newline + 1);
            self.push(stream, &lines[..fits], time);
            self.head_end = Some(self.length.min(Self::KEPT));
            lines = &lines[fits..];
        }
        self.push(stream, lines, time);
        let wanted = self.length.saturating_sub(Self::KEPT);
        while let Some(old) = self.tail.pop_front_if(|piece| piece.end() <= wanted) {
            self.held -= old.bytes.len() + Piece::OVERHEAD;
        }
    }

    /// Those that have yet to be taken, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.head.iter().chain(&self.tail)
    }

    /// Leaves a gap, and returns its length.
    pub fn skip_to(&mut self, position: u64) -> u64 {
        let gap = position.saturating_sub(self.length);
        self.length += gap;
        gap
    }

    /// The pieces so far, and the positions at which earlier ones are no longer wanted.
    pub fn take(&mut self) -> (Vec<Piece>, Range<u64>) {
        self.held = 0;
        let middle = self.head_end.unwrap_or(self.length)..self.length.saturating_sub(Self::KEPT);
        (mem::take(&mut self.head).into_iter().chain(mem::take(&mut self.tail)).collect(), middle)
    }

    fn push(&mut self, stream: Stream, lines: &[u8], time: Time) {
        let pieces = if self.head_end.is_none() { &mut self.head } else { &mut self.tail };
        match pieces.back_mut() {
            _ if lines.is_empty() => {}
            Some(last)
                if last.stream == stream
                    && last.end() == self.length
                    && last.bytes.len() + lines.len() <= PIECE
                    && time - last.time < PIECE_SPAN =>
            {
                last.bytes.extend_from_slice(lines);
            }
            _ => {
                let (position, bytes) = (self.length, lines.into());
                pieces.push_back(Piece { position, time, stream, bytes });
                self.held += Piece::OVERHEAD;
            }
        }
        self.held += lines.len();
        self.length += lines.len() as u64;
    }
}
