//! Queues in the process, which bound what one locker puts in the store.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use crate::Mode;
use lock_store::sync::LiveMap;

/// A queue for each name, with room at its front for a fixed number. An empty one takes no memory.
pub(super) struct LocalQueues<K> {
    front: usize,
    queues: LiveMap<K, LocalQueue>,
}

#[derive(Default)]
struct LocalQueue {
    /// The free seats at the front, once it has been full.
    seats: Option<Arc<Semaphore>>,
    length: usize,
    /// The latest request from this queue that the store blocked: its mode, and when it was sent.
    blocked: Option<(Mode, Instant)>,
    last_grant: Option<Instant>,
    /// A waiter that reaches the front with less time left than this is unlikely to be granted.
    needed: Duration,
}

/// A place in a queue, until dropped.
pub(super) struct Place<K: Eq + Hash> {
    queues: Arc<LocalQueues<K>>,
    name: K,
    /// How many were in the queue before it.
    pub(super) ahead: usize,
    /// `None` once it is at the front.
    awaited: Option<Arc<Semaphore>>,
}

impl<K: Clone + Eq + Hash> LocalQueues<K> {
    pub(super) fn new(front: usize) -> Arc<Self> {
        let queues = LiveMap::default();
        Arc::new(Self { front, queues })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.lock().is_empty()
    }

    pub(super) fn last_grant(&self, name: &K) -> Option<Instant> {
        self.queues.lock().get(name)?.last_grant
    }

    pub(super) fn join(self: &Arc<Self>, name: K) -> Place<K> {
        let mut queues = self.queues.lock();
        let queue = queues.entry(name.clone()).or_default();
        if queue.length == self.front {
            queue
                .seats
                .get_or_insert_with(|| Arc::new(Semaphore::new(0)));
        }
        queue.length += 1;
        Place {
            queues: self.clone(),
            name,
            ahead: queue.length - 1,
            awaited: queue.seats.clone(),
        }
    }
}

impl<K: Eq + Hash> Place<K> {
    /// Waits its turn, in order of arrival.
    pub(super) async fn reach_front(mut self) -> Self {
        if let Some(seats) = &self.awaited {
            // A yield to the scheduler here would let a later caller pass.
            if let Ok(seat) = tokio::task::unconstrained(seats.acquire()).await {
                seat.forget();
            }
        }
        self.awaited = None;
        self
    }

    fn with_queue<T>(&self, look: impl FnOnce(&mut LocalQueue) -> T) -> Option<T> {
        self.queues.queues.lock().get_mut(&self.name).map(look)
    }

    pub(super) fn note_blocked(&self, mode: Mode, sent: Instant) {
        self.with_queue(|queue| queue.blocked = Some((mode, sent)));
    }

    pub(super) fn was_blocked_since(&self, mode: Mode, since: Instant) -> bool {
        let blocked = self.with_queue(|queue| queue.blocked).flatten();
        blocked.is_some_and(|(theirs, sent)| theirs == mode && sent > since)
    }

    /// Records a stay at the front. One behind a holder that never let go says nothing of the pace.
    pub(super) fn note_stay(&self, from: Instant, until: Instant, granted: bool) {
        let twice = 2 * (until - from);
        self.with_queue(|queue| {
            if granted {
                (queue.last_grant, queue.needed) = (Some(until), queue.needed.min(twice));
            } else if queue.last_grant > Some(from) {
                queue.needed = queue.needed.max(twice);
            }
        });
    }

    pub(super) fn needs_more_than(&self, left: Duration) -> bool {
        self.ahead >= self.queues.front && self.with_queue(|queue| queue.needed) > Some(left)
    }
}

impl<K: Eq + Hash> Drop for Place<K> {
    fn drop(&mut self) {
        let mut queues = self.queues.queues.lock();
        let Some(queue) = queues.get_mut(&self.name) else {
            return;
        };
        queue.length -= 1;
        if queue.length == 0 {
            queues.remove(&self.name);
        } else if let (Some(seats), None) = (queue.seats.clone(), &self.awaited) {
            drop(queues);
            seats.add_permits(1);
        }
    }
}
