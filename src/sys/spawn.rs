//! Starting and reaping a child.
//!
//! `std::process::Command` forks to start a session, which takes longer the larger we are, and it
//! passes on the signal mask and ignored signals. `posix_spawn` does neither.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

use rustix::process::Pid;

use super::signals::SignalSet;

pub struct Spawn<'a> {
    pub program: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    pub dir: Option<&'a CStr>,
    /// Standard input, output and error, all numbered above 2. `None` passes ours on, and with
    /// them the indifference to a hang-up that `nohup` may have given us.
    pub stdio: Option<[BorrowedFd<'a>; 3]>,
    pub new_session: bool,
}

impl Spawn<'_> {
    pub fn start(&self) -> io::Result<Pid> {
        let (mut action_memory, mut attribute_memory) =
            (MaybeUninit::uninit(), MaybeUninit::uninit());
        let actions = FileActions::new(&mut action_memory)?;
        for (source, target) in self.stdio.iter().flatten().zip(0..) {
            // SAFETY: the actions are initialised.
            check(unsafe {
                libc::posix_spawn_file_actions_adddup2(actions.0, source.as_raw_fd(), target)
            })?;
        }
        if let Some(dir) = self.dir {
            // SAFETY: the actions are initialised, and the path is copied.
            check(unsafe { libc::posix_spawn_file_actions_addchdir_np(actions.0, dir.as_ptr()) })?;
        }
        let to_reset = match self.stdio {
            Some(_) => SignalSet::full(),
            None => SignalSet::full().without(libc::SIGHUP),
        };
        let attributes = Attributes::new(&mut attribute_memory, &to_reset, self.new_session)?;
        let (arguments, environment) = (pointers(self.arguments), pointers(self.environment));

        let _limit = super::descriptors::hold_inherited_limit();
        let mut pid = 0;
        // SAFETY: both arrays end in null and point to C strings that outlive the call.
        check(unsafe {
            libc::posix_spawn(
                &raw mut pid,
                self.program.as_ptr(),
                actions.0,
                attributes.0,
                arguments.as_ptr(),
                environment.as_ptr(),
            )
        })?;
        Pid::from_raw(pid).ok_or_else(|| io::Error::other("the child has no id"))
    }
}

fn pointers(strings: &[&CStr]) -> Vec<*mut libc::c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect()
}

fn check(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// Borrows its memory, since POSIX does not promise that the value can be moved.
struct FileActions<'a>(&'a mut libc::posix_spawn_file_actions_t);

impl<'a> FileActions<'a> {
    fn new(memory: &'a mut MaybeUninit<libc::posix_spawn_file_actions_t>) -> io::Result<Self> {
        // SAFETY: the memory is only read after `init` has succeeded on it.
        unsafe {
            check(libc::posix_spawn_file_actions_init(memory.as_mut_ptr()))?;
            Ok(Self(memory.assume_init_mut()))
        }
    }
}

impl Drop for FileActions<'_> {
    fn drop(&mut self) {
        // SAFETY: the actions are initialised, and never used again.
        unsafe { libc::posix_spawn_file_actions_destroy(self.0) };
    }
}

struct Attributes<'a>(&'a mut libc::posix_spawnattr_t);

impl<'a> Attributes<'a> {
    fn new(
        memory: &'a mut MaybeUninit<libc::posix_spawnattr_t>,
        to_reset: &SignalSet,
        new_session: bool,
    ) -> io::Result<Self> {
        let clean_signals = (libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF) as i16;
        let session = if new_session { libc::POSIX_SPAWN_SETSID } else { 0 };
        // SAFETY: the memory is only read after `init` has succeeded on it; the sets are copied.
        unsafe {
            check(libc::posix_spawnattr_init(memory.as_mut_ptr()))?;
            let attributes = Self(memory.assume_init_mut());
            check(libc::posix_spawnattr_setsigmask(attributes.0, SignalSet::empty().as_ptr()))?;
            check(libc::posix_spawnattr_setsigdefault(attributes.0, to_reset.as_ptr()))?;
            check(libc::posix_spawnattr_setflags(attributes.0, clean_signals | session))?;
            Ok(attributes)
        }
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the attributes are initialised, and never used again.
        unsafe { libc::posix_spawnattr_destroy(self.0) };
    }
}

/// How a child ended, and what it used together with the descendants that it waited for.
pub struct Reaped {
    pub status: std::process::ExitStatus,
    pub cpu: Duration,
    pub max_rss_kb: u64,
    pub preemptions: u64,
}

/// Waits for the child `pid`, after which its id can be reused.
pub fn reap(pid: Pid) -> io::Result<Reaped> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are valid for the call.
    while unsafe { libc::wait4(pid.as_raw_pid(), &raw mut status, 0, usage.as_mut_ptr()) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    // SAFETY: `rusage` is all integers, and it was zeroed.
    let usage = unsafe { usage.assume_init() };
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    Ok(Reaped {
        status: std::os::unix::process::ExitStatusExt::from_raw(status),
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        max_rss_kb: usage.ru_maxrss as u64,
        preemptions: usage.ru_nivcsw as u64,
    })
}
