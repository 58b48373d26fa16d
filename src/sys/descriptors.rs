//! File descriptors: keeping ours from jobs, having enough of them, and waiting on them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, Timespec, eventfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static INHERITED_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Closes all but the standard streams. Call it before the process has opened anything itself.
/// The time does not depend on the limit.
pub fn close_inherited() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|&number: &i32| number > 2).collect::<Vec<_>>() {
        // SAFETY: nothing owns it. That of the listing is closed already, which is harmless.
        unsafe { libc::close(descriptor) };
    }
}

/// The soft limit that we were started with, which jobs get too. `None` is no limit.
pub fn inherited_limit() -> Option<u64> {
    INHERITED_LIMIT.current
}

/// Hundreds of runs need more descriptors than the usual 1,024.
pub fn raise_limit() {
    set_limit(INHERITED_LIMIT.maximum);
}

/// Sets the soft limit. A refusal leaves the one that we have.
pub fn set_limit(current: Option<u64>) {
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..getrlimit(Resource::Nofile) });
}

/// A descriptor that is at its end when it is read, and cannot be written.
pub fn empty_input() -> io::Result<OwnedFd> {
    // A bare root has no `/dev`; a pipe that nobody can write to reads the same.
    let input = std::fs::File::open("/dev/null").map(OwnedFd::from);
    input.or_else(|_| Ok(io::pipe()?.0.into()))
}

/// Waits until a descriptor is ready, the time is up or a signal arrives. Callers look at
/// `revents` and loop, so a failure only has to keep them from spinning.
pub fn poll(descriptors: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match rustix::event::poll(descriptors, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(_) => std::thread::sleep(Duration::from_millis(10)),
    }
}

/// Wakes a thread that is in [`poll`].
#[derive(Debug)]
pub struct Wakeup(OwnedFd);

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn wake(&self) {
        // The only failure is a full counter, which wakes the thread too.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        // The only failure is that it was not set.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
