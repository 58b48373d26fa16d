//! The one thread that writes: it saves in batches, and carries on through a failing disk.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::deletion::{DeletionWatch, OpenedFile};
use super::error::StoreError;
use super::folder::StateFolder;
use super::jobs::{self, JobDiff, StoredFile};
use super::lock::{Lock, LockOwner};
use super::pending::{PendingWrites, RunTracker};
use super::queue::{Batch, WriteQueue};
use super::{database, save};
use crate::history::{NewOutput, OnSaved, OutputQueue, Pruner, Written};
use crate::job::RunId;
use crate::scheduler::RecoveredState;

/// So many new or changed jobs are written before the daemon is ready, which leaves no moment at
/// which a crash would make them new again. More would delay the start, and follow it.
const JOBS_SAVED_BEFORE_READY: usize = 2_000;
/// How long a failing disk is left alone, unless a claim needs it.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// After a batch with more changes than this, freed memory is given back to the system.
const LARGE_BATCH: usize = 200;

/// What the store has to tell the daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// The answer to a claim.
    Claimed {
        run: RunId,
        synced: bool,
    },
    Degraded(String),
    Recovered,
    /// The folder had been deleted, and has been made anew. Only the store's own files are in it.
    FolderRestored,
    Dropped {
        what: &'static str,
        count: u64,
    },
}

pub(super) struct Writer {
    folder: StateFolder,
    queue: Arc<WriteQueue>,
    output: Arc<OutputQueue>,
    notify: Box<dyn Fn(StoreEvent) + Send>,
    lock: Lock,
    /// `None` if the system has none to spare. A deletion is then noticed at the next write.
    watch: Option<DeletionWatch>,
    /// `None` while it cannot be opened.
    db: Option<(Connection, [OpenedFile; 3])>,
    pruner: Pruner,
    file: StoredFile,
    /// Whether the stored jobs are known to be those of `file`.
    has_saved_jobs: bool,
    /// The last daemon may have left runs unrecorded, and this one has yet to account for them.
    follows_crash: bool,
    unsaved: PendingWrites,
    after_save: Vec<OnSaved>,
    dropped_output: u64,
    /// Why the last batch failed, and when to try again.
    failure: Option<(String, Instant)>,
    /// What is to be told as soon as the daemon listens.
    events: Vec<StoreEvent>,
    has_memory_to_return: bool,
}

impl Writer {
    pub fn open(
        folder: &StateFolder,
        holder: LockOwner,
        file: &StoredFile,
        queue: &Arc<WriteQueue>,
        output: &Arc<OutputQueue>,
        notify: Box<dyn Fn(StoreEvent) + Send>,
    ) -> Result<(Self, RecoveredState), StoreError> {
        folder.check_owner()?;
        let (lock, last) = Lock::take(folder, holder)?;
        database::touch(folder)?;
        let to_wake = Arc::clone(queue);
        let mut writer = Self {
            folder: folder.clone(),
            queue: Arc::clone(queue),
            output: Arc::clone(output),
            notify,
            lock,
            watch: DeletionWatch::start(folder, move || to_wake.note_deletion()).ok(),
            db: None,
            pruner: Pruner::default(),
            file: file.clone(),
            has_saved_jobs: false,
            follows_crash: true,
            unsaved: PendingWrites::default(),
            after_save: Vec::new(),
            dropped_output: 0,
            failure: None,
            events: Vec::new(),
            has_memory_to_return: true,
        };
        let (mut past, difference) = writer.load()?;
        past.is_intact = difference.is_some() && writer.events.is_empty();
        past.clean_stop =
            last.clean_stop && last.uncertain_until.is_none() && writer.events.is_empty();
        past.uncertain_until = last.uncertain_until;
        writer.follows_crash = !past.clean_stop;
        past.next_run = past.next_run.max(last.next_run).max(1);
        if writer.lock.reserve_runs(past.next_run, file.jobs.len()).is_err() {
            writer.lock.erase().map_err(|cause| folder.io_error(cause))?;
        }
        queue.start_from(RunTracker {
            next_run: past.next_run,
            jobs: file.jobs.len(),
            is_cluster: file.is_cluster,
        });
        if let Some(difference) = difference.filter(|found| found.size() <= JOBS_SAVED_BEFORE_READY)
        {
            writer.has_saved_jobs = writer.save_jobs(&difference).is_ok();
        }
        Ok((writer, past))
    }

    /// A database that cannot be written for now is no error; that shows again in the first batch.
    fn load(&mut self) -> Result<(RecoveredState, Option<JobDiff>), StoreError> {
        let file = self.file.clone();
        let load =
            |db: &Connection| Ok(jobs::load(db, &file).map(|(past, diff)| (past, Some(diff)))?);
        match self.replacing_if_damaged(|writer| load(writer.connect()?)) {
            Err(newer @ StoreError::Newer { .. }) => Err(newer),
            // Going on with state that cannot be read would run paused jobs, and then overwrite it.
            Err(_) => {
                let read = database::open_for_reading(&self.folder)
                    .or_else(|_| database::open_without_space(&self.folder));
                match read {
                    Err(StoreError::Empty { .. }) => Ok(Default::default()),
                    db => load(&db?),
                }
            }
            loaded => loaded,
        }
    }

