//! What this locker remembers of its tickets between operations.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::watch::Watcher;
use lock_store::sync::{LiveMap, Mutex};
use lock_store::{Ticket, TicketId};

#[derive(Default)]
pub(crate) struct State {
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
    pub(crate) lease: i64,
    pub(crate) token: i64,
}

type Known = (Weak<Ticket>, Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct Tickets(LiveMap<TicketId, Known>);

impl Tickets {
    pub(crate) fn state(&self, ticket: &Arc<Ticket>) -> Arc<Mutex<State>> {
        let mut known = self.0.lock();
        if let Some((_, state)) = known.get(&ticket.id) {
            return state.clone();
        }
        if known.len() == known.capacity() {
            // The engine gives up on a `Leave` that is refused.
            known.retain(|_, (ticket, _)| ticket.strong_count() > 0);
            let room = known.len();
            known.reserve(room);
        }
        let state = Arc::<Mutex<State>>::default();
        known.insert(ticket.id.clone(), (Arc::downgrade(ticket), state.clone()));
        state
    }

    pub(crate) fn held(&self, ticket: &Ticket) -> Option<Held> {
        self.0.lock().get(&ticket.id)?.1.lock().held
    }

    pub(crate) fn forget(&self, ticket: &Ticket) {
        self.0.lock().remove(&ticket.id);
    }
}
