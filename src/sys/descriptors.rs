//! File descriptors: keeping ours from jobs, having enough of them, and waiting on them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, Timespec, eventfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static INHERITED_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Written while the limit is raised and read during a spawn, so no child sees it raised.
static LIMIT_IS_RAISED: RwLock<()> = RwLock::new(());

/// Marks whatever our parent left open as close-on-exec. The time does not depend on the limit.
pub fn keep_inherited_from_children() {
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else { return };
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|&number: &i32| number > 2) {
        // SAFETY: setting this flag touches no memory, and fails harmlessly on a closed number.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Moves a long-lived descriptor above the soft limit once the table is half full.
///
/// Hundreds of runs need more than the usual 1,024, but `posix_spawn` cannot lower a raised limit
/// for the child. The limit only governs new numbers, so it is raised just for the move.
pub fn move_above_limit(descriptor: OwnedFd) -> OwnedFd {
    let limit = *INHERITED_LIMIT;
    let Some(soft) = limit.current.and_then(|soft| i32::try_from(soft).ok()) else {
        return descriptor;
    };
    if descriptor.as_raw_fd() < soft / 2 || limit.current == limit.maximum {
        return descriptor;
    }
    let _raised = LIMIT_IS_RAISED.write().unwrap_or_else(PoisonError::into_inner);
    let moved = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .and_then(|()| rustix::io::fcntl_dupfd_cloexec(&descriptor, soft));
    // Lowering a soft limit cannot be refused.
    let _ = setrlimit(Resource::Nofile, limit);
    moved.unwrap_or(descriptor)
}

/// Permission to hold the few descriptors that a start needs for a moment. They cannot be moved above the limit,
/// so hundreds of starts at once would fill a small table.
pub struct SpawnPermit(());

static PERMITS_TAKEN: Mutex<u64> = Mutex::new(0);
static PERMIT_RETURNED: Condvar = Condvar::new();

impl SpawnPermit {
    /// Blocks until one is free. At four descriptors each, all of them together take a quarter of the table.
    pub fn acquire() -> Self {
        let limit = INHERITED_LIMIT.current.map_or(u64::MAX, |soft| (soft / 16).max(1));
        let taken = PERMITS_TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = PERMIT_RETURNED.wait_while(taken, |taken| *taken >= limit);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        Self(())
    }
}

impl Drop for SpawnPermit {
    fn drop(&mut self) {
        *PERMITS_TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        PERMIT_RETURNED.notify_one();
    }
}

pub(super) fn hold_inherited_limit() -> RwLockReadGuard<'static, ()> {
    LIMIT_IS_RAISED.read().unwrap_or_else(PoisonError::into_inner)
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
        Ok(Self(move_above_limit(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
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
