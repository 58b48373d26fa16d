//! Reading a process's output in large chunks, and passing it on as whole lines.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::mask::Mask;
use crate::job::Stream;
use crate::sys::descriptors;

/// Longer lines are cut and continued, so that memory stays flat.
const MAX_LINE: usize = 64 * 1024;
const FIRST_READ: usize = 4 * 1024;
const LARGEST_READ: usize = 256 * 1024;

/// Each line gets a prefix, so a large read of very short lines would grow a hundredfold.
const MOST_LINES_TO_GROW: usize = 2048;

/// Where output goes.
pub trait OutputSink {
    /// Whole lines. The last lacks its newline if it was cut, or the process wrote none.
    fn write(&mut self, stream: Stream, lines: &[u8]);
}

/// The output pipes of one process that are still open.
pub struct Capture {
    pipes: Vec<Pipe>,
    mask: Mask,
}

struct Pipe {
    reader: OwnedFd,
    stream: Stream,
    /// The start of a line whose end has not come.
    unfinished: Vec<u8>,
    /// Grows while reads come back full, so that only loud jobs have large buffers.
    read_size: usize,
}

impl Capture {
    pub(super) fn none() -> Self {
        Self { pipes: Vec::new(), mask: Mask::default() }
    }

    pub(super) fn new(stdout: OwnedFd, stderr: OwnedFd, mask: Mask) -> Self {
        let pipe =
            |reader, stream| Pipe { reader, stream, unfinished: Vec::new(), read_size: FIRST_READ };
        Self { pipes: vec![pipe(stdout, Stream::Stdout), pipe(stderr, Stream::Stderr)], mask }
    }

    pub fn is_open(&self) -> bool {
        !self.pipes.is_empty()
    }

    pub fn readers(&self) -> impl Iterator<Item = (Stream, BorrowedFd<'_>)> {
        self.pipes.iter().map(|pipe| (pipe.stream, pipe.reader.as_fd()))
    }

    /// Reads once from a stream that is known to be ready. Returns how many bytes came.
    pub fn read(&mut self, stream: Stream, sink: &mut dyn OutputSink) -> usize {
        let Some(at) = self.pipes.iter().position(|pipe| pipe.stream == stream) else { return 0 };
        let pipe = &mut self.pipes[at];
        pipe.unfinished.reserve(pipe.read_size);
        match rustix::io::read(&pipe.reader, spare_capacity(&mut pipe.unfinished)) {
            Err(Errno::INTR) => 0,
            Ok(0) | Err(_) => {
                self.close(stream, sink);
                0
            }
            Ok(count) => {
                pipe.grow_if_filled(count);
                pass_on(&mut pipe.unfinished, &self.mask, Text::MoreMayCome, |lines| {
                    sink.write(stream, lines);
                });
                count
            }
        }
    }

    /// Reads what the pipes hold now, and no more: a background process may write for ever.
    pub fn drain(&mut self, sink: &mut dyn OutputSink) {
        let unread = |(stream, reader)| (stream, rustix::io::ioctl_fionread(reader).unwrap_or(0));
        let backlog: Vec<(Stream, u64)> = self.readers().map(unread).collect();
        for (stream, mut bytes) in backlog {
            while bytes > 0 {
                bytes = bytes.saturating_sub(self.read(stream, sink).max(1) as u64);
            }
        }
        let is_at_end = |&(_, reader): &(Stream, BorrowedFd)| {
            let mut watched = [PollFd::from_borrowed_fd(reader, PollFlags::IN)];
            descriptors::poll(&mut watched, Some(Duration::ZERO));
            watched[0].revents() == PollFlags::HUP
        };
        let ended: Vec<Stream> = self.readers().filter(is_at_end).map(|it| it.0).collect();
        ended.into_iter().for_each(|stream| self.close(stream, sink));
        self.finish_lines(sink);
    }

    fn close(&mut self, stream: Stream, sink: &mut dyn OutputSink) {
        for mut pipe in self.pipes.extract_if(.., |pipe| pipe.stream == stream) {
            pass_on(&mut pipe.unfinished, &self.mask, Text::Final, |it| sink.write(stream, it));
        }
    }

