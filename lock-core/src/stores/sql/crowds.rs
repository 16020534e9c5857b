//! Makes waiters give way on a row that too many write.
//!
//! Only one of the writes that race for a row passes its version check. If every waiter kept trying to
//! take or refresh its place, a holder's renewal or release would seldom be that one.

use std::collections::HashMap;
use std::collections::hash_map::RandomState;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// This many lost races in a row are just bad luck.
const FREE_LOSSES: u32 = 3;

/// The longest pause is two to this power, in round trips.
const MOST_DOUBLINGS: u32 = 8;

/// The keys on which this locker's waiters have been losing: how often, and until when they only read.
#[derive(Default)]
pub(super) struct Crowds(HashMap<Arc<str>, (u32, Instant)>);

impl Crowds {
    pub(super) fn must_give_way(&self, key: &str) -> bool {
        self.0
            .get(key)
            .is_some_and(|&(_, until)| Instant::now() < until)
    }

    /// The pause is counted in round trips, because a row takes about one write in each.
    pub(super) fn lost(&mut self, key: &Arc<str>, round_trip: Duration) {
        let now = Instant::now();
        let (losses, until) = self.0.entry(key.clone()).or_insert((0, now));
        *losses = losses.saturating_add(1);
        if *losses > FREE_LOSSES {
            let most = 1 << (*losses).min(MOST_DOUBLINGS);
            *until = now + round_trip * (RandomState::new().hash_one(key) % most) as u32;
        }
    }

    pub(super) fn won(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(super) fn forget_ended(&mut self) {
        self.0.retain(|_, (_, until)| Instant::now() < *until);
        self.0.shrink_to_fit();
    }
}
