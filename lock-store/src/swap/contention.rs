//! Makes waiters give way on a row that too many write.
//!
//! Only one of the writes that race for a row passes its version check. If every waiter kept trying to
//! take or refresh its place, a holder's renewal or release would seldom be that one.

use std::collections::hash_map::RandomState;
use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::Record;

/// With more lockers than this in a queue, the end of each second is kept for its holders.
const CROWD: usize = 32;

/// The part of a second in which a crowd may write, in microseconds.
const CROWD_WRITES: u64 = 600_000;

/// When waiters may take or refresh their places.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// Until this time on the store's clock.
    Until(u64),
    After(Duration),
}

/// Backing off is not enough where hundreds of lockers each write once a second. But they share the
/// store's clock, so they can all keep still at the same time.
pub(super) fn turn(record: &Record, now: u64) -> Turn {
    let lockers = record.tickets.iter().map(|entry| entry.id.get(..16));
    if record.tickets.len() <= CROWD || lockers.collect::<HashSet<_>>().len() <= CROWD {
        return Turn::Until(u64::MAX);
    }
    match CROWD_WRITES.checked_sub(now % 1_000_000) {
        Some(left) => Turn::Until(now + left),
        None => Turn::After(Duration::from_millis(500)),
    }
}

/// This many lost races in a row are just bad luck.
const FREE_LOSSES: u32 = 3;

/// The longest pause is two to this power, in round trips.
const MOST_DOUBLINGS: u32 = 8;

/// A key counts as overloaded for this long, once that many signs have come at most this far apart.
const OVERLOAD: Duration = Duration::from_secs(3);
const OVERLOAD_SIGNS: u32 = 3;

/// What this locker's waiters must leave unwritten.
#[derive(Clone, Copy, Default)]
pub(super) struct Restraint {
    /// They neither take nor refresh a place.
    pub(super) gives_way: bool,
    /// They take no new place. A call that waits in vain costs the row two writes. Where those are all
    /// that it can bear, nobody is granted in time, and the queue would never drain.
    pub(super) is_overloaded: bool,
}

#[derive(Default)]
pub(super) struct Contention {
    /// The keys on which this locker's waiters have been losing: how often, and until when they only read.
    losing: HashMap<Arc<str>, (u32, Instant)>,
    /// The signs of overload on each key: how many, and until when they count.
    signs: HashMap<Arc<str>, (u32, Instant)>,
}

impl Contention {
    pub(super) fn restraint(&self, key: &str) -> Restraint {
        let has = |counts: &HashMap<Arc<str>, (u32, Instant)>, least| {
            let count = counts.get(key);
            count.is_some_and(|&(count, until)| count >= least && Instant::now() < until)
        };
        Restraint {
            gives_way: has(&self.losing, 1),
            is_overloaded: has(&self.signs, OVERLOAD_SIGNS),
        }
    }

    /// A waiter has given up, and lost a race for the write that takes it out of the queue.
    pub(super) fn sign_of_overload(&mut self, key: &Arc<str>) {
        let now = Instant::now();
        let (signs, until) = self.signs.entry(key.clone()).or_insert((0, now));
        *signs = if now < *until {
            signs.saturating_add(1)
        } else {
            1
        };
        *until = now + OVERLOAD;
    }

    /// The pause is counted in round trips, because a row takes about one write in each. It is at most
    /// a third of `waiting_ttl`, so that it does not itself cost a waiter its place.
    pub(super) fn lost(&mut self, key: &Arc<str>, round_trip: Duration, waiting_ttl: Duration) {
        let now = Instant::now();
        let (losses, until) = self.losing.entry(key.clone()).or_insert((0, now));
        *losses = losses.saturating_add(1);
        if *losses > FREE_LOSSES {
            let most: u32 = 1 << (*losses).min(MOST_DOUBLINGS);
            let step = round_trip.min(waiting_ttl / 3 / most);
            *until = now + step * (RandomState::new().hash_one(key) as u32 % most);
        }
    }

    pub(super) fn won(&mut self, key: &str) {
        self.losing.remove(key);
    }

    pub(super) fn forget_ended(&mut self) {
        for counts in [&mut self.losing, &mut self.signs] {
            counts.retain(|_, (_, until)| Instant::now() < *until);
            counts.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_ends_within_a_third_of_a_place_however_slow_the_link() {
        let (mut contention, key, second) =
            (Contention::default(), "k".into(), Duration::from_secs(1));
        let mut pauses = 0;
        for _ in 0..100 {
            contention.lost(&key, second, 3 * second);
            pauses += u32::from(contention.restraint(&key).gives_way);
            tokio::time::advance(second).await;
            assert!(!contention.restraint(&key).gives_way);
        }
        assert!(pauses > 0);
    }
}
