//! Where a daemon's state lives.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::error::StoreError;
use crate::schedule::stable_hash;

const DATABASE: &str = "state.db";
const LOCK: &str = "daemon.lock";
/// SQLite takes paths of up to 512 bytes, and the names of its files need some of them.
const MAX_PATH: usize = 460;
const PRIVATE: u32 = 0o700;

/// The absolute path of a state folder, which may not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateFolder(PathBuf);

impl StateFolder {
    /// The folder that the user named.
    pub fn named(path: &Path) -> Result<Self, StoreError> {
        let absolute = std::path::absolute(path)
            .map_err(|cause| StoreError::Folder { folder: path.to_owned(), cause })?;
        match absolute.as_os_str().len() {
            length if length > MAX_PATH => Err(StoreError::PathTooLong { length, limit: MAX_PATH }),
            _ => Ok(Self(absolute)),
        }
    }

    /// The default folder of a job file. Symlinks stay unresolved, so that a deploy which moves a
    /// `current` link keeps its history.
    pub fn of_job_file(file: &Path) -> Result<Self, StoreError> {
        let absolute = std::path::absolute(file)
            .map_err(|cause| StoreError::Folder { folder: file.to_owned(), cause })?;
        // `../app/jobs.toml` from a folder beside it is the same file as `jobs.toml` from within.
        let mut plain = PathBuf::new();
        for part in absolute.components() {
            match part {
                std::path::Component::ParentDir => drop(plain.pop()),
                part => plain.push(part),
            }
        }
        let stem = plain.file_stem().unwrap_or_default().to_string_lossy();
        let label: String = stem.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
        let hash = stable_hash(&[plain.as_os_str().as_encoded_bytes()]);
        Self::named(&default_root()?.join(format!("{label}-{hash:016x}")))
    }

    /// Every default folder that a daemon has used.
    pub fn defaults() -> Vec<Self> {
        let entries = default_root().ok().and_then(|root| fs::read_dir(root).ok());
        let folders = entries.into_iter().flatten().flatten().map(|entry| Self(entry.path()));
        let mut used: Vec<Self> = folders.filter(Self::was_used).collect();
        used.sort_by(|a, b| a.0.cmp(&b.0));
        used
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn was_used(&self) -> bool {
        self.lock_file().exists() || self.database().exists()
    }

    /// Whether there is state here, or a folder of ours that cannot be searched for it.
    pub fn may_hold_state(&self) -> bool {
        // Further up, a closed folder is more likely a `HOME` that was never meant for this user.
        let is_in_sight = || self.0.parent().is_some_and(Path::exists);
        self.database().try_exists().unwrap_or_else(|error| {
            error.kind() == io::ErrorKind::PermissionDenied && is_in_sight()
        })
    }

    /// Root could write another user's state, and would then act on the pids that it names.
    pub(super) fn check_owner(&self) -> Result<(), StoreError> {
        let files = [self.database(), self.lock_file()].map(fs::metadata);
        let mut owners = files.iter().flatten().map(MetadataExt::uid);
        match owners.find(|&owner| owner != rustix::process::geteuid().as_raw()) {
            Some(owner) => Err(StoreError::OtherUser { folder: self.0.clone(), owner }),
            None => Ok(()),
        }
    }

    pub(super) fn database(&self) -> PathBuf {
        self.0.join(DATABASE)
    }

    pub(super) fn lock_file(&self) -> PathBuf {
        self.0.join(LOCK)
    }

    /// Makes the folder, for its owner alone. One that already holds files keeps its mode: it may be
    /// somebody's home, and our own files in it are private anyway.
    pub(super) fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.0)?;
        let is_shared = fs::metadata(&self.0)?.permissions().mode() & 0o077 != 0;
        if is_shared && fs::read_dir(&self.0)?.next().is_none() {
            // A volume may belong to another user, and yet be ours to write in.
            let mode = fs::metadata(&self.0)?.permissions().mode() & PRIVATE;
            let _ = fs::set_permissions(&self.0, Permissions::from_mode(mode));
        }
        // The files may be writable though the folder is not, and SQLite makes more of them.
        Ok(accessat(CWD, &self.0, Access::WRITE_OK, AtFlags::EACCESS)?)
    }

    pub(super) fn io_error(&self, cause: io::Error) -> StoreError {
        StoreError::Folder { folder: self.0.clone(), cause }
    }
}

fn default_root() -> Result<PathBuf, StoreError> {
    // The XDG specification says to ignore a relative path.
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
    let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.ok_or(StoreError::NoHome)?.join("taskpool"))
}
