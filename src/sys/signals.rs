//! Signal masks and dispositions.

use std::mem::MaybeUninit;
use std::ptr;

pub(super) struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn empty() -> Self {
        Self::filled_with(0)
    }

    pub fn full() -> Self {
        Self::filled_with(0xff)
    }

    fn filled_with(byte: u8) -> Self {
        let mut set = MaybeUninit::<libc::sigset_t>::uninit();
        // SAFETY: on Linux a `sigset_t` is an array of bits, and all of it is written here.
        Self(unsafe {
            set.as_mut_ptr().write_bytes(byte, 1);
            set.assume_init()
        })
    }

    pub fn with(mut self, signal: i32) -> Self {
        // SAFETY: the set is initialised.
        unsafe { libc::sigaddset(&raw mut self.0, signal) };
        self
    }

    pub fn as_ptr(&self) -> *const libc::sigset_t {
        &raw const self.0
    }

    /// Adds this to the calling thread's mask, and returns the old one.
    pub fn block(&self) -> Self {
        let mut old = Self::empty();
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, self.as_ptr(), &raw mut old.0) };
        old
    }

    /// Makes this the calling thread's mask.
    pub fn block_only(&self) {
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, self.as_ptr(), ptr::null_mut()) };
    }
}

/// Undoes what a careless parent may have left: a blocked `TERM` would never arrive, and an
/// ignored `CHLD` would discard every exit status.
pub fn reset_inherited() {
    SignalSet::empty().block_only();
    // SAFETY: the default disposition runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Leaves the calling thread deaf to everything but `KILL` and `STOP`.
pub fn block_all() {
    SignalSet::full().block();
}

/// From now on these signals wait for the program that the main thread is about to `exec`. Call it
/// on that thread.
pub fn defer_across_exec(signals: &[i32]) {
    extern "C" fn on_other_thread(signal: i32) {
        raise_on_main_thread(signal);
    }
    block_all();
    for &signal in signals {
        // SAFETY: the handler makes only system calls that are safe in one.
        unsafe { libc::signal(signal, on_other_thread as *const () as libc::sighandler_t) };
    }
}

pub fn raise_on_main_thread(signal: i32) {
    // SAFETY: these calls touch no memory. The main thread's id is that of the process.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), signal) };
}

/// Makes a write past `ulimit -f` fail, like one to a full disk, rather than end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal runs none of our code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Whether we were started with `signal` ignored, as `nohup` does with `HUP`.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills `action`, for which zeroes are valid.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Whether a terminal sent it, to the whole foreground group: forwarding would deliver it twice.
pub fn is_from_keyboard(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL && matches!(info.si_signo, libc::SIGINT | libc::SIGQUIT)
}
