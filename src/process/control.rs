//! Orders for a process that another thread is supervising.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sys::descriptors::Doorbell;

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

/// Carries orders to a process, which need not have started yet. Giving one never blocks.
#[derive(Debug, Default)]
pub struct ProcessControl(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    orders: Vec<SignalRequest>,
    doorbell: Option<Arc<Doorbell>>,
}

impl ProcessControl {
    pub fn order(&self, order: SignalRequest) {
        let mut state = self.lock();
        if !state.orders.contains(&order) {
            state.orders.push(order);
        }
        if let Some(doorbell) = &state.doorbell {
            doorbell.ring();
        }
    }

    /// Whether an order has come that nobody has carried out.
    pub fn has_orders(&self) -> bool {
        !self.lock().orders.is_empty()
    }

    /// Gives the supervisor something to wait on. It must look for orders before it waits.
    pub(super) fn attach(&self) -> io::Result<Arc<Doorbell>> {
        let doorbell = Arc::new(Doorbell::new()?);
        self.lock().doorbell = Some(Arc::clone(&doorbell));
        Ok(doorbell)
    }

    pub(super) fn take_orders(&self) -> Vec<SignalRequest> {
        let mut state = self.lock();
        if let Some(doorbell) = state.doorbell.as_ref().filter(|_| !state.orders.is_empty()) {
            doorbell.silence();
        }
        std::mem::take(&mut state.orders)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
