//! From a request to its keys.

use crate::future::{forward, locked, take_ready};
use crate::layer::{Keys, KeysFuture};
use crate::protocol::Protocol;
use crate::{BoxError, LockLayer, ResponseBody, ResponseFuture};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use lock_core::__private::with_keys;
use lock_core::{Key, LockError};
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
        let (inner, layer) = (take_ready(&mut self.inner), self.layer.clone());

        let (mut parts, body) = request.into_parts();
        let (protocol, keys) = (
            Protocol::of(&parts.headers),
            keys_of(&layer.keys, &mut parts),
        );
        let request = Request::from_parts(parts, body);
        let handler = move |request| forward(inner, request);
        ResponseFuture::new(async move {
            let keys = match keys {
                Wanted::Nothing => return handler(request).await,
                Wanted::Known(keys) => keys,
                Wanted::Awaited(keys) => match keys.await {
                    Ok(keys) => Ok(keys),
                    Err(rejection) => return Ok(rejection),
                },
            };
            let outcome = async {
                let lock = with_keys(layer.request.clone(), keys?);
                // A gRPC client may wait for a reply before it ends its stream.
                #[cfg(feature = "axum")]
                let request = match crate::protocol::is_grpc(request.headers()) {
                    true => request,
                    false => layer.uploads.read_ahead(request).await,
                };
                let hold_for_body = layer.hold_for_body.then_some(protocol.last_frame);
                locked(lock, hold_for_body, request, handler).await
            };
            outcome.await.unwrap_or_else(|error| match &layer.on_error {
                Some(respond) => Ok(respond(error)),
                None => Ok((protocol.response)(error)),
            })
        })
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for LockService<S> {
    const NAME: &'static str = S::NAME;
}

/// The keys of one request.
enum Wanted {
    Nothing,
    Known(Result<Vec<Key>, LockError>),
    Awaited(KeysFuture),
}

fn keys_of(keys: &Keys, request: &mut Parts) -> Wanted {
    match keys {
        Keys::Function(key) => {
            key(request).map_or(Wanted::Nothing, |it| Wanted::Known(Ok(vec![it])))
        }
        Keys::AsyncFunction(keys) => Wanted::Awaited(keys(request.clone())),
        Keys::Templates(templates) => {
            Wanted::Known(templates.iter().map(|it| it.render(request)).collect())
        }
    }
}