    fn save_jobs(&mut self, difference: &JobDiff) -> Result<(), StoreError> {
        if difference.size() > 0 {
            let transaction = self.connect()?.transaction()?;
            difference.apply(&transaction, Utc::now())?;
            transaction.commit()?;
        }
        Ok(())
    }

    pub fn run(mut self) {
        let (next_run, is_saved) = loop {
            let retry = self.failure.as_ref().map(|(_, retry)| *retry);
            let batch = self.queue.take(retry.into_iter().chain(self.output.deadline()).min());
            let (next_run, is_last) = (batch.next_run, batch.is_last);
            self.write_batch(batch);
            let error = self.failure.as_ref().map(|(why, _)| why.as_str());
            let has_deferred_output = self.output.deadline().is_some();
            let is_busy = self.queue.finish(error, has_deferred_output);
            if is_last {
                break (next_run, self.failure.is_none());
            } else if !is_busy && !has_deferred_output {
                self.release_memory();
            }
        };
        let is_closed =
            is_saved && self.db.take().is_some_and(|(db, _)| database::close(db).is_ok());
        if is_closed && !self.follows_crash {
            // Without the note the next start is merely more careful than it needs to be.
            let _ = self.lock.note_clean_stop(next_run);
        }
        let queue = Arc::clone(&self.queue);
        drop(self);
        queue.mark_closed();
    }

    fn write_batch(&mut self, batch: Batch) {
        let Batch { writes, claims, after_save, next_run, is_awaited, must_sync, is_last } = batch;
        let has_news = !writes.is_empty() || !claims.is_empty();
        if let Some((set, _)) = &writes.job_set
            && !Arc::ptr_eq(set, &self.file.jobs)
        {
            (self.file.jobs, self.has_saved_jobs) = (Arc::clone(set), false);
        }
        self.follows_crash &= writes.job_set.is_none();
        self.unsaved.append(writes, self.file.jobs.len());
        let output = self.output.take(usize::MAX, |_| is_awaited || is_last);
        self.has_memory_to_return |= self.unsaved.jobs.len() > LARGE_BATCH
            || output.iter().any(|unsaved| !unsaved.middle.is_empty())
            || !self.has_saved_jobs;

        let must_sync = must_sync || is_last || !claims.is_empty();
        let began = Instant::now();
        let is_backing_off = self.failure.as_ref().is_some_and(|(_, retry)| began < *retry);
        let result =
            (must_sync || !is_backing_off).then(|| self.save_all(&output, next_run, must_sync));
        let synced = matches!(result, Some(Ok(())));
        if has_news && !synced {
            // Before the claims are answered, since their runs then start all the same. If even this
            // fails, the disk takes no write at all, and the failure has been reported.
            let noted = self.lock.note_uncertain(Utc::now());
            let _ = noted.and_then(|()| if must_sync { self.lock.sync() } else { Ok(()) });
        }
        claims.into_iter().for_each(|run| (self.notify)(StoreEvent::Claimed { run, synced }));
        self.after_save.extend(after_save);
        if synced {
            mem::take(&mut self.after_save).into_iter().for_each(|action| action());
        }

        // Output is not kept for a later batch: it must not take the room that records need.
        let lost = |unsaved: &NewOutput| match synced {
            true => 0,
            false => unsaved.pieces.iter().map(|piece| piece.bytes.len() as u64).sum(),
        };
        self.dropped_output += output.iter().map(|it| it.dropped + lost(it)).sum::<u64>();
        match result {
            Some(Ok(())) => self.succeed(),
            Some(Err(error)) => self.fail(&error, began.elapsed()),
            None => {}
        }
        if synced || is_last {
            self.count_losses();
        }
        self.events.drain(..).for_each(&self.notify);
    }

    fn save_all(
        &mut self,
        output: &[NewOutput],
        next_run: u64,
        must_sync: bool,
    ) -> Result<(), StoreError> {
        self.restore_if_deleted()?;
        // Ids are reserved even if the database then fails.
        let reserved = self.lock.reserve_runs(next_run, self.file.jobs.len());
        // What the last daemon left uncertain stays so until this one has accounted for it.
        let ends_uncertainty = self.lock.is_uncertain() && !self.follows_crash;
        self.replacing_if_damaged(|writer| writer.save(output, must_sync || ends_uncertainty))?;
        reserved
            .and_then(|()| if ends_uncertainty { self.lock.note_certain() } else { Ok(()) })
            .and_then(|()| self.lock.sync())
            .map_err(|cause| self.folder.io_error(cause))
    }