    /// Passes on last lines that have no newline, and frees the buffers. What may be the start of
    /// a secret is kept, since a background process can still write the rest.
    fn finish_lines(&mut self, sink: &mut dyn OutputSink) {
        for pipe in &mut self.pipes {
            let mut text = std::mem::take(&mut pipe.unfinished);
            pipe.unfinished = text.drain(self.mask.before_partial_secret(&text)..).collect();
            pass_on(&mut text, &self.mask, Text::Final, |lines| sink.write(pipe.stream, lines));
        }
    }
}

impl Pipe {
    fn grow_if_filled(&mut self, count: usize) {
        let lines = || memchr::memchr_iter(b'\n', &self.unfinished).count();
        if count >= self.read_size && self.read_size < LARGEST_READ && lines() <= MOST_LINES_TO_GROW
        {
            self.read_size *= 4;
            if self.read_size == LARGEST_READ {
                // Fewer switches between the job and us. A refusal only costs that speed.
                let _ = rustix::pipe::fcntl_setpipe_size(&self.reader, LARGEST_READ);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    MoreMayCome,
    Final,
}

/// Takes from the front of `text` all that can be written now, in pieces of about [`MAX_LINE`].
fn pass_on(text: &mut Vec<u8>, mask: &Mask, state: Text, mut write: impl FnMut(&[u8])) {
    let mut rest = &text[..];
    while !rest.is_empty() {
        let window = &rest[..rest.len().min(MAX_LINE + 1)];
        let length = match memchr::memrchr(b'\n', window) {
            Some(newline) => newline + 1,
            None if state == Text::Final && rest.len() <= MAX_LINE => rest.len(),
            None if state == Text::Final || rest.len() > MAX_LINE + mask.reach() => {
                mask.clear_of_secrets(rest, character_boundary(rest, MAX_LINE))
            }
            None => break,
        };
        write(&mask.apply(&rest[..length]));
        rest = &rest[length..];
    }
    text.drain(..text.len() - rest.len());
}

/// Steps back over UTF-8 continuation bytes, so that a cut spoils no character.
fn character_boundary(text: &[u8], at: usize) -> usize {
    (at - 3..=at).rev().find(|&at| text[at] & 0xc0 != 0x80).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(input: &[u8], read_size: usize, secrets: &[&str]) -> Vec<Vec<u8>> {
        let mut mask = Mask::default();
        secrets.iter().for_each(|secret| mask.add(secret));
        let (mut text, mut pieces) = (Vec::new(), Vec::new());
        for read in input.chunks(read_size) {
            text.extend_from_slice(read);
            pass_on(&mut text, &mask, Text::MoreMayCome, |piece| pieces.push(piece.to_vec()));
        }
        pass_on(&mut text, &mask, Text::Final, |piece| pieces.push(piece.to_vec()));
        pieces
    }

    #[test]
    fn a_line_waits_for_its_end() {
        assert_eq!(pieces(b"ab\ncd\nef", 4, &[]), [&b"ab\n"[..], b"cd\n", b"ef"]);
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        let line = "€".repeat(MAX_LINE);
        let pieces = pieces(line.as_bytes(), 5000, &[]);
        assert!(pieces.iter().all(|it| it.len() <= MAX_LINE && str::from_utf8(it).is_ok()));
        assert_eq!(pieces.concat(), line.as_bytes());
    }

    #[test]
    fn a_secret_is_masked_wherever_a_read_or_a_cut_falls() {
        for before in MAX_LINE - 12..MAX_LINE + 3 {
            let line = format!("{}hunter2-long{}", "x".repeat(before), "y".repeat(40));
            let masked = format!("{}***{}", "x".repeat(before), "y".repeat(40));
            for read_size in [MAX_LINE - 4, MAX_LINE + 1] {
                let pieces = pieces(line.as_bytes(), read_size, &["hunter2", "hunter2-long"]);
                assert!(pieces.concat() == masked.as_bytes(), "{before}, {read_size}");
            }
        }
    }

    #[test]
    fn a_short_secret_is_masked_whatever_blank_lines_are_beside_it() {
        for secret in ["\nabc", "abc\n \n"] {
            assert_eq!(pieces(b"<abc>\n", 9, &[secret]).concat(), b"<***>\n");
        }
    }

    #[test]
    fn each_line_of_a_secret_is_masked_but_not_its_punctuation() {
        let masked = pieces(b"{\nkey=abc\n}\n", 3, &["{\n  key=abc\n}"]).concat();
        assert_eq!(masked, b"{\n***\n}\n");
    }
}
