//! Repeats a `Leave` until the store confirms it.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::sleep;

use super::errands::timeout;
use super::{PATIENT, Reply, StoreResult};

/// A network may have forgotten an idle connection. So a `Leave` that is unanswered for this long is
/// sent on a new one too, in time for a caller who is about to exit.
const SECOND_TRY: Duration = Duration::from_millis(500);

/// The time between tries. The second is made at once: an idle connection may have been closed under us.
#[derive(Default)]
pub struct Pause(Duration);

impl Pause {
    pub async fn take(&mut self) {
        sleep(self.0).await;
        self.0 = (self.0 * 2).clamp(Duration::from_millis(10), Duration::from_millis(500));
    }
}

/// Calls `send`, with the patience for that try, until it succeeds or is refused. It replies `Gone` only
/// if no other try can have removed the ticket.
///
/// There is no time limit: a server that was frozen applies what it had buffered, however late.
pub async fn leave_until_confirmed<F: Future<Output = StoreResult<Reply>>>(
    mut send: impl FnMut(Duration) -> F,
) -> StoreResult<Reply> {
    let mut first = pin!(send(PATIENT));
    let mut reply = match timeout(SECOND_TRY, &mut first).await {
        Some(Ok(reply)) => return Ok(reply),
        Some(failure) => failure,
        None => match select(first, Box::pin(send(SECOND_TRY * 3 / 4))).await {
            Either::Left((Err(_), second)) => second.await,
            Either::Right((Err(_), first)) => first.await,
            Either::Left((reply, _)) | Either::Right((reply, _)) => reply,
        },
    };
    let mut pause = Pause::default();
    while reply.as_ref().is_err_and(|error| error.is_transient()) {
        pause.take().await;
        reply = Box::pin(send(PATIENT)).await;
    }
    reply.map(|reply| match reply {
        Reply::Gone => Reply::Left,
        reply => reply,
    })
}
