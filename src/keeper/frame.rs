//! How messages and output are laid out, on a socket and in a spool file.
//!
//! A frame is the length of its body (`u32`), its kind (`u8`) and the body. A message's body is
//! JSON. That of output is its position (`u64`), its time (microseconds, `i64`) and the text.
//! Numbers are little-endian.

use std::io;
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::history::Chunk;
use crate::job::Stream;
use crate::schedule::Time;

const MESSAGE: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const HEADER: usize = 5;

const FIRST_READ: usize = 2 << 10;
const LARGEST_READ: usize = 256 << 10;

/// The part of an output frame that comes before the text.
pub fn output_header(chunk: Chunk) -> [u8; HEADER + 16] {
    let mut header = [0; HEADER + 16];
    header[..4].copy_from_slice(&(16 + chunk.text.len() as u32).to_le_bytes());
    header[4] = if chunk.stream == Stream::Stdout { STDOUT } else { STDERR };
    header[5..13].copy_from_slice(&chunk.position.to_le_bytes());
    header[13..].copy_from_slice(&chunk.time.timestamp_micros().to_le_bytes());
    header
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::with_capacity(512);
    frame.extend([0, 0, 0, 0, MESSAGE]);
    // Messages hold nothing that JSON cannot express, and a `Vec` takes every write.
    let _ = serde_json::to_writer(&mut frame, message);
    let length = (frame.len() - HEADER) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

pub enum Frame<'a, M> {
    Message(M),
    Output(Chunk<'a>),
}

/// Bytes that have been read, and not yet taken as frames.
#[derive(Default)]
pub struct FrameBuffer {
    bytes: Vec<u8>,
    taken: usize,
}

impl FrameBuffer {
    /// Reads once. The end of `source` is an error.
    pub fn fill(&mut self, source: impl AsFd) -> io::Result<()> {
        // Grows while reads come back full, so that only loud jobs have large buffers.
        let was_full = self.bytes.len() == self.bytes.capacity();
        let wanted = if was_full { (4 * self.bytes.len()).min(LARGEST_READ) } else { 0 };
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.reserve(wanted.max(FIRST_READ));
        let read = || rustix::io::read(&source, spare_capacity(&mut self.bytes));
        match rustix::io::retry_on_intr(read)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// The next frame, if all of it has come. It stays until [`Self::advance`].
    pub fn peek<M: DeserializeOwned>(&self) -> io::Result<Option<Frame<'_, M>>> {
        let Some((kind, body)) = self.first() else { return Ok(None) };
        let stream = match kind {
            MESSAGE => return Ok(Some(Frame::Message(serde_json::from_slice(body)?))),
            STDOUT => Stream::Stdout,
            STDERR => Stream::Stderr,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let chunk = || {
            let (position, rest) = body.split_first_chunk()?;
            let (micros, text) = rest.split_first_chunk()?;
            let time = Time::from_timestamp_micros(i64::from_le_bytes(*micros))?;
            Some(Chunk { position: u64::from_le_bytes(*position), time, stream, text })
        };
        Ok(Some(Frame::Output(chunk().ok_or(io::ErrorKind::InvalidData)?)))
    }

    pub fn advance(&mut self) {
        self.taken += self.first().map_or(0, |(_, body)| HEADER + body.len());
    }

    /// Takes the next frame, if all of it has come. It must be a message.
    pub fn take_message<M: DeserializeOwned>(&mut self) -> io::Result<Option<M>> {
        let message = match self.peek()? {
            None => return Ok(None),
            Some(Frame::Message(message)) => message,
            Some(Frame::Output(_)) => return Err(io::ErrorKind::InvalidData.into()),
        };
        self.advance();
        Ok(Some(message))
    }

    /// Reads until a message has come.
    pub fn read_message<M: DeserializeOwned>(&mut self, source: impl AsFd) -> io::Result<M> {
        loop {
            match self.take_message()? {
                Some(message) => return Ok(message),
                None => self.fill(&source)?,
            }
        }
    }

    /// Frees the room that a flood needed.
    pub fn shrink(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.shrink_to(2 * FIRST_READ);
    }

    fn first(&self) -> Option<(u8, &[u8])> {
        let (&[a, b, c, d, kind], rest) = self.bytes[self.taken..].split_first_chunk()?;
        Some((kind, rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)?))
    }
}
