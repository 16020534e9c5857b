//! From a request to its keys.

use crate::future::locked;
use crate::layer::Keys;
use crate::{BoxError, LockLayer, ResponseBody, ResponseFuture};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use lock_core::__private::with_keys;
use lock_core::{Key, LockError};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

/// The service that [`LockLayer`] makes.
///
/// A lock error becomes a response, so the only errors are those of the inner service.
#[derive(Clone, Debug)]
pub struct LockService<S> {
    inner: S,
    layer: Arc<LockLayer>,
}

impl<S> Layer<S> for LockLayer {
    type Service = LockService<S>;

    fn layer(&self, inner: S) -> LockService<S> {
        let layer = Arc::new(self.clone());
        LockService { inner, layer }
    }
}

impl<S, In, Out> Service<Request<In>> for LockService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    In: Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The clone is not ready: it stays, and the service that was polled takes the request.
        let clone = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, clone);
        let layer = self.layer.clone();

        let (mut parts, body) = request.into_parts();
        let keys = keys_of(&layer.keys, &mut parts);
        let request = Request::from_parts(parts, body);
        let handler = move |request| async move {
            let response = inner.call(request).await?;
            Ok(response.map(ResponseBody::new))
        };
        ResponseFuture::new(async move {
            let outcome = match keys {
                Ok(Some(keys)) => {
                    let lock = with_keys(layer.request.clone(), keys);
                    locked(lock, layer.hold_for_body, request, handler).await
                }
                Ok(None) => Ok(handler(request).await),
                Err(error) => Err(error),
            };
            outcome.unwrap_or_else(|error| Ok((layer.on_error)(error)))
        })
    }
}

/// `None` if this request is not to be locked.
fn keys_of(keys: &Keys, request: &mut Parts) -> Result<Option<Vec<Key>>, LockError> {
    match keys {
        Keys::Function(key) => Ok(key(request).map(|key| vec![key])),
        Keys::Templates(templates) => templates
            .iter()
            .map(|template| template.render(request))
            .collect::<Result<_, _>>()
            .map(Some),
    }
}
