//! Acquire, call, release.

use crate::body::LastFrame;
use crate::{BoxError, ResponseBody};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response};
use http_body::Body;
use lock_core::__private::{RunToEnd, enter, note_refusal};
use lock_core::{LockError, LockRequest};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};
use tower_service::Service;

pub(crate) type Reply<E> = Result<Response<ResponseBody>, E>;

/// The future of this crate's services.
///
/// # Cancel safety
/// A server drops this future when the client hangs up. A request that is still waiting then leaves
/// the queue. A handler that has started moves to a task of its own and runs to its end under the
/// lock; from then on it no longer sees task-locals that were set outside the layer.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E>(BoxFuture<'static, Reply<E>>);

impl<E> ResponseFuture<E> {
    pub(crate) fn new(future: impl Future<Output = Reply<E>> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl<E> Future for ResponseFuture<E> {
    type Output = Reply<E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply<E>> {
        self.0.as_mut().poll(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Takes the service that was polled. A clone is not ready, so it is the one that stays.
pub(crate) fn take_ready<S: Clone>(inner: &mut S) -> S {
    let clone = inner.clone();
    mem::replace(inner, clone)
}

/// Calls a ready service once this future is polled, and no sooner.
pub(crate) async fn forward<S, In, Out>(mut inner: S, request: Request<In>) -> Reply<S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let response = inner.call(request).await?;
    Ok(response.map(ResponseBody::new))
}

/// Marks a request that a lock layer further out already shields from disconnects.
#[derive(Clone)]
struct Shielded;

pub(crate) async fn locked<B, E, F>(
    lock: LockRequest,
    hold_for_body: Option<LastFrame>,
    mut request: Request<B>,
    handler: impl FnOnce(Request<B>) -> F + Send + 'static,
) -> Result<Reply<E>, LockError>
where
    B: Send + 'static,
    E: Send + 'static,
    F: Future<Output = Reply<E>> + Send + 'static,
{
    let scope = enter(lock).await.inspect_err(|_| note_refusal(true))?;
    request.extensions_mut().insert(scope.lease());
    let is_shielded = shield(&mut request);
    // A server drops the body of a response to HEAD unread.
    let hold_for_body = hold_for_body.filter(|_| request.method() != Method::HEAD);

    let call = async move {
        // Even `Service::call` may do the work, so it too happens inside the scope.
        let outcome = scope.watch(async move { handler(request).await }).await;
        match (outcome, hold_for_body) {
            (Ok(Ok(response)), Some(on_lost)) if !response.body().is_end_stream() => {
                Ok(Ok(ResponseBody::hold(response, scope, on_lost)))
            }
            (outcome, _) => {
                scope.exit().await;
                outcome
            }
        }
    };
    run_to_end(call, is_shielded).await
}

/// Returns whether a layer further out has done so already.
pub(crate) fn shield<B>(request: &mut Request<B>) -> bool {
    request.extensions_mut().insert(Shielded).is_some()
}

pub(crate) async fn run_to_end<T>(
    call: impl Future<Output = T> + Send + 'static,
    is_shielded: bool,
) -> T {
    if is_shielded {
        // The outer layer drops this future when its lease is lost. To run on from there would be to
        // run without the outer lock.
        call.await
    } else {
        RunToEnd::new(call).await
    }
}
