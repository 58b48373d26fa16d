//! The named locks of `once --lock`.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::schedule::stable_hash;

pub struct NamedLock {
    pub folder: PathBuf,
    pub name: String,
}

impl NamedLock {
    /// Takes the lock, or returns `None` if another process has it.
    ///
    /// The kernel frees it when the file is closed, also after a crash. The empty file stays:
    /// deleting it would let two processes lock two files of the same name.
    pub(super) fn try_take(&self) -> io::Result<Option<File>> {
        let Self { folder, name } = self;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // A name is any text, so it is never used as a path.
        let path = folder.join(format!("{:016x}", stable_hash(&[name.as_bytes()])));
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
