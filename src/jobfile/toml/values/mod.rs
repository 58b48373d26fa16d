//! The kinds of value that keys take: how each is read, and its JSON Schema.

mod choices;
mod include;
mod lists;
mod quantities;
mod texts;
mod url;

pub use choices::{CatchUpMode, OverlapMode};
pub use include::Include;
pub use lists::{Addresses, CommandLine, EnvTable, ExitCodes, JobNames, NodeNames, Params, Shell};
pub use quantities::{
    ByteSize, Count, CpuLimit, DateTimeText, Nice, NonZeroDuration, OptionalPeriod,
};
pub use texts::{Address, FilePath, UserName, VariableName};
pub use url::Url;
