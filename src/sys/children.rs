//! Child processes: keeping descendants below us, hearing that one has ended, and reaping it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid};

use super::signals::SignalSet;

/// Makes this process the parent of every descendant that loses its own. It is readable when a
/// child has ended.
pub struct Subreaper(OwnedFd);

impl Subreaper {
    /// Call it before any thread starts, since all threads must block `CHLD`.
    pub fn new() -> io::Result<Self> {
        // If it is refused, a stop still reaches the leader's session and its descendants.
        let _ = set_child_subreaper(Some(getpid()));
        let child_signal = SignalSet::empty().with(libc::SIGCHLD);
        child_signal.block();
        // SAFETY: the default disposition runs none of our code, the set is initialised, and a
        // descriptor that `signalfd` returns has no other owner.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, child_signal.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
            {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Call it before reaping, so that a child which ends in between makes it readable again.
    pub fn reset(&self) {
        // The only failure is that no child had ended.
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
    }
}

impl AsFd for Subreaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How a child ended, and what it used together with the descendants that it waited for.
pub struct Reaped {
    pub pid: i32,
    pub status: ExitStatus,
    pub cpu: Duration,
    pub max_rss_kb: u64,
    pub preemptions: u64,
}

/// Reaps every child that has ended, and says whether any other is left.
pub fn reap_ended(mut visit: impl FnMut(Reaped)) -> bool {
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    loop {
        let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
        // SAFETY: both pointers are valid for the call, and zeroes are a valid `rusage`.
        let (pid, usage) = unsafe {
            let options = libc::WNOHANG | libc::__WALL;
            (libc::wait4(-1, &raw mut status, options, usage.as_mut_ptr()), usage.assume_init())
        };
        if pid <= 0 {
            return pid == 0;
        }
        visit(Reaped {
            pid,
            status: ExitStatus::from_raw(status),
            cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
            max_rss_kb: usage.ru_maxrss as u64,
            preemptions: usage.ru_nivcsw as u64,
        });
    }
}

/// Whether the child has ended. It stays unreaped, so its id is not given to another process.
pub fn has_ended(child: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(child), options), Ok(None))
}

/// Has the kernel reap children from now on, including the orphans that PID 1 is given. No exit
/// status can be read afterwards.
pub fn reap_automatically() {
    // SAFETY: ignoring a signal runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    reap_ended(drop);
}

#[derive(PartialEq)]
pub enum Forked {
    Parent,
    Child,
}

/// Only for a process that never starts a thread.
pub fn fork() -> io::Result<Forked> {
    // SAFETY: with a single thread, the child's copy of memory is consistent.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(Forked::Child),
        _ => Ok(Forked::Parent),
    }
}

/// The session of any process. It is 0 for the kernel's own, and outside our PID namespace.
pub fn session_of(pid: i32) -> Option<i32> {
    // SAFETY: the call touches no memory.
    Some(unsafe { libc::getsid(pid) }).filter(|&session| session >= 0)
}
