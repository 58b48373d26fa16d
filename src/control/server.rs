//! The daemon's side of the socket.
//!
//! One thread reads all requests without ever blocking, so a client that says nothing costs only a
//! descriptor. A complete request gets a thread of its own.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::handler::{handle, refuse};
use super::protocol::Request;
use super::service::Service;
use super::socket;
use crate::sys::descriptors::poll;
use crate::sys::unix_socket::is_trusted;

/// Connections whose request is still incomplete. One more closes the oldest.
const MAX_INCOMPLETE: usize = 64;
const MAX_REQUEST: usize = 64 << 10;
/// Requests being handled at once, for each [`RequestClass`].
const MAX_IN_FLIGHT: usize = 64;
/// How long an answer may wait for a client that does not read it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long answers that are under way may hold up the daemon's exit.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the socket until it is dropped.
pub struct Server {
    folder: PathBuf,
    listener: Arc<UnixListener>,
    /// Set while clients are served.
    service: Option<Arc<dyn Service>>,
    in_flight: Arc<InFlight>,
}

impl Server {
    /// Makes the socket. Clients that connect wait until [`Server::serve`].
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let listener = Arc::new(socket::listen(folder)?);
        Ok(Self { folder: folder.to_owned(), listener, service: None, in_flight: Arc::default() })
    }

    pub fn serve(&mut self, service: Arc<dyn Service>) -> io::Result<()> {
        self.service = Some(Arc::clone(&service));
        self.listener.set_nonblocking(true)?;
        let (listener, in_flight) = (Arc::clone(&self.listener), Arc::clone(&self.in_flight));
        let acceptor = Acceptor { listener, service, in_flight, incomplete: VecDeque::new() };
        thread::Builder::new().name("control".into()).spawn(move || acceptor.run()).map(drop)
    }

    /// Makes the socket anew, after its folder was deleted.
    pub fn rebind(&mut self) -> io::Result<()> {
        let old = std::mem::replace(&mut self.listener, Arc::new(socket::listen(&self.folder)?));
        // This ends the thread that listened on it.
        rustix::net::shutdown(&*old, rustix::net::Shutdown::Both)?;
        self.service.clone().map_or(Ok(()), |service| self.serve(service))
    }

    /// Turns new clients away. It must come before the folder's lock is given up, or it could take
    /// the next daemon's socket.
    pub fn unlink(&self) {
        // A socket that stays behind refuses connections, and the next daemon replaces it.
        let _ = std::fs::remove_file(socket::path_in(&self.folder));
    }

    /// Waits for the answers that take no time, such as that to `restart`.
    pub fn await_small_answers(&self) {
        let is_busy = |counts: &mut [usize; 3]| counts[RequestClass::Small as usize] > 0;
        drop(self.in_flight.freed.wait_timeout_while(
            self.in_flight.lock(),
            DRAIN_TIMEOUT,
            is_busy,
        ));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let is_busy = |counts: &mut [usize; 3]| counts.iter().any(|&count| count > 0);
        drop(self.in_flight.freed.wait_timeout_while(
            self.in_flight.lock(),
            DRAIN_TIMEOUT,
            is_busy,
        ));
    }
}

/// Each class has its own limit, so that many `logs` clients cannot lock out `stop`.
#[derive(Clone, Copy, PartialEq)]
enum RequestClass {
    /// The answer fits the socket's buffer.
    Small,
    /// The answer is ready at once, but may be large.
    Large,
    /// The answer lasts for as long as the client stays connected.
    Streaming,
}

impl RequestClass {
    fn of(request: &Request) -> Self {
        match request {
            Request::Logs(_) | Request::Trigger { wait: true, .. } => Self::Streaming,
            Request::Status | Request::History(_) => Self::Large,
            _ => Self::Small,
        }
    }
}

#[derive(Default)]
struct InFlight {
    /// By [`RequestClass`].
    counts: Mutex<[usize; 3]>,
    freed: Condvar,
}

impl InFlight {
    fn lock(&self) -> MutexGuard<'_, [usize; 3]> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit(self: &Arc<Self>, class: RequestClass) -> Option<Permit> {
        let count = &mut self.lock()[class as usize];
        (*count < MAX_IN_FLIGHT).then(|| {
            *count += 1;
            Permit { in_flight: Arc::clone(self), class }
        })
    }
}

struct Permit {
    in_flight: Arc<InFlight>,
    class: RequestClass,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.in_flight.lock()[self.class as usize] -= 1;
        self.in_flight.freed.notify_all();
    }
}

struct Acceptor {
    listener: Arc<UnixListener>,
    service: Arc<dyn Service>,
    in_flight: Arc<InFlight>,
    /// Oldest first, with what they have sent so far.
    incomplete: VecDeque<(UnixStream, Vec<u8>)>,
}

impl Acceptor {
    fn run(mut self) {
        loop {
            let mut waited = vec![PollFd::new(&self.listener, PollFlags::IN)];
            waited.extend(
                self.incomplete.iter().map(|(client, _)| PollFd::new(client, PollFlags::IN)),
            );
            poll(&mut waited, None);
            if waited[0].revents().contains(PollFlags::HUP) {
                return;
            }
            for (client, text) in std::mem::take(&mut self.incomplete) {
                self.read_request(client, text);
            }
            self.accept();
        }
    }

    fn accept(&mut self) {
        match self.listener.accept() {
            Ok((client, _)) if is_trusted(&client) && client.set_nonblocking(true).is_ok() => {
                if self.incomplete.len() == MAX_INCOMPLETE {
                    self.incomplete.pop_front();
                }
                self.read_request(client, Vec::new());
            }
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Out of descriptors, most likely. The client stays in the queue, so do not spin on it.
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }

    fn read_request(&mut self, client: UnixStream, mut text: Vec<u8>) {
        let room = (MAX_REQUEST - text.len()) as u64;
        let read = (&client).take(room).read_to_end(&mut text);
        match memchr::memchr(b'\n', &text) {
            Some(end) => match serde_json::from_slice(&text[..end]) {
                Ok(request) => self.dispatch(client, request),
                Err(_) => refuse(&client, "the daemon does not know this request; is it older?"),
            },
            None if text.len() == MAX_REQUEST => refuse(&client, "the request is over 64 KiB"),
            None if read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) => {
                self.incomplete.push_back((client, text));
            }
            None => {}
        }
    }

    fn dispatch(&self, client: UnixStream, request: Request) {
        let class = RequestClass::of(&request);
        let Some(permit) = self.in_flight.admit(class) else {
            return refuse(&client, "the daemon has too many clients; try again later");
        };
        let service = Arc::clone(&self.service);
        // If no thread can be started, the client finds its connection closed and says so.
        let _ = thread::Builder::new().name("client".into()).spawn(move || {
            // Output may be read through a pager, however slowly.
            let timeout = (class != RequestClass::Streaming).then_some(WRITE_TIMEOUT);
            if client.set_nonblocking(false).and(client.set_write_timeout(timeout)).is_ok() {
                handle(&*service, request, &client);
            }
            drop((client, permit));
            crate::sys::memory::release_unused();
        });
    }
}
