//! The socket in a state folder.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use crate::sys::unix_socket::with_address;

pub(super) fn path_in(folder: &Path) -> PathBuf {
    folder.join("control.sock")
}

/// Listens in `folder`. The caller holds its lock, so a socket that is there is a dead daemon's.
pub(super) fn listen(folder: &Path) -> io::Result<UnixListener> {
    let path = path_in(folder);
    match fs::remove_file(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = with_address(&path, UnixListener::bind_addr)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(super) fn connect(folder: &Path) -> io::Result<UnixStream> {
    with_address(&path_in(folder), UnixStream::connect_addr)
}