    fn restore_if_deleted(&mut self) -> Result<(), StoreError> {
        let mut lost = self.lock.restore(&self.folder)?.then_some("nothing is lost");
        if lost.is_some() {
            self.watch.iter().for_each(|watch| _ = watch.add(&self.folder));
            self.events.push(StoreEvent::FolderRestored);
        }
        if let Some((db, files)) =
            self.db.as_ref().filter(|it| it.1.iter().any(OpenedFile::is_gone))
        {
            database::restore(db, files, &self.folder)?;
            lost = Some(if files[0].is_gone() {
                "history and output are lost"
            } else {
                "nothing is lost"
            });
            (self.db, self.has_saved_jobs, self.pruner) = (None, false, Pruner::default());
        }
        if let Some(lost) = lost {
            let folder = self.folder.path().display();
            let reason = format!("state in {folder} was deleted, and has been made anew; {lost}");
            self.events.push(StoreEvent::Degraded(reason));
            self.events.extend(self.failure.is_none().then_some(StoreEvent::Recovered));
        }
        Ok(())
    }

    /// Writes all that is unsaved in one transaction.
    fn save(&mut self, output: &[NewOutput], must_sync: bool) -> Result<(), StoreError> {
        self.connect()?;
        let Self { db: Some((db, _)), file, unsaved, pruner, .. } = self else { return Ok(()) };
        let now = Utc::now();
        db.execute_batch(match must_sync {
            true => "PRAGMA synchronous = FULL",
            false => "PRAGMA synchronous = NORMAL",
        })?;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        save::records(&transaction, unsaved)?;
        if !self.has_saved_jobs {
            let since = unsaved.job_set.as_ref().map_or(now, |(_, since)| *since);
            JobDiff::between(&transaction, file)?.apply(&transaction, since)?;
        }
        let growth = output.iter().map(|output| save::output(&transaction, output));
        let written = Written {
            jobs: unsaved.entries.iter().map(|entry| entry.job.clone()).collect(),
            has_entries: !unsaved.entries.is_empty(),
            output_bytes: growth.sum::<rusqlite::Result<i64>>()?,
        };
        pruner.prune(&mut &*transaction, file.jobs.file().retention, &written, now)?;
        if must_sync {
            // Earlier batches may hold the claim, and a commit that wrote nothing syncs nothing.
            transaction.execute_batch("UPDATE syncs SET count = count + 1")?;
        }
        transaction.commit()?;
        self.has_saved_jobs = true;
        self.unsaved = PendingWrites { dropped: self.unsaved.dropped, ..PendingWrites::default() };
        Ok(())
    }

    fn connect(&mut self) -> Result<&mut Connection, StoreError> {
        let (db, _) = match &mut self.db {
            Some(open) => open,
            closed => closed
                .insert((database::open_for_writing(&self.folder)?, database::files(&self.folder))),
        };
        Ok(db)
    }

    /// Does `step`; if the database proves damaged, sets it aside and does it again on a new one.
    fn replacing_if_damaged<T>(
        &mut self,
        step: impl Fn(&mut Self) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let damage = match step(self) {
            Err(error) if error.is_damage() => error,
            result => return result,
        };
        (self.db, self.has_saved_jobs, self.pruner) = (None, false, Pruner::default());
        let aside = database::set_aside(&self.folder).map_err(|e| self.folder.io_error(e))?;
        self.events.push(StoreEvent::Degraded(format!(
            "{damage}; it is now {}, and a new one takes its place",
            aside.display()
        )));
        if let Ok(damaged) = database::connect(&aside, OpenFlags::SQLITE_OPEN_READ_ONLY) {
            let transaction = self.connect()?.transaction()?;
            // It is expected to fail part of the way; what came before is still worth having.
            let _ = jobs::copy_states(&damaged, &transaction);
            let _ = database::copy_table(&damaged, &transaction, "alerts");
            transaction.commit()?;
        }
        let result = step(self)?;
        if self.failure.is_none() {
            self.events.push(StoreEvent::Recovered);
        }
        Ok(result)
    }

    fn succeed(&mut self) {
        if self.failure.take().is_some() {
            self.events.push(StoreEvent::Recovered);
        }
    }

    fn fail(&mut self, error: &StoreError, took: Duration) {
        self.pruner = Pruner::default();
        if let Some((db, _)) = &self.db {
            // Once the log is in the database it is written from its start, and needs no new space.
            let _ = db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        let retry = Instant::now() + (took * 4).clamp(RETRY_DELAY, 10 * RETRY_DELAY);
        if self.failure.replace((error.to_string(), retry)).is_none() {
            self.events.push(StoreEvent::Degraded(error.to_string()));
        }
    }

    fn count_losses(&mut self) {
        let losses = [
            ("history entries", mem::take(&mut self.unsaved.dropped)),
            ("bytes of stored output", mem::take(&mut self.dropped_output)),
        ];
        let losses = losses.into_iter().filter(|(_, count)| *count > 0);
        self.events.extend(losses.map(|(what, count)| StoreEvent::Dropped { what, count }));
    }

    fn release_memory(&mut self) {
        if let Some((db, _)) = &self.db {
            // The system caches the same pages, and can take that memory back.
            let _ = db.release_memory();
        }
        if mem::take(&mut self.has_memory_to_return) {
            crate::sys::memory::release_unused();
        }
    }
}
