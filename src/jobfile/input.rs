//! One file to read: its dialect, whose jobs it holds, and getting its text.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use super::error::{LoadError, MAX_BYTES};
use super::permissions::{self, CronFlavour, MainOwner, PermissionError};
use super::source::{FileFormat, Source, display_name};
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// As [`Dialect::User`], but a line that another dialect reads differently is refused.
    Unnamed,
    User,
    System,
    Supercronic,
}

/// How a file came to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The user named it.
    Main,
    /// The user named its folder.
    Folder(MainOwner),
    /// The main file's `include` names it.
    Included(MainOwner),
    /// `--system` found it where cron would.
    System(CronFlavour),
}

#[derive(Clone, Debug)]
pub(super) struct InputFile {
    /// `-` is standard input.
    pub path: PathBuf,
    pub origin: Origin,
    /// Which kind of crontab it is; `None` for TOML.
    pub dialect: Option<Dialect>,
    /// Whose crontab it is, if it lies in a spool.
    pub spool_user: Option<String>,
}

impl InputFile {
    pub fn new(path: PathBuf, format: Option<FileFormat>, origin: Origin) -> Self {
        let spool_user = match origin {
            // Cron goes by where it found the file, wherever the links lead.
            Origin::System(_) if format == Some(FileFormat::SystemCrontab) => None,
            Origin::System(_) => path.file_name().map(|name| name.to_string_lossy().into_owned()),
            _ => spool_user(&path),
        };
        let dialect = match format {
            Some(FileFormat::Supercronic) => Some(Dialect::Supercronic),
            // A user column or a `user` key would let the file's owner choose who runs it.
            _ if spool_user.is_some() => Some(Dialect::User),
            Some(FileFormat::Toml) => None,
            Some(FileFormat::Crontab) => Some(Dialect::User),
            Some(FileFormat::SystemCrontab) => Some(Dialect::System),
            None if is_toml(&path) => None,
            None => {
                // Also below another root, such as a mounted image or an unpacked package.
                let path = path::absolute(&path).unwrap_or_default();
                let is_system =
                    path.ends_with("etc/crontab") || path.parent().is_some_and(is_cron_d);
                Some(if is_system { Dialect::System } else { Dialect::Unnamed })
            }
        };
        Self { path, origin, dialect, spool_user }
    }

    /// What messages call the file.
    pub fn name(&self) -> String {
        display_name(&self.path)
    }

    /// A short name, which begins the names of its jobs if it is one crontab among many.
    pub fn label(&self) -> String {
        let name = self.path.file_name().filter(|&name| name != "-");
        let name = name.map_or("crontab".into(), |name| name.to_string_lossy());
        let stem = self.spool_user.as_deref().or(name.strip_suffix(".crontab")).unwrap_or(&name);
        stem.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_")
    }

    pub fn is_system(&self) -> bool {
        matches!(self.origin, Origin::System(_))
    }

    /// Where relative paths start, as the user would write it: the current folder for a pipe.
    pub fn folder(&self) -> &Path {
        let is_on_disk = self.path.is_file() && !self.path.starts_with("/dev/stdin");
        self.path.parent().filter(|_| is_on_disk).unwrap_or(Path::new(""))
    }

    /// The text, with no byte order mark and with `\n` between lines.
    pub fn read(&self, source: &Source) -> Result<String, LoadError> {
        let path = self.name();
        let unreadable = |cause| self.unreadable(cause);
        let file = self.open().map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        self.check_permissions(&metadata, source.trust_file)?;
        if metadata.len() > MAX_BYTES {
            return Err(LoadError::TooLarge { path });
        }
        // A device or pipe has no length. Reserved memory costs nothing until it is written.
        let expected = if metadata.is_file() { metadata.len() } else { MAX_BYTES };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(expected as usize + 1).map_err(|error| unreadable(error.into()))?;
        let read = match source.must_be_complete && metadata.is_file() {
            true => super::complete::read(&file, MAX_BYTES + 1, &mut bytes),
            false => file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(drop),
        };
        read.map_err(unreadable)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(LoadError::TooLarge { path });
        }
        String::from_utf8(bytes).map(normalise).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            LoadError::NotUtf8 { path, line: memchr::memchr_iter(b'\n', valid).count() + 1 }
        })
    }

    fn open(&self) -> io::Result<File> {
        match self.origin {
            Origin::Main if self.path == Path::new("-") => {
                io::stdin().as_fd().try_clone_to_owned().map(File::from)
            }
            Origin::Main => File::open(&self.path),
            // Opening a named pipe would otherwise wait for a writer, and hold up every other file.
            _ => File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path),
        }
    }

    fn unreadable(&self, cause: io::Error) -> LoadError {
        match self.origin {
            Origin::Main if cause.kind() == io::ErrorKind::NotFound => {
                LoadError::NoMainFile { path: self.name(), cause }
            }
            _ => LoadError::Unreadable { path: self.name(), cause },
        }
    }

    fn check_permissions(&self, file: &Metadata, trust_file: bool) -> Result<(), LoadError> {
        let is_guarded = !trust_file && sys::user::is_root();
        let spool_user = self.spool_user.as_deref();
        let result = match self.origin {
            Origin::Main if is_guarded && permissions::is_world_writable(file) => {
                return Err(LoadError::WorldWritable { path: self.name() });
            }
            Origin::Main => Ok(()),
            _ if !file.is_file() => Err(PermissionError::NotRegular),
            Origin::Folder(main) | Origin::Included(main) if is_guarded => {
                permissions::check_included(file, main, spool_user)
            }
            Origin::Folder(_) | Origin::Included(_) => Ok(()),
            Origin::System(flavour) => {
                let entry = self.path.symlink_metadata().map_err(|it| self.unreadable(it))?;
                permissions::check_as_cron(file, &entry, flavour, spool_user)
            }
        };
        result.map_err(|cause| LoadError::Refused { path: self.name(), cause })
    }
}

pub(super) fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}

pub(super) fn is_cron_d(folder: &Path) -> bool {
    folder.ends_with("etc/cron.d")
}

/// Whether the folder holds users' crontabs, under their names. It may itself be a link to elsewhere.
pub(super) fn is_spool(folder: &Path) -> bool {
    let spellings = [path::absolute(folder), folder.canonicalize()];
    spellings.iter().flatten().any(|folder| {
        ["cron/crontabs", "spool/cron", "etc/crontabs"].iter().any(|end| folder.ends_with(end))
    })
}

/// The user of a crontab that lies in a spool, or that a link or standard input leads to.
fn spool_user(path: &Path) -> Option<String> {
    let path = if path == Path::new("-") { Path::new("/proc/self/fd/0") } else { path };
    let mut spellings = [path::absolute(path), path.canonicalize()].into_iter().flatten();
    let in_spool = spellings.find(|path| path.parent().is_some_and(is_spool))?;
    Some(in_spool.file_name()?.to_string_lossy().into_owned())
}

fn normalise(mut text: String) -> String {
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
