//! Unix sockets: their addresses, however long the path, and who is at the other end.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

/// Calls `act` with the address of `path`. An address holds 107 bytes, and a descriptor of the
/// folder gives any path a name that short.
pub fn with_address<T>(path: &Path, act: fn(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
    if let Ok(address) = SocketAddr::from_pathname(path) {
        return act(&address);
    }
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    let alias = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
    act(&SocketAddr::from_pathname(alias)?)
}

/// Who is at the other end. Its `pid` is 0 if it is outside our PID namespace.
pub fn peer(socket: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `size` is that of `peer`, and both are valid for the call.
    let failed = unsafe {
        let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &raw mut size)
    };
    (failed == 0).then_some(peer)
}

/// Whether the other end is our own user, or root. A socket's mode is set only after it is made.
pub fn is_trusted(socket: &UnixStream) -> bool {
    peer(socket).is_some_and(|peer| [0, rustix::process::geteuid().as_raw()].contains(&peer.uid))
}
