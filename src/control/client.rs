//! The command line's side of the socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::protocol::{Refusal, Request, Response};
use super::socket;

/// How long a daemon may take over a request that involves no waiting. A large reload takes seconds.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot reach the daemon through {}: {cause}", socket.display())]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("the daemon ended before it had answered")]
    Gone,
    #[error("the daemon has not answered in {} s; is it suspended?", REPLY_TIMEOUT.as_secs())]
    Silent,
    #[error("the daemon's answer is not understood; is it another version of taskpool?")]
    Garbled,
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::WouldBlock { Self::Silent } else { Self::Gone }
    }
}

/// A connection, which is good for one request.
pub struct Client(UnixStream);

impl Client {
    /// `None` if no daemon is running in `folder`.
    pub fn connect(folder: &Path) -> Result<Option<Self>, ClientError> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        match socket::connect(folder) {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            Err(cause) => Err(ClientError::Unreachable { socket: socket::path_in(folder), cause }),
        }
    }

    /// `None` if the daemon is outside our PID namespace.
    pub fn daemon_pid(&self) -> Option<i32> {
        crate::sys::unix_socket::peer(&self.0).map(|peer| peer.pid).filter(|&pid| pid > 0)
    }

    /// Sends a request that has one reply.
    pub fn ask(self, request: &Request) -> Result<Response, ClientError> {
        self.0.set_read_timeout(Some(REPLY_TIMEOUT))?;
        self.follow(request)?.next()?.ok_or(ClientError::Garbled)
    }

    /// Sends a request with any number of replies, and no time limit.
    pub fn follow(mut self, request: &Request) -> Result<Replies, ClientError> {
        let mut line = serde_json::to_vec(request).map_err(|_| ClientError::Garbled)?;
        line.push(b'\n');
        // A daemon that refuses hangs up at once; its reason is still there to be read.
        let _ = self.0.write_all(&line);
        Ok(Replies { stream: BufReader::with_capacity(64 << 10, self.0), line: String::new() })
    }
}

pub struct Replies {
    stream: BufReader<UnixStream>,
    line: String,
}

impl Replies {
    /// `None` after the last.
    pub fn next(&mut self) -> Result<Option<Response>, ClientError> {
        self.line.clear();
        self.stream.read_line(&mut self.line)?;
        let line = self.line.strip_suffix('\n').ok_or(ClientError::Gone)?;
        match serde_json::from_str::<Result<_, Refusal>>(line)
            .map_err(|_| ClientError::Garbled)??
        {
            Response::Done => Ok(None),
            reply => Ok(Some(reply)),
        }
    }
}
