//! Has leases renewed early, so that a store which has forgotten them gets them back within its grace.
//!
//! Each renewal checks an [epoch](lock_store::epoch). So the heartbeat is the renewal of one lease under
//! each epoch, and a reply that tells of a grace brings the others forward.

use std::collections::HashMap;
use std::time::Duration;

use super::Moment;
use super::grant::NEVER;
use lock_store::Grace;
use lock_store::epoch::{GRACE, HEARTBEAT};
use lock_store::sync::Mutex;

const PERIOD: Moment = HEARTBEAT.as_nanos() as Moment;

/// The pause between looks at the leases.
const LOOK: Moment = PERIOD / 4;

/// A grace that is older counts as news each time, which costs only a look at the leases.
const REMEMBERED: Moment = 60 * PERIOD;

#[derive(Default)]
pub(super) struct Heartbeat(Mutex<State>);

#[derive(Default)]
struct State {
    next_look: Moment,
    next_beat: Moment,
    is_failing: bool,
    quiet_until: Moment,
    /// The latest moment at which each epoch's last grace can have begun.
    graces: HashMap<u64, Moment>,
    /// Those of them that the leases have yet to hear of.
    news: HashMap<u64, Moment>,
}

impl Heartbeat {
    /// Whether it is time to look at the leases.
    pub(super) fn is_due(&self, now: Moment) -> bool {
        let mut state = self.0.lock();
        let is_due = now >= state.next_look;
        if is_due {
            // The renewer comes by at about this pace, and must not miss every other look.
            state.next_look = now + LOOK / 2;
        }
        is_due
    }

    /// If it is time for a beat: a lease that was last confirmed before this moment calls for one.
    pub(super) fn stale_before(&self, now: Moment) -> Option<Moment> {
        (now >= self.0.lock().next_beat).then(|| now.saturating_sub(PERIOD - LOOK / 2))
    }

    pub(super) fn note_beat(&self, now: Moment) {
        self.0.lock().next_beat = now + PERIOD - LOOK / 2;
    }

    /// For a store that never forgets.
    pub(super) fn stop(&self) {
        self.0.lock().next_look = NEVER;
    }

    pub(super) fn take_news(&self, now: Moment) -> HashMap<u64, Moment> {
        let mut state = self.0.lock();
        // Behind a proxy, each key counts as an epoch.
        state.graces.retain(|_, began| now < *began + REMEMBERED);
        state.graces.shrink_to_fit();
        std::mem::take(&mut state.news)
    }

    /// Takes in a grace that the store told of, between `sent` and `now`. Returns whether to log it.
    pub(super) fn note_grace(&self, epoch: u64, grace: Grace, sent: Moment, now: Moment) -> bool {
        let age = grace.age.min(Duration::from_secs(3600)).as_nanos() as Moment;
        let mut state = self.0.lock();
        let known = state.graces.get(&epoch);
        if grace != Grace::default() && known.is_none_or(|&known| sent.saturating_sub(age) > known)
        {
            let began = now.saturating_sub(age);
            state.graces.insert(epoch, began);
            state.news.insert(epoch, began);
            // A cluster has a grace in each slot.
            let quiet_until = now + GRACE.as_nanos() as Moment;
            return std::mem::replace(&mut state.quiet_until, quiet_until) <= now;
        }
        false
    }

    /// After a restart the first request only finds that its connection is dead, so the next one hurries.
    pub(super) fn note_outcome(&self, has_failed: bool) {
        let mut state = self.0.lock();
        if has_failed && !state.is_failing {
            state.next_beat = 0;
        }
        state.is_failing = has_failed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grace_is_news_once_and_is_not_remembered_for_ever() {
        let (heartbeat, left) = (Heartbeat::default(), GRACE);
        for (second, news) in [(1, 1), (3, 0)] {
            let (age, now) = (Duration::from_secs(second), second * PERIOD);
            heartbeat.note_grace(7, Grace { age, left }, now, now);
            assert_eq!(heartbeat.take_news(now).len(), news);
        }
        heartbeat.take_news(REMEMBERED);
        assert!(heartbeat.0.lock().graces.is_empty());
    }
}
