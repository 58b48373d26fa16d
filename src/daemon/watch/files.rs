//! `--watch`: noticing that a job file has changed, come or gone, however that was done.
//!
//! Editors rename a new file over the old, Kubernetes swaps a link to a folder, and a deploy may
//! swap any folder above. So every name on the way to the file is watched, in the folder that
//! holds it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::path::steps_to;
use crate::jobfile::{Dependencies, NamePattern};
use crate::sys::writers::has_writer;

const NAME_CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVED_FROM);

pub struct FileWatch {
    inotify: OwnedFd,
    main: PathBuf,
    state: Mutex<WatchState>,
}

#[derive(Default)]
struct WatchState {
    wanted: Dependencies,
    files: Vec<WatchedFile>,
    changes: u64,
}

/// A file, or a folder in which files can appear.
#[derive(Default)]
struct WatchedFile {
    path: PathBuf,
    /// For a folder, the names in it that count.
    names: Option<NamePattern>,
    /// Each watched folder with the name in it that matters, and the file itself with no name.
    watches: Vec<(i32, OsString)>,
    /// The watch on the folder that really holds the file, and the path of the file in it.
    entry: Option<(i32, PathBuf)>,
    /// It has been made or written, and not closed since.
    is_unclosed: bool,
}

impl FileWatch {
    pub fn new(main: &Path) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let watch = Self { inotify, main: path::absolute(main)?, state: Mutex::default() };
        watch.set(&Dependencies { files: vec![main.to_owned()], folders: Vec::new() });
        watch.follow_paths().map(|()| watch)
    }

    /// Watches these from now on, and no others. Returns whether they differ from before.
    pub fn set(&self, wanted: &Dependencies) -> bool {
        let mut state = self.lock();
        if state.wanted == *wanted {
            return false;
        }
        let files = wanted.files.iter().map(|path| (path, None));
        let folders = wanted.folders.iter().map(|(path, names)| (path, Some(names.clone())));
        let absolute = |(path, names)| Some((path::absolute(path).ok()?, names));
        let mut paths: Vec<_> = files.chain(folders).filter_map(absolute).collect();
        // It may have been made just after its folder was listed.
        let is_new = |file: &&WatchedFile| !paths.iter().any(|(path, _)| *path == file.path);
        let new = state.files.iter().filter(|file| file.is_unclosed).filter(is_new);
        paths.extend(Vec::from_iter(new.map(|file| (file.path.clone(), None))));
        state.wanted = wanted.clone();
        // `follow_paths` gives the same error to whoever reports it.
        let _ = state.watch(&self.inotify, paths);
        true
    }

    /// Watches what the paths lead through now, which a change may have altered.
    pub fn follow_paths(&self) -> io::Result<()> {
        self.lock().follow_paths(&self.inotify)
    }

    /// Calls `read`, with the files that are being written, until no other has changed meanwhile.
    ///
    /// This also covers another user's file, about whose writers the kernel tells nothing.
    pub fn read_unchanged<T>(&self, read: impl Fn(Vec<PathBuf>) -> T) -> T {
        loop {
            let before = self.count_changes();
            let value = read(self.being_written());
            if self.count_changes() == before {
                return value;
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
            state.add_newcomer(&self.inotify, &event);
            let concerned = state.files.iter_mut().filter_map(|file| file.note(&event)).count();
            state.changes += concerned as u64;
        }
        if state.changes != before {
            // So that further steps of the save are seen. A failure is reported after the last.
            let _ = state.follow_paths(&self.inotify);
        }
        state.changes
    }

    fn being_written(&self) -> Vec<PathBuf> {
        let state = self.lock();
        state.files.iter().filter(|it| it.is_being_written()).map(|it| it.path.clone()).collect()
    }

    pub(super) fn is_main_being_written(&self) -> bool {
        self.being_written().contains(&self.main)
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
        let paths = self.files.iter().map(|file| (file.path.clone(), file.names.clone()));
        self.watch(inotify, paths.collect())
    }

    /// Begins to follow a file that has appeared in a watched folder, before it is ever loaded.
    fn add_newcomer(&mut self, inotify: &OwnedFd, event: &inotify::Event) {
        let path = self.files.iter().find_map(|folder| folder.member(event));
        if let Some(path) = path.filter(|path| self.files.iter().all(|file| file.path != *path)) {
            let mut file = WatchedFile { path, ..WatchedFile::default() };
            // A failure is reported after the change.
            let _ = file.add_watches(inotify);
            self.files.push(file);
        }
    }

    fn watch(
        &mut self,
        inotify: &OwnedFd,
        paths: Vec<(PathBuf, Option<NamePattern>)>,
    ) -> io::Result<()> {
        let before = std::mem::take(&mut self.files);
        let mut result = Ok(());
        for (path, names) in paths {
            let is_unclosed = before.iter().any(|old| old.is_unclosed && old.path == path);
            let mut file = WatchedFile { path, names, is_unclosed, ..WatchedFile::default() };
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
            match add(folder, NAME_CHANGES | writes) {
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
        let changes = match self.names {
            Some(_) => NAME_CHANGES,
            None if self.path.is_dir() => return result,
            None => WatchFlags::MODIFY | WatchFlags::ATTRIB,
        };
        match add(&self.path, changes | WatchFlags::CLOSE_WRITE) {
            Ok(watch) => self.watches.push((watch, OsString::new())),
            Err(error @ Errno::NOSPC) => result = Err(error.into()),
            // It is not there, or the load says that it cannot be read.
            Err(_) => {}
        }
        result
    }

    /// The file in this folder that the event is about, if its name counts.
    fn member(&self, event: &inotify::Event) -> Option<PathBuf> {
        let name = OsStr::from_bytes(event.file_name()?.to_bytes());
        let is_here = self.watches.contains(&(event.wd(), OsString::new()));
        (is_here && self.names.as_ref()?.matches(name)).then(|| self.path.join(name))
    }

    fn is_being_written(&self) -> bool {
        self.is_unclosed && may_have_writer(&self.path)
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
        // Neither says whether the file is open: the watch on a deleted file can end after its
        // successor has been made.
        if kind == ReadFlags::IGNORED || kind == ReadFlags::ATTRIB {
            return Some(());
        }
        // Or a file that is written without a pause would keep the others from being loaded.
        if kind == ReadFlags::MODIFY && self.is_being_written() {
            return None;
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
