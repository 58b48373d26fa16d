//! An attempt's output, held until the cluster's thread takes it to the database.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use super::mail::Mail;
use crate::cluster::Output;
use crate::history::Excerpt;
use crate::job::{Attempt, Job, RunId, Stream};

/// Takes one attempt's output, and never waits for the database.
pub struct Uploader {
    mail: mpsc::Sender<Mail>,
    log: Arc<Log>,
}

/// What an uploader and the cluster's thread share.
pub(super) struct Log {
    job: Job,
    pub run: RunId,
    attempt: u32,
    excerpt: Mutex<Excerpt>,
}

impl Uploader {
    pub(super) fn new(mail: mpsc::Sender<Mail>, attempt: &Attempt) -> Self {
        let (job, run, attempt) = (attempt.job.clone(), attempt.run, attempt.number);
        Self { mail, log: Arc::new(Log { job, run, attempt, excerpt: Mutex::default() }) }
    }

    pub fn write(&mut self, stream: Stream, lines: &[u8]) {
        let mut excerpt = self.log.lock();
        let was_empty = excerpt.held() == 0;
        excerpt.append(stream, lines, chrono::Utc::now());
        if was_empty && excerpt.held() > 0 {
            // This fails only once the node has left.
            let _ = self.mail.send(Mail::Output(Arc::clone(&self.log)));
        }
    }
}

impl Log {
    pub fn is_flooding(&self) -> bool {
        self.lock().is_flooding()
    }

    /// All that is new, and how much memory that is.
    pub fn take(&self) -> (Output, usize) {
        let mut excerpt = self.lock();
        let (size, (pieces, middle)) = (excerpt.held(), excerpt.take());
        let job = self.job.name().to_owned();
        (Output { job, run: self.run, attempt: self.attempt, pieces, middle }, size)
    }

    fn lock(&self) -> MutexGuard<'_, Excerpt> {
        self.excerpt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
