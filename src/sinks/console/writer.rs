//! Writing to stdout or stderr in a way that tells a slow reader from a stalled one.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{SendFlags, send};
use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size};

use crate::sys::descriptors;

/// What a pipe is widened to once output is plentiful, for fewer switches to its reader.
const WIDE_PIPE: usize = 512 * 1024;

/// The kernel wakes a writer only when much room is free, so slow progress must be polled for.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Unlike a closed pipe, a full disk may accept writes again later.
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum StdStream {
    Stdout,
    Stderr,
}

impl StdStream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    /// What a `dropped` event counts.
    pub fn lines(self) -> &'static str {
        match self {
            Self::Stdout => "stdout lines",
            Self::Stderr => "stderr lines",
        }
    }
}

enum Kind {
    File,
    Pipe { capacity: usize, was_widened: bool },
    Socket,
    Terminal,
}

pub struct StreamWriter {
    descriptor: BorrowedFd<'static>,
    kind: Kind,
}

impl StreamWriter {
    pub fn new(target: StdStream) -> Self {
        let descriptor = match target {
            StdStream::Stdout => rustix::stdio::stdout(),
            StdStream::Stderr => rustix::stdio::stderr(),
        };
        let kind = match fstat(descriptor).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Ok(FileType::Fifo) => {
                let capacity = fcntl_getpipe_size(descriptor).unwrap_or(PIPE_BUF);
                Kind::Pipe { capacity, was_widened: false }
            }
            Ok(FileType::Socket) => Kind::Socket,
            _ if rustix::termios::isatty(descriptor) => Kind::Terminal,
            _ => Kind::File,
        };
        Self { descriptor, kind }
    }

    /// One large blocking write would show nothing until its end, so this writes what fits and
    /// calls `progress`, with the bytes newly written, whenever the reader has taken anything.
    pub fn write_all(&mut self, mut bytes: &[u8], progress: impl Fn(usize)) -> io::Result<()> {
        self.widen_for(bytes.len());
        while !bytes.is_empty() {
            let fitting = &bytes[..bytes.len().min(self.room(&progress))];
            // Ending on a line keeps it whole where others write to the same place.
            let piece = memchr::memrchr(b'\n', fitting).map_or(fitting, |end| &fitting[..=end]);
            match self.write(piece) {
                Ok(count) => {
                    bytes = &bytes[count..];
                    progress(count);
                }
                Err(Errno::INTR | Errno::AGAIN) => drop(self.is_writable()),
                Err(Errno::NOSPC | Errno::DQUOT) => std::thread::sleep(FULL_DISK_RETRY),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn write(&self, piece: &[u8]) -> Result<usize, Errno> {
        match self.kind {
            Kind::Socket => send(self.descriptor, piece, SendFlags::DONTWAIT),
            _ => rustix::io::write(self.descriptor, piece),
        }
    }

    fn widen_for(&mut self, length: usize) {
        if let Kind::Pipe { capacity, was_widened: was_widened @ false } = &mut self.kind
            && length > *capacity
        {
            *was_widened = true;
            *capacity =
                fcntl_setpipe_size(self.descriptor, WIDE_PIPE.max(*capacity)).unwrap_or(*capacity);
        }
    }

    /// How much to write at once, after waiting until a pipe has any room.
    fn room(&self, progress: &impl Fn(usize)) -> usize {
        let capacity = match self.kind {
            Kind::File => return usize::MAX,
            // Their room cannot be asked for.
            Kind::Socket | Kind::Terminal => return 4 * PIPE_BUF,
            Kind::Pipe { capacity, .. } => capacity,
        };
        let unread = || ioctl_fionread(self.descriptor).unwrap_or(0) as usize;
        let mut before = unread();
        // A pipe makes room a page at a time, which a very slow reader takes long to finish.
        while !self.is_writable() {
            if std::mem::replace(&mut before, unread()) != before {
                progress(0);
            }
        }
        // What is unread can fill twice its size in pages, and a write that blocked would hide the
        // reader's progress. One page is certain to be free.
        capacity.saturating_sub(2 * (unread() + PIPE_BUF)).max(PIPE_BUF)
    }

    /// Waits a while for room. Also true when a write would fail at once.
    fn is_writable(&self) -> bool {
        let mut watched = [PollFd::from_borrowed_fd(self.descriptor, PollFlags::OUT)];
        descriptors::poll(&mut watched, Some(POLL_INTERVAL));
        !watched[0].revents().is_empty()
    }
}

pub fn is_same_file(a: BorrowedFd<'_>, b: BorrowedFd<'_>) -> bool {
    matches!((fstat(a), fstat(b)), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}
