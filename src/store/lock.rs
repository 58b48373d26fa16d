//! The lock file: one daemon to a folder, and the few facts that must outlive a failing database.
//!
//! It is small and rewritten in place, which still works on most disks that are full.

use std::fmt;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::deletion::OpenedFile;
use super::error::StoreError;
use super::folder::StateFolder;
use crate::schedule::Time;

/// How long a daemon that was just stopped or killed is given to let go.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
/// Run ids are reserved this far ahead, more than can be used between two saves.
const RESERVED_RUNS: u64 = 100_000;

/// The daemon that holds a folder, or held it last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LockOwner {
    pub pid: u32,
    /// The job file.
    pub file: String,
}

impl LockOwner {
    pub fn of(folder: &StateFolder) -> Option<Self> {
        Some(LockContents::read(&File::open(folder.lock_file()).ok()?)?.holder)
    }

    /// Returns when no daemon holds the folder.
    pub fn wait_for_release(folder: &StateFolder) {
        // A lock file that cannot be opened or locked is held by nobody that we could wait for.
        let _ = File::open(folder.lock_file()).and_then(|file| file.lock_shared());
    }
}

impl fmt::Display for LockOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "taskpool (pid {}, running {})", self.pid, self.file)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LockContents {
    #[serde(flatten)]
    holder: LockOwner,
    /// No run has this id, or a higher one.
    pub next_run: u64,
    pub clean_stop: bool,
    /// Runs may have started up to this time that the database knows nothing of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncertain_until: Option<Time>,
}

impl LockContents {
    fn read(file: &File) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(file.take(1 << 16))).ok()
    }
}

pub(super) struct Lock {
    file: File,
    place: OpenedFile,
    contents: LockContents,
    is_synced: bool,
}

impl Lock {
    /// Locks the folder, and returns what the last daemon wrote. The file is not changed yet.
    pub fn take(
        folder: &StateFolder,
        holder: LockOwner,
    ) -> Result<(Self, LockContents), StoreError> {
        let existed = folder.lock_file().exists();
        let file = acquire(folder)?;
        let now = chrono::Utc::now();
        // A daemon that could not even write here has left the file empty.
        let unknown =
            LockContents { uncertain_until: existed.then_some(now), ..Default::default() };
        let mut last = LockContents::read(&file).unwrap_or(unknown);
        last.uncertain_until = last.uncertain_until.map(|time| time.min(now));
        let uncertain_until = last.uncertain_until;
        let contents = LockContents { holder, uncertain_until, ..LockContents::default() };
        let place = OpenedFile::at(folder.lock_file());
        Ok((Self { file, place, contents, is_synced: true }, last))
    }

    /// Makes the folder and locks it again if the file has been deleted, and says whether it was.
    pub fn restore(&mut self, folder: &StateFolder) -> Result<bool, StoreError> {
        if !self.place.is_gone() {
            return Ok(false);
        }
        (self.file, self.place) = (acquire(folder)?, OpenedFile::at(folder.lock_file()));
        // The next reservation of run ids then writes the new file.
        self.contents.next_run = 0;
        Ok(true)
    }

    pub fn is_uncertain(&self) -> bool {
        self.contents.uncertain_until.is_some()
    }

    /// Tells the next daemon that what was due by `time` may have started without a record.
    pub fn note_uncertain(&mut self, time: Time) -> io::Result<()> {
        self.contents.uncertain_until = self.contents.uncertain_until.max(Some(time));
        self.write(self.contents.clone()).or_else(|_| self.erase())
    }

    /// Notes that the database has caught up, and is synced.
    pub fn note_certain(&mut self) -> io::Result<()> {
        self.write(LockContents { uncertain_until: None, ..self.contents.clone() })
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

    /// For when nothing can be written. It needs no space, and the next daemon assumes the worst.
    pub fn erase(&mut self) -> io::Result<()> {
        (self.contents.next_run, self.is_synced) = (0, false);
        self.file.set_len(0)
    }

    fn write(&mut self, contents: LockContents) -> io::Result<()> {
        write_in_place(&self.file, &contents)?;
        (self.contents, self.is_synced) = (contents, false);
        Ok(())
    }
}

fn acquire(folder: &StateFolder) -> Result<File, StoreError> {
    let file = folder.create().and_then(|()| open_private(&folder.lock_file()));
    let file = file.map_err(|cause| folder.io_error(cause))?;
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(folder.io_error(cause)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(RELEASE_TIMEOUT / 50);
            }
            Err(TryLockError::WouldBlock) => {
                let holder =
                    LockOwner::of(folder).map_or("another taskpool".into(), |it| it.to_string());
                return Err(StoreError::Held { folder: folder.path().to_owned(), holder });
            }
        }
    }
}

/// Stands for a daemon that runs a job file without the state that the file has. It keeps a later
/// daemon, which goes on from that state, from replaying what this one ran.
pub struct UnrecordedRuns(StateFolder);

impl UnrecordedRuns {
    /// No clock reaches it, and it stays if the daemon is killed.
    const NO_END: Time = Time::from_timestamp_nanos(i64::MAX);

    pub fn begin(folder: StateFolder) -> Self {
        let runs = Self(folder);
        runs.last_until(Self::NO_END);
        runs
    }

    /// Makes nothing, and does nothing to a folder that is in use, read-only or another user's.
    fn last_until(&self, time: Time) -> Option<()> {
        self.0.check_owner().ok().filter(|()| self.0.lock_file().exists())?;
        let file = open_private(&self.0.lock_file()).ok().filter(|it| it.try_lock().is_ok())?;
        let contents = LockContents::read(&file)?;
        // Another daemon has had the folder since `begin`, and accounts for that time itself.
        if time != Self::NO_END && contents.uncertain_until != Some(Self::NO_END) {
            return None;
        }
        write_in_place(&file, &LockContents { uncertain_until: Some(time), ..contents }).ok()?;
        file.sync_data().ok()
    }
}

impl Drop for UnrecordedRuns {
    fn drop(&mut self) {
        self.last_until(chrono::Utc::now());
    }
}

fn write_in_place(file: &File, contents: &LockContents) -> io::Result<()> {
    let mut line = serde_json::to_vec(contents)?;
    // Spaces cover a longer old text, so that one write replaces it whole.
    line.resize(line.len().max(file.metadata()?.len().saturating_sub(1) as usize), b' ');
    line.push(b'\n');
    file.write_all_at(&line, 0)
}

/// Opens a file for reading and writing, making it for its owner alone if need be.
pub(super) fn open_private(path: &std::path::Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(path)
}
