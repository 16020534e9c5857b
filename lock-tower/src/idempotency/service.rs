//! Passes a request on, runs it once, or replays its response.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use lock_core::__private::{Ending, Found, Run, begin, notice_refusal, problem, with_keys};
use lock_core::LockError;
use tower_layer::Layer;
use tower_service::Service;

use super::{IdempotencyLayer, request, response};
use crate::future::{Reply, forward, run_to_end, shield, take_ready};
use crate::{BoxError, ResponseBody, ResponseFuture};

/// The service that [`IdempotencyLayer`] makes. Its only errors are those of the inner service.
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> IdempotencyService<S> {
        let layer = Arc::new(self.clone());
        IdempotencyService { inner, layer }
    }
}

impl<S, In, Out> Service<Request<In>> for IdempotencyService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    In: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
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
        let handler = move |request| forward(inner, request);
        let applies = layer.is_required || request.headers().contains_key(request::HEADER);
        if request.method().is_safe() || !applies {
            return ResponseFuture::new(handler(request));
        }
        let answer = async move {
            let (mut head, body) = request.into_parts();
            let (key, fingerprint) = request::identify(&layer.scope, &mut head)?;
            let body = match request::read(body).await {
                Ok(body) => body,
                Err(refusal) => return Ok(Ok(refusal.map(ResponseBody::new))),
            };
            let lock = with_keys(layer.request.clone(), [key]);
            let name = fingerprint.with_body(&body).into();
            let run = match begin(lock, layer.remember, Some(name)).await? {
                Found::Run(run) => run,
                Found::Earlier(earlier) => return Ok(Ok(response::replay(&earlier))),
            };
            let mut request = Request::from_parts(head, In::from(body));
            request.extensions_mut().insert(run.lease());
            let is_shielded = shield(&mut request);
            run_to_end(call(run, handler(request)), is_shielded).await
        };
        ResponseFuture::new(async {
            let refuse = |error: LockError| Ok(problem(&error).map(ResponseBody::new));
            answer.await.unwrap_or_else(refuse)
        })
    }
}

async fn call<E>(run: Run, handler: impl Future<Output = Reply<E>>) -> Result<Reply<E>, LockError> {
    let mut ending = Ending::Unknown;
    let answer = async {
        let (response, kept) = {
            let (reply, has_no_lock) = notice_refusal(handler).await;
            response::keep(reply?, has_no_lock)
        }
        .await;
        ending = kept;
        Ok(response)
    };
    let reply = run.scope().watch(answer).await;
    // A failure is logged and retried. The response still belongs to its client.
    drop(run.end(ending).await);
    reply
}
