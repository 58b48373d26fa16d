//! `--listen`, from the daemon's side: taking the port, and feeding the metrics.

use std::path::Path;
use std::sync::Arc;

use super::{StartError, cannot};
use crate::control::Service;
use crate::event::{Event, EventKind};
use crate::scheduler::Inbox;
use crate::sinks::metrics::Metrics;
use crate::web::{ListenAddress, Listener, Token, TokenError};

pub fn bind(
    address: ListenAddress,
    state_dir: Option<&Path>,
    inbox: &Inbox,
) -> Result<Listener, StartError> {
    let token = match Token::find(state_dir) {
        Ok(None) => {
            let message = "with no state, the dashboard and its API need TASKPOOL_TOKEN; \
                           only /healthz and /metrics are served";
            inbox.report(EventKind::Note { message: message.to_owned() });
            None
        }
        // A full disk must not keep the job that cleans it from running.
        Err(error @ TokenError::File { .. }) => {
            inbox.report(EventKind::Degraded { part: "dashboard", reason: error.to_string() });
            None
        }
        found => found?,
    };
    Ok(Listener::bind(address, token)?)
}

pub fn serve(listener: Listener, service: Arc<dyn Service>) -> Result<Web, StartError> {
    let web = Web { address: listener.address().to_string(), metrics: Arc::default() };
    listener.serve(service, Arc::clone(&web.metrics)).map_err(cannot("serve HTTP"))?;
    Ok(web)
}

/// A port that is being served.
pub struct Web {
    address: String,
    metrics: Arc<Metrics>,
}

impl Web {
    /// Counts the event, and puts the address into `ready`, since the scheduler knows of no port.
    pub fn see(&self, event: &mut Event) {
        if let EventKind::Ready { listen, .. } = &mut event.kind {
            *listen = Some(self.address.clone());
        }
        self.metrics.accept(event);
    }
}
