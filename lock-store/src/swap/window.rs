//! Bounds the requests under way on one connection of a client that opens a socket for each.
//!
//! A request that times out closes its socket. If every retry opened another at once, the handshakes
//! alone would keep a server that comes back from answering in time, for good.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

use crate::{StoreError, StoreResult};

/// The size of a window that is fully open.
pub const AT_ONCE: usize = 32;

/// The size that it starts with after the server has been silent for a whole call.
const AT_FIRST: usize = 2;

/// Opens the windows of one server. It holds `AT_FIRST` plus the replies since the last silence.
#[derive(Clone)]
pub(super) struct Windows(Arc<AtomicUsize>);

impl Windows {
    pub(super) fn new() -> Self {
        Self(Arc::new(AT_ONCE.into()))
    }

    pub(super) fn open(&self) -> Window {
        let size = self.0.load(Relaxed).min(AT_ONCE);
        Window {
            room: Semaphore::new(size),
            size: size.into(),
            next_size: self.0.clone(),
        }
    }
}

/// It grows by one with each reply. It closes when a request is given up, since those behind that one
/// have too little time left for a handshake.
pub(super) struct Window {
    room: Semaphore,
    size: AtomicUsize,
    next_size: Arc<AtomicUsize>,
}

impl Window {
    pub(super) async fn run<T>(
        &self,
        request: impl Future<Output = StoreResult<T>>,
    ) -> StoreResult<T> {
        let next_size = self.next_size.load(Relaxed);
        let closed = |_| StoreError::not_applied("this locker's earlier requests have timed out");
        let _room = self.room.acquire().await.map_err(closed)?;
        let unanswered = Unanswered {
            window: self,
            next_size,
        };
        let reply = request.await;
        std::mem::forget(unanswered);
        if !reply.as_ref().is_err_and(StoreError::is_transient) {
            self.next_size.fetch_add(1, Relaxed);
            if self.size.fetch_add(1, Relaxed) < AT_ONCE {
                self.room.add_permits(1);
            }
        }
        reply
    }
}

struct Unanswered<'a> {
    window: &'a Window,
    /// When the call began. If it is still the same, no other call has had a reply either.
    next_size: usize,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.window.room.close();
        let next_size = &self.window.next_size;
        let _ = next_size.compare_exchange(self.next_size, AT_FIRST, Relaxed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const NEVER: Duration = Duration::from_secs(1000);

    /// Makes 100 calls that time out one by one from 2 s on, and counts the requests that were sent.
    async fn sent(window: Window, reply_after: Duration) -> usize {
        let sent = AtomicUsize::new(0);
        let call = |index: u64| {
            let request = async {
                sent.fetch_add(1, Relaxed);
                sleep(reply_after).await;
                Ok(())
            };
            timeout(Duration::from_millis(2000 + index), window.run(request))
        };
        join_all((0..100).map(call)).await;
        sent.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_gets_one_window_which_is_as_large_as_its_replies_have_made_it() {
        let windows = Windows::new();
        assert_eq!(sent(windows.open(), NEVER).await, AT_ONCE);
        for (replies, size) in [(0, AT_FIRST), (5, AT_FIRST + 5), (100, AT_ONCE)] {
            let window = windows.open();
            for _ in 0..replies {
                window.run(ready(Ok(()))).await.unwrap();
            }
            assert_eq!(sent(window, NEVER).await, size);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_keeps_its_whole_window() {
        let windows = Windows::new();
        let slow = Duration::from_millis(1300);
        assert_eq!(sent(windows.open(), slow).await, 2 * AT_ONCE);
        assert_eq!(sent(windows.open(), slow).await, 2 * AT_ONCE);
    }

    #[tokio::test]
    async fn an_error_fails_no_other_call() {
        let window = Windows::new().open();
        let busy = ready(Err::<(), _>(StoreError::not_applied("too many requests")));
        window.run(busy).await.unwrap_err();
        window.run(ready(Ok(()))).await.unwrap();
    }
}
