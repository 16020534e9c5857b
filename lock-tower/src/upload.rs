//! Reads a request's body before its key is taken, so that a slow client holds no key.

use axum::body::Body;
use bytes::Bytes;
use http::Request;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::BoxError;

/// As axum's default limit, so an extractor that would wait for more rejects the body at once.
const EACH: usize = 2 << 20;
const ALL: usize = 64 << 20;

/// A body that takes longer fails, so that clients which have stalled do not keep the room for good.
const TIME: Duration = Duration::from_secs(5 * 60);

/// The room for the bodies of one layer, in bytes.
#[derive(Clone)]
pub(crate) struct Uploads(Arc<Semaphore>);

impl Default for Uploads {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ALL)))
    }
}

impl Uploads {
    /// Waits for as much of the body as there is room for. Only axum's type can be put back together.
    pub(crate) async fn read_ahead<B: Send + 'static>(
        &self,
        mut request: Request<B>,
    ) -> Request<B> {
        let body: &mut (dyn Any + Send) = request.body_mut();
        if let Some(body) = body.downcast_mut::<Body>().filter(|it| !it.is_end_stream()) {
            *body = Body::new(self.read(mem::take(body)).await);
        }
        request
    }

    async fn read(&self, mut body: Body) -> Replay {
        // Bytes count as they arrive, since a declared length costs a client nothing. They are copied,
        // since a small frame can keep a large buffer alive.
        let (mut data, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
        let deadline = Instant::now() + TIME;
        let last = loop {
            let frame = timeout_at(deadline, body.frame()).await;
            let frame = frame.unwrap_or_else(|late| Some(Err(axum::Error::new(late))));
            let Some(Ok(Some(more))) = frame.as_ref().map(|it| it.as_ref().map(Frame::data_ref))
            else {
                break frame;
            };
            let fits = data.len() + more.len() <= EACH;
            let take = || self.0.clone().try_acquire_many_owned(more.len() as u32);
            match (fits.then(take), &mut room) {
                (Some(Ok(taken)), Some(room)) => room.merge(taken),
                (Some(Ok(taken)), None) => room = Some(taken),
                _ => break frame,
            }
            data.extend_from_slice(more);
        };
        let rest = matches!(last, Some(Ok(_))).then_some(body);
        let data = (!data.is_empty()).then(|| Ok(Frame::data(data.into())));
        Replay {
            read: data.into_iter().chain(last).collect(),
            rest: rest.unwrap_or_default(),
            _room: room,
        }
    }
}

/// What was read ahead, and then the rest.
struct Replay {
    read: VecDeque<Result<Frame<Bytes>, axum::Error>>,
    rest: Body,
    _room: Option<OwnedSemaphorePermit>,
}

impl http_body::Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = match self.read.pop_front() {
            None => ready!(Pin::new(&mut self.rest).poll_frame(cx)),
            read => read,
        };
        // `Body` wraps the error again, and axum looks only so deep for one that means a 413.
        Poll::Ready(frame.map(|frame| frame.map_err(axum::Error::into_inner)))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let read = self.read.iter().flatten().filter_map(Frame::data_ref);
        let read: u64 = read.map(|data| data.len() as u64).sum();
        let (rest, mut size) = (self.rest.size_hint(), SizeHint::new());
        size.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            size.set_upper(upper.saturating_add(read));
        }
        size
    }
}
