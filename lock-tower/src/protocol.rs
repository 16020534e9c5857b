//! How a lock's error is told to the client.

use crate::ResponseBody;
use crate::body::LastFrame;
use http::{HeaderMap, Response};
use lock_core::LockError;

pub(crate) struct Protocol {
    pub(crate) response: fn(LockError) -> Response<ResponseBody>,
    pub(crate) last_frame: LastFrame,
}

const HTTP: Protocol = Protocol {
    response: |error| lock_core::__private::problem(&error).map(ResponseBody::new),
    last_frame: |error| Err(error.into()),
};

#[cfg(feature = "tonic")]
const GRPC: Protocol = Protocol {
    response: |error| tonic::Status::from(error).into_http(),
    last_frame: |error| {
        let mut trailers = HeaderMap::new();
        tonic::Status::from(error).add_header(&mut trailers)?;
        Ok(http_body::Frame::trailers(trailers))
    },
};

impl Protocol {
    pub(crate) fn of(request: &HeaderMap) -> Self {
        match is_grpc(request) {
            #[cfg(feature = "tonic")]
            true => GRPC,
            _ => HTTP,
        }
    }
}

pub(crate) fn is_grpc(request: &HeaderMap) -> bool {
    let kind = request.get(http::header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
