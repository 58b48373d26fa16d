//! `/healthz` and `/metrics`, which need no token, and so have concurrency limits of their own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::sync::OwnedSemaphorePermit;

use super::error::{ApiError, ApiResult};
use super::exposition;
use super::state::AppState;

/// How long the result of a health check is reused.
const HEALTHY_FOR: Duration = Duration::from_secs(1);

/// Healthy means that the scheduler's thread answers: restarting would not mend a failing job.
pub async fn health(State(app): State<Arc<AppState>>) -> Result<&'static str, ApiError> {
    let mut last = app.last_healthy.lock().await;
    if last.is_none_or(|last| last.elapsed() > HEALTHY_FOR) {
        app.call(&app.health_checks, |service| service.health_check()).await?;
        *last = Some(Instant::now());
    }
    Ok("ok\n")
}

pub async fn metrics(State(app): State<Arc<AppState>>) -> ApiResult {
    let AppState { metrics, scrapes, unsent_scrapes, .. } = &*app;
    let _permit = Arc::clone(unsent_scrapes).acquire_owned().await.map_err(|_| ApiError::Busy)?;
    let metrics = Arc::clone(metrics);
    let text = app.call(scrapes, |service| Ok(exposition::text(metrics, service.status()?)));
    let text = text.await?.map_err(|_| ApiError::Internal)?;
    let body = Bytes::from_owner(ScrapeBody { text, _permit });
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response())
}

struct ScrapeBody {
    text: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ScrapeBody {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
