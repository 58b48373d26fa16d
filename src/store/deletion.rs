//! Noticing that the state folder, or a file in it, has been deleted or moved under the daemon.
//!
//! Writes to a deleted file still succeed, so the writer compares files before every batch. A
//! watch makes it look when it has nothing to write.

use std::fs::{self, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::folder::StateFolder;

/// A path, and the file that it led to. While that file is open, no other can pass for it.
pub(super) struct OpenedFile {
    path: PathBuf,
    id: Option<(u64, u64)>,
}

impl OpenedFile {
    pub fn at(path: PathBuf) -> Self {
        Self { id: fs::metadata(&path).ok().map(file_id), path }
    }

    /// A disk that fails to answer says nothing about the file.
    pub fn is_gone(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(found) => self.id.is_some_and(|id| id != file_id(found)),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Leaves alone another file that has taken its place.
    pub fn remove(&self) -> io::Result<()> {
        if self.is_gone() { Ok(()) } else { fs::remove_file(&self.path) }
    }
}

fn file_id(file: Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// A thread that sleeps until something leaves a folder, or the folder is moved.
pub(super) struct DeletionWatch(Arc<OwnedFd>);

impl DeletionWatch {
    pub fn start(folder: &StateFolder, on_change: impl Fn() + Send + 'static) -> io::Result<Self> {
        let watch = Self(Arc::new(inotify::init(CreateFlags::CLOEXEC)?));
        watch.add(folder)?;
        let inotify = Arc::clone(&watch.0);
        std::thread::Builder::new().name("folder".into()).spawn(move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&*inotify, &mut buffer);
            while let Ok(_) | Err(rustix::io::Errno::INTR) = events.next() {
                on_change();
            }
        })?;
        Ok(watch)
    }

    /// Watches the folder that the path leads to now.
    pub fn add(&self, folder: &StateFolder) -> io::Result<()> {
        let changes = WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        Ok(inotify::add_watch(&*self.0, folder.path(), changes).map(drop)?)
    }
}
