//! What can go wrong with a state folder.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no default state folder, since neither XDG_STATE_HOME nor HOME is set")]
    NoHome,
    #[error("the state folder's path is {length} bytes long, and SQLite's limit leaves {limit}")]
    PathTooLong { length: usize, limit: usize },
    #[error("cannot use the state folder {}: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("{holder} already uses the state folder {}", folder.display())]
    Held { folder: PathBuf, holder: String },
    #[error(
        "the state in {} belongs to another user (uid {owner}); run taskpool as that user, or chown \
         the folder and its files",
        folder.display()
    )]
    OtherUser { folder: PathBuf, owner: u32 },
    #[error("there is no history in {}", folder.display())]
    Empty { folder: PathBuf },
    #[error(
        "{} was written by a newer taskpool (schema {found}; this one knows up to {known}), and is \
         left as it is; upgrade taskpool or choose another --state-dir",
        file.display()
    )]
    Newer { file: PathBuf, found: u32, known: u32 },
    #[error("state database: {0}")]
    Database(rusqlite::Error),
}

// By hand, because `#[from]` would make the message appear twice in a chain of causes.
impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error)
    }
}

impl StoreError {
    /// Whether the folder is of no use to anybody, rather than somebody else's.
    pub fn is_unwritable(&self) -> bool {
        matches!(self, Self::NoHome | Self::PathTooLong { .. } | Self::Folder { .. })
    }

    /// Whether the folder could not even be set up, for want of space.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Folder { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether the database holds something that taskpool cannot have written.
    pub(super) fn is_damage(&self) -> bool {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        let Self::Database(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        ) || matches!(
            error,
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)
        )
    }
}
