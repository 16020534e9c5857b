//! What a waiter knows of a key's holders, in case the store forgets them.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Sighting {
    /// When the waiter last asked, and the latest that the holders' tickets then ended.
    last: Option<(Instant, Instant)>,
    /// No less than their ttl, which no store keeps.
    ttl: Duration,
}

impl Sighting {
    /// Takes in that, at some time from `sent` to `now`, the key was held for so much longer.
    pub(super) fn note(&mut self, sent: Instant, now: Instant, held_for: Duration) {
        let Some(ends) = now.checked_add(held_for).filter(|_| !held_for.is_zero()) else {
            return;
        };
        let most = held_for.saturating_add(held_for / 2);
        match self.last.replace((sent, ends)) {
            // It has had a whole ttl since the last question.
            Some((asked, ended)) if sent + held_for > ended => self.ttl = most.min(ends - asked),
            // A holder renews once a third of its ttl has passed, and what is left of a `min_hold` shrinks.
            Some(_) => self.ttl = self.ttl.min(most),
            None => self.ttl = most,
        }
    }

    /// How long they may go on trusting their leases, unless none was seen.
    pub(super) fn ttl(&self) -> Option<Duration> {
        self.last.map(|_| self.ttl)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_covers_the_ttl_and_is_close_once_a_renewal_is_seen() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut sighting = Sighting::default();
        let mut look = |at, left| {
            sighting.note(start + seconds(at), start + seconds(at), seconds(left));
            sighting.ttl().map(|ttl| ttl.as_secs())
        };
        let estimates = [
            look(0, 0),
            look(0, 22),
            look(1, 21),
            look(2, 30),
            look(3, 29),
            look(28, 4),
        ];
        assert_eq!(
            estimates,
            [None, Some(33), Some(31), Some(31), Some(31), Some(6)]
        );
    }
}
