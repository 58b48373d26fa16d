//! The life of a keeper: one thread, and one loop that never blocks on the daemon.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::active::ActiveAttempt;
use super::frame::FrameBuffer;
use super::listener::KeeperListener;
use super::protocol::ToKeeper;
use super::records::Records;
use crate::job::Stream;
use crate::process::Launcher;
use crate::sys::children::{self, Subreaper};
use crate::sys::descriptors;

/// How soon to try again when the disk has no room for the spool file.
const SPOOL_RETRY: Duration = Duration::from_secs(5);

/// Serves until there is neither a daemon nor an attempt.
pub fn run(daemon: UnixStream, launcher: &mut Launcher) -> io::Result<()> {
    let mut requests = FrameBuffer::default();
    let ToKeeper::Configure(config) = requests.read_message(&daemon)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    descriptors::set_limit(config.descriptor_limit);
    launcher.cgroup = config.cgroup;
    let reaper = Subreaper::new()?;
    // A full disk must not keep the job that cleans it from running.
    let listener = config.folder.and_then(|it| KeeperListener::bind(&it.into_path()).ok());
    let records = Records::new(listener.is_some());
    let mut keeper =
        Keeper { launcher, reaper, listener, requests, records, attempt: None, attempts: 0 };
    keeper.connect(daemon);
    loop {
        let timeout = match &keeper.attempt {
            Some(attempt) => attempt.time_left(),
            None if keeper.records.daemon().is_some() => None,
            None if keeper.try_to_leave() => return Ok(()),
            None => Some(SPOOL_RETRY),
        };
        let events = keeper.wait(timeout);
        keeper.handle(events);
    }
}

struct Keeper<'a> {
    launcher: &'a Launcher,
    reaper: Subreaper,
    listener: Option<KeeperListener>,
    requests: FrameBuffer,
    records: Records,
    attempt: Option<ActiveAttempt>,
    /// How many it has started.
    attempts: u64,
}

/// What a wait found.
struct Events {
    child_ended: bool,
    /// On the daemon's socket, or with no daemon on the listening one.
    socket: PollFlags,
    readable: Vec<Stream>,
}

impl Keeper<'_> {
    fn wait(&self, timeout: Option<Duration>) -> Events {
        let is_behind = self.records.has_unsent();
        let socket = match self.records.daemon() {
            Some(daemon) if is_behind => Some((daemon.as_fd(), PollFlags::IN | PollFlags::OUT)),
            Some(daemon) => Some((daemon.as_fd(), PollFlags::IN)),
            // Only now, so that all of one daemon's requests come before the next one's view.
            None => self.listener.as_ref().map(|listener| (listener.as_fd(), PollFlags::IN)),
        };
        // Leaving the pipes unread is what makes a job wait for a slow reader.
        let pipes = || self.attempt.iter().filter(|_| !is_behind).flat_map(ActiveAttempt::pipes);
        let mut watched: Vec<PollFd> = (pipes().map(|(_, pipe)| (pipe, PollFlags::IN)))
            .chain(socket)
            .chain([(self.reaper.as_fd(), PollFlags::IN)])
            .map(|(descriptor, flags)| PollFd::from_borrowed_fd(descriptor, flags))
            .collect();
        descriptors::poll(&mut watched, timeout);

        let child_ended = watched.pop().is_some_and(|it| !it.revents().is_empty());
        let socket =
            socket.and_then(|_| watched.pop()).map_or(PollFlags::empty(), |it| it.revents());
        let ready = pipes().zip(&watched).filter(|(_, it)| !it.revents().is_empty());
        Events { child_ended, socket, readable: ready.map(|((stream, _), _)| stream).collect() }
    }

    fn handle(&mut self, events: Events) {
        if events.child_ended {
            self.reaper.reset();
        }
        if let Some(attempt) = &mut self.attempt {
            events.readable.into_iter().for_each(|stream| attempt.read(stream, &mut self.records));
            attempt.check_deadline();
            if events.child_ended || attempt.is_polled() {
                attempt.reap(&mut self.records);
            }
            self.attempt.take_if(|attempt| attempt.is_over());
        } else if events.child_ended {
            children::reap_ended(drop);
        }

        if events.socket.contains(PollFlags::OUT) {
            self.records.flush();
        }
        if events.socket.difference(PollFlags::OUT).is_empty() {
            return;
        }
        if self.records.daemon().is_none() {
            let daemon = self.listener.as_ref().and_then(KeeperListener::accept);
            daemon.into_iter().for_each(|daemon| self.connect(daemon));
        } else if self.serve_requests().is_err_and(|it| it.kind() != io::ErrorKind::WouldBlock) {
            self.records.disconnect();
            if !self.records.is_empty() {
                self.listener.iter_mut().for_each(KeeperListener::bind_again_if_deleted);
            }
        }
    }

    fn connect(&mut self, daemon: UnixStream) {
        if daemon.set_nonblocking(true).is_ok() {
            self.requests = FrameBuffer::default();
            self.records.connect(daemon);
        }
    }

    fn serve_requests(&mut self) -> io::Result<()> {
        self.requests.fill(self.records.daemon().ok_or(io::ErrorKind::NotConnected)?)?;
        while let Some(request) = self.requests.take_message()? {
            match (request, &mut self.attempt) {
                (ToKeeper::Start(request), None) => {
                    self.attempts += 1;
                    self.attempt = ActiveAttempt::start(
                        self.attempts,
                        *request,
                        self.launcher,
                        &mut self.records,
                    );
                    let leader = self.attempt.as_ref().and_then(|it| it.leader.as_ref());
                    if let Some((listener, leader)) = self.listener.as_ref().zip(leader) {
                        listener.note_leader(leader);
                    }
                }
                (ToKeeper::Stop { outcome }, Some(attempt)) => attempt.stop(outcome),
                (ToKeeper::Kill, Some(attempt)) => attempt.kill(),
                (ToKeeper::Extend(by), Some(attempt)) => attempt.extend(by),
                (ToKeeper::Printed { position }, _) => self.records.note_printed(position),
                (ToKeeper::OutcomeSaved { id }, _) => self.records.note_outcome_saved(id),
                (ToKeeper::Release { id }, _) => self.records.release(id),
                // The attempt ended while the request was on its way.
                (ToKeeper::Stop { .. } | ToKeeper::Kill | ToKeeper::Extend(_), None) => {}
                (ToKeeper::Start(_) | ToKeeper::Configure(_), _) => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
        }
        Ok(())
    }

    /// Leaves the records for the next daemon. If the disk refuses them, the keeper has to stay.
    fn try_to_leave(&self) -> bool {
        let Some(listener) = &self.listener else { return true };
        if self.records.is_empty() {
            listener.remove();
            return true;
        }
        !listener.exists() || listener.replace_with_spool(&self.records.replay()).is_ok()
    }
}
