//! [`Lease`] as an axum extractor.

use crate::error::misplaced;
use crate::{Lease, LockError};
use axum_core::extract::{FromRequestParts, OptionalFromRequestParts};
use http::request::Parts;
use std::convert::Infallible;

/// The lease of the innermost `LockLayer`. Without one the handler does not run, and the client
/// gets a 500.
impl<S: Sync> FromRequestParts<S> for Lease {
    type Rejection = LockError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, LockError> {
        request.extensions.get().cloned().ok_or_else(|| {
            misplaced(
                "the handler extracts `Lease`, but its request holds no lock: add a `LockLayer` to the route, or extract `Option<Lease>`".into(),
            )
        })
    }
}

/// `None` for a request that holds no lock.
impl<S: Sync> OptionalFromRequestParts<S> for Lease {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(request.extensions.get().cloned())
    }
}
