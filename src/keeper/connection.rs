//! The daemon's side of one keeper: following an attempt, and telling the keeper what to do.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::frame::{self, Frame, FrameBuffer};
use super::protocol::{Ended, FromKeeper, Started, ToKeeper};
use crate::history::Chunk;
use crate::job::Stream;
use crate::process::{LeaderId, ProcessControl, SignalRequest};
use crate::sys::descriptors::{self, Wakeup};

/// More than a socket and two pipes hold. After a request to stop, this much is taken without
/// waiting for a slow reader, since the attempt's end comes behind it.
const IN_TRANSIT_BYTES: usize = 2 << 20;

/// Where an attempt's output goes.
pub trait ChunkSink {
    fn write(&mut self, chunk: Chunk);

    /// Whether more may be written. It may wait a moment for room, but not so long that a stop
    /// is delayed.
    fn has_room(&mut self, _stream: Stream) -> bool {
        true
    }
}

/// The sink of a command whose output the keeper discards.
impl ChunkSink for () {
    fn write(&mut self, _: Chunk) {}
}

/// The socket to a keeper. One thread reads it, and any may write.
pub(super) struct Channel {
    pub socket: UnixStream,
    writing: Mutex<()>,
}

impl Channel {
    pub fn send(&self, message: &ToKeeper) -> io::Result<()> {
        let frame = frame::encode(message);
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        (&self.socket).write_all(&frame)
    }

    /// Never waits, so that a frozen keeper holds up no other. The socket has room for hundreds of
    /// these, and a keeper that misses a release only holds a record for longer.
    fn notify(&self, message: &ToKeeper) {
        let flags = rustix::net::SendFlags::DONTWAIT | rustix::net::SendFlags::NOSIGNAL;
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = rustix::net::send(&self.socket, &frame::encode(message), flags);
    }
}

pub(super) struct Connection {
    pub channel: Arc<Channel>,
    pub frames: FrameBuffer,
    wakeup: Arc<Wakeup>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let channel = Arc::new(Channel { socket, writing: Mutex::default() });
        Ok(Self { channel, frames: FrameBuffer::default(), wakeup: Arc::new(Wakeup::new()?) })
    }

    pub fn read_message(&mut self) -> io::Result<FromKeeper> {
        self.frames.read_message(&self.channel.socket)
    }

    /// Waits until more has been read, or the supervisor has a request.
    fn wait(&mut self) -> io::Result<()> {
        let socket = &self.channel.socket;
        let mut watched =
            [PollFd::new(socket, PollFlags::IN), PollFd::new(&self.wakeup, PollFlags::IN)];
        descriptors::poll(&mut watched, None);
        let [is_readable, is_woken] = watched.map(|it| !it.revents().is_empty());
        if is_woken {
            self.wakeup.reset();
        }
        if is_readable { self.frames.fill(socket) } else { Ok(()) }
    }
}

/// An attempt that a keeper has.
pub struct KeptAttempt {
    pub(super) connection: Connection,
    pub started: Started,
    /// How far its output has been passed on.
    pub(super) position: u64,
    /// This daemon made the keeper. Another's may be an older program.
    pub(super) is_reusable: bool,
}

/// Why following an attempt came to an end.
pub enum Followed {
    Ended(Ended),
    /// What it left in the background has closed its output.
    OutputClosed,
    /// It goes on, for the next daemon.
    Detached,
    KeeperDied,
}

impl KeptAttempt {
    /// Passes output on, and requests back, until something ends.
    pub fn follow(&mut self, control: &ProcessControl, sink: &mut dyn ChunkSink) -> Followed {
        control.attach(Arc::clone(&self.connection.wakeup));
        self.try_follow(control, sink).unwrap_or(Followed::KeeperDied)
    }

    /// Leaves `by` out of the time that counts towards the attempt's timeout.
    pub fn extender(&self) -> impl Fn(Duration) + use<> {
        let channel = Arc::clone(&self.connection.channel);
        move |by| channel.notify(&ToKeeper::Extend(by))
    }

