//! The dashboard: one document with its style and script inside, which loads nothing else.

use axum::http::header;
use axum::response::{Html, IntoResponse};

use super::error::{ApiError, ApiResult};
use super::token;

const STYLE: &str = concat!(include_str!("assets/base.css"), include_str!("assets/views.css"));

/// The files share one scope. Only the last does anything when it is loaded.
const SCRIPT: &str = concat!(
    include_str!("assets/dom.js"),
    include_str!("assets/format.js"),
    include_str!("assets/client.js"),
    include_str!("assets/parts.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/overview.js"),
    include_str!("assets/history.js"),
    include_str!("assets/output.js"),
    include_str!("assets/job.js"),
    include_str!("assets/app.js"),
);

pub async fn dashboard() -> ApiResult {
    let nonce = token::random_text().map_err(|_| ApiError::Internal)?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let page =
        format!(include_str!("assets/index.html"), nonce = nonce, style = STYLE, script = SCRIPT);
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response())
}
