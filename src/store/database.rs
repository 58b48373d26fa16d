//! Opening the database: its schema's version, its settings, and replacing a damaged or deleted file.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, Row, params_from_iter};

use super::deletion::OpenedFile;
use super::error::StoreError;
use super::folder::StateFolder;
use super::jobs;
use super::lock::open_private;

/// Each entry takes the schema from the version that is its index to the next. A released entry
/// never changes.
const MIGRATIONS: [&str; 2] = [include_str!("v1.sql"), include_str!("v2.sql")];
const VERSION: u32 = MIGRATIONS.len() as u32;

/// Makes sure that the database file exists and is private, and that it and its log may be written.
pub(super) fn touch(folder: &StateFolder) -> Result<(), StoreError> {
    let others = ["-wal", "-shm"].map(|suffix| beside(&folder.database(), suffix));
    let mut files = others.into_iter().filter(|file| file.exists()).chain([folder.database()]);
    files.try_for_each(|file| open_private(&file).map(drop)).map_err(|cause| folder.io_error(cause))
}

/// Opens the database for the daemon, bringing its schema up to date.
pub(super) fn open_for_writing(folder: &StateFolder) -> Result<Connection, StoreError> {
    let file = folder.database();
    // Closing a descriptor drops the locks that SQLite holds for our readers through others.
    if !file.exists() {
        touch(folder)?;
    }
    let mut db = connect(&file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // A file that turns out to be newer or damaged is not to be touched as we let go of it.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let found = version(&db, &file)?;
    if found == 0 {
        // An empty file has nothing to lose, and the first start need not wait for the disk.
        db.execute_batch("PRAGMA synchronous = OFF")?;
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -768",
    )?;
    if found < VERSION {
        let transaction = db.transaction()?;
        MIGRATIONS[found as usize..].iter().try_for_each(|step| transaction.execute_batch(step))?;
        if found == 1 {
            jobs::copy_states(&transaction, &transaction)?;
        }
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()?;
    }
    db.set_prepared_statement_cache_capacity(48);
    Ok(db)
}

/// Moves the write-ahead log into the database, so that the one file holds everything, and closes.
pub(super) fn close(db: Connection) -> Result<(), StoreError> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(db.close().map_err(|(_, error)| error)?)
}

pub(super) fn open_for_reading(folder: &StateFolder) -> Result<Connection, StoreError> {
    let file = folder.database();
    let empty = || StoreError::Empty { folder: folder.path().to_owned() };
    if !file.try_exists().map_err(|cause| folder.io_error(cause))? {
        return Err(empty());
    }
    let open = |name: &Path| {
        let db = connect(name, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        if version(&db, &file)? == 0 { Err(empty()) } else { Ok(db) }
    };
    match open(&file) {
        // Even a reader makes files beside the database, which a full or read-only disk refuses.
        // With nothing in the log, the database alone is the whole truth.
        Err(StoreError::Database(_)) if !has_log(&file) => open(&as_immutable(&file)),
        result => result,
    }
}

/// Opens the database for a daemon that cannot write it, on a disk too full even for a reader.
pub(super) fn open_without_space(folder: &StateFolder) -> Result<Connection, StoreError> {
    let db = connect(&folder.database(), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // In this mode the index of the log is in memory, not in the `-shm` file.
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    match version(&db, &folder.database())? {
        0 => Err(StoreError::Empty { folder: folder.path().to_owned() }),
        _ => Ok(db),
    }
}

/// The database, its log and the log's index, which exist while it is open for writing.
pub(super) fn files(folder: &StateFolder) -> [OpenedFile; 3] {
    ["", "-wal", "-shm"].map(|suffix| OpenedFile::at(beside(&folder.database(), suffix)))
}

/// Mends a database some of whose `files` were deleted, through the connection that still has them
/// open. Afterwards that connection is to be dropped, and another opened.
///
/// Of a deleted database it keeps neither history nor output: somebody may have wanted the space.
pub(super) fn restore(
    old: &Connection,
    [database, log, index]: &[OpenedFile; 3],
    folder: &StateFolder,
) -> Result<(), StoreError> {
    let failed = |cause| folder.io_error(cause);
    if !database.is_gone()
        && old.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?
    {
        return Err(failed(io::ErrorKind::ResourceBusy.into()));
    }
    log.remove().and_then(|()| index.remove()).map_err(failed)?;
    if !database.is_gone() {
        return Ok(());
    }
    if folder.database().exists() {
        set_aside(folder).map_err(failed)?;
    }
    let copy = || {
        let mut new = open_for_writing(folder)?;
        new.execute_batch("PRAGMA synchronous = FULL")?;
        let transaction = new.transaction()?;
        jobs::copy_states(old, &transaction)?;
        copy_table(old, &transaction, "active")?;
        copy_table(old, &transaction, "alerts")?;
        Ok(transaction.commit()?)
    };
    // Otherwise every further try would set a half-made one aside.
    copy().inspect_err(|_| files(folder).iter().for_each(|file| _ = file.remove()))
}

pub(super) fn copy_table(
    source: &Connection,
    db: &Connection,
    table: &str,
) -> rusqlite::Result<()> {
    let mut select = source.prepare(&format!("SELECT * FROM {table}"))?;
    let columns = select.column_count();
    let marks = vec!["?"; columns].join(", ");
    let mut insert = db.prepare(&format!("REPLACE INTO {table} VALUES ({marks})"))?;
    let read = |row: &Row| (0..columns).map(|at| row.get(at)).collect();
    select.query_map([], read)?.try_for_each(|row: rusqlite::Result<Vec<Value>>| {
        insert.execute(params_from_iter(row?)).map(drop)
    })
}

/// Renames a damaged database and its log, and returns the new name.
pub(super) fn set_aside(folder: &StateFolder) -> io::Result<PathBuf> {
    let file = folder.database();
    let stamp = chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ");
    let aside = folder.path().join(format!("damaged-{stamp}.db"));
    // The log goes first: left behind, it would be replayed into the new database.
    for suffix in ["-wal", "-shm", ""] {
        match fs::rename(beside(&file, suffix), beside(&aside, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(aside)
}

pub(super) fn connect(file: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(file, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Claims wait behind the writer, so it gives up soon, and tries again later.
    let is_writer = flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE);
    db.busy_timeout(Duration::from_millis(if is_writer { 250 } else { 2000 }))?;
    Ok(db)
}

fn version(db: &Connection, file: &Path) -> Result<u32, StoreError> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > VERSION => {
            Err(StoreError::Newer { file: file.to_owned(), found, known: VERSION })
        }
        found => Ok(found),
    }
}

fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(file);
    name.push(suffix);
    name.into()
}

fn has_log(file: &Path) -> bool {
    fs::metadata(beside(file, "-wal")).is_ok_and(|log| log.len() > 0)
}

fn as_immutable(file: &Path) -> PathBuf {
    let mut uri = String::from("file:");
    for byte in file.as_os_str().as_encoded_bytes() {
        let _ = write!(uri, "%{byte:02x}");
    }
    (uri + "?immutable=1").into()
}
