//! Finding the files that a folder or an `include` pattern stands for.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use glob::Pattern;

use super::input::{is_cron_d, is_spool};

/// What editors and package managers add to the name of a copy.
const LEFTOVER_ENDINGS: &[&str] = &[
    "~", ",v", ".bak", ".orig", ".rej", ".swp", ".tmp", ".rpmnew", ".rpmorig", ".rpmsave",
    ".pacnew", ".pacsave", ".apk-new", ".cfsaved",
];

/// Everything that a load looked at, so that a change to any of it can be noticed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependencies {
    /// These need not exist.
    pub files: Vec<PathBuf>,
    /// Folders that were listed, each with the names in it that count.
    pub folders: Vec<(PathBuf, NamePattern)>,
}

/// A wildcard for the names in one folder. It never matches a leftover.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePattern(Pattern);

impl NamePattern {
    pub fn new(pattern: &str) -> Option<Self> {
        Pattern::new(pattern).ok().filter(|_| pattern != "**").map(Self)
    }

    pub fn matches(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let is_leftover = name.starts_with(['.', '#'])
            || LEFTOVER_ENDINGS.iter().any(|ending| name.ends_with(ending))
            || name.contains(".dpkg-")
            || name.contains(".ucf-");
        !is_leftover && self.0.matches(&name)
    }
}

/// A folder that exists but cannot be listed.
pub(super) struct UnreadableFolder {
    pub path: PathBuf,
    pub cause: io::Error,
}

pub(super) type Found = Result<PathBuf, UnreadableFolder>;

pub(super) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

impl Dependencies {
    /// The files that `pattern` names, from `base`. Only a name with no wildcard may be absent.
    pub(super) fn expand(&mut self, base: &Path, pattern: &str) -> Vec<Found> {
        if !has_wildcard(pattern) {
            let path = base.join(pattern);
            return if path.is_dir() { self.job_files_in(&path) } else { vec![Ok(path)] };
        }
        let mut found = vec![Ok(base.to_owned())];
        for part in Path::new(pattern) {
            let wildcard = part.to_str().filter(|it| has_wildcard(it)).and_then(NamePattern::new);
            let step = |found: Found| match (found, &wildcard) {
                (Ok(folder), Some(wildcard)) => self.list(&folder, wildcard),
                (found, _) => vec![found.map(|folder| folder.join(part))],
            };
            found = found.into_iter().flat_map(step).collect();
        }
        self.existing_files(found)
    }

    /// A folder's `*.toml` and `*.crontab`; or all of its files, if it is one of cron's.
    pub(super) fn job_files_in(&mut self, folder: &Path) -> Vec<Found> {
        let is_crons = is_spool(folder) || path::absolute(folder).is_ok_and(|it| is_cron_d(&it));
        let patterns = if is_crons { &["*"][..] } else { &["*.[tT][oO][mM][lL]", "*.crontab"] };
        patterns.iter().flat_map(|pattern| self.expand(folder, pattern)).collect()
    }

    fn list(&mut self, folder: &Path, wildcard: &NamePattern) -> Vec<Found> {
        let listed = if folder == Path::new("") { Path::new(".") } else { folder };
        self.folders.push((listed.to_owned(), wildcard.clone()));
        let names = listed.read_dir().and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        });
        match names {
            Ok(mut names) => {
                names.retain(|name| wildcard.matches(name));
                names.sort();
                names.into_iter().map(|name| Ok(folder.join(name))).collect()
            }
            Err(cause) if is_absence(&cause) => Vec::new(),
            Err(cause) => vec![Err(UnreadableFolder { path: listed.to_owned(), cause })],
        }
    }

    /// Leaves out folders, and names that do not exist yet. A broken link stays, to be reported.
    pub(super) fn existing_files(&mut self, mut found: Vec<Found>) -> Vec<Found> {
        found.retain(|found| match found {
            Ok(path) if path.symlink_metadata().is_err_and(|cause| is_absence(&cause)) => {
                self.files.push(path.clone());
                false
            }
            Ok(path) => !path.is_dir(),
            Err(_) => true,
        });
        found
    }
}

fn is_absence(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
