//! Authentication, the time limit and the security headers, for every request.
//!
//! The token travels in a header and never in a cookie, and no answer allows another origin. So a
//! browser attaches nothing to the requests of another site, and shows it nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::ApiError;
use super::page;
use super::state::AppState;

/// Covers both the wait for a permit and the call itself.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn guard(State(app): State<Arc<AppState>>, request: Request, next: Next) -> Response {
    let mut response = match admit(&app, &request) {
        Ok(()) => {
            let answer = tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await;
            answer.unwrap_or_else(|_| ApiError::Busy.into_response())
        }
        // The page holds no data, and is where one signs in.
        Err(ApiError::NoToken | ApiError::WrongToken)
            if request.uri().path() == "/" && request.method() == Method::GET =>
        {
            (StatusCode::UNAUTHORIZED, page::dashboard().await).into_response()
        }
        Err(error) => error.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in [
        ("cache-control", "no-store"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn admit(app: &AppState, request: &Request) -> Result<(), ApiError> {
    let headers = request.headers();
    match request.uri().path() {
        "/healthz" => {}
        // DNS rebinding: a site can point its own name at 127.0.0.1, and so share our origin.
        "/metrics" if app.is_on_loopback && !is_addressed_directly(headers) => {
            check_token(app, headers).map_err(|_| ApiError::ForeignHost)?;
        }
        "/metrics" => {}
        _ => check_token(app, headers)?,
    }
    if request.body().is_end_stream() { Ok(()) } else { Err(ApiError::HasBody) }
}

fn check_token(app: &AppState, headers: &HeaderMap) -> Result<(), ApiError> {
    let token = app.token.as_ref().ok_or(ApiError::NoToken)?;
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match credentials.and_then(|text| text.split_once(' ')) {
        Some((scheme, it)) if scheme.eq_ignore_ascii_case("bearer") && token.matches(it.trim()) => {
            Ok(())
        }
        _ => Err(ApiError::WrongToken),
    }
}

/// Whether the client asked for an IP address or `localhost`, which nobody else's DNS decides.
fn is_addressed_directly(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
        })
    })
}
