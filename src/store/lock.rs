//! The lock file: one daemon to a folder, and the few facts that must outlive a failing database.
//!
//! It is small and rewritten in place, which still works on most disks that are full.

use std::fmt;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::error::StoreError;
use super::folder::StateFolder;

/// How long a daemon that was just stopped or killed is given to let go.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
/// Run ids are reserved this far ahead, more than can be used between two saves.
const RESERVED_RUNS: u64 = 100_000;

/// The daemon that holds a folder, or held it last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    /// The job file.
    pub file: String,
}

impl Holder {
    pub fn of(folder: &StateFolder) -> Option<Self> {
        Some(LockContents::read(&File::open(folder.lock_file()).ok()?)?.holder)
    }

    /// Returns when no daemon holds the folder.
    pub fn wait_for_release(folder: &StateFolder) {
        // A lock file that cannot be opened or locked is held by nobody that we could wait for.
        let _ = File::open(folder.lock_file()).and_then(|file| file.lock_shared());
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "taskpool (pid {}, running {})", self.pid, self.file)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LockContents {
    #[serde(flatten)]
    holder: Holder,
    /// No run has this id, or a higher one.
    pub next_run: u64,
    pub clean_stop: bool,
}

impl LockContents {
    fn read(file: &File) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(file.take(1 << 16))).ok()
    }
}

pub(super) struct Lock {
    file: File,
    contents: LockContents,
    is_synced: bool,
}

impl Lock {
    /// Locks the folder, and returns what the last daemon wrote. The file is not changed yet.
    pub fn take(folder: &StateFolder, holder: Holder) -> Result<(Self, LockContents), StoreError> {
        let file = folder.create().and_then(|()| open_private(&folder.lock_file()));
        let file = file.map_err(|cause| folder.io_error(cause))?;
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(folder.io_error(cause)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(RELEASE_TIMEOUT / 50);
                }
                Err(TryLockError::WouldBlock) => {
                    let holder =
                        Holder::of(folder).map_or("another taskpool".into(), |it| it.to_string());
                    return Err(StoreError::Held { folder: folder.path().to_owned(), holder });
                }
            }
        }
        let last = LockContents::read(&file).unwrap_or_default();
        let contents = LockContents { holder, ..LockContents::default() };
        Ok((Self { file, contents, is_synced: true }, last))
    }

    /// Makes sure that, should we crash, the next daemon starts well above `next_run`.
    pub fn reserve_runs(&mut self, next_run: u64, jobs: usize) -> io::Result<()> {
        // Every job may come due at once.
        let needed = next_run + jobs as u64 + RESERVED_RUNS / 2;
        if self.contents.next_run >= needed {
            return Ok(());
        }
        let reserved = (needed + 1).next_multiple_of(RESERVED_RUNS);
        self.write(LockContents { next_run: reserved, ..self.contents.clone() })
    }

    /// Notes that everything is saved, and gives back the unused run ids.
    pub fn note_clean_stop(&mut self, next_run: u64) -> io::Result<()> {
        self.write(LockContents { next_run, clean_stop: true, ..self.contents.clone() })?;
        self.sync()
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// For when nothing can be written: the last daemon's clean stop must not pass for ours.
    pub fn erase(&self) -> io::Result<()> {
        self.file.set_len(0)
    }

    fn write(&mut self, contents: LockContents) -> io::Result<()> {
        let mut line = serde_json::to_vec(&contents)?;
        // Spaces cover a longer old text, so that one write replaces it whole.
        line.resize(line.len().max(self.file.metadata()?.len().saturating_sub(1) as usize), b' ');
        line.push(b'\n');
        self.file.write_all_at(&line, 0)?;
        (self.contents, self.is_synced) = (contents, false);
        Ok(())
    }
}

/// Opens a file for reading and writing, making it for its owner alone if need be.
pub(super) fn open_private(path: &std::path::Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(path)
}
