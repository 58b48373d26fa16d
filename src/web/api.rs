//! The subcommands that ask or steer a daemon, over HTTP.
//!
//! A job is named in the query: as part of a path, a name such as `..` would not survive.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::{ApiError, ApiResult, Parameters};
use super::state::AppState;
use crate::control::repair::{self, BackfillRequest};
use crate::control::{Refusal, Service};
use crate::history::{EntryFilter, HistoryQuery};
use crate::job::RunId;
use crate::schedule::{Time, parse_period};

const DEFAULT_HISTORY_LIMIT: u32 = 100;

/// An answer stays in memory until its client has read it, and there can be many clients.
const MAX_HISTORY_LIMIT: u32 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobParameter {
    job: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptionalJobParameter {
    job: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryParameters {
    job: Option<String>,
    since: Option<Time>,
    #[serde(default)]
    only: EntryFilter,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseParameters {
    job: String,
    #[serde(rename = "for")]
    duration: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunParameter {
    run: RunId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProgressParameters {
    job: String,
    id: RunId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatermarkParameters {
    job: String,
    set: String,
}

/// Also writes the JSON off the serving thread, since there can be megabytes of it.
pub async fn answer<T: Serialize>(
    app: &AppState,
    call: impl FnOnce(&dyn Service) -> Result<T, Refusal> + Send + 'static,
) -> ApiResult {
    app.call(&app.calls, |service| Ok(Json(call(service)?).into_response())).await
}

pub async fn status(State(app): State<Arc<AppState>>) -> ApiResult {
    answer(&app, |service| service.status()).await
}

pub async fn jobs(
    State(app): State<Arc<AppState>>,
    Parameters(OptionalJobParameter { job }): Parameters<OptionalJobParameter>,
) -> ApiResult {
    answer(&app, |service| {
        let mut jobs = service.status()?.jobs;
        let Some(name) = job else { return Ok(jobs) };
        match jobs.iter().position(|job| job.name == name) {
            Some(at) => Ok(vec![jobs.swap_remove(at)]),
            None => Err(Refusal::unknown_job(&name, jobs.iter().map(|job| job.name.as_str()))),
        }
    })
    .await
}

pub async fn history(
    State(app): State<Arc<AppState>>,
    Parameters(asked): Parameters<HistoryParameters>,
) -> ApiResult {
    let HistoryParameters { job, since, only, limit } = asked;
    let limit = limit.unwrap_or(DEFAULT_HISTORY_LIMIT);
    if limit > MAX_HISTORY_LIMIT {
        return Err(ApiError::BadParameter(format!("limit: the most is {MAX_HISTORY_LIMIT}")));
    }
    let query = HistoryQuery { job, since, only, limit };
    answer(&app, move |service| service.history(&query)).await
}

/// The query is read as pairs, since `param` may be repeated.
pub async fn trigger(
    State(app): State<Arc<AppState>>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> ApiResult {
    let (mut job, mut params) = (None, BTreeMap::new());
    for (key, value) in pairs {
        match (key.as_str(), value.split_once('=')) {
            ("job", _) if job.is_none() => job = Some(value),
            ("param", Some((name, value))) => _ = params.insert(name.to_owned(), value.to_owned()),
            _ => {
                return Err(ApiError::BadParameter(format!(
                    "{key}: give one `job`, and any number of `param=NAME=VALUE`"
                )));
            }
        }
    }
    let job = job.ok_or_else(|| ApiError::BadParameter("missing field `job`".into()))?;
    answer(&app, move |service| service.trigger(&job, params)).await
}

pub async fn rerun(
    State(app): State<Arc<AppState>>,
    Parameters(RunParameter { run }): Parameters<RunParameter>,
) -> ApiResult {
    answer(&app, move |service| repair::rerun(service, run)).await
}

pub async fn backfill(
    State(app): State<Arc<AppState>>,
    Parameters(request): Parameters<BackfillRequest>,
) -> ApiResult {
    answer(&app, move |service| repair::backfill(service, &request)).await
}

pub async fn progress(
    State(app): State<Arc<AppState>>,
    Parameters(ProgressParameters { job, id }): Parameters<ProgressParameters>,
) -> ApiResult {
    answer(&app, move |service| repair::progress(service, &job, id)).await
}

pub async fn watermark(
    State(app): State<Arc<AppState>>,
    Parameters(JobParameter { job }): Parameters<JobParameter>,
) -> ApiResult {
    answer_watermark(&app, job, None).await
}

pub async fn set_watermark(
    State(app): State<Arc<AppState>>,
    Parameters(WatermarkParameters { job, set }): Parameters<WatermarkParameters>,
) -> ApiResult {
    answer_watermark(&app, job, Some(set)).await
}

async fn answer_watermark(app: &AppState, job: String, set: Option<String>) -> ApiResult {
    answer(app, move |service| {
        Ok(json!({ "job": job, "watermark": repair::watermark(service, &job, set.as_deref())? }))
    })
    .await
}

pub async fn cancel(
    State(app): State<Arc<AppState>>,
    Parameters(JobParameter { job }): Parameters<JobParameter>,
) -> ApiResult {
    answer(&app, move |service| Ok(json!({ "job": job, "runs": service.cancel(&job)? }))).await
}

pub async fn pause(
    State(app): State<Arc<AppState>>,
    Parameters(asked): Parameters<PauseParameters>,
) -> ApiResult {
    let PauseParameters { job, duration } = asked;
    let duration = duration.as_deref().map(parse_period).transpose();
    let duration = duration.map_err(|error| ApiError::BadParameter(format!("for: {error}")))?;
    answer(&app, move |service| Ok(json!({ "job": job, "until": service.pause(&job, duration)? })))
        .await
}

pub async fn resume(
    State(app): State<Arc<AppState>>,
    Parameters(JobParameter { job }): Parameters<JobParameter>,
) -> ApiResult {
    answer(&app, move |service| Ok(json!({ "job": job, "was_paused": service.resume(&job)? })))
        .await
}
