//! Finding what the keepers of earlier daemons have: running attempts, and those that ended.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::connection::{Connection, KeptAttempt, Receipt, RecordLocation};
use super::frame::{Frame, FrameBuffer};
use super::label::AttemptLabel;
use super::listener::{ENTRY, LEADER, PARTIAL};
use super::protocol::{Ended, FromKeeper, Started, VERSION};
use crate::history::Piece;
use crate::process::LeaderId;
use crate::sys::{
    procfs,
    unix_socket::{peer, with_address},
};

/// Holds the boot id for as long as every attempt that is not yet saved has a record here.
const COMPLETE: &str = "complete";

/// How long all keepers together may stay silent. One that is frozen must not hold up the start.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The folder of the keepers' sockets and spool files.
pub struct KeeperFolder {
    path: PathBuf,
    /// Some attempt's record is not to be had from here.
    is_incomplete: Mutex<bool>,
}

/// What earlier daemons left.
#[derive(Default)]
pub struct Inventory {
    pub attempts: Vec<FoundAttempt>,
    /// An attempt that is neither here nor saved as ended has never started.
    pub is_complete: bool,
    /// The entries of keepers that died, or went down with the host.
    pub dead: Vec<PathBuf>,
    /// Why other entries could not be read. They stay for a later daemon.
    pub problems: Vec<String>,
}

pub struct FoundAttempt {
    pub label: AttemptLabel,
    pub started: Started,
    /// The first and the last part.
    pub output: Vec<Piece>,
    /// An earlier daemon printed the output before this position.
    pub printed: u64,
    pub ended: Option<Ended>,
    /// An earlier daemon told the keeper that every database has the outcome.
    pub is_outcome_saved: bool,
    /// There if it is running, or if what it left in the background can still print.
    pub live: Option<KeptAttempt>,
    pub receipt: Receipt,
}

impl KeeperFolder {
    pub(super) fn new(state_folder: &Path) -> Self {
        Self { path: state_folder.join("keepers"), is_incomplete: Mutex::new(false) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Call it with the state folder locked, and before this daemon makes a keeper.
    pub fn take_inventory(&self) -> Inventory {
        let mut inventory = Inventory::default();
        let Ok(entries) =
            fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>)
        else {
            return inventory;
        };
        let marked_boot = fs::read_to_string(self.path.join(COMPLETE)).ok();
        let is_same_boot = marked_boot.is_some() && marked_boot == procfs::boot_id();
        let paths = entries.iter().map(fs::DirEntry::path);
        // All are connected first, so that they answer at the same time.
        let connected: Vec<_> = (paths.filter(|path| path.extension() == Some(ENTRY.as_ref())))
            .map(|path| (with_address(&path, UnixStream::connect_addr), path))
            .collect();
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        for (socket, path) in connected {
            let attempts = match socket.and_then(|socket| read_keeper(socket, deadline)) {
                Err(error) if has_left(&error) => read_spool(&path),
                read => read.map(Some),
            };
            match attempts {
                Ok(Some(attempts)) => inventory.attempts.extend(attempts),
                Ok(None) => {
                    if is_same_boot {
                        kill_what_is_left(&path);
                    }
                    inventory
                        .dead
                        .extend([PARTIAL, LEADER, ENTRY].map(|it| path.with_extension(it)));
                }
                Err(error) => inventory.problems.push(format!("{}: {error}", path.display())),
            }
        }
        inventory.is_complete =
            is_same_boot && inventory.dead.is_empty() && inventory.problems.is_empty();
        inventory
    }

    /// Call it once the attempts of `dead` keepers are saved as lost. Until then, a crash must
    /// leave the next daemon in the same doubt.
    pub fn mark_complete(&self, dead: &[PathBuf]) {
        // Whatever fails here only makes the next daemon more careful.
        dead.iter().for_each(|path| drop(fs::remove_file(path)));
        let is_incomplete = self.is_incomplete.lock().unwrap_or_else(PoisonError::into_inner);
        let marker = self.path.join(COMPLETE);
        if let Some(boot) = procfs::boot_id().filter(|_| !*is_incomplete)
            && fs::read_to_string(&marker).ok().as_ref() != Some(&boot)
        {
            let _ = DirBuilder::new().mode(0o700).create(&self.path);
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(marker);
            let _ = file.and_then(|mut file| io::Write::write_all(&mut file, boot.as_bytes()));
        }
    }

    /// For a keeper that has no socket.
    pub(super) fn mark_incomplete(&self) {
        *self.is_incomplete.lock().unwrap_or_else(PoisonError::into_inner) = true;
        // This needs no space, and where nothing can be deleted the state is not in use either.
        let _ = fs::remove_file(self.path.join(COMPLETE));
    }
}

fn kill_what_is_left(dead_keeper: &Path) {
    let file = File::open(dead_keeper.with_extension(LEADER));
    if let Ok(leader) = file.and_then(|file| FrameBuffer::default().read_message::<LeaderId>(file))
    {
        leader.kill_tree();
    }
}

/// Whether the error says that no keeper is there, or is there any longer.
fn has_left(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound | UnexpectedEof)
}

