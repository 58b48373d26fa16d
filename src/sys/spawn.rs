//! Starting a child: fork, set it up, and replace it with its program.
//!
//! `posix_spawn` would be a tenth of a millisecond faster. But its child shares our memory up to
//! the `exec`, so Linux counts all that we have resident in the child's peak; and it cannot change
//! the user, the niceness or a limit.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use rustix::process::{Pid, WaitOptions};

use super::signals::{self, SignalSet};

/// The child makes only system calls, from a few small frames.
const STACK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Default)]
pub struct Spawn<'a> {
    /// Tried in turn, as `execvp` does with the folders of `PATH`.
    pub programs: &'a [&'a CStr],
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    /// Standard input, output and error, all numbered above 2. `None` passes ours on, and with
    /// them the indifference to a hang-up that `nohup` may have given us.
    pub stdio: Option<[BorrowedFd<'a>; 3]>,
    pub new_session: bool,
    /// Faster, but the child's peak memory then includes ours. Not with an `identity`.
    pub shares_memory: bool,
    pub nice: Option<i8>,
    /// Only for a process with no other threads: the C library would wait for them to change too.
    pub identity: Option<&'a Identity>,
    pub dir: Option<&'a CStr>,
    /// In bytes of private writable memory. Runtimes such as Go's and Java's reserve far more
    /// address space than they use, so that is not what is limited.
    pub memory_limit: Option<u64>,
    /// The `cgroup.procs` of a cgroup to join.
    pub cgroup_procs: Option<BorrowedFd<'a>>,
}

/// Who a process runs as.
pub struct Identity {
    pub user: u32,
    pub group: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr)]
#[repr(u32)]
pub enum SpawnStep {
    Fork,
    Cgroup,
    Nice,
    User,
    Dir,
    MemoryLimit,
    Exec,
}

#[derive(Debug)]
pub struct SpawnError {
    pub step: SpawnStep,
    /// Which of the programs could not be run.
    pub program: usize,
    pub source: io::Error,
}

impl From<io::Error> for SpawnError {
    fn from(source: io::Error) -> Self {
        Self { step: SpawnStep::Fork, program: 0, source }
    }
}

/// What the child works from, in the forms that the C library takes.
///
/// The child may not allocate, since another thread can hold the allocator's lock at the fork. It
/// also calls as little of our code as it can: each part that it touches counts in its peak memory.
struct Child {
    programs: *const *const c_char,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    stdio: Option<[c_int; 3]>,
    new_session: bool,
    nice: Option<i8>,
    /// The user, the group, and all groups with their count.
    identity: Option<(u32, u32, *const u32, usize)>,
    dir: Option<*const c_char>,
    memory_limit: Option<libc::rlimit>,
    cgroup_procs: Option<c_int>,
    keeps_hang_up_ignored: bool,
    no_signals: *const libc::sigset_t,
    last_signal: c_int,
    /// Closed by a successful `exec`, and otherwise told why not.
    failure: c_int,
}

impl Spawn<'_> {
    /// Returns once the program is running.
    pub fn start(&self) -> Result<Pid, SpawnError> {
        let (mut reader, writer) = io::pipe()?;
        let [programs, arguments, environment] =
            [self.programs, self.arguments, self.environment].map(pointers);
        let no_signals = SignalSet::empty();
        let limit = |bytes: u64| bytes.min(libc::RLIM_INFINITY as _) as libc::rlim_t;
        let child = Child {
            programs: programs.as_ptr(),
            arguments: arguments.as_ptr(),
            environment: environment.as_ptr(),
            stdio: self.stdio.map(|streams| streams.map(|stream| stream.as_raw_fd())),
            new_session: self.new_session,
            nice: self.nice,
            identity: self
                .identity
                .map(|it| (it.user, it.group, it.groups.as_ptr(), it.groups.len())),
            dir: self.dir.map(CStr::as_ptr),
            memory_limit: self
                .memory_limit
                .map(limit)
                .map(|it| libc::rlimit { rlim_cur: it, rlim_max: it }),
            cgroup_procs: self.cgroup_procs.map(|procs| procs.as_raw_fd()),
            keeps_hang_up_ignored: self.stdio.is_none() && signals::is_ignored(libc::SIGHUP),
            no_signals: no_signals.as_ptr(),
            last_signal: libc::SIGRTMAX(),
            failure: writer.as_raw_fd(),
        };
        let mut stack = MaybeUninit::<[u128; STACK_BYTES / 16]>::uninit();
        // Our handlers must not run in the child.
        let mask = SignalSet::full().block();
        let shares_memory = self.shares_memory && self.identity.is_none();
        let flags = if shares_memory { libc::CLONE_VM | libc::CLONE_VFORK } else { 0 };
        // SAFETY: the child gets a copy of our memory, or else this thread sleeps until the `exec`,
        // so `child` and the stack stay valid for it. It writes only to that stack and to `errno`.
        // Unlike `fork`, `clone` leaves the C library's state alone, and so copies fewer pages.
        let pid = unsafe {
            let (top, child) = (stack.as_mut_ptr().add(1), &raw const child);
            libc::clone(run_child, top.cast(), flags | libc::SIGCHLD, child.cast_mut().cast())
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
        mask.block_only();
        let pid = pid?;
        drop(writer);

        let mut failure = [[0; 4]; 3];
        if reader.read_exact(failure.as_flattened_mut()).is_err() {
            return Ok(pid);
        }
        // It fails only if the kernel reaps for us.
        let _ =
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        let [step, program, errno] = failure.map(u32::from_ne_bytes);
        Err(SpawnError {
            step: SpawnStep::from_repr(step).unwrap_or(SpawnStep::Exec),
            program: program as usize,
            source: io::Error::from_raw_os_error(errno as i32),
        })
    }
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `Spawn::start` passes a `Child` whose pointers are valid, and `failure` is 12 bytes.
    unsafe {
        let child = &*(child as *const Child);
        let (step, (program, errno)) = match child.set_up() {
            Some(step) => (step, (0, *libc::__errno_location())),
            None => (SpawnStep::Exec, child.exec()),
        };
        let failure = [step as u32, program, errno as u32];
        libc::write(child.failure, &raw const failure as *const c_void, 12);
    }
    127
}

