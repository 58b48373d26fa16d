//! `run --system`: making sure that cron's jobs have one scheduler, and `@reboot` one run a boot.
//!
//! Both go through cron's own files in `/run`, so that they hold whichever of the two starts first.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::sys::{procfs, user};

/// Debian's cron and cronie lock this file while they run. BusyBox's only writes its id there.
const PID_FILE: &str = "/run/crond.pid";

/// Debian's cron and cronie each make one of these, empty, when they have run `@reboot`.
const REBOOT_FILES: [&str; 2] = ["/run/crond.reboot", "/run/cron.reboot"];

#[derive(Debug, thiserror::Error)]
pub enum TakeoverError {
    #[error("`run --system` needs root, to read the crontabs and to run each as its user")]
    NotRoot,
    #[error(
        "cron is running{}, and every job would run twice: end it first, as with \
         `systemctl disable --now cron`",
        .pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    )]
    CronIsRunning { pid: Option<i32> },
    #[error("another `taskpool run --system` is running, and every job would run twice")]
    AlreadyTaken,
    #[error("cannot use {path}: {source}")]
    File { path: &'static str, source: io::Error },
}

/// While this lives, cron refuses to start.
pub struct CronLock {
    _file: File,
}

impl CronLock {
    pub fn take() -> Result<Self, TakeoverError> {
        if !user::is_root() {
            return Err(TakeoverError::NotRoot);
        }
        let unusable = |source| TakeoverError::File { path: PID_FILE, source };
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).mode(0o644).open(PID_FILE);
        let file = file.map_err(unusable)?;
        let pid: Option<i32> = io::read_to_string(&file).ok().and_then(|it| it.trim().parse().ok());
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) if pid.is_none() => Err(TakeoverError::AlreadyTaken),
            Err(TryLockError::WouldBlock) => Err(TakeoverError::CronIsRunning { pid }),
            Ok(()) if pid.is_some_and(is_cron) => Err(TakeoverError::CronIsRunning { pid }),
            // It stays empty, so that cron's init script never signals us.
            Ok(()) => file.set_len(0).map(|()| Self { _file: file }).map_err(unusable),
        }
    }

    /// Whether `@reboot` has run in this boot.
    pub fn is_after_boot(&self) -> bool {
        let is_this_boot = |text: String| text.is_empty() || text == this_boot();
        REBOOT_FILES.into_iter().any(|path| fs::read_to_string(path).is_ok_and(is_this_boot))
    }

    /// From now on it has.
    pub fn claim_boot(&self) -> Result<(), TakeoverError> {
        REBOOT_FILES.into_iter().try_for_each(|path| {
            fs::write(path, this_boot()).map_err(|source| TakeoverError::File { path, source })
        })
    }
}

/// A container's `/run` can outlast its restart, which only the start time of PID 1 shows.
fn this_boot() -> String {
    let init = procfs::stat(1).map_or(0, |init| init.start_ticks);
    format!("{} {init}\n", procfs::boot_id().unwrap_or_default())
}

fn is_cron(pid: i32) -> bool {
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // `busybox crond` has the name second.
    let mut names = command.split('\0').take(2).filter_map(|word| Path::new(word).file_name());
    names.any(|name| name == "cron" || name == "crond")
}
