//! What ran and what it printed, whichever database holds it.
//!
//! The logic is here. A database supplies only queries: [`History`] for reading, and [`Prunable`]
//! for retention. Output reaches either database through an [`OutputQueue`].

mod entry;
mod excerpt;
mod logs;
mod reading;
mod recorder;
mod retention;

pub use entry::{
    EntryFilter, EntryKind, HistoryEntry, HistoryQuery, LogChunk, LogItem, LogQuery, PastAttempt,
    PastEnding,
};
pub use excerpt::{Chunk, Excerpt, Piece};
pub use logs::{LogReader, read_logs};
pub use reading::{
    History, HistoryError, HistoryResult, LogPosition, LogRange, StoredEntry, StoredPiece,
};
pub use recorder::{NewOutput, OnSaved, OutputQueue, Recorder};
pub use retention::{
    AttemptId, COUNT_STEP, EntryClass, EntryKey, OldEntry, Protected, Prunable, Pruner, Written,
};
