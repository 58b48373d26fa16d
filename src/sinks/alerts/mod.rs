//! Telling people and other systems how runs went: hooks, webhooks, pings and mail.

mod delivery;
mod dispatcher;
mod health;
mod http;
mod mail;
mod notification;
mod ping;
mod sender;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use health::ChannelHealth;
pub use sender::{HookProgram, HookRunner, Invocation};

use self::delivery::Delivery;
use self::dispatcher::Dispatcher;
use self::sender::Sender;
use super::Reporter;
use crate::event::{Event, EventKind};

/// How long the end of the daemon waits for deliveries, however well they progress.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Turns events into deliveries. It has no thread until there is one to make.
pub struct AlertSink {
    hooks: Arc<dyn HookRunner>,
    report: Reporter,
    health: Arc<ChannelHealth>,
    dispatcher: Option<Arc<Dispatcher>>,
}

impl AlertSink {
    /// `report` hears of deliveries that failed or were dropped.
    pub fn new(hooks: Arc<dyn HookRunner>, report: Reporter) -> Self {
        Self { hooks, report, health: Arc::default(), dispatcher: None }
    }

    pub fn health(&self) -> Arc<ChannelHealth> {
        Arc::clone(&self.health)
    }

    /// Never blocks.
    pub fn accept(&mut self, event: &Event) {
        if let EventKind::Reloaded { .. } = event.kind {
            self.health.clear();
        }
        for delivery in Delivery::all_for(event) {
            let open = || {
                Dispatcher::new(Sender::new(
                    self.hooks.clone(),
                    self.report.clone(),
                    self.health.clone(),
                ))
            };
            self.dispatcher.get_or_insert_with(open).submit(delivery);
        }
    }

    /// Waits for pending deliveries while they make progress, and reports the rest as dropped.
    pub fn flush(&mut self) {
        if let Some(dispatcher) = self.dispatcher.take() {
            dispatcher.close(Instant::now() + FLUSH_TIMEOUT);
        }
    }
}