impl Child {
    /// Returns the step that failed.
    fn set_up(&self) -> Option<SpawnStep> {
        // SAFETY: these calls only read what the parent has built, which is valid in our copy.
        unsafe {
            if let Some(procs) = self.cgroup_procs
                && libc::write(procs, b"0" as *const u8 as *const c_void, 1) < 0
            {
                return Some(SpawnStep::Cgroup);
            }
            if self.new_session && libc::setsid() == -1 {
                return Some(SpawnStep::Fork);
            }
            if let Some([input, output, error]) = self.stdio
                && (libc::dup2(input, 0) | libc::dup2(output, 1) | libc::dup2(error, 2)) < 0
            {
                return Some(SpawnStep::Fork);
            }
            // Before the user changes: only root may lower niceness.
            if let Some(nice) = self.nice
                && libc::setpriority(libc::PRIO_PROCESS, 0, nice as c_int) != 0
            {
                return Some(SpawnStep::Nice);
            }
            if let Some((user, group, groups, count)) = self.identity
                && (libc::setgroups(count, groups) != 0
                    || libc::setgid(group) != 0
                    || libc::setuid(user) != 0)
            {
                return Some(SpawnStep::User);
            }
            // After it has changed, so that root's permissions do not apply.
            if let Some(dir) = self.dir
                && libc::chdir(dir) != 0
            {
                return Some(SpawnStep::Dir);
            }
            if let Some(limit) = &self.memory_limit
                && libc::setrlimit(libc::RLIMIT_DATA, limit) != 0
            {
                return Some(SpawnStep::MemoryLimit);
            }
        }
        self.reset_signals();
        None
    }

    fn reset_signals(&self) {
        // Zeroes are the default disposition in every layout of the kernel's `sigaction`.
        let default_action = [0_u64; 8];
        let (mut signal, set_size) = (self.last_signal, (self.last_signal as usize + 1) / 8);
        // SAFETY: the action and the set are initialised, and the old ones are not asked for.
        unsafe {
            while signal > 0 {
                if signal != libc::SIGHUP || !self.keeps_hang_up_ignored {
                    // The C library would refuse its own two, which can be inherited ignored.
                    libc::syscall(
                        libc::SYS_rt_sigaction,
                        signal,
                        &default_action,
                        0_usize,
                        set_size,
                    );
                }
                signal -= 1;
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                self.no_signals,
                0_usize,
                set_size,
            );
        }
    }

    /// Returns only if no program can be run, with the number and the error of the likeliest.
    fn exec(&self) -> (u32, c_int) {
        let (mut number, mut failure) = (0, (0, libc::ENOENT));
        // SAFETY: the three arrays end in null, and point to C strings.
        unsafe {
            loop {
                let program = *self.programs.add(number as usize);
                if program as usize == 0 {
                    return failure;
                }
                libc::execve(program, self.arguments, self.environment);
                match *libc::__errno_location() {
                    libc::EACCES => failure = (number, libc::EACCES),
                    libc::ENOENT | libc::ENOTDIR | libc::ESTALE | libc::ELOOP => {}
                    errno => return (number, errno),
                }
                number += 1;
            }
        }
    }
}

pub(super) fn pointers(strings: &[&CStr]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// For the fields of a [`Spawn`].
pub fn borrowed(strings: &[std::ffi::CString]) -> Vec<&CStr> {
    strings.iter().map(|string| string.as_c_str()).collect()
}
