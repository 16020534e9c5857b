//! Queues in the process, which bound what one locker puts in the store.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Mode;
use crate::sync::Mutex;

/// A queue for each name, with room at its front for a fixed number. An empty one takes no memory.
pub(super) struct Lines<K> {
    front: usize,
    lines: Mutex<HashMap<K, Line>>,
}

struct Line {
    front: Arc<Semaphore>,
    length: usize,
    /// The latest request from this queue that the store blocked: its mode, and when it was sent.
    blocked: Option<(Mode, Instant)>,
}

/// A place in a queue, until dropped.
pub(super) struct Place<K: Eq + Hash> {
    lines: Arc<Lines<K>>,
    name: K,
    /// How many were in the queue before it.
    pub(super) ahead: usize,
    front: Arc<Semaphore>,
    _seat: Option<OwnedSemaphorePermit>,
}

impl<K: Clone + Eq + Hash> Lines<K> {
    pub(super) fn new(front: usize) -> Arc<Self> {
        let lines = Mutex::default();
        Arc::new(Self { front, lines })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.lock().is_empty()
    }

    pub(super) fn join(self: &Arc<Self>, name: K) -> Place<K> {
        let mut lines = self.lines.lock();
        let line = lines.entry(name.clone()).or_insert_with(|| Line {
            front: Arc::new(Semaphore::new(self.front)),
            length: 0,
            blocked: None,
        });
        line.length += 1;
        Place {
            lines: self.clone(),
            name,
            ahead: line.length - 1,
            front: line.front.clone(),
            _seat: None,
        }
    }
}

impl<K: Eq + Hash> Place<K> {
    /// Waits its turn, in order of arrival.
    pub(super) async fn reach_front(mut self) -> Self {
        // A yield to the scheduler here would let a later caller pass.
        let seat = tokio::task::unconstrained(self.front.clone().acquire_owned());
        self._seat = seat.await.ok();
        self
    }

    pub(super) fn note_blocked(&self, mode: Mode, sent: Instant) {
        if let Some(line) = self.lines.lines.lock().get_mut(&self.name) {
            line.blocked = Some((mode, sent));
        }
    }

    pub(super) fn was_blocked_since(&self, mode: Mode, since: Instant) -> bool {
        let blocked = self
            .lines
            .lines
            .lock()
            .get(&self.name)
            .and_then(|line| line.blocked);
        blocked.is_some_and(|(theirs, sent)| theirs == mode && sent > since)
    }
}

impl<K: Eq + Hash> Drop for Place<K> {
    fn drop(&mut self) {
        let mut lines = self.lines.lines.lock();
        if let Some(line) = lines.get_mut(&self.name) {
            line.length -= 1;
            if line.length == 0 {
                lines.remove(&self.name);
            }
        }
    }
}
