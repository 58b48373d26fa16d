//! The process that keepers are forked from.
//!
//! The daemon has threads, so it cannot fork safely, and a keeper that was started afresh would take
//! a millisecond and hold its own copy of the program's relocated data. Forks share that copy.

use std::ffi::CStr;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::stdio::{dup2_stdin, stdin, stdout};

use super::protocol::FromKeeper;
use super::{frame, serve};
use crate::process::Launcher;
use crate::sys::children::{self, Forked};
use crate::sys::spawn::{Spawn, borrowed};
use crate::sys::{descriptors, own_program, signals};

/// The `argv[0]` that selects it, and the name that `ps` shows for it and for keepers.
pub const NAME: &CStr = c"taskpool-keeper";

/// The daemon's end. The server exits when it is closed.
pub(super) struct ForkServer(UnixStream);

impl ForkServer {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // Holding the daemon's output would keep its reader from ever seeing the end.
        let nowhere = descriptors::empty_input()?;
        let environment = own_program::environment(&[]);
        Spawn {
            programs: &[own_program::RUNNING, own_program::started_by()],
            arguments: &[NAME],
            environment: &borrowed(&environment),
            stdio: Some([theirs.as_fd(), nowhere.as_fd(), nowhere.as_fd()]),
            new_session: true,
            ..Spawn::default()
        }
        .start()
        .map_err(|error| error.source)?;
        Ok(Self(ours))
    }

    /// Asks for a keeper at the other end of `socket`, and does not wait for it.
    pub fn request(&self, socket: &UnixStream) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (descriptors, mut rights) = ([socket.as_fd()], SendAncillaryBuffer::new(&mut space));
        rights.push(SendAncillaryMessage::ScmRights(&descriptors));
        let send = || sendmsg(&self.0, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(send).map(drop)?)
    }
}

/// Forks a keeper for each socket that comes on standard input.
pub fn main() -> ExitCode {
    // A `TERM` for a whole service or container also reaches the jobs, and how they then end is
    // still to be recorded. Jobs start with no signal blocked.
    signals::block_all();
    children::reap_automatically();
    descriptors::close_inherited();
    // Otherwise it is named after `/proc/self/exe`. Only `ps` and its like would notice.
    let _ = rustix::thread::set_name(NAME);
    let mut launcher = Launcher::new();
    while let Some(socket) = receive_socket() {
        let socket = UnixStream::from(socket);
        match children::fork() {
            Ok(Forked::Parent) => {}
            Ok(Forked::Child) => {
                // With the server's socket held open here, the daemon would not see the server die.
                let closed = dup2_stdin(stdout()).map_err(io::Error::from);
                let served = closed.and_then(|()| serve::run(socket, &mut launcher));
                return if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
            }
            Err(error) => {
                // If the daemon has gone, so has the need to tell it.
                let failure = FromKeeper::NotForked { reason: error.to_string() };
                let _ = (&socket).write_all(&frame::encode(&failure));
            }
        }
    }
    ExitCode::SUCCESS
}

/// `None` when the daemon has gone.
fn receive_socket() -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stdin(), &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
        .ok()?;
    match rights.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}
