//! The thread that waits for the job files and the time zone files to change.

mod files;
mod path;
mod zones;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

pub use self::files::FileWatch;
pub use self::zones::ZoneWatch;
use crate::sys::descriptors;

/// A save can take several steps, so a file must be left alone this long before it is read.
const FILE_DEBOUNCE: Duration = Duration::from_millis(100);

/// Longer, since a package's update replaces many files, and some tools delete the link first.
const ZONE_DEBOUNCE: Duration = Duration::from_secs(1);

pub enum Change {
    JobFiles,
    Zones,
    /// A folder that holds a job file can no longer be watched.
    WatchFailed(io::Error),
}

pub struct Watches {
    /// With `--watch`.
    pub files: Option<FileWatch>,
    /// `None` if the system has no inotify instance to spare.
    pub zones: Option<ZoneWatch>,
}

/// Calls `act` on a new thread, once each change has been followed by a pause.
pub fn start(watches: Arc<Watches>, act: impl Fn(Change) + Send + 'static) -> io::Result<()> {
    let watch_for_ever = move || {
        let Watches { files, zones } = &*watches;
        let (mut files_due, mut zones_due, mut changes_seen) = (None::<Instant>, None, 0);
        loop {
            let files_fd = files.iter().map(|it| PollFd::new(it, PollFlags::IN));
            let zones_fd = zones.iter().map(|it| PollFd::new(it, PollFlags::IN));
            let due = files_due.into_iter().chain(zones_due).min();
            let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
            descriptors::poll(&mut files_fd.chain(zones_fd).collect::<Vec<_>>(), timeout);

            let now = Instant::now();
            if zones.as_ref().is_some_and(ZoneWatch::take_changes) {
                zones_due = Some(now + ZONE_DEBOUNCE);
            } else if zones_due.take_if(|due| *due <= now).is_some() {
                act(Change::Zones);
            }
            let Some(files) = files else { continue };
            let changes = files.count_changes();
            if std::mem::replace(&mut changes_seen, changes) != changes {
                files_due = Some(now + FILE_DEBOUNCE);
            } else if files_due.take_if(|due| *due <= now).is_some() {
                // A folder may have been made between the look at its parent and the watch on it.
                if let Err(error) = files.follow_paths() {
                    act(Change::WatchFailed(error));
                }
                // Otherwise the writer's `close` is the next change.
                if !files.is_main_being_written() {
                    act(Change::JobFiles);
                }
            }
        }
    };
    std::thread::Builder::new().name("inotify".into()).spawn(watch_for_ever).map(drop)
}
