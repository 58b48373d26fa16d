//! Noticing a tzdata update, or a change of the system's zone.
//!
//! This is always on, so it watches the files and links themselves. A watch on `/etc` would wake
//! the daemon whenever anything is made there.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::path::steps_to;

pub struct ZoneWatch {
    inotify: OwnedFd,
    watches: Mutex<Vec<(i32, PathBuf)>>,
}

impl ZoneWatch {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watches: Mutex::default() })
    }

    /// Watches what the paths lead through now, and nothing else.
    pub fn set_paths(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::take(&mut *watches);
        let paths = paths.into_iter().filter_map(|path| std::path::absolute(path).ok());
        for (folder, name) in paths.flat_map(|path| steps_to(&path)) {
            let path = folder.join(name);
            let (path, flags) = match path.symlink_metadata() {
                Err(_) => (folder, WatchFlags::CREATE | WatchFlags::MOVED_TO),
                Ok(found) if found.is_dir() => (path, WatchFlags::MOVE_SELF),
                // Deleting a file, or renaming another over it, changes its count of links.
                Ok(_) => {
                    (path, WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE | WatchFlags::MOVE_SELF)
                }
            };
            let always = WatchFlags::DELETE_SELF | WatchFlags::DONT_FOLLOW;
            // A watch that is kept gets these flags alone, so a folder falls silent again.
            let is_first = !watches.iter().any(|(_, it)| *it == path);
            let merge = if is_first { WatchFlags::empty() } else { WatchFlags::MASK_ADD };
            // What we may not read, we could not have taken a zone from.
            if let Ok(watch) = inotify::add_watch(&self.inotify, &path, flags | always | merge) {
                watches.push((watch, path));
            }
        }
        for (watch, _) in before.iter().filter(|old| watches.iter().all(|new| new.0 != old.0)) {
            // It is already gone if its file is.
            let _ = inotify::remove_watch(&self.inotify, *watch);
        }
    }

    /// Reads the pending events, and says whether a zone may have changed.
    pub(super) fn take_changes(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut is_changed = false;
        while let Ok(event) = events.next() {
            is_changed |= event.events() != ReadFlags::IGNORED;
        }
        is_changed
    }
}

impl AsFd for ZoneWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
