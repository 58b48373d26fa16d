//! What all request handlers share, and the limits on their calls to the daemon.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Mutex, Semaphore};

use super::error::ApiError;
use super::token::Token;
use crate::control::{Refusal, Service};
use crate::sinks::metrics::Metrics;

pub struct AppState {
    pub service: Arc<dyn Service>,
    pub metrics: Arc<Metrics>,
    /// `None` closes everything but the probes.
    pub token: Option<Token>,
    pub is_on_loopback: bool,
    /// Limits API calls, so that the scheduler's thread is never swamped.
    pub calls: Arc<Semaphore>,
    /// Each log reader keeps a thread for as long as it follows.
    pub log_readers: Arc<Semaphore>,
    pub scrapes: Arc<Semaphore>,
    /// A scrape of many jobs is megabytes, which stay in memory until its client has read them.
    pub unsent_scrapes: Arc<Semaphore>,
    /// Separate from `scrapes`, since a scrape can wait for a cluster's database.
    pub health_checks: Arc<Semaphore>,
    pub last_healthy: Mutex<Option<Instant>>,
}

impl AppState {
    pub fn new(
        service: Arc<dyn Service>,
        metrics: Arc<Metrics>,
        token: Option<Token>,
        is_on_loopback: bool,
    ) -> Self {
        Self {
            service,
            metrics,
            token,
            is_on_loopback,
            calls: Arc::new(Semaphore::new(2)),
            log_readers: Arc::new(Semaphore::new(32)),
            scrapes: Arc::new(Semaphore::new(1)),
            unsent_scrapes: Arc::new(Semaphore::new(8)),
            health_checks: Arc::new(Semaphore::new(1)),
            last_healthy: Mutex::new(None),
        }
    }

    /// Calls the service off the thread that serves connections, once one of `permits` is free.
    pub async fn call<T: Send + 'static>(
        &self,
        permits: &Arc<Semaphore>,
        call: impl FnOnce(&dyn Service) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = Arc::clone(permits).acquire_owned().await.map_err(|_| ApiError::Busy)?;
        let service = Arc::clone(&self.service);
        let answer = tokio::task::spawn_blocking(move || {
            // Held here, since the call goes on when its client hangs up.
            let _permit = permit;
            call(&*service)
        });
        Ok(answer.await.map_err(|_| ApiError::Internal)??)
    }
}
