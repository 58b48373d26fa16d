//! A keeper's entry in the state folder: a socket while it lives, and afterwards a spool file.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use super::frame;
use crate::process::LeaderId;
use crate::sys::unix_socket::{is_trusted, with_address};

/// The extension of a keeper's entry.
pub const ENTRY: &str = "keeper";
/// The extension of a spool file that is being written.
pub const PARTIAL: &str = "partial";
/// The extension of the file that names a keeper's latest process, in case the keeper is killed.
pub const LEADER: &str = "leader";

pub struct KeeperListener {
    leader_file: File,
    socket: UnixListener,
    path: PathBuf,
}

impl KeeperListener {
    pub fn bind(folder: &Path) -> io::Result<Self> {
        // Usually it is there. If it cannot be made, binding fails too.
        let _ = DirBuilder::new().mode(0o700).create(folder);
        // A process id alone comes again after a reboot, when a spool file may still have it.
        let name =
            format!("{}-{:x}", std::process::id(), getrandom::u32().map_err(io::Error::other)?);
        let path = folder.join(name).with_extension(ENTRY);
        let leader_file = create_private(&path.with_extension(LEADER))?;
        let socket = with_address(&path, UnixListener::bind_addr)
            .inspect_err(|_| drop(fs::remove_file(path.with_extension(LEADER))))?;
        socket.set_nonblocking(true)?;
        Ok(Self { leader_file, socket, path })
    }

    /// For a state folder that was deleted under the daemon, and made anew.
    pub fn bind_again_if_deleted(&mut self) {
        let folder = self.path.parent().filter(|_| !self.exists());
        if let Some(Ok(listener)) = folder.map(Self::bind) {
            *self = listener;
        }
    }

    pub fn note_leader(&self, leader: &LeaderId) {
        // On a full disk the process merely cannot be found if the keeper dies too.
        let _ = self.leader_file.write_all_at(&frame::encode(leader), 0);
    }

    pub fn accept(&self) -> Option<UnixStream> {
        self.socket.accept().ok().map(|(daemon, _)| daemon).filter(is_trusted)
    }

    /// Puts a file in the place of the socket, in one step: a daemon that is starting finds one
    /// or the other.
    pub fn replace_with_spool(&self, frames: &[u8]) -> io::Result<()> {
        let partial = self.path.with_extension(PARTIAL);
        let mut file = create_private(&partial)?;
        let written = file.write_all(frames).and_then(|()| file.sync_all());
        let _ = fs::remove_file(self.path.with_extension(LEADER));
        let renamed = written.and_then(|()| fs::rename(&partial, &self.path));
        // The records are in place either way; the sync only guards them from a power cut.
        let _ = match renamed {
            Ok(()) => File::open(partial.with_file_name(".")).and_then(|it| it.sync_all()),
            Err(_) => fs::remove_file(&partial),
        };
        renamed
    }

    /// Whether a daemon could still find the socket.
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn remove(&self) {
        // One that stays makes the next daemon more careful than it needs to be, and no more.
        let _ = fs::remove_file(self.path.with_extension(LEADER));
        let _ = fs::remove_file(&self.path);
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

impl AsFd for KeeperListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
