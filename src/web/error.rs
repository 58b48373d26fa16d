//! Errors, as an HTTP status and a JSON body.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::control::Refusal;

pub type ApiResult = Result<Response, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the token is missing or wrong; send it as `Authorization: Bearer TOKEN`")]
    WrongToken,
    #[error("this daemon has nowhere to keep a token; start it with TASKPOOL_TOKEN set")]
    NoToken,
    #[error("on loopback, ask for metrics by IP address or as `localhost`, or send the token")]
    ForeignHost,
    #[error("{0}")]
    BadParameter(String),
    #[error("requests have no body; give parameters in the query")]
    HasBody,
    #[error("there is no such path")]
    NoSuchPath,
    #[error("too much is being asked at once; try again")]
    Busy,
    #[error("the answer could not be made")]
    Internal,
}

impl ApiError {
    fn status(&self) -> StatusCode {
        match self {
            Self::Refused(refusal) => match refusal {
                Refusal::UnknownJob { .. }
                | Refusal::UnknownRun { .. }
                | Refusal::NoSuchRun(_)
                | Refusal::NeverRan { .. } => StatusCode::NOT_FOUND,
                Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
                Refusal::NoState => StatusCode::NOT_IMPLEMENTED,
                Refusal::ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
                Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
                _ => StatusCode::CONFLICT,
            },
            Self::WrongToken | Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::ForeignHost => StatusCode::FORBIDDEN,
            Self::BadParameter(_) => StatusCode::BAD_REQUEST,
            Self::HasBody => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoSuchPath => StatusCode::NOT_FOUND,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status(), Json(json!({ "error": self.to_string() }))).into_response()
    }
}

/// A request's query, refused in JSON like everything else.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(it)| Self(it)).map_err(|error| ApiError::BadParameter(error.body_text()))
    }
}
