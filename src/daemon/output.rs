//! Where an attempt's output goes: to the console, and to each database.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::event::EventKind;
use crate::history::{Chunk, Piece, Recorder};
use crate::job::{Attempt, Log, RunId, Stream};
use crate::keeper::{ChunkSink, Ended, Followed, KeptAttempt, Receipt};
use crate::process::{ProcessControl, Tail};
use crate::scheduler::Inbox;
use crate::sinks::console::{Console, Printer};
use crate::store::Store;

/// How long a worker waits for a slow reader before it looks for signal requests again.
pub const READER_TIMEOUT: Duration = Duration::from_millis(20);

/// How much of the end of the output `log = "failures"` holds back.
const WITHHELD_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub struct Destinations {
    pub console: Arc<Console>,
    pub store: Option<Store>,
    pub cluster: Option<Cluster>,
    pub inbox: Inbox,
}

impl Destinations {
    pub fn open(&self, attempt: &Attempt) -> AttemptOutput {
        let is_withheld = attempt.job.settings().log == Log::Failures;
        AttemptOutput {
            attempt: attempt.clone(),
            printer: Printer::new(Arc::clone(&self.console)),
            stored: self.store.as_ref().and_then(|store| store.recorder(attempt)),
            uploaded: self.cluster.as_ref().and_then(|cluster| cluster.recorder(attempt)),
            withheld: is_withheld.then(|| Tail::new(WITHHELD_BYTES)),
            printed: 0,
        }
    }

    /// Whether a cluster has the attempt's run.
    pub fn is_granted(&self, attempt: &Attempt) -> bool {
        self.cluster.is_some() && attempt.is_from_the_cluster()
    }

    /// Confirms `receipt` once all that has been handed over about the run is saved.
    pub fn confirm_when_saved(&self, run: RunId, receipt: Receipt) {
        if let Some(cluster) = self.cluster.as_ref().filter(|_| run.is_from_the_cluster()) {
            let receipt = receipt.clone();
            cluster.after_commit(run, Box::new(|| receipt.confirm()));
        }
        if let Some(store) = &self.store {
            store.after_save(Box::new(|| receipt.confirm()));
        }
    }

    /// Passes on what an attempt left in the background prints, for as long as that goes on.
    pub fn follow_background(
        &self,
        mut kept: KeptAttempt,
        mut output: AttemptOutput,
        receipt: Option<Receipt>,
    ) {
        let (destinations, run, hang_up) = (self.clone(), output.attempt.run, kept.hang_up());
        let follow = move || {
            let followed = kept.follow(&ProcessControl::default(), &mut output);
            drop(output);
            if let (Followed::OutputClosed, Some(receipt)) = (followed, receipt) {
                destinations.confirm_when_saved(run, receipt);
            }
        };
        if std::thread::Builder::new().name("background".into()).spawn(follow).is_err() {
            // With no daemon to wait for, the keeper goes on reading by itself.
            hang_up();
            self.inbox.report(EventKind::Dropped { what: "background output pipes", count: 1 });
        }
    }
}

/// It lasts as long as any output comes, also from the background after the attempt is over.
pub struct AttemptOutput {
    pub attempt: Attempt,
    printer: Printer,
    stored: Option<Recorder>,
    uploaded: Option<Recorder>,
    withheld: Option<Tail>,
    /// An earlier daemon printed the output before this position.
    printed: u64,
}

impl AttemptOutput {
    /// For output that comes again from its start, of which an earlier daemon has had a part.
    pub fn resume(&mut self, stored: u64, printed: u64) {
        self.printed = printed.max(stored);
        self.stored.iter_mut().for_each(|recorder| recorder.resume_at(stored));
        self.uploaded.iter_mut().for_each(Recorder::mark_as_repeated);
    }

    /// How many bytes are in none of the pieces that a keeper has kept, and were never printed.
    pub fn unprinted_gap(&self, pieces: &[Piece]) -> u64 {
        let start = |piece: &Piece| piece.end() - Chunk::from(piece).text.len() as u64;
        let gaps =
            pieces.windows(2).map(|it| start(&it[1]).saturating_sub(it[0].end().max(self.printed)));
        gaps.filter(|_| self.is_printed_live()).sum()
    }

    /// Prints what was withheld, unless the attempt succeeded.
    pub fn end(&mut self, ended: &Ended, is_urgent: impl Fn() -> bool) {
        let (settings, was_stopped) = (self.attempt.job.settings(), ended.stopped_as.is_some());
        if was_stopped || !ended.ending.exit_code.is_some_and(|code| settings.is_success(code)) {
            self.print_withheld(|| was_stopped || is_urgent());
        }
        self.discard_withheld();
        self.printer.finish_lines();
    }

    pub fn discard_withheld(&mut self) {
        self.withheld = None;
    }

    pub fn print_withheld(&mut self, is_urgent: impl Fn() -> bool) {
        for (time, stream, lines) in self.withheld.take().into_iter().flat_map(Tail::into_chunks) {
            while !self.printer.wait_for_room(stream, Duration::ZERO) && !is_urgent() {
                self.printer.wait_for_room(stream, READER_TIMEOUT);
            }
            self.printer.print(&self.attempt, time, stream, &lines);
        }
    }

    /// Writes without waiting for a slow reader.
    pub fn write_at_once(&mut self, chunk: Chunk) {
        self.printer.wait_for_room(chunk.stream, Duration::ZERO);
        self.write(chunk);
    }

    fn is_printed_live(&self) -> bool {
        matches!(self.attempt.job.settings().log, Log::All | Log::Raw)
    }
}

impl ChunkSink for AttemptOutput {
    fn write(&mut self, chunk: Chunk) {
        self.stored.iter_mut().chain(&mut self.uploaded).for_each(|it| it.write(chunk));
        self.withheld.iter_mut().for_each(|it| it.push(chunk.time, chunk.stream, chunk.text));
        if let Some(new) = chunk.starting_at(self.printed).filter(|_| self.is_printed_live()) {
            self.printer.print(&self.attempt, new.time, new.stream, new.text);
        }
    }

    fn has_room(&mut self, stream: Stream) -> bool {
        !self.is_printed_live() || self.printer.wait_for_room(stream, READER_TIMEOUT)
    }
}
