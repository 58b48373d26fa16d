//! Output on its way from the workers, which never wait for a database, to the thread that saves it.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::excerpt::{Chunk, Excerpt, Piece};
use crate::job::{Attempt, Job, RunId};

/// How often the tail of a flood is saved when nobody waits for it. Each save replaces the last.
const FLOOD_INTERVAL: Duration = Duration::from_secs(1);

/// Called, by the thread that saves, once something is in its database.
pub type OnSaved = Box<dyn FnOnce() + Send>;

/// The attempts that have unsaved output, in the order that they printed.
pub struct OutputQueue {
    /// Each with the time at which it joined.
    buffers: Mutex<Vec<(Arc<Buffer>, Instant)>>,
    held_bytes: AtomicUsize,
    /// Output beyond this many held bytes is dropped and counted.
    limit: usize,
    on_news: Box<dyn Fn() + Send + Sync>,
}

/// What an attempt has printed since its output was last taken.
pub struct NewOutput {
    pub job: Job,
    pub run: RunId,
    pub attempt: u32,
    pub pieces: Vec<Piece>,
    /// Lines that begin at these positions are no longer wanted, whenever they were saved.
    pub middle: Range<u64>,
    /// Bytes that the queue had no room for.
    pub dropped: u64,
    /// An earlier daemon may have saved some of the pieces, or the start of one.
    pub is_repeated: bool,
}

impl NewOutput {
    /// What the pieces count for against `max_output`.
    pub fn size(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bytes.len() + Piece::OVERHEAD).sum()
    }
}

impl OutputQueue {
    /// `on_news` is called, on a worker's thread, when there is more to take.
    pub fn new(limit: usize, on_news: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (buffers, held_bytes) = Default::default();
        Arc::new(Self { buffers, held_bytes, limit, on_news: Box::new(on_news) })
    }

    /// A place for an attempt's output, unless `max_output` is 0.
    pub fn recorder(self: &Arc<Self>, attempt: &Attempt) -> Option<Recorder> {
        (attempt.job.set().file().retention.output_bytes > 0).then(|| {
            let (job, run, attempt) = (attempt.job.clone(), attempt.run, attempt.number);
            let buffer = Arc::new(Buffer { job, run, attempt, state: Mutex::default() });
            Recorder { queue: Arc::clone(self), buffer }
        })
    }

    /// Takes attempts' output until it has `budget` bytes. A flood stays behind until it is over,
    /// it has waited for its interval, or its run `is_awaited`.
    pub fn take(&self, budget: usize, is_awaited: impl Fn(RunId) -> bool) -> Vec<NewOutput> {
        let (mut taken, mut size) = (Vec::new(), 0);
        lock(&self.buffers).retain(|(buffer, since)| {
            let mut state = lock(&buffer.state);
            let can_wait = state.is_flooding() && since.elapsed() < FLOOD_INTERVAL;
            if size >= budget || (can_wait && !is_awaited(buffer.run)) {
                return true;
            }
            size += state.excerpt.held();
            state.is_queued = false;
            let ((pieces, middle), dropped) = (state.excerpt.take(), mem::take(&mut state.dropped));
            let (job, run, attempt) = (buffer.job.clone(), buffer.run, buffer.attempt);
            taken.push(NewOutput {
                job,
                run,
                attempt,
                pieces,
                middle,
                dropped,
                is_repeated: state.is_repeated,
            });
            false
        });
        self.held_bytes.fetch_sub(size, Ordering::Relaxed);
        taken
    }

    /// By when the output that stayed behind is to be taken; `None` if there is none.
    pub fn deadline(&self) -> Option<Instant> {
        lock(&self.buffers).first().map(|(_, since)| *since + FLOOD_INTERVAL)
    }

    pub fn has_output_of(&self, run: RunId) -> bool {
        lock(&self.buffers).iter().any(|(buffer, _)| buffer.run == run)
    }
}

/// Takes one attempt's output. Drop it when there is no more.
pub struct Recorder {
    queue: Arc<OutputQueue>,
    buffer: Arc<Buffer>,
}

impl Recorder {
    /// Passes over the output before `position`, which an earlier daemon has saved.
    pub fn resume_at(&mut self, position: u64) {
        lock(&self.buffer.state).excerpt.skip_to(position);
    }

    /// For a database that cannot be asked at once how much it has.
    pub fn mark_as_repeated(&mut self) {
        lock(&self.buffer.state).is_repeated = true;
    }

    pub fn write(&mut self, chunk: Chunk) {
        let OutputQueue { buffers, held_bytes, limit, on_news } = &*self.queue;
        let mut state = lock(&self.buffer.state);
        let before = state.excerpt.held();
        if held_bytes.load(Ordering::Relaxed) < *limit {
            state.excerpt.append(chunk);
        } else {
            state.dropped += state.excerpt.skip_to(chunk.end());
        }
        // It can also shrink, as old lines leave the tail.
        held_bytes.fetch_add(state.excerpt.held().wrapping_sub(before), Ordering::Relaxed);
        if !chunk.text.is_empty() && !mem::replace(&mut state.is_queued, true) {
            // `take` locks the queue first and the buffer second.
            drop(state);
            lock(buffers).push((Arc::clone(&self.buffer), Instant::now()));
            on_news();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let mut state = lock(&self.buffer.state);
        let was_flooding = state.is_flooding();
        state.is_complete = true;
        drop(state);
        if was_flooding {
            (self.queue.on_news)();
        }
    }
}

struct Buffer {
    job: Job,
    run: RunId,
    attempt: u32,
    state: Mutex<BufferState>,
}

#[derive(Default)]
struct BufferState {
    excerpt: Excerpt,
    dropped: u64,
    is_repeated: bool,
    is_queued: bool,
    is_complete: bool,
}

impl BufferState {
    fn is_flooding(&self) -> bool {
        !self.is_complete && self.excerpt.is_flooding()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
