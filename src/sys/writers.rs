//! Finding out whether any process has a file open for writing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// `libc` has no name for this command of `fcntl`.
const F_SETSIG: libc::c_int = 10;

/// NFS, SMB2 and CIFS refuse a lease whenever their server has not delegated the file.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xfe53_4d42, 0xff53_4d42];

/// Asks for a read lease, which Linux refuses while there is a writer, and gives it back at once.
///
/// `None` if it cannot be known: only the file's owner and root may ask, about a regular file on
/// a local file system.
pub fn has_writer(file: &File) -> Option<bool> {
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    let control = |command, argument: libc::c_int| {
        // SAFETY: these commands take an integer and touch no memory.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // A writer that comes during the lease raises a signal: `IO` would kill us, `URG` is ignored.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}
