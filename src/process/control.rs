//! Requests to the thread that is supervising a process.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::job::Outcome;
use crate::sys::descriptors::Wakeup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalRequest {
    /// Pass a signal to the leader.
    SignalLeader(i32),
    /// Pass a signal to the whole tree. The run still ends with its leader.
    SignalTree(i32),
    /// Signal the whole tree. The run now ends only when all of it has, and with this outcome.
    Stop(i32, Outcome),
    Kill,
}

/// Carries requests to a process, which need not have started yet. Sending one never blocks.
#[derive(Debug, Default)]
pub struct ProcessControl(Mutex<Pending>);

#[derive(Debug, Default)]
struct Pending {
    requests: Vec<SignalRequest>,
    is_detached: bool,
    wakeup: Option<Arc<Wakeup>>,
}

impl ProcessControl {
    pub fn send(&self, request: SignalRequest) {
        let mut pending = self.lock();
        if !pending.requests.contains(&request) {
            pending.requests.push(request);
        }
        pending.wakeup.iter().for_each(|wakeup| wakeup.wake());
    }

    /// Whether a request is still to be carried out.
    pub fn has_requests(&self) -> bool {
        let pending = self.lock();
        pending.is_detached || !pending.requests.is_empty()
    }

    /// Asks the supervisor to leave the process running, for the next daemon.
    pub fn detach(&self) {
        let mut pending = self.lock();
        pending.is_detached = true;
        pending.wakeup.iter().for_each(|wakeup| wakeup.wake());
    }

    pub fn is_detached(&self) -> bool {
        self.lock().is_detached
    }

    /// Has each later request wake the supervisor, which must look for requests before it waits.
    pub fn attach(&self, wakeup: Arc<Wakeup>) {
        self.lock().wakeup = Some(wakeup);
    }

    pub fn take_requests(&self) -> Vec<SignalRequest> {
        std::mem::take(&mut self.lock().requests)
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