fn read_keeper(socket: UnixStream, deadline: Instant) -> io::Result<Vec<FoundAttempt>> {
    // One that has been suspended would not answer, and its run would count as lost.
    peer(&socket).and_then(|it| Pid::from_raw(it.pid)).map(|it| kill_process(it, Signal::CONT));
    let time_left = deadline.saturating_duration_since(Instant::now());
    socket.set_read_timeout(Some(time_left.max(Duration::from_millis(100))))?;
    let mut connection = Connection::new(socket)?;
    let channel = Arc::clone(&connection.channel);
    let holder = |id| RecordLocation::Keeper(Arc::clone(&channel), id);
    let mut attempts = read_records(&mut connection.frames, &channel.socket, holder)?;
    let is_live = |it: &&mut FoundAttempt| it.ended.as_ref().is_none_or(|it| it.is_output_open);
    if let Some(last) = attempts.last_mut().filter(is_live) {
        let position = last.output.last().map_or(0, Piece::end);
        connection.frames.shrink();
        last.live = Some(KeptAttempt {
            connection,
            started: last.started.clone(),
            position,
            is_reusable: false,
        });
    }
    Ok(attempts)
}

/// `None` if the keeper died, and so left its socket.
fn read_spool(path: &Path) -> io::Result<Option<Vec<FoundAttempt>>> {
    match fs::symlink_metadata(path) {
        // It had nothing to leave.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(Vec::new())),
        Ok(entry) if !entry.is_file() => return Ok(None),
        other => _ = other?,
    }
    let file = Receipt::new(RecordLocation::SpoolFile(path.to_owned()));
    let holder = |_| RecordLocation::Spool(file.clone());
    let attempts = read_records(&mut FrameBuffer::default(), File::open(path)?, holder)?;
    file.confirm();
    Ok(Some(attempts))
}

fn read_records(
    frames: &mut FrameBuffer,
    source: impl AsFd,
    holder: impl Fn(u64) -> RecordLocation,
) -> io::Result<Vec<FoundAttempt>> {
    match frames.read_message(&source)? {
        FromKeeper::Hello { version: VERSION, .. } => {}
        _ => return Err(io::Error::other("it is from a newer taskpool")),
    }
    let mut attempts: Vec<FoundAttempt> = Vec::new();
    loop {
        match (frames.peek()?, attempts.last_mut()) {
            (None, _) => {
                frames.fill(&source)?;
                continue;
            }
            (Some(Frame::Message(FromKeeper::UpToDate)), _) => {
                frames.advance();
                return Ok(attempts);
            }
            (Some(Frame::Message(FromKeeper::Started(mut started))), _) => {
                let label = started.label.take().ok_or(io::ErrorKind::InvalidData)?;
                let (receipt, output) = (Receipt::new(holder(started.id)), Vec::new());
                let (printed, ended, live) = (0, None, None);
                attempts.push(FoundAttempt {
                    label,
                    started,
                    output,
                    printed,
                    ended,
                    live,
                    receipt,
                    is_outcome_saved: false,
                });
            }
            (Some(Frame::Output(chunk)), Some(last)) => last.output.push(chunk.into()),
            (Some(Frame::Message(FromKeeper::Printed { position })), Some(last)) => {
                last.printed = position;
            }
            (Some(Frame::Message(FromKeeper::Ended(ended))), Some(last)) => {
                last.ended = Some(ended)
            }
            (Some(Frame::Message(FromKeeper::OutcomeSaved)), Some(last)) => {
                last.is_outcome_saved = true
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        frames.advance();
    }
}
