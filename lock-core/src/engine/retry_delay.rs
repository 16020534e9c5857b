//! How long a waiter pauses before it asks again.

use std::time::{Duration, Instant};

use lock_store::{Context, Ticket};

pub(super) const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);

pub(super) struct RetryDelay<'a> {
    context: &'a Context,
    /// The ticket keeps its place through one lost refresh.
    refresh: Duration,
    backoff: Duration,
    /// The place in the queue, and when it was first seen.
    place: Option<(usize, Instant)>,
    pub(super) races_lost: u32,
}

impl<'a> RetryDelay<'a> {
    pub(super) fn new(ticket: &Ticket, context: &'a Context) -> Self {
        Self {
            context,
            refresh: ticket.waiting_ttl() / 3,
            backoff: Duration::ZERO,
            place: None,
            races_lost: 0,
        }
    }

    /// The pause after a `Blocked`, for a ticket that does not poll.
    pub(super) fn blocked(
        &mut self,
        now: Instant,
        ahead: usize,
        time_left: Option<Duration>,
    ) -> Duration {
        if self.place.is_none_or(|(before, _)| before != ahead) {
            // Come back when the queue, at its last speed, has moved a quarter of the way. If every handoff made
            // all waiters hurry, their polls would crowd out the next one.
            self.backoff = match self.place.replace((ahead, now)) {
                Some((before, since)) if before > ahead && ahead > 1 => {
                    (now - since) / (before - ahead).min(1000) as u32 / 8
                }
                _ => Duration::ZERO,
            };
        }
        // Nobody announces the expiry of a dead holder.
        time_left.map_or(self.refresh, |left| left.min(self.refresh) + FIRST_POLL)
    }

    /// Those further back have longer to wait, and poll less.
    pub(super) fn poll(&mut self) -> Duration {
        let ahead = self.place.map_or(1, |(ahead, _)| ahead.clamp(1, 1000));
        self.back_off(LAST_POLL) * ahead as u32
    }

    /// The pause after an error.
    pub(super) fn failed(&mut self) -> Duration {
        self.back_off(5 * LAST_POLL).min(self.refresh)
    }

    /// The pause after a lost race. It is counted in round trips, because each has one winner at most.
    pub(super) fn contested(&mut self, round_trip: Duration) -> Duration {
        self.races_lost += 1;
        let most = round_trip.max(FIRST_POLL / 2) * (2 << self.races_lost.min(10));
        self.context.up_to(most.min(2 * self.refresh))
    }

    /// Doubles the pause, less up to a quarter so that rivals fall out of step.
    fn back_off(&mut self, limit: Duration) -> Duration {
        self.backoff = (self.backoff * 2).clamp(FIRST_POLL, limit);
        self.backoff - self.context.up_to(self.backoff / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    /// The polls of a waiter that starts 60 places back, and how late it notices its turn.
    fn wait_in_queue(handoff: Duration) -> (u32, Duration) {
        let context = Context::new("", 0);
        let ticket = Ticket {
            id: "1".into(),
            key: "k".into(),
            owner: "o".into(),
            mode: Mode::Exclusive,
            ttl: Duration::from_secs(30),
        };
        let mut delay = RetryDelay::new(&ticket, &context);
        let (start, mut waited, mut polls) = (Instant::now(), Duration::ZERO, 0);
        while waited < 60 * handoff {
            let ahead = 60 - waited.div_duration_f64(handoff) as usize;
            waited += delay.blocked(start + waited, ahead, None).min(delay.poll());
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
