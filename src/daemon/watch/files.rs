//! `--watch`: noticing that a job file has changed, however that was done.
//!
//! Editors rename a new file over the old, Kubernetes swaps a link to a folder, and a deploy may
//! swap any folder above. So every name on the way to the file is watched, in the folder that
//! holds it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::path::steps_to;
use crate::sys::writers::has_writer;

pub struct FileWatch {
    inotify: OwnedFd,
    state: Mutex<WatchState>,
}

#[derive(Default)]
struct WatchState {
    files: Vec<WatchedFile>,
    changes: u64,
}

#[derive(Default)]
struct WatchedFile {
    path: PathBuf,
    /// Each watched folder with the name in it that matters, and the file itself with no name.
    watches: Vec<(i32, OsString)>,
    /// The watch on the folder that really holds the file, and the path of the file in it.
    entry: Option<(i32, PathBuf)>,
    /// It has been made or written, and not closed since.
    is_unclosed: bool,
}

impl FileWatch {
    pub fn new(paths: &[PathBuf]) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let watch = Self { inotify, state: Mutex::default() };
        watch.set_paths(paths)?;
        Ok(watch)
    }

    /// Watches these files from now on, and no others.
    pub fn set_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        let paths = paths.iter().map(std::path::absolute).collect::<io::Result<_>>()?;
        self.lock().watch(&self.inotify, paths)
    }

    /// Watches what the paths lead through now, which a change may have altered.
    pub(super) fn follow_paths(&self) -> io::Result<()> {
        self.lock().follow_paths(&self.inotify)
    }

    /// Calls `read` until no file has changed during the call. `None` if one is being written.
    ///
    /// This also covers another user's file, about whose writers the kernel tells nothing.
    pub fn read_unchanged<T>(&self, read: impl Fn() -> T) -> Option<T> {
        loop {
            let before = self.count_changes();
            let value = (!self.is_being_written()).then(&read)?;
            if self.count_changes() == before {
                return Some(value);
            }
        }
    }

    /// Reads the pending events, and returns how many so far have concerned the files.
    pub(super) fn count_changes(&self) -> u64 {
        let mut state = self.lock();
        let before = state.changes;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let concerned = state.files.iter_mut().filter_map(|file| file.note(&event)).count();
            state.changes += concerned as u64;
        }
        if state.changes != before {
            // So that further steps of the save are seen. A failure is reported after the last.
            let _ = state.follow_paths(&self.inotify);
        }
        state.changes
    }

    pub(super) fn is_being_written(&self) -> bool {
        self.lock().files.iter().any(|file| file.is_unclosed && may_have_writer(&file.path))
    }

    fn lock(&self) -> MutexGuard<'_, WatchState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsFd for FileWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl WatchState {
    fn follow_paths(&mut self, inotify: &OwnedFd) -> io::Result<()> {
        self.watch(inotify, self.files.iter().map(|file| file.path.clone()).collect())
    }

    fn watch(&mut self, inotify: &OwnedFd, paths: Vec<PathBuf>) -> io::Result<()> {
        let before = std::mem::take(&mut self.files);
        let mut result = Ok(());
        for path in paths {
            let is_unclosed = before.iter().any(|old| old.is_unclosed && old.path == path);
            let mut file = WatchedFile { path, is_unclosed, ..WatchedFile::default() };
            result = result.and(file.add_watches(inotify));
            self.files.push(file);
        }
        let ids = |files: &[WatchedFile]| -> HashSet<i32> {
            files.iter().flat_map(|file| &file.watches).map(|watch| watch.0).collect()
        };
        for &unused in ids(&before).difference(&ids(&self.files)) {
            // It is already gone if its folder is.
            let _ = inotify::remove_watch(inotify, unused);
        }
        result
    }
}

impl WatchedFile {
    fn add_watches(&mut self, inotify: &OwnedFd) -> io::Result<()> {
        let add =
            |path: &Path, flags| inotify::add_watch(inotify, path, flags | WatchFlags::MASK_ADD);
        let steps = steps_to(&self.path);
        let mut result = Ok(());
        for step @ (folder, name) in &steps {
            let is_own_folder = steps.last().is_some_and(|last| last.0 == *folder);
            // Only where the file is: other programs close files in `/tmp` all day.
            let writes = if is_own_folder { WatchFlags::CLOSE_WRITE } else { WatchFlags::empty() };
            match add(folder, WatchFlags::MOVED_TO | WatchFlags::CREATE | writes) {
                Ok(watch) => {
                    self.watches.push((watch, name.clone()));
                    if steps.last() == Some(step) {
                        self.entry = Some((watch, folder.join(name)));
                    }
                }
                Err(error) if is_own_folder => result = Err(error.into()),
                // A folder above may be one that we can enter but not read.
                Err(_) => {}
            }
        }
        // Writes are watched here, so that a log beside the file wakes nobody. Also, a file that
        // is mounted on its own is closed without its folder hearing of it.
        if let Ok(watch) = add(&self.path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE) {
            self.watches.push((watch, OsString::new()));
        }
        result
    }

    /// `None` if the event is about something else.
    fn note(&mut self, event: &inotify::Event) -> Option<()> {
        let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
        let is_meant =
            |watch: &(i32, OsString)| watch.0 == event.wd() && watch.1.as_bytes() == name;
        let kind = event.events();
        if !kind.contains(ReadFlags::QUEUE_OVERFLOW) && !self.watches.iter().any(is_meant) {
            return None;
        }
        // The watch on a deleted file ends, possibly after its successor has been made.
        if kind == ReadFlags::IGNORED {
            return Some(());
        }
        // A new link, soft or hard, is complete, and no `close` follows it.
        let is_new_file = |(watch, path): &(i32, PathBuf)| {
            let is_plain = path.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
            is_plain && is_meant(&(*watch, path.file_name().unwrap_or_default().into()))
        };
        self.is_unclosed = kind == ReadFlags::MODIFY
            || kind == ReadFlags::CREATE && self.entry.as_ref().is_some_and(is_new_file);
        Some(())
    }
}

fn may_have_writer(path: &Path) -> bool {
    // Opening a named pipe would otherwise block.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.is_ok_and(|file| has_writer(&file) != Some(false))
}
