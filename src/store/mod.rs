//! What a daemon remembers, in SQLite: history, output and each job's state.
//!
//! The scheduler's thread folds its records into [`pending`] writes under a short lock, and workers put
//! output into a [`Recorder`]. One thread, the [`writer`], saves both. Questions are answered by a
//! [`Reader`], with a connection of its own, whether or not a daemon is running.

mod alerts;
mod column;
mod database;
mod deletion;
mod entry;
mod error;
mod folder;
mod jobs;
mod lock;
mod pending;
mod queue;
mod reader;
mod retention;
mod save;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use error::StoreError;
pub use folder::StateFolder;
pub use jobs::StoredFile;
pub use lock::{LockOwner, UnrecordedRuns};
pub use queue::SaveWatch;
use queue::WriteQueue;
pub use reader::{Reader, SavedAttempt};
pub use writer::StoreEvent;
use writer::Writer;

use crate::event::{AlertChange, Notification};
use crate::history::{OnSaved, OutputQueue, Recorder};
use crate::job::{Attempt, RunId};
use crate::scheduler::{Record, RecoveredState};

/// How much output may wait in memory while the disk is behind. The rest is dropped and counted.
const UNSAVED_OUTPUT_LIMIT: usize = 64 << 20;

/// A daemon's handle on its state folder. Only `open`, `flush`, `sync`, `reader` and `close` can block.
#[derive(Clone)]
pub struct Store {
    folder: StateFolder,
    queue: Arc<WriteQueue>,
    output: Arc<OutputQueue>,
}

impl Store {
    /// Takes the folder for this process and loads what it knows of the file's jobs.
    ///
    /// A full disk or a damaged database is no error: it is reported through `notify`, which is
    /// called on the store's thread, once the first records have been handed over.
    pub fn open(
        folder: StateFolder,
        holder: LockOwner,
        file: &StoredFile,
        notify: impl Fn(StoreEvent) + Send + 'static,
    ) -> Result<(Self, RecoveredState), StoreError> {
        let queue = Arc::new(WriteQueue::default());
        let to_wake = Arc::clone(&queue);
        let output = OutputQueue::new(UNSAVED_OUTPUT_LIMIT, move || to_wake.note_output());
        let (writer, past) =
            Writer::open(&folder, holder, file, &queue, &output, Box::new(notify))?;
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.run())
            .map_err(|cause| folder.io_error(cause))?;
        Ok((Self { folder, queue, output }, past))
    }

    /// Takes the records of one decision and its alerts, which will be saved in one transaction.
    pub fn record<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        alerts: impl IntoIterator<Item = AlertChange>,
    ) {
        self.queue.record(records, alerts);
    }

    /// What earlier daemons left undelivered.
    pub fn undelivered_alerts(&self) -> Result<Vec<Notification>, StoreError> {
        Ok(alerts::load(&Reader::open(&self.folder)?.db)?)
    }

    /// Syncs all that was recorded so far, at once, and then tells of it with [`StoreEvent::Claimed`].
    pub fn claim(&self, run: RunId) {
        self.queue.claim(run);
    }

    /// Calls `action`, on the store's thread, once all that was recorded so far is saved.
    pub fn after_save(&self, action: OnSaved) {
        self.queue.after_save(action);
    }

    pub fn recorder(&self, attempt: &Attempt) -> Option<Recorder> {
        self.output.recorder(attempt)
    }

    /// Has all that was recorded so far saved now, and waits for that, unless the disk hangs.
    pub fn flush(&self) {
        self.queue.flush(Duration::from_secs(2));
    }

    /// Returns once all that was recorded so far would outlast a power cut, or says why it would not.
    pub fn sync(&self) -> Result<(), String> {
        self.queue.sync(Duration::from_secs(8))
    }

    /// Opens the database for reading, once all that was recorded so far is in it.
    pub fn reader(&self) -> Result<Reader, StoreError> {
        self.flush();
        Reader::open(&self.folder)
    }

    /// Tells when more has been saved. While it is held, all output is saved promptly.
    pub fn watch(&self) -> SaveWatch {
        SaveWatch::new(Arc::clone(&self.queue))
    }

    /// Why saving fails, if it does.
    pub fn write_error(&self) -> Option<String> {
        self.queue.write_error()
    }

    /// Saves what is left and frees the folder. Gives up on a disk that hangs, and says why
    /// if anything stays unsaved.
    pub fn close(&self) -> Result<(), String> {
        self.queue.close(Duration::from_secs(30))
    }
}
