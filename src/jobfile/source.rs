//! Which file to read, in which format, and getting its text.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use super::error::{LoadError, MAX_BYTES};
use crate::sys;

/// The language of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum FileFormat {
    /// taskpool's own job file
    Toml,
    /// A user's crontab, as `crontab -l` prints it
    Crontab,
    /// A crontab with a user column, like /etc/crontab
    SystemCrontab,
    /// A crontab as supercronic reads it
    Supercronic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// As [`Dialect::User`], but a line that another dialect reads differently is refused.
    Unnamed,
    User,
    System,
    Supercronic,
}

/// A file of jobs, and how to read it.
#[derive(Clone, Debug)]
pub struct Source {
    /// `-` is standard input.
    pub path: PathBuf,
    /// `None` goes by the path.
    pub format: Option<FileFormat>,
    /// Lets root use a file that anyone may write to.
    pub trust_file: bool,
    /// Applies the rules for running on several hosts.
    pub cluster: bool,
    /// Its jobs will really run, so it must not be read while it is being written.
    pub must_be_complete: bool,
}

impl Source {
    fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Whether it is a stream, from which a second read would get nothing, or wait for ever.
    pub fn is_stream(&self) -> bool {
        self.is_stdin() || self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    /// What messages call the file.
    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".to_owned() } else { self.path.display().to_string() }
    }

    /// Which kind of crontab it is; `None` for TOML.
    pub(super) fn dialect(&self) -> Option<Dialect> {
        match self.format {
            Some(FileFormat::Toml) => None,
            Some(FileFormat::Crontab) => Some(Dialect::User),
            Some(FileFormat::SystemCrontab) => Some(Dialect::System),
            Some(FileFormat::Supercronic) => Some(Dialect::Supercronic),
            None if self.path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) => {
                None
            }
            None => {
                // Also below another root, such as a mounted image or an unpacked package.
                let path = path::absolute(&self.path).unwrap_or_default();
                let is_system = path.ends_with("etc/crontab")
                    || path.parent().is_some_and(|folder| folder.ends_with("etc/cron.d"));
                Some(if is_system { Dialect::System } else { Dialect::Unnamed })
            }
        }
    }

    /// Where relative paths start: the file's folder, or the current one for a pipe.
    pub(super) fn folder(&self) -> PathBuf {
        let file = if self.path.is_file() && !self.path.starts_with("/dev/stdin") {
            &self.path
        } else {
            Path::new("-")
        };
        let file = path::absolute(file).unwrap_or_default();
        file.parent().unwrap_or(Path::new("/")).to_owned()
    }

    /// The text, with no byte order mark and with `\n` between lines.
    pub(super) fn read(&self) -> Result<String, LoadError> {
        let path = self.name();
        let unreadable = |cause| LoadError::Unreadable { path: self.name(), cause };
        let file = match self.is_stdin() {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(&self.path),
        };
        let file = file.map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let is_open_to_all = metadata.is_file() && metadata.permissions().mode() & 0o002 != 0;
        if is_open_to_all && !self.trust_file && sys::user::is_root() {
            return Err(LoadError::WorldWritable { path });
        }
        if metadata.len() > MAX_BYTES {
            return Err(LoadError::TooLarge { path });
        }
        // A device or pipe has no length. Reserved memory costs nothing until it is written.
        let expected = if metadata.is_file() { metadata.len() } else { MAX_BYTES };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(expected as usize + 1).map_err(|error| unreadable(error.into()))?;
        let read = match self.must_be_complete && metadata.is_file() {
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
}

fn normalise(mut text: String) -> String {
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
