//! A response, as it is kept and replayed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::stream;
use http::header::SET_COOKIE;
use http::{Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use lock_core::__private::{Earlier, Ending, problem, problem_of};
use lock_core::LockError;
use lock_syntax::limits::RESULT_BYTES;
use serde::{Deserialize, Serialize};

use crate::ResponseBody;

#[derive(Serialize, Deserialize)]
struct Kept {
    status: u16,
    headers: Vec<(String, Data)>,
    body: Data,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Data {
    Text(String),
    Other { base64: String },
}

impl Data {
    fn of(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Other {
                base64: STANDARD.encode(bytes),
            },
        }
    }

    fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::Other { base64 } => STANDARD.decode(base64).ok(),
        }
    }
}

/// The response for its own client, and what is to be remembered of it. With `has_no_lock`, the handler's own
/// lock has kept it from running.
pub(super) async fn keep(
    response: Response<ResponseBody>,
    has_no_lock: bool,
) -> (Response<ResponseBody>, Ending) {
    let status = response.status();
    if matches!(status.as_u16(), 401 | 403 | 429 | 503) || has_no_lock && status.as_u16() >= 400 {
        return (response, Ending::Failed);
    }
    let unkept = |reason: &str| Ending::Unkept(format!("the response {reason}"));
    match response.body().size_hint().exact() {
        None => return (response, unkept("is a stream")),
        Some(size) if size > RESULT_BYTES as u64 => return (response, unkept("is too large")),
        Some(_) => {}
    }
    let (head, body) = response.into_parts();
    let (body, ending) = match body.collect().await {
        Ok(body) if body.trailers().is_some() => (ResponseBody::new(body), unkept("has trailers")),
        Ok(body) => {
            let (body, headers) = (body.to_bytes(), head.headers.iter());
            let headers = headers.filter(|(name, _)| *name != SET_COOKIE);
            let kept = Kept {
                status: head.status.as_u16(),
                headers: headers
                    .map(|(name, it)| (name.to_string(), Data::of(it.as_bytes())))
                    .collect(),
                body: Data::of(&body),
            };
            (ResponseBody::new(Full::new(body)), Ending::value(&kept))
        }
        Err(error) => {
            let failure = stream::iter([Err::<Frame<Bytes>, _>(error)]);
            (
                ResponseBody::new(StreamBody::new(failure)),
                unkept("has a body that failed"),
            )
        }
    };
    (Response::from_parts(head, body), ending)
}

/// The answer to a request whose key has been used.
pub(super) fn replay(earlier: &Earlier) -> Response<ResponseBody> {
    let refusal = if earlier.is_of_another() {
        let title = "The Idempotency-Key is already used";
        let detail = "It was sent with another request. Use a new key for each.";
        problem_of(
            StatusCode::UNPROCESSABLE_ENTITY,
            "key-reused",
            title,
            detail,
        )
    } else {
        match earlier.value().map(Kept::into_response) {
            Ok(Some(response)) => return response,
            Ok(None) | Err(LockError::Conflict { .. }) => {
                let title = "The response was not kept";
                let detail =
                    "The first request was carried out. Its response cannot be sent again.";
                problem_of(StatusCode::INTERNAL_SERVER_ERROR, "not-kept", title, detail)
            }
            Err(error) => problem(&error),
        }
    };
    refusal.map(ResponseBody::new)
}

impl Kept {
    fn into_response(self) -> Option<Response<ResponseBody>> {
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value.into_bytes()?);
        }
        let body = ResponseBody::new(Full::<Bytes>::from(self.body.into_bytes()?));
        response
            .header("idempotent-replayed", "true")
            .body(body)
            .ok()
    }
}
