//! How long a waiter pauses before it asks again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::store::Ticket;

const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);

pub(super) struct Pace {
    /// The ticket keeps its place through one lost refresh.
    refresh: Duration,
    backoff: Duration,
    ahead: usize,
    noise: DefaultHasher,
}

impl Pace {
    pub(super) fn new(ticket: &Ticket) -> Self {
        let mut noise = DefaultHasher::new();
        ticket.id.hash(&mut noise);
        Self {
            refresh: ticket.waiting_ttl() / 3,
            backoff: Duration::ZERO,
            ahead: 0,
            noise,
        }
    }

    /// The pause after a `Blocked`.
    pub(super) fn blocked(
        &mut self,
        ahead: usize,
        pushed: bool,
        time_left: Option<Duration>,
    ) -> Duration {
        if std::mem::replace(&mut self.ahead, ahead) != ahead {
            self.backoff = Duration::ZERO;
        }
        // Those further back have longer to wait, and poll less.
        let poll = (!pushed).then(|| {
            self.back_off(LAST_POLL)
                .saturating_mul(ahead.clamp(1, 1000) as u32)
        });
        // Nobody announces the expiry of a dead holder.
        let expiry = time_left.map(|left| left.saturating_add(FIRST_POLL));
        poll.into_iter()
            .chain(expiry)
            .fold(self.refresh, Duration::min)
    }

    /// The pause after an error.
    pub(super) fn failed(&mut self) -> Duration {
        self.back_off(5 * LAST_POLL).min(self.refresh)
    }

    /// Doubles the pause, less up to a quarter so that rivals fall out of step.
    fn back_off(&mut self, limit: Duration) -> Duration {
        self.backoff = (self.backoff * 2).clamp(FIRST_POLL, limit);
        self.noise.write_u8(0);
        self.backoff - self.backoff * (self.noise.finish() % 256) as u32 / 1024
    }
}
