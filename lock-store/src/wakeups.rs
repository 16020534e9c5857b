//! How a store tells this locker's waiters to ask again.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Ticket;
use crate::sync::LiveMap;

/// The tickets that this locker is acquiring. A wake-up is only a hint, so a spare one does no harm.
#[derive(Debug, Default)]
pub struct Wakeups(LiveMap<Box<str>, Arc<Notify>>);

impl Wakeups {
    /// Wakes the ticket, if it is ours and still waits.
    pub fn wake(&self, id: &str) {
        if let Some(waiter) = self.0.lock().get(id) {
            waiter.notify_one();
        }
    }

    /// Wakes everyone, for when the channel that carries wake-ups has gone down or come back.
    pub fn wake_all(&self) {
        self.0
            .lock()
            .values()
            .for_each(|waiter| waiter.notify_one());
    }

    /// Listens from now on. A wake-up that comes before the wait is kept.
    pub fn listen<'a>(&'a self, ticket: &'a Ticket) -> Listener<'a> {
        let woken = Arc::new(Notify::new());
        self.0.lock().insert(ticket.id.clone(), woken.clone());
        Listener {
            wakeups: self,
            id: &ticket.id,
            woken,
        }
    }
}

pub struct Listener<'a> {
    wakeups: &'a Wakeups,
    id: &'a str,
    woken: Arc<Notify>,
}

impl Listener<'_> {
    pub async fn woken(&self) {
        self.woken.notified().await;
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.wakeups.0.lock().remove(self.id);
    }
}
