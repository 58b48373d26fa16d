//! What ran and what it printed, whichever database holds it.

mod entry;
mod excerpt;

pub use entry::{
    EntryFilter, EntryKind, HistoryEntry, HistoryQuery, LogChunk, LogItem, LogQuery, PastAttempt,
    PastEnding,
};
pub use excerpt::{Excerpt, Piece};
