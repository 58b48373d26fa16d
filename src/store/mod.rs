//! What a daemon remembers, in SQLite: history, output, cursors and pauses.
//!
//! The deciding thread folds its records into [`changes`] under a short lock, and workers put output
//! into a [`Recorder`]. One thread, the [`writer`], saves both. Questions are answered by a
//! [`Reader`], with a connection of its own, whether or not a daemon is running.

mod alarm;
mod changes;
mod column;
mod database;
mod entry;
mod error;
mod folder;
mod inbox;
mod lock;
mod logs;
mod prune;
mod reader;
mod recorder;
mod roster;
mod save;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use error::StoreError;
pub use folder::StateFolder;
use inbox::Inbox;
pub use inbox::Watch;
pub use lock::Holder;
pub use logs::LogCursor;
pub use reader::Reader;
pub use recorder::Recorder;
use writer::Writer;

use crate::event::{Recollection, Record};
use crate::job::{Attempt, JobSet, RunId};

/// What the store has to tell the daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The answer to [`Store::claim`].
    Claimed {
        run: RunId,
        synced: bool,
    },
    Degraded(String),
    Recovered,
    Dropped {
        what: &'static str,
        count: u64,
    },
}

/// A daemon's handle on its state folder. Only `open`, `settle`, `reader` and `close` can block.
#[derive(Clone)]
pub struct Store {
    folder: StateFolder,
    inbox: Arc<Inbox>,
}

impl Store {
    /// Takes the folder for this process and recalls what it knows of `jobs`.
    ///
    /// A full disk or a damaged database is no error: it is reported through `notify`, which is
    /// called on the store's thread, once the first records have been handed over.
    pub fn open(
        folder: StateFolder,
        holder: Holder,
        jobs: &Arc<JobSet>,
        notify: impl Fn(Notice) + Send + 'static,
    ) -> Result<(Self, Recollection), StoreError> {
        let inbox = Arc::new(Inbox::new().map_err(|cause| folder.io_error(cause))?);
        let (writer, recollection) = Writer::open(&folder, holder, jobs, &inbox, Box::new(notify))?;
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.run())
            .map_err(|cause| folder.io_error(cause))?;
        Ok((Self { folder, inbox }, recollection))
    }

    /// Takes the records of one decision, which will be saved in one transaction.
    pub fn record<'a>(&self, records: impl IntoIterator<Item = &'a Record>) {
        self.inbox.record(records);
    }

    /// Syncs all that was recorded so far, at once, and then tells of it with [`Notice::Claimed`].
    pub fn claim(&self, run: RunId) {
        self.inbox.claim(run);
    }

    /// A place for an attempt's output. It costs nothing until there is some.
    pub fn recorder(&self, attempt: &Attempt) -> Recorder {
        Recorder::new(Arc::clone(&self.inbox), attempt)
    }

    /// Has all that was recorded so far saved now, and waits for that, unless the disk hangs.
    pub fn settle(&self) {
        self.inbox.settle(Duration::from_secs(2));
    }

    /// Opens the database for reading, once all that was recorded so far is in it.
    pub fn reader(&self) -> Result<Reader, StoreError> {
        self.settle();
        Reader::open(&self.folder)
    }

    /// Tells when more has been saved. While it is held, all output is saved promptly.
    pub fn watch(&self) -> Watch {
        Watch::new(Arc::clone(&self.inbox))
    }

    /// Why saving fails, if it does.
    pub fn trouble(&self) -> Option<String> {
        self.inbox.trouble()
    }

    /// Saves what is left and frees the folder. Gives up on a disk that hangs.
    pub fn close(&self) {
        self.inbox.close(Duration::from_secs(30));
    }
}
