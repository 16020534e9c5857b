//! How long a waiter pauses before it asks again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use lock_store::Ticket;

const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);

pub(super) struct RetryDelay {
    /// The ticket keeps its place through one lost refresh.
    refresh: Duration,
    backoff: Duration,
    /// The place in the queue, and when it was first seen.
    place: Option<(usize, Instant)>,
    noise: DefaultHasher,
}

impl RetryDelay {
    pub(super) fn new(ticket: &Ticket) -> Self {
        let mut noise = DefaultHasher::new();
        ticket.id.hash(&mut noise);
        Self {
            refresh: ticket.waiting_ttl() / 3,
            backoff: Duration::ZERO,
            place: None,
            noise,
        }
    }

    /// The pause after a `Blocked`.
    pub(super) fn blocked(
        &mut self,
        now: Instant,
        ahead: usize,
        pushed: bool,
        time_left: Option<Duration>,
    ) -> Duration {
        if self.place.is_none_or(|(before, _)| before != ahead) {
            // Come back when the queue, at its last speed, has moved halfway. If every handoff made
            // all waiters hurry, their polls would crowd out the next one.
            self.backoff = match self.place.replace((ahead, now)) {
                Some((before, since)) if before > ahead && ahead > 1 => {
                    (now - since) / (before - ahead).min(1000) as u32 / 4
                }
                _ => Duration::ZERO,
            };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    /// The polls of a waiter that starts 60 places back, and how late it notices its turn.
    fn wait_in_queue(handoff: Duration) -> (u32, Duration) {
        let mut delay = RetryDelay::new(&Ticket {
            id: "1".into(),
            key: "k".into(),
            owner: "o".into(),
            mode: Mode::Exclusive,
            ttl: Duration::from_secs(30),
        });
        let (start, mut waited, mut polls) = (Instant::now(), Duration::ZERO, 0);
        while waited < 60 * handoff {
            let ahead = 60 - waited.div_duration_f64(handoff) as usize;
            waited += delay.blocked(start + waited, ahead, false, None);
            polls += 1;
        }
        (polls, waited - 60 * handoff)
    }

    #[test]
    fn a_moving_queue_is_polled_a_few_times_and_the_turn_is_not_missed() {
        for handoff in [5, 20, 80].map(Duration::from_millis) {
            let (polls, late) = wait_in_queue(handoff);
            assert!(polls <= 20, "{polls} polls at {handoff:?}");
            assert!(
                late <= handoff.min(LAST_POLL),
                "{late:?} late at {handoff:?}"
            );
        }
    }
}
