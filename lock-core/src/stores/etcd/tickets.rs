//! What this locker remembers of its tickets between operations.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::watch::Watcher;
use crate::store::Ticket;
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct State {
    /// Every lease that a write of the ticket has named, after the seconds asked for. Once they are
    /// revoked, etcd refuses that write however late it arrives, so no tombstone is needed.
    pub(super) leases: Vec<(i64, i64)>,
    /// The same for its hold.
    pub(super) holds: Vec<i64>,
    /// The lease of its place in the queue, and when that was last refreshed.
    pub(super) waiting: Option<(i64, Instant)>,
    pub(super) watcher: Option<Watcher>,
    pub(super) held: Option<Held>,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) lease: i64,
    pub(super) token: i64,
}

type Known = (Weak<Ticket>, Arc<Mutex<State>>);

#[derive(Default)]
pub(super) struct Tickets(Mutex<HashMap<Box<str>, Known>>);

impl Tickets {
    pub(super) fn state(&self, ticket: &Arc<Ticket>) -> Arc<Mutex<State>> {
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

    pub(super) fn held(&self, ticket: &Ticket) -> Option<Held> {
        self.0.lock().get(&ticket.id)?.1.lock().held
    }

    pub(super) fn forget(&self, ticket: &Ticket) {
        let mut known = self.0.lock();
        known.remove(&ticket.id);
        let room = 4 * known.len() + 64;
        if known.capacity() > 2 * room {
            known.shrink_to(room);
        }
    }
}
