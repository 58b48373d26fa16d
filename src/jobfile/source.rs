//! What the user asked to have loaded.

use std::path::{Path, PathBuf};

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

/// Where the jobs come from, and how to read them.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The main file, or a folder of files. `-` is standard input.
    pub path: PathBuf,
    /// `None` goes by the path.
    pub format: Option<FileFormat>,
    /// Lets root use files that others may write to.
    pub trust_file: bool,
    /// Applies the rules for running on several hosts.
    pub cluster: bool,
    /// Adds the crontabs that cron would run.
    pub system: bool,
    /// Their `@reboot` has run in this boot already.
    pub is_after_boot: bool,
    /// The jobs will really run, so a file must not be read while it is being written.
    pub must_be_complete: bool,
}

impl Source {
    /// Also the `path` of `--system` when no job file is given.
    pub const SYSTEM_CRONTAB: &str = "/etc/crontab";

    /// What messages call it.
    pub fn name(&self) -> String {
        display_name(&self.path)
    }

    /// Whether it is a stream, from which a second read would get nothing, or wait for ever.
    pub fn is_stream(&self) -> bool {
        self.path == Path::new("-")
            || self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    pub(super) fn is_system_only(&self) -> bool {
        self.system && self.path == Path::new(Self::SYSTEM_CRONTAB)
    }
}

pub(super) fn display_name(path: &Path) -> String {
    if path == Path::new("-") {
        "<stdin>".to_owned()
    } else {
        path.display().to_string().replace(char::is_control, "\u{fffd}")
    }
}
