//! Bounds the requests that one locker has under way on one server. Renewals are counted apart.
//!
//! An `Enter` that goes unanswered keeps its room until the server writes again, or answers a repeat.
//! So a silent server is sent one window of new tickets and then one for each timeout, however many calls there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::Driver;
use lock_store::AT_ONCE;
use lock_store::sync::Mutex;
use tokio::sync::Semaphore;

/// No lane waits for another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Waiters,
    Holders,
    /// Requests that have failed before, and may go on failing while other keys work.
    Repeats,
    /// Reads of notes.
    #[cfg(feature = "remember")]
    Readers,
}

#[derive(Default)]
pub(super) struct Windows(Mutex<BTreeMap<(u64, usize), Arc<Window>>>);

pub(super) struct Window {
    server: u64,
    size: usize,
    lanes: [Semaphore; 4],
    /// The room in the waiters' lane that unanswered requests keep.
    kept: AtomicUsize,
}

/// Room for one request, until dropped.
pub(super) struct Room(Arc<Window>, Option<Lane>);

impl Windows {
    /// A store that connects on first use tells its `at_once` only then.
    pub(super) fn of(&self, server: u64, at_once: usize) -> Arc<Window> {
        let size = at_once.min(AT_ONCE);
        let new = || Window {
            server,
            size,
            lanes: [size, size, size / 4, size].map(Semaphore::new),
            kept: 0.into(),
        };
        let mut windows = self.0.lock();
        Arc::clone((windows.entry((server, size))).or_insert_with(|| new().into()))
    }
}

impl Window {
    /// In order of arrival.
    pub(super) async fn room(self: Arc<Self>, lane: Lane) -> Room {
        if let Ok(room) = self.lanes[lane as usize].acquire().await {
            room.forget();
        }
        Room(self, Some(lane))
    }
}

impl Room {
    pub(super) fn server(&self) -> u64 {
        self.0.server
    }

    /// For an unanswered `Enter`. The last room comes back at `retry`, since only some keys may be failing.
    pub(super) fn keep(mut self, driver: &Driver, retry: Instant) {
        let one_more = |kept| Some(kept + 1).filter(|&kept| kept < self.0.size);
        if self.1 != Some(Lane::Waiters) {
            return;
        }
        if self.0.kept.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            self.1 = None;
        } else {
            let pause = retry.saturating_duration_since(driver.now());
            driver.errands.defer(async move {
                tokio::time::sleep(pause).await;
                drop(self);
            });
        }
    }

    /// The lane doubles with each round trip. All at once, handshakes could swamp a server that is back.
    pub(super) fn note_recovery(&self) {
        let two_less = |kept: usize| (kept > 0).then(|| kept.saturating_sub(2));
        if let Ok(kept) = self.0.kept.fetch_update(Relaxed, Relaxed, two_less) {
            self.0.lanes[Lane::Waiters as usize].add_permits(kept.min(2));
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if let Some(lane) = self.1 {
            self.0.lanes[lane as usize].add_permits(1);
        }
    }
}
