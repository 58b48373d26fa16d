//! The kinds of value that keys take: how each is read, and its JSON Schema.

mod choices;
mod lists;
mod quantities;
mod texts;

pub use choices::{CatchUpMode, OverlapMode};
pub use lists::{Addresses, CommandLine, EnvTable, ExitCodes, JobNames, NodeNames, Params, Shell};
pub use quantities::{ByteSize, Count, DateTimeText, Nice, NonZeroDuration, OptionalPeriod};
pub use texts::{FilePath, Url, UserName};
