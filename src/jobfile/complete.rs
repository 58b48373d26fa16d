//! Reading a file only once it is complete. A line that is cut short can be another, valid command.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::{Duration, Instant};

use crate::sys::writers::has_writer;

const WRITER_TIMEOUT: Duration = Duration::from_secs(5);
const WRITER_POLL: Duration = Duration::from_millis(20);

/// Reads up to `limit` bytes of a regular file, again and again while it is being written.
pub(super) fn read(mut file: &File, limit: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    let version = |file: &File| file.metadata().map(|it| (it.len(), it.modified().ok()));
    let (start, deadline) = (file.stream_position()?, Instant::now() + WRITER_TIMEOUT);
    loop {
        let before = version(file)?;
        file.take(limit).read_to_end(bytes)?;
        // In this order, a writer is either still there or has left its mark.
        if has_writer(file) != Some(true) && version(file)? == before {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(io::Error::other("another program is still writing it"));
        }
        std::thread::sleep(WRITER_POLL);
        bytes.clear();
        file.seek(io::SeekFrom::Start(start))?;
    }
}
