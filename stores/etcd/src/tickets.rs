//! What this locker remembers of its tickets between operations.
//!
//! Until a compaction, a read of a folder passes over every name that the folder has had. So a ticket takes
//! the name of one that has left, or a busy key would get slower with each grant.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::watch::Watcher;
use lock_store::sync::{LiveMap, Mutex};
use lock_store::{Ticket, TicketId};

/// The most names that are kept for later tickets.
const SPARE_NAMES: usize = 1024;

#[derive(Default)]
pub(crate) struct State {
    /// The number in the name of its etcd key.
    pub(crate) name: u64,
    /// Every lease that a write of the ticket has named, after the seconds asked for. Once they are
    /// revoked, etcd refuses that write however late it arrives, so no tombstone is needed.
    pub(crate) leases: Vec<(i64, i64)>,
    /// The same for its hold.
    pub(crate) holds: Vec<i64>,
    /// The lease of its place in the queue, and when that was last refreshed.
    pub(crate) waiting: Option<(i64, Instant)>,
    pub(crate) watcher: Option<Watcher>,
    pub(crate) held: Option<Held>,
}

#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub(crate) name: u64,
    pub(crate) lease: i64,
    pub(crate) token: i64,
}

type Known = (Weak<Ticket>, Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct Tickets {
    known: LiveMap<TicketId, Known>,
    spare_names: Mutex<Vec<u64>>,
    names_issued: AtomicU64,
}

impl Tickets {
    pub(crate) fn state(&self, ticket: &Arc<Ticket>) -> Arc<Mutex<State>> {
        let mut known = self.known.lock();
        if let Some((_, state)) = known.get(&ticket.id) {
            return state.clone();
        }
        if known.len() == known.capacity() {
            // The engine gives up on a `Leave` that is refused.
            known.retain(|_, (ticket, _)| ticket.strong_count() > 0);
            let room = known.len();
            known.reserve(room);
        }
        let spare = self.spare_names.lock().pop();
        let state = Arc::new(Mutex::new(State {
            name: spare.unwrap_or_else(|| self.names_issued.fetch_add(1, Relaxed)),
            ..State::default()
        }));
        known.insert(ticket.id.clone(), (Arc::downgrade(ticket), state.clone()));
        state
    }

    pub(crate) fn held(&self, ticket: &Ticket) -> Option<Held> {
        self.known.lock().get(&ticket.id)?.1.lock().held
    }

    /// For a ticket that is not in etcd, and that no late write can bring back. Its hold may stay, and keeps the name.
    pub(crate) fn forget(&self, ticket: &Ticket) {
        let Some((_, state)) = self.known.lock().remove(&ticket.id) else {
            return;
        };
        let (state, mut spare) = (state.lock(), self.spare_names.lock());
        if state.holds.is_empty() && spare.len() < SPARE_NAMES {
            spare.push(state.name);
        }
    }
}
