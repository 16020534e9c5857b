//! Errors as `application/problem+json`. They show no key, owner or store address.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use crate::{LockError, Mode};

/// The status, the kind, the title and the detail that a client is shown.
pub(crate) fn describe(error: &LockError) -> (StatusCode, &str, &str, &str) {
    use LockError::*;
    // A handler may return an error after it has done part of its work, so none of these says more.
    const AGAIN: &str =
        "A lock that the request needs was not available. It may be available shortly.";
    const FAILED: &str = "A lock that the request needs could not be used.";
    match error {
        Busy {
            mode: Mode::Permits(_),
            ..
        } => (
            StatusCode::TOO_MANY_REQUESTS,
            "no-permit",
            "Too many concurrent requests",
            AGAIN,
        ),
        Busy { .. } | RetryTransaction { .. } => {
            (StatusCode::CONFLICT, "busy", "The resource is busy", AGAIN)
        }
        Unavailable { .. } => (
            StatusCode::SERVICE_UNAVAILABLE,
            "unavailable",
            "Locking is unavailable",
            AGAIN,
        ),
        Overloaded { .. } => (
            StatusCode::SERVICE_UNAVAILABLE,
            "overloaded",
            "Too many requests are waiting",
            AGAIN,
        ),
        ShuttingDown { .. } => (
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting-down",
            "The server is shutting down",
            AGAIN,
        ),
        InvalidKey { reason } => (
            StatusCode::BAD_REQUEST,
            "invalid-key",
            "Invalid request",
            reason.as_str(),
        ),
        Lost { .. } => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "lost",
            "The lock was lost",
            "The request was interrupted and its outcome is unknown. Check before repeating it.",
        ),
        Interrupted { .. } => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "interrupted",
            "An earlier request was interrupted",
            "Its outcome is unknown, so it was not repeated. Check whether it took effect.",
        ),
        Conflict { .. } | Unsupported { .. } | Config { .. } => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "Locking failed",
            FAILED,
        ),
    }
}

/// As [`describe`], for an error that is about to be sent.
pub(crate) fn report(error: &LockError) -> (StatusCode, &str, &str, &str) {
    let description = describe(error);
    if description.0.is_server_error() {
        // The client is not told the cause, so the operator must be.
        tracing::error!(%error, "a request failed on its lock");
    }
    description
}

/// The response for an error.
pub fn problem(error: &LockError) -> Response<String> {
    let (status, kind, title, detail) = report(error);
    let mut response = problem_of(status, kind, title, detail);
    if let LockError::Busy { .. } | LockError::RetryTransaction { .. } = error {
        (response.headers_mut()).insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// The response for a problem of this kind.
pub fn problem_of(status: StatusCode, kind: &str, title: &str, detail: &str) -> Response<String> {
    let body = serde_json::json!({
        "type": format!("urn:lock:{kind}"),
        "title": title,
        "status": status.as_u16(),
        "detail": detail,
    });
    let mut response = Response::new(body.to_string());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/problem+json"),
    );
    response
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for LockError {
    fn into_response(self) -> axum_core::response::Response {
        problem(&self).map(Into::into)
    }
}
