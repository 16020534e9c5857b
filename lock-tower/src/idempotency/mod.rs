//! Answers a retried request with the first response.

mod request;
mod response;
mod service;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use lock_core::{__private, Key, LockRequest, Locker};

use self::request::Scope;
pub use self::service::IdempotencyService;
use crate::template::Template;

/// Runs a request with an `Idempotency-Key` header once, and answers its repeats with the same response.
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use axum::{Router, http::request::Parts, routing::post};
/// use lock_tower::IdempotencyLayer;
///
/// /// What your authentication layer, further out, puts in the request.
/// #[derive(Clone)]
/// struct User { id: u64 }
///
/// let once = IdempotencyLayer::from_fn(|request: &Parts| {
///     Some(format!("user:{}", request.extensions.get::<User>()?.id).into())
/// });
/// let app: Router = Router::new().route("/payments", post(async || "paid").route_layer(once));
/// # }
/// ```
///
/// | Request | Answer |
/// |---|---|
/// | no header, or a safe method | passes through; with [`required`](Self::required), a missing header is a 400 |
/// | an empty or repeated header, or one over 255 characters | 400. Quoted and bare spellings are one key |
/// | a body over 2 MiB | 413 |
/// | the first with its key and scope | runs to its end, even if the client hangs up |
/// | a repeat | the same status, headers and body, with `Idempotent-Replayed: true` and without `Set-Cookie` |
/// | a repeat while the first runs | waits 5 s for it, then 409 |
/// | the same key with another method, path, query or body | 422 |
/// | a repeat after a response that streamed, or was over about 128 KiB (96 KiB unless it is text) | 500 `urn:lock:not-kept` |
/// | a repeat after the first was killed, lost its lease, panicked or gave no response | 500 `urn:lock:interrupted` |
///
/// A 401, 403, 429 or 503 is not kept, so a repeat runs: answer so only before any effect. Nor is the error of a
/// [`LockLayer`](crate::LockLayer) inside this one, or of the attribute on the handler, that kept the handler from running.
///
/// The [`Lease`](lock_core::Lease) is in the request's extensions. Put compression and authentication outside this layer.
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    scope: Scope,
    /// The options, on no key yet.
    request: LockRequest,
    remember: Duration,
    is_required: bool,
}

impl IdempotencyLayer {
    /// Keeps keys apart by a template, as in [`LockLayer::new`](crate::LockLayer::new): `"<header.x-account>"`.
    ///
    /// The client chooses such a scope, and a replay skips the handler's own checks. So a repeat must
    /// have the first request's `Authorization` and `Cookie`, or it gets a 422.
    ///
    /// # Panics
    /// If the template is malformed.
    #[track_caller]
    pub fn new(scope: &str) -> Self {
        match Template::parse(scope) {
            Ok(template) => Self::of(Scope::Template(template)),
            Err(error) => panic!("{error}"),
        }
    }

    /// Keeps keys apart by whose request it is. Anyone with the same scope can read a response, so take
    /// it from the logged-in user. `None` is a 400.
    pub fn from_fn(scope: impl Fn(&Parts) -> Option<Key> + Send + Sync + 'static) -> Self {
        Self::of(Scope::Function(Arc::new(scope)))
    }

    fn of(scope: Scope) -> Self {
        Self {
            scope,
            request: __private::request(None, []).wait(Duration::from_secs(5)),
            remember: Duration::from_secs(24 * 60 * 60),
            is_required: false,
        }
    }

    /// How long a response is kept: 24 h by default.
    pub fn remember(self, remember: Duration) -> Self {
        Self { remember, ..self }
    }

    /// Refuses a request without the header with a 400, unless its method is safe.
    pub fn required(mut self) -> Self {
        self.is_required = true;
        self
    }

    /// Runs a repeat of a request that was interrupted. The handler can ask
    /// [`Lease::interrupted`](lock_core::Lease::interrupted).
    pub fn rerun(self) -> Self {
        let request = self.request.rerun();
        Self { request, ..self }
    }

    /// How long a repeat waits for the first request: 5 s by default.
    pub fn wait(self, wait: Duration) -> Self {
        let request = self.request.wait(wait);
        Self { request, ..self }
    }

    /// Uses `locker` instead of the [global](lock_core::global) one.
    pub fn locker(self, locker: Locker) -> Self {
        let request = __private::with_locker(self.request, &locker);
        Self { request, ..self }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("request", &self.request)
            .field("remember", &self.remember)
            .field("required", &self.is_required)
            .finish_non_exhaustive()
    }
}
