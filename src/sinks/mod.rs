//! Consumers of events. None of them ever makes the scheduler's thread wait.

pub mod alerts;
pub mod console;
pub mod metrics;
pub mod service_manager;

use std::sync::Arc;

use crate::event::EventKind;

/// Publishes an event about a sink's own failure to all sinks.
pub type Reporter = Arc<dyn Fn(EventKind) + Send + Sync>;
