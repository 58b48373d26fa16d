//! Telling systemd, under `Type=notify`, when the daemon is ready, has reloaded and is stopping.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use taskpool::RunState;

use crate::event::{Event, EventKind};

/// A manager's queue can be full for a moment at boot, and only readiness is worth waiting for.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub fn event(event: &Event) {
    let message = match event.kind {
        EventKind::Ready { .. } => "READY=1\n",
        // `systemctl status` shows this, long after the journal's lines about it have scrolled by.
        EventKind::ReloadFailed { .. } => "STATUS=The last reload failed, so the old jobs go on\n",
        EventKind::Reloaded { .. } => "STATUS=\n",
        EventKind::State { state: RunState::Shutdown } => "STOPPING=1\n",
        _ => return,
    };
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET") {
        // A manager that has gone away is no reason to stop.
        let _ = send(&socket, message, matches!(event.kind, EventKind::Ready { .. }));
    }
}

/// The `sd-notify` crate takes an abstract address, which starts with `@`, for a path.
fn send(address: &OsStr, message: &str, may_wait: bool) -> io::Result<usize> {
    let address = match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(address)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(!may_wait)?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.send_to_addr(message.as_bytes(), &address)
}
