//! A run's output as a stream of JSON lines.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::error::{ApiError, ApiResult, Parameters};
use super::state::AppState;
use crate::control::Refusal;
use crate::history::{LogChunk, LogItem, LogQuery};
use crate::job::RunId;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogParameters {
    job: String,
    run: Option<RunId>,
    #[serde(default)]
    follow: bool,
}

pub async fn logs(
    State(app): State<Arc<AppState>>,
    Parameters(asked): Parameters<LogParameters>,
) -> ApiResult {
    let permit = Arc::clone(&app.log_readers).try_acquire_owned().map_err(|_| ApiError::Busy)?;
    let query = LogQuery { job: asked.job, run: asked.run, follow: asked.follow };
    let (sender, mut batches) = mpsc::channel::<Result<String, Refusal>>(1);
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let read = app.service.logs(&query, &mut |items| match sender
            .blocking_send(Ok(items.iter().map(|it| line(&to_json(it))).collect()))
        {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        });
        if let Err(refusal) = read {
            // The client may have gone.
            let _ = sender.blocking_send(Err(refusal));
        }
    });
    // The first batch decides the status. A later error has to go in the body.
    let first = batches.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| batches.poll_recv(context)).map(|batch| {
        batch.unwrap_or_else(|it| line(&json!({ "event": "error", "error": it.to_string() })))
    });
    let body = Body::from_stream(stream::iter(first).chain(rest).map(Ok::<_, Infallible>));
    // Without the second header, nginx holds a stream back until it ends.
    let headers =
        [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, body).into_response())
}

fn to_json(item: &LogItem) -> Value {
    match item {
        LogItem::Output(LogChunk { run, attempt, time, stream, text }) => json!({
            "event": "output",
            "run": run,
            "attempt": attempt,
            "time": time,
            "stream": stream,
            "text": String::from_utf8_lossy(text.as_bytes()),
        }),
        LogItem::Omitted { run, attempt, bytes } => {
            json!({ "event": "omitted", "run": run, "attempt": attempt, "bytes": bytes })
        }
        LogItem::Ended(entry) => json!(entry),
    }
}

fn line(value: &Value) -> String {
    format!("{value}\n")
}
