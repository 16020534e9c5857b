//! The response's body, which may carry the lock.

use crate::BoxError;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use lock_core::__private::Scope;
use lock_core::LockError;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Makes what ends a body whose lease is lost.
pub(crate) type LastFrame = fn(LockError) -> Result<Frame<Bytes>, BoxError>;

type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

/// The body of a response from a [`LockService`](crate::LockService).
///
/// Under [`hold_for_body`](crate::LockLayer::hold_for_body) it holds the lock until it ends or is
/// dropped, and a lost lease ends it with a boxed [`LockError`], or with a gRPC status.
#[derive(Debug, Default)]
pub struct ResponseBody(UnsyncBoxBody<Bytes, BoxError>);

impl ResponseBody {
    pub(crate) fn new(
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(body.map_err(Into::into).boxed_unsync())
    }

    /// Keeps `scope` open until the body of `response` ends.
    pub(crate) fn hold(
        response: Response<Self>,
        scope: Scope,
        on_lost: LastFrame,
    ) -> Response<Self> {
        let declared = response.headers().get(CONTENT_LENGTH);
        let declared = declared.and_then(|length| length.to_str().ok()?.parse().ok());
        response.map(|body| {
            let size = body.size_hint();
            let source = Source {
                bytes_left: declared.or(size.exact()),
                body,
                scope,
                on_lost,
            };
            let frames =
                stream::unfold(Some(source), |source| async { Some(source?.next().await) })
                    .flat_map(|steps| stream::iter(steps.into_iter().flatten()));
            Self::new(Held {
                frames: frames.fuse().boxed(),
                size,
            })
        })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// The handler's body and its lock. The body comes first, so that it is dropped under the lock.
struct Source {
    body: ResponseBody,
    scope: Scope,
    bytes_left: Option<u64>,
    on_lost: LastFrame,
}

/// A frame, and the size of what follows it.
type Step = (Result<Frame<Bytes>, BoxError>, SizeHint);

impl Source {
    /// The next steps, and the source again if more is to come.
    async fn next(mut self) -> ([Option<Step>; 2], Option<Self>) {
        let step = self.step().await;
        let mut trailers = None;
        if let Some((Ok(frame), _)) = &step
            && let Some(data) = frame.data_ref()
            && !self.body.is_end_stream()
        {
            if let Some(left) = &mut self.bytes_left {
                *left = left.saturating_sub(data.len() as u64);
            }
            if self.bytes_left != Some(0) {
                return ([step, None], Some(self));
            }
            trailers = self.step().await;
        }
        // A client knows that the response is over once it has the last byte, so the key must be
        // free before that byte leaves.
        drop(self.body);
        self.scope.exit().await;
        ([step, trailers], None)
    }

    async fn step(&mut self) -> Option<Step> {
        let frame = match self.scope.watch_with_outer(self.body.frame()).await {
            Ok(frame) => frame?,
            Err(lost) => (self.on_lost)(lost),
        };
        Some((frame, self.body.size_hint()))
    }
}

struct Held {
    frames: BoxStream<'static, Step>,
    size: SizeHint,
}

impl Body for Held {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let step = ready!(self.frames.poll_next_unpin(cx));
        Poll::Ready(step.map(|(frame, size)| {
            self.size = size;
            frame
        }))
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}
