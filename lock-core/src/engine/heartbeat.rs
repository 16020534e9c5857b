//! Has leases renewed early, so that a store which has forgotten them gets them back within its grace.
//!
//! Each renewal checks an [epoch](lock_store::epoch). So the heartbeat is the renewal of one lease under
//! each epoch, and a reply that tells of a grace brings the others forward.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Moment;
use super::grant::NEVER;
use lock_store::epoch::{GRACE, HEARTBEAT};
use lock_store::sync::Mutex;
use lock_store::{Grace, Store};

const PERIOD: Moment = HEARTBEAT.as_nanos() as Moment;

/// The pause between looks at the leases.
const LOOK: Moment = PERIOD / 4;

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

/// The leases to renew now.
pub(super) struct Choice<'a> {
    store: &'a dyn Store,
    news: HashMap<u64, Moment>,
    /// If a beat is due, the epochs that have had it.
    beaten: Option<HashSet<u64>>,
}

impl Heartbeat {
    /// Whether it is time to [`choose`](Self::choose).
    pub(super) fn is_due(&self, now: Moment) -> bool {
        let mut state = self.0.lock();
        let is_due = now >= state.next_look;
        if is_due {
            // The renewer comes by at about this pace, and must not miss every other look.
            state.next_look = now + LOOK / 2;
        }
        is_due
    }

    /// `has_lease_from` tells whether a lease was last confirmed before a moment.
    pub(super) fn choose<'a>(
        &self,
        store: &'a dyn Store,
        now: Moment,
        has_lease_from: impl FnOnce(Moment) -> bool,
    ) -> Option<Choice<'a>> {
        let is_time = now >= self.0.lock().next_beat;
        let beats = is_time && has_lease_from(now.saturating_sub(PERIOD - LOOK / 2));
        let mut state = self.0.lock();
        if beats && store.epochs() == 0 {
            state.next_look = NEVER;
            return None;
        } else if beats {
            state.next_beat = now + PERIOD - LOOK / 2;
        }
        let news = std::mem::take(&mut state.news);
        (beats || !news.is_empty()).then(|| Choice {
            store,
            news,
            beaten: beats.then(HashSet::new),
        })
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

impl Choice<'_> {
    /// Whether any one lease will do.
    pub(super) fn needs_only_one(&self) -> bool {
        self.news.is_empty() && self.store.epochs() == 1
    }

    pub(super) fn takes(&mut self, key: &str, confirmed: Moment) -> bool {
        let epoch = self.store.epoch_of(key);
        let is_first = self
            .beaten
            .as_mut()
            .is_some_and(|beaten| beaten.insert(epoch));
        is_first
            || self
                .news
                .get(&epoch)
                .is_some_and(|&began| confirmed <= began)
    }
}