    /// Makes the keeper act as if the daemon had gone.
    pub fn hang_up(&self) -> impl FnOnce() + use<> {
        let channel = Arc::clone(&self.connection.channel);
        move || _ = channel.socket.shutdown(std::net::Shutdown::Both)
    }

    pub fn receipt(&self) -> Receipt {
        Receipt::new(RecordLocation::Keeper(Arc::clone(&self.connection.channel), self.started.id))
    }

    fn try_follow(
        &mut self,
        control: &ProcessControl,
        sink: &mut dyn ChunkSink,
    ) -> io::Result<Followed> {
        let Self { connection, position, started, .. } = self;
        let mut urgent_bytes = 0;
        loop {
            for request in control.take_requests() {
                urgent_bytes = IN_TRANSIT_BYTES;
                started.leader.iter().for_each(LeaderId::resume_keeper);
                // If the keeper has died, reading will show it.
                let _ = connection.channel.send(&match request {
                    SignalRequest::Stop(_, outcome) => ToKeeper::Stop { outcome },
                    SignalRequest::Kill => ToKeeper::Kill,
                    // Only `once` passes signals on, and it is its command's parent itself.
                    SignalRequest::SignalLeader(_) | SignalRequest::SignalTree(_) => continue,
                });
            }
            if control.is_detached() {
                connection.channel.notify(&ToKeeper::Printed { position: *position });
                return Ok(Followed::Detached);
            }
            let followed = match connection.frames.peek()? {
                None => {
                    connection.wait()?;
                    continue;
                }
                Some(Frame::Output(chunk)) => {
                    if urgent_bytes == 0 && !sink.has_room(chunk.stream) {
                        continue;
                    }
                    urgent_bytes = urgent_bytes.saturating_sub(chunk.text.len());
                    *position = chunk.end();
                    sink.write(chunk);
                    None
                }
                Some(Frame::Message(FromKeeper::Ended(ended))) => Some(Followed::Ended(ended)),
                Some(Frame::Message(FromKeeper::OutputClosed)) => Some(Followed::OutputClosed),
                Some(Frame::Message(_)) => return Err(io::ErrorKind::InvalidData.into()),
            };
            connection.frames.advance();
            if let Some(followed) = followed {
                return Ok(followed);
            }
        }
    }
}

/// Where an attempt's record is.
pub(super) enum RecordLocation {
    Keeper(Arc<Channel>, u64),
    /// One of the attempts of a spool file.
    Spool(Receipt),
    SpoolFile(PathBuf),
    /// The outcome alone, of an attempt whose background output goes on.
    Outcome(Receipt),
}

/// The right to have an attempt's record deleted. Each place that saves a part of the attempt gets
/// a clone, and the record goes when all have confirmed. One that is merely dropped keeps it.
pub struct Receipt(Arc<Unconfirmed>);

struct Unconfirmed {
    count: AtomicUsize,
    holder: RecordLocation,
}

impl Receipt {
    pub(super) fn new(holder: RecordLocation) -> Self {
        Self(Arc::new(Unconfirmed { count: AtomicUsize::new(1), holder }))
    }

    /// The history may have pruned the outcome long before the last output comes, so the keeper
    /// has to remember that it was saved.
    pub fn for_outcome(&self) -> Self {
        Self::new(RecordLocation::Outcome(self.clone()))
    }

    pub fn confirm(self) {
        self.count_down();
    }

    fn count_down(&self) {
        if self.0.count.fetch_sub(1, Ordering::AcqRel) == 1 {
            match &self.0.holder {
                RecordLocation::Keeper(channel, id) => {
                    channel.notify(&ToKeeper::Release { id: *id })
                }
                RecordLocation::Outcome(whole) => {
                    if let RecordLocation::Keeper(channel, id) = &whole.0.holder {
                        channel.notify(&ToKeeper::OutcomeSaved { id: *id });
                    }
                    whole.count_down();
                }
                RecordLocation::Spool(file) => file.count_down(),
                // If it stays, the next daemon finds that it knows these attempts already.
                RecordLocation::SpoolFile(path) => drop(std::fs::remove_file(path)),
            }
        }
    }
}

impl Clone for Receipt {
    fn clone(&self) -> Self {
        self.0.count.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(&self.0))
    }
}
