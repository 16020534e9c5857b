//! A request, as the engine sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::grant::Grant;
use crate::Key;
use crate::terms::Terms;
use lock_store::{Owner, Ticket, TicketId};

/// What to acquire.
pub(crate) struct Wanted {
    /// Sorted. A key with a token is re-entered, and the others come from the store.
    pub(crate) keys: SmallVec<[(Key, Option<u64>); 1]>,
    /// The grants that hold the re-entered keys.
    pub(crate) parents: SmallVec<[Arc<Grant>; 2]>,
    pub(crate) terms: Terms,
    pub(crate) owner: Owner,
    pub(crate) deadline: Deadline,
    /// Whether the caller holds a lease of this locker, and so may go on during a shutdown.
    pub(crate) nested: bool,
    /// The keys of the locked calls around the caller.
    pub(crate) around: Vec<Key>,
    /// The id of a pass's tickets, if the keys are to come from those and not from their queues.
    pub(crate) replaces: Option<TicketId>,
}

impl Wanted {
    /// Whether the ticket is as good as one of its own.
    pub(super) fn fits(&self, ticket: &Ticket) -> bool {
        (self.terms.mode, self.terms.ttl) == (ticket.mode, ticket.ttl) && self.owner == ticket.owner
    }
}

/// The end of a wait, and the nanoseconds by which it has been put off.
pub(crate) struct Deadline(Instant, AtomicU64);

impl Deadline {
    pub(crate) fn new(at: Instant) -> Self {
        Self(at, 0.into())
    }

    pub(crate) fn get(&self) -> Instant {
        self.0 + Duration::from_nanos(self.1.load(Relaxed))
    }

    /// It never moves earlier. Returns whether it is now `later`.
    pub(super) fn put_off_to(&self, later: Instant) -> bool {
        let by = (later.checked_duration_since(self.0)).map(|by| by.as_nanos() as u64);
        by.is_some_and(|by| self.1.fetch_max(by, Relaxed) <= by)
    }
}
