//! Who may own and write a file whose commands would run as root or as another user.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::sys::user;

const GROUP_WRITE: u32 = 0o020;
const WORLD_WRITE: u32 = 0o002;

/// Whose rules on names, owners and modes `--system` follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CronFlavour {
    Debian,
    Cronie,
}

/// Who controls the main file or folder, and so may control the files that it brings in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct MainOwner {
    uid: u32,
    /// Its group, if that may write to it.
    gid: Option<u32>,
}

impl MainOwner {
    /// Standard input has no path, which leaves root alone.
    pub fn of(path: &Path) -> Self {
        path.metadata().map_or_else(
            |_| Self::default(),
            |it| Self { uid: it.uid(), gid: (it.mode() & GROUP_WRITE != 0).then(|| it.gid()) },
        )
    }
}

/// Why a file is not run.
#[derive(Debug, thiserror::Error)]
pub enum PermissionError {
    #[error("it is not a regular file")]
    NotRegular,
    #[error(
        "others may write to it, and root would run its commands: \
         remove that permission with `chmod go-w`, or pass --trust-file"
    )]
    Writable,
    #[error(
        "it belongs neither to root nor to the main file's owner, and root would run its \
         commands: change its owner with `chown root`, or pass --trust-file"
    )]
    ForeignOwner,
    #[error("cron requires that it belong to {0}")]
    CronOwner(&'static str),
    #[error("cron requires a mode such as {0}: change it with `chmod {0}`")]
    CronMode(&'static str),
    #[error("cron runs no link in the spool: install the file with `crontab -u USER FILE`")]
    LinkInSpool,
    #[error("it is named for a user who does not exist: remove it, or add the user")]
    NoSuchUser,
}

pub(super) fn is_world_writable(file: &Metadata) -> bool {
    file.is_file() && file.mode() & WORLD_WRITE != 0
}

fn uid_of(name: &str) -> Option<u32> {
    Some(user::lookup(name).ok()??.uid)
}

/// The rule for a file that root includes.
pub(super) fn check_included(
    file: &Metadata,
    main: MainOwner,
    spool_user: Option<&str>,
) -> Result<(), PermissionError> {
    let is_trusted_group = file.gid() == 0 || Some(file.gid()) == main.gid;
    if ![0, main.uid].contains(&file.uid()) && spool_user.and_then(uid_of) != Some(file.uid()) {
        Err(PermissionError::ForeignOwner)
    } else if is_world_writable(file) || file.mode() & GROUP_WRITE != 0 && !is_trusted_group {
        Err(PermissionError::Writable)
    } else {
        Ok(())
    }
}

/// Cron's own rules. `entry` is the name in the folder, which may be a link to `file`.
pub(super) fn check_as_cron(
    file: &Metadata,
    entry: &Metadata,
    flavour: CronFlavour,
    spool_user: Option<&str>,
) -> Result<(), PermissionError> {
    let (owner, owners, usual_mode) = match spool_user {
        Some(name) => (uid_of(name).ok_or(PermissionError::NoSuchUser)?, "its user or root", "600"),
        None => (0, "root", "644"),
    };
    let is_good_mode = match (flavour, spool_user) {
        (CronFlavour::Debian, Some(_)) => file.mode() & 0o7777 == 0o600,
        (CronFlavour::Debian, None) => file.mode() & (GROUP_WRITE | WORLD_WRITE) == 0,
        // Readable by its owner, executable by nobody, and writable by nobody else.
        (CronFlavour::Cronie, _) => file.mode() & 0o7533 == 0o400,
    };
    let is_link = file.nlink() > 1 || entry.is_symlink() && flavour == CronFlavour::Debian;
    if spool_user.is_some() && is_link {
        Err(PermissionError::LinkInSpool)
    } else if [file.uid(), entry.uid()].iter().any(|uid| ![0, owner].contains(uid)) {
        Err(PermissionError::CronOwner(owners))
    } else if !is_good_mode {
        Err(PermissionError::CronMode(usual_mode))
    } else {
        Ok(())
    }
}
