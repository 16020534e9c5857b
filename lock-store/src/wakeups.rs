//! How a store tells this locker's waiters to ask again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

use super::{Ticket, TicketId};
use crate::sync::LiveMap;

/// This locker's tickets that wait. A wake-up is only a hint, so a spare one does no harm.
#[derive(Debug, Default)]
pub struct Wakeups {
    /// The start of each of this locker's ticket ids.
    client: Arc<str>,
    by_id: LiveMap<TicketId, Arc<Notify>>,
    /// In the order in which they began to wait.
    by_key: LiveMap<Arc<str>, VecDeque<Arc<Notify>>>,
    /// Counts the wake-ups that may have been for a ticket whose first reply was still on its way.
    /// It changes only while `by_id` is locked.
    unheard: AtomicU64,
}

impl Wakeups {
    pub fn new(client: Arc<str>) -> Self {
        Self {
            client,
            ..Self::default()
        }
    }

    /// Wakes the ticket, if it is ours and still waits.
    pub fn wake(&self, id: &str) {
        match self.by_id.lock().get(id) {
            Some(waiter) => waiter.notify_one(),
            None if id.starts_with(&*self.client) => _ = self.unheard.fetch_add(1, Relaxed),
            None => {}
        }
    }

    /// Wakes everyone, for when the channel that carries wake-ups has gone down or come back.
    pub fn wake_all(&self) {
        let waiters = self.by_id.lock();
        self.unheard.fetch_add(1, Relaxed);
        waiters.values().for_each(|waiter| waiter.notify_one());
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.lock().is_empty()
    }

    pub fn has_waiter(&self, key: &str) -> bool {
        let keys = self.by_key.lock();
        !keys.is_empty() && keys.contains_key(key)
    }

    /// Wakes the ticket that has waited longest for the key.
    pub fn wake_first(&self, key: &str) {
        if let Some(waiter) = self.by_key.lock().get(key).and_then(VecDeque::front) {
            waiter.notify_one();
        }
    }

    /// To be taken before a ticket's first `Enter`, in case it must [`listen`](Self::listen).
    pub fn moment(&self) -> u64 {
        self.unheard.load(Relaxed)
    }

    /// Listens from that moment on. A wake-up that comes before the wait is kept.
    pub fn listen<'a>(&'a self, ticket: &'a Ticket, since: u64) -> Listener<'a> {
        let woken = Arc::new(Notify::new());
        self.by_id.lock().insert(ticket.id.clone(), woken.clone());
        let mut keys = self.by_key.lock();
        keys.entry(ticket.key.clone())
            .or_default()
            .push_back(woken.clone());
        if self.moment() != since {
            woken.notify_one();
        }
        Listener {
            wakeups: self,
            ticket,
            woken,
        }
    }
}

pub struct Listener<'a> {
    wakeups: &'a Wakeups,
    ticket: &'a Ticket,
    woken: Arc<Notify>,
}

impl Listener<'_> {
    pub async fn woken(&self) {
        self.woken.notified().await;
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.wakeups.by_id.lock().remove(&self.ticket.id);
        let mut keys = self.wakeups.by_key.lock();
        if let Some(waiters) = keys.get_mut(&self.ticket.key) {
            waiters.retain(|waiter| !Arc::ptr_eq(waiter, &self.woken));
            if waiters.is_empty() {
                keys.remove(&self.ticket.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wake_up_that_overtakes_the_first_reply_is_heard() {
        let ticket = Ticket {
            id: "1".into(),
            key: "k".into(),
            owner: "o".into(),
            mode: crate::Mode::Exclusive,
            ttl: crate::DEFAULT_TIMEOUT,
        };
        let wakeups = Wakeups::new("1".into());
        let hears = |meanwhile: fn(&Wakeups)| {
            let since = wakeups.moment();
            meanwhile(&wakeups);
            wakeups
                .listen(&ticket, since)
                .woken()
                .now_or_never()
                .is_some()
        };
        assert!(hears(|all| all.wake("1")) && hears(Wakeups::wake_all) && !hears(|_| ()));
        assert!(!hears(|all| all.wake("2")), "it is another locker's");
        assert!(!wakeups.has_waiter("k"));
    }
}
