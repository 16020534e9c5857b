//! What to lock, and how.

use crate::template::Template;
use crate::{BoxError, ResponseBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use http::request::Parts;
use http_body::Body;
use lock_core::{__private, Key, LockError, LockRequest, Locker, OnLost};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A client can stall a handler by sending or reading slowly, so a hold is never unlimited by default.
const MAX_HOLD: Duration = Duration::from_secs(5 * 60);

/// Runs each request under a lock whose key comes from the request.
///
/// The lock is taken before the inner service is called, and released when it returns, before the
/// response is sent. The [`Lease`](lock_core::Lease) is in the request's extensions.
///
/// An axum body that is not gRPC is read first, up to 2 MiB each and 64 MiB for the layer and its
/// clones, so a slow upload holds no key. The rest streams under the lock.
///
/// Put authentication outside this layer, so that no stranger holds a key.
/// Put timeouts inside: from the outside, a timeout looks like a client that
/// hung up, and the handler runs on. See [`ResponseFuture`](crate::ResponseFuture).
///
/// An option that is out of range fails each request with [`LockError::Config`].
#[derive(Clone)]
#[must_use]
pub struct LockLayer {
    pub(crate) keys: Keys,
    /// The options, on no key yet.
    pub(crate) request: LockRequest,
    pub(crate) on_error: Option<Arc<OnError>>,
    pub(crate) hold_for_body: bool,
    #[cfg(feature = "axum")]
    pub(crate) uploads: crate::upload::Uploads,
}

#[derive(Clone)]
pub(crate) enum Keys {
    Templates(Vec<Template>),
    Function(Arc<KeyFunction>),
    AsyncFunction(Arc<AsyncKeyFunction>),
}

type KeyFunction = dyn Fn(&Parts) -> Option<Key> + Send + Sync;
type AsyncKeyFunction = dyn Fn(Parts) -> KeysFuture + Send + Sync;
pub(crate) type KeysFuture = BoxFuture<'static, Result<Vec<Key>, Response<ResponseBody>>>;
type OnError = dyn Fn(LockError) -> Response<ResponseBody> + Send + Sync;

impl LockLayer {
    /// Locks the key that `template` gives for each request.
    ///
    /// | placeholder | value |
    /// |---|---|
    /// | `<id>` | the axum route parameter `{id}` |
    /// | `<query.id>` | the query parameter `id` |
    /// | `<header.x-tenant>` | the header `X-Tenant` |
    ///
    /// Values are decoded as axum's `Path` and `Query` decode them, and then rendered by the same
    /// rule as in `#[distributed_lock]` and `key!`, so all three exclude each other. A request with
    /// a missing, empty, repeated or non-UTF-8 value is refused and never reaches the handler.
    ///
    /// # Panics
    /// If the template is malformed. [`try_new`](Self::try_new) returns an error instead.
    #[track_caller]
    pub fn new(template: &str) -> Self {
        Self::all([template])
    }

    /// Like [`new`](Self::new), for a template that is not known to be well formed.
    ///
    /// # Errors
    /// [`LockError::InvalidKey`], with the mistake and its fix.
    pub fn try_new(template: &str) -> Result<Self, LockError> {
        Self::try_all([template])
    }

    /// Locks one key for each template, all or none, in an order that cannot deadlock.
    ///
    /// ```
    /// let transfer = lock_tower::LockLayer::all(["account:<query.from>", "account:<query.to>"]);
    /// ```
    ///
    /// # Panics
    /// If a template is malformed or there is none. [`try_all`](Self::try_all) returns an error instead.
    #[track_caller]
    pub fn all(templates: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        match Self::try_all(templates) {
            Ok(layer) => layer,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`all`](Self::all), for templates that are not known to be well formed.
    ///
    /// # Errors
    /// [`LockError::InvalidKey`], with the mistake and its fix.
    pub fn try_all(
        templates: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, LockError> {
        let templates = templates
            .into_iter()
            .map(|template| Template::parse(template.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        let most = lock_syntax::limits::KEYS;
        if !(1..=most).contains(&templates.len()) {
            return Err(__private::invalid_key(format!(
                "a layer takes 1 to {most} key templates, not {}",
                templates.len()
            )));
        }
        Ok(Self::with_keys(Keys::Templates(templates)))
    }

    /// Locks the key that `key` returns. For `None` the request goes through **without a lock**.
    ///
    /// Build the key with `key!`, so that values are escaped as in a template.
    ///
    /// ```
    /// use lock_tower::LockLayer;
    ///
    /// let writes_only = LockLayer::from_fn(|request| (!request.method.is_safe()).then_some("settings"));
    /// ```
    pub fn from_fn<K: Into<Key>>(
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self::with_keys(Keys::Function(Arc::new(move |parts| {
            key(parts).map(Into::into)
        })))
    }

    /// Locks the keys that `keys` gives for a copy of the request's parts, all or none, or answers with
    /// the response that it gives instead. No value skips the lock: an empty list is a 400.
    ///
    /// ```
    /// use http::{Response, StatusCode, request::Parts};
    /// use lock_tower::LockLayer;
    ///
    /// # async fn accounts_of(_: &Parts) -> Option<Vec<String>> { None }
    /// let layer = LockLayer::from_async_fn(async |request: Parts| {
    ///     let refusal = || Response::builder().status(StatusCode::FORBIDDEN).body(String::new());
    ///     accounts_of(&request).await.ok_or_else(|| refusal().unwrap())
    /// });
    /// ```
    pub fn from_async_fn<F, K, B>(
        keys: impl FnOnce(Parts) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<K, Response<B>>> + Send + 'static,
        K: IntoIterator<Item: Into<Key>>,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self::with_keys(Keys::AsyncFunction(Arc::new(move |parts| {
            let keys = keys.clone()(parts);
            Box::pin(async move {
                let keys = keys.await.map_err(|it| it.map(ResponseBody::new))?;
                Ok(lock_core::__private::collect_keys(keys).into_vec())
            })
        })))
    }

    fn with_keys(keys: Keys) -> Self {
        Self {
            keys,
            request: __private::request(None, []).max_hold(MAX_HOLD),
            on_error: None,
            hold_for_body: false,
            #[cfg(feature = "axum")]
            uploads: Default::default(),
        }
    }

    fn with_request(self, change: impl FnOnce(LockRequest) -> LockRequest) -> Self {
        Self {
            request: change(self.request),
            ..self
        }
    }

    /// How long the key stays taken after its holder dies; 30 s by default. See [`LockRequest::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with_request(|request| request.ttl(ttl))
    }

    /// How long a request waits for its key; 5 s by default. See [`LockRequest::wait`].
    pub fn wait(self, wait: Duration) -> Self {
        self.with_request(|request| request.wait(wait))
    }

    /// Takes a read lock. See [`LockRequest::shared`].
    pub fn shared(self) -> Self {
        self.with_request(LockRequest::shared)
    }

    /// Admits up to `permits` requests for a key at once. See [`LockRequest::permits`].
    pub fn permits(self, permits: u32) -> Self {
        self.with_request(|request| request.permits(permits))
    }

    /// Keeps the key taken for at least this long after the grant. See [`LockRequest::min_hold`].
    pub fn min_hold(self, min_hold: Duration) -> Self {
        self.with_request(|request| request.min_hold(min_hold))
    }

    /// Ends the lease after this long; 5 minutes by default. See [`LockRequest::max_hold`].
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.with_request(|request| request.max_hold(max_hold))
    }

    /// Whether a handler whose lease is lost is dropped (the default) or runs on. See [`OnLost`].
    pub fn on_lost(self, on_lost: OnLost) -> Self {
        self.with_request(|request| request.on_lost(on_lost))
    }

    /// The label that listings show for these requests, in place of the locker's. See [`LockRequest::owner`].
    pub fn owner(self, label: impl Into<String>) -> Self {
        self.with_request(|request| request.owner(label))
    }

    /// Uses `locker` instead of the [global](lock_core::global) one.
    pub fn locker(self, locker: Locker) -> Self {
        self.with_request(|request| __private::with_locker(request, &locker))
    }

    /// Answers with `respond(error)` instead of the `application/problem+json` response or the gRPC status.
    ///
    /// The error's text names the key and the store: log it, and do not send it to the client.
    ///
    /// ```
    /// use http::{Response, StatusCode};
    /// use lock_tower::{LockLayer, lock_core::LockError};
    ///
    /// let layer = LockLayer::new("report").on_error(|error| {
    ///     let mut response = Response::new(String::from("try again later"));
    ///     *response.status_mut() = match error {
    ///         LockError::Busy { .. } => StatusCode::LOCKED,
    ///         _ => StatusCode::INTERNAL_SERVER_ERROR,
    ///     };
    ///     response
    /// });
    /// ```
    pub fn on_error<B>(
        self,
        respond: impl Fn(LockError) -> Response<B> + Send + Sync + 'static,
    ) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self {
            on_error: Some(Arc::new(move |error| respond(error).map(ResponseBody::new))),
            ..self
        }
    }

    /// Keeps the lock until the response's body has been produced, for a stream that reads what the
    /// lock guards.
    ///
    /// A lost lease ends the body with an error, unless [`on_lost`](Self::on_lost) says to continue.
    /// A client that hangs up ends the body and frees the key. One that only stops reading keeps
    /// the key for [`max_hold`](Self::max_hold), plus at most the [`ttl`](Self::ttl).
    pub fn hold_for_body(self) -> Self {
        Self {
            hold_for_body: true,
            ..self
        }
    }
}

impl fmt::Debug for LockLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut layer = f.debug_struct("LockLayer");
        if let Keys::Templates(templates) = &self.keys {
            let texts: Vec<_> = templates.iter().map(Template::text).collect();
            layer.field("templates", &texts);
        }
        layer
            .field("request", &self.request)
            .field("hold_for_body", &self.hold_for_body)
            .finish_non_exhaustive()
    }
}
