//! Bounds a key's queue in the store: most of a locker's waiters line up here instead.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sync::Mutex;
use crate::{Key, LockError};

/// The waiting tickets that one locker keeps in the store for one key.
const IN_STORE: usize = 32;

/// The waiters of one locker for one key, those in the store included.
const WAITERS: usize = 10_000;

#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<Arc<str>, Line>>);

struct Line {
    seats: Arc<Semaphore>,
    waiters: usize,
}

/// A waiter's place in a line, until dropped.
pub(super) struct Place<'a> {
    lines: &'a Lines,
    key: Arc<str>,
    seats: Arc<Semaphore>,
    seat: Option<OwnedSemaphorePermit>,
}

impl Lines {
    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn join(&self, key: &Key) -> Result<Place<'_>, LockError> {
        let mut lines = self.0.lock();
        let new = || Line {
            seats: Arc::new(Semaphore::new(IN_STORE)),
            waiters: 0,
        };
        let line = lines.entry(key.text.clone()).or_insert_with(new);
        if line.waiters == WAITERS {
            return Err(LockError::Overloaded {
                key: key.to_string(),
            });
        }
        line.waiters += 1;
        Ok(Place {
            lines: self,
            key: key.text.clone(),
            seats: line.seats.clone(),
            seat: None,
        })
    }
}

impl Place<'_> {
    /// Waits, in order of arrival, until this waiter may queue in the store.
    pub(super) async fn reach_front(&mut self) {
        // A yield to the scheduler here would let a later caller pass.
        self.seat = tokio::task::unconstrained(self.seats.clone().acquire_owned())
            .await
            .ok();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut line) = self.lines.0.lock().entry(self.key.clone()) {
            line.get_mut().waiters -= 1;
            if line.get().waiters == 0 {
                line.remove();
            }
        }
    }
}
