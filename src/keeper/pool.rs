//! The daemon's keepers: making them, and handing out those that are idle.

use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::connection::{Connection, KeptAttempt};
use super::fork_server::ForkServer;
use super::protocol::{Ended, FromKeeper, ToKeeper};
use super::recovery::KeeperFolder;
use super::request::{Bytes, KeeperConfig, StartRequest};
use crate::process::{DelegatedCgroup, LaunchError};
use crate::sys::descriptors;

pub struct Keepers {
    pub folder: Option<KeeperFolder>,
    cgroup: Option<DelegatedCgroup>,
    /// `None` if it could not be started; the next keeper tries again.
    server: Mutex<Option<ForkServer>>,
    /// The one used last is on top, since it is likeliest to be in the CPU's caches.
    idle: Mutex<Vec<IdleKeeper>>,
}

struct IdleKeeper {
    connection: Connection,
    /// Its greeting has been read.
    is_ready: bool,
}

pub enum NotStarted {
    Failed(LaunchError),
    /// The keeper died after it was asked, so the command may have started.
    KeeperDied,
}

thread_local! {
    static USER: RefCell<Option<KeeperUser>> = const { RefCell::new(None) };
}

/// Retires a keeper when a thread that used one ends, so that keepers shrink with the workers and
/// need no timer of their own.
struct KeeperUser(Arc<Keepers>);

impl Drop for KeeperUser {
    fn drop(&mut self) {
        let mut idle = self.0.idle();
        if idle.len() > 1 {
            idle.remove(0);
        }
    }
}

impl Keepers {
    /// With no state folder, attempts outlive the daemon but leave no record.
    pub fn new(state_folder: Option<&Path>, cgroup: Option<DelegatedCgroup>) -> Arc<Self> {
        let folder = state_folder.map(KeeperFolder::new);
        Arc::new(Self { folder, cgroup, server: Mutex::default(), idle: Mutex::default() })
    }

    /// Has a keeper made, so that the first job does not wait for one. If that fails, the job
    /// tries again and reports why.
    pub fn prestart(&self) {
        let keeper = self.fork();
        self.idle().extend(keeper);
    }

    pub fn start(self: &Arc<Self>, request: StartRequest) -> Result<KeptAttempt, NotStarted> {
        let failed = |error| NotStarted::Failed(LaunchError::System(error));
        let request = ToKeeper::Start(Box::new(request));
        let mut connection = loop {
            let idle = self.idle().pop();
            match idle.map(|keeper| self.send(keeper, &request)) {
                Some(Ok(connection)) => break connection,
                // It was killed while it was idle.
                Some(Err(_)) => {}
                None => {
                    break self.fork().and_then(|it| self.send(it, &request)).map_err(failed)?;
                }
            }
        };
        USER.with_borrow_mut(|user| _ = user.get_or_insert_with(|| KeeperUser(Arc::clone(self))));
        match connection.read_message() {
            Ok(FromKeeper::Started(started)) => {
                Ok(KeptAttempt { connection, started, position: 0, is_reusable: true })
            }
            _ => Err(NotStarted::KeeperDied),
        }
    }

    /// Takes back the keeper, if it can take another.
    pub fn reuse(&self, attempt: KeptAttempt, ended: &Ended) {
        if ended.is_keeper_free && attempt.is_reusable {
            let mut connection = attempt.connection;
            connection.frames.shrink();
            self.idle().push(IdleKeeper { connection, is_ready: true });
        }
    }

    fn fork(&self) -> io::Result<IdleKeeper> {
        let (ours, theirs) = UnixStream::pair()?;
        let connection = Connection::new(ours)?;
        connection.channel.send(&ToKeeper::Configure(KeeperConfig {
            folder: self.folder.as_ref().map(|folder| Bytes::of_path(folder.path())),
            descriptor_limit: descriptors::inherited_limit(),
            cgroup: self.cgroup.clone(),
        }))?;
        let mut server = self.server.lock().unwrap_or_else(PoisonError::into_inner);
        if server.as_ref().is_none_or(|server| server.request(&theirs).is_err()) {
            server.insert(ForkServer::start()?).request(&theirs)?;
        }
        Ok(IdleKeeper { connection, is_ready: false })
    }

    /// A new keeper gets no work before its greeting, which it sends once it can be found.
    fn send(&self, keeper: IdleKeeper, request: &ToKeeper) -> io::Result<Connection> {
        let IdleKeeper { mut connection, mut is_ready } = keeper;
        while !is_ready {
            match connection.read_message() {
                Ok(FromKeeper::Hello { is_findable: false, .. }) => {
                    self.folder.iter().for_each(KeeperFolder::mark_incomplete);
                }
                Ok(FromKeeper::NotForked { reason }) => return Err(io::Error::other(reason)),
                Ok(message) => is_ready = matches!(message, FromKeeper::UpToDate),
                Err(_) => return Err(io::Error::other("its keeper ended as soon as it was made")),
            }
        }
        connection.channel.send(request).map(|()| connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<IdleKeeper>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
