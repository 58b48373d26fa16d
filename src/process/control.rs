//! Signal requests for a process that another thread is supervising.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sys::descriptors::Wakeup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalRequest {
    /// Pass a signal to the leader.
    SignalLeader(i32),
    /// Pass a signal to the whole tree. The run still ends with its leader.
    SignalTree(i32),
    /// Signal the whole tree. The run now ends only when all of it has.
    Stop(i32),
    Kill,
}

/// Carries requests to a process, which need not have started yet. Sending one never blocks.
#[derive(Debug, Default)]
pub struct ProcessControl(Mutex<Pending>);

#[derive(Debug, Default)]
struct Pending {
    requests: Vec<SignalRequest>,
    wakeup: Option<Arc<Wakeup>>,
}

impl ProcessControl {
    pub fn send(&self, request: SignalRequest) {
        let mut pending = self.lock();
        if !pending.requests.contains(&request) {
            pending.requests.push(request);
        }
        if let Some(wakeup) = &pending.wakeup {
            wakeup.wake();
        }
    }

    /// Whether a request is still to be carried out.
    pub fn has_requests(&self) -> bool {
        !self.lock().requests.is_empty()
    }

    /// Gives the supervisor something to wait on. It must look for requests before it waits.
    pub(super) fn attach(&self) -> io::Result<Arc<Wakeup>> {
        let wakeup = Arc::new(Wakeup::new()?);
        self.lock().wakeup = Some(Arc::clone(&wakeup));
        Ok(wakeup)
    }

    pub(super) fn take_requests(&self) -> Vec<SignalRequest> {
        let mut pending = self.lock();
        if let Some(wakeup) = pending.wakeup.as_ref().filter(|_| !pending.requests.is_empty()) {
            wakeup.reset();
        }
        std::mem::take(&mut pending.requests)
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
