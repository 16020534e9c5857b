//! Checks the promises while a schedule runs. It sees the store and every lease at the same instant.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::network::{LATEST, Weather};
use crate::{Lease, LockError, LockInfo, Mode};
use lock_store::sync::Mutex;
use lock_store::{Context, ROUND_TRIP, Store};
use lock_store_local::memory::Memory;

/// A request, as the client made it.
pub(super) struct Asked {
    pub(super) keys: &'static [&'static str],
    pub(super) mode: Mode,
    pub(super) min_hold: Duration,
    pub(super) wait: Duration,
    pub(super) at: Instant,
}

pub(super) struct Referee {
    store: Arc<dyn Store>,
    weather: Weather,
    keys: Mutex<HashMap<&'static str, History>>,
    tally: Mutex<(u32, u32)>,
    broken: Mutex<Option<String>>,
}

#[derive(Default)]
struct History {
    leases: Vec<(Mode, Lease)>,
    largest_token: u64,
    held_until: Option<Instant>,
    /// Until then a revocation may arrive, and end a `min_hold`.
    revocable_until: Option<Instant>,
}

impl Referee {
    pub(super) fn new(memory: &Arc<Memory>, weather: Weather) -> Self {
        Self {
            store: memory.store(Context::new("lock", u64::MAX)),
            weather,
            keys: Mutex::default(),
            tally: Mutex::default(),
            broken: Mutex::default(),
        }
    }

    pub(super) fn expect(&self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            self.broken.lock().get_or_insert_with(broken);
        }
    }

    pub(super) fn verdict(&self) -> Result<(u32, u32), String> {
        self.broken
            .lock()
            .take()
            .map_or(Ok(*self.tally.lock()), Err)
    }

    pub(super) fn granted(&self, asked: &Asked, lease: &Lease) {
        self.expect_within_wait(asked);
        if lease.check().is_err() {
            return;
        }
        self.tally.lock().0 += 1;
        let (mut keys, now) = (self.keys.lock(), Instant::now());
        for &key in asked.keys {
            let history = keys.entry(key).or_default();
            // A lost lease never comes back, so any overlap shows when its second lease starts.
            history.leases.retain(|(_, other)| other.check().is_ok());
            history
                .leases
                .iter()
                .for_each(|(_, other)| self.observe(other));
            let room = match asked.mode {
                Mode::Shared => usize::MAX,
                Mode::Permits(count) => count as usize,
                _ => 1,
            };
            let alike = history.leases.iter().all(|(mode, _)| *mode == asked.mode);
            let fits = alike && history.leases.len() < room;
            self.expect(fits, || format!("exclusion: {:?}", history.leases));
            history.leases.push((asked.mode, lease.clone()));

            let token = lease.token_for(key).unwrap();
            let grows = asked.mode != Mode::Exclusive || token > history.largest_token;
            self.expect(grows, || format!("fencing: {lease:?}"));
            history.largest_token = history.largest_token.max(token);

            let held = history.held_until > Some(now);
            self.expect(!held, || format!("min_hold: {lease:?} came early"));
            if history.revocable_until < Some(asked.at) {
                history.held_until = Some(asked.at + asked.min_hold);
            }
        }
    }

    pub(super) fn revoking(&self, key: &'static str) {
        let mut keys = self.keys.lock();
        let history = keys.entry(key).or_default();
        (history.held_until, history.revocable_until) = (None, Some(Instant::now() + 2 * LATEST));
    }

    /// A lease that passes `check` must have each of its tickets in the store.
    pub(super) fn observe(&self, lease: &Lease) {
        if lease.check().is_ok() {
            let holders = self.holders();
            let stored = |token| holders.iter().any(|holder| holder.token == Some(token));
            let backed = lease.grant.tokens().all(|(_, token)| stored(token));
            self.expect(backed, || format!("loss is told in time: {lease:?}"));
        }
    }

    pub(super) fn failed(&self, asked: &Asked, error: &LockError) {
        if !matches!(error, LockError::Lost { .. }) {
            self.expect_within_wait(asked);
        }
        self.ended(error);
    }

    pub(super) fn ended(&self, error: &LockError) {
        let expected = match error {
            LockError::Busy { .. } => true,
            LockError::Unavailable { .. } => self.weather.faults || self.was_revoked(),
            LockError::Lost { reason, .. } => {
                self.tally.lock().1 += 1;
                self.weather.faults || reason.contains("revoked") || reason.contains("max_hold")
            }
            _ => false,
        };
        self.expect(expected, || format!("unexpected: {error}"));
    }

    fn was_revoked(&self) -> bool {
        let keys = self.keys.lock();
        keys.values().any(|key| key.revocable_until.is_some())
    }

    fn expect_within_wait(&self, asked: &Asked) {
        let took = asked.at.elapsed();
        let bounded = took <= asked.wait + ROUND_TRIP + Duration::from_millis(2);
        self.expect(bounded, || {
            format!("a wait of {:?} took {took:?}", asked.wait)
        });
    }

    pub(super) fn expect_free_store(&self) {
        let holders = self.holders();
        self.expect(holders.is_empty(), || format!("no orphans: {holders:?}"));
    }

    fn holders(&self) -> Vec<LockInfo> {
        self.store.list("").now_or_never().unwrap().unwrap()
    }
}
