//! Calls that remember, and the count of their side effects.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::client::{Client, up_to};
use super::ms;
use super::referee::Referee;
use crate::{Lease, LockError, OnLost};
use lock_store::sync::Mutex;

/// Calls on the last key have `rerun`.
pub(super) const KEYS: [&str; 2] = ["a", "b"];

#[derive(Default)]
pub(super) struct Runs(Mutex<BTreeMap<&'static str, History>>);

#[derive(Default)]
struct History {
    /// The bodies that have started, less those that have failed and done nothing.
    effects: u32,
    /// What a caller has got without running.
    replayed: Option<u64>,
}

impl Runs {
    fn start(&self, key: &'static str, lease: &Lease, referee: &Referee) {
        let mut keys = self.0.lock();
        let history = keys.entry(key).or_default();
        history.effects += 1;
        let is_allowed =
            history.replayed.is_none() && (history.effects == 1 || lease.interrupted());
        referee.expect_unless_forgotten(is_allowed, || format!("once: {key:?} ran again"));
    }

    fn undo(&self, key: &'static str) {
        self.0.lock().entry(key).or_default().effects -= 1;
    }

    fn replay(&self, key: &'static str, value: u64, referee: &Referee) {
        let first = *self
            .0
            .lock()
            .entry(key)
            .or_default()
            .replayed
            .get_or_insert(value);
        let broken = || format!("one value: {key:?} gave {first} and {value}");
        referee.expect_unless_forgotten(first == value, broken);
    }
}

impl Client {
    pub(super) async fn remember(&self, runs: &Runs, mut rng: Rng) {
        for _ in 0..4 {
            sleep(up_to(&mut rng, 1500)).await;
            let patience = match rng.u8(..8) {
                0 => up_to(&mut rng, 30),
                1 => up_to(&mut rng, 1500),
                _ => Duration::from_secs(600),
            };
            let _cancelled = timeout(patience, self.run_once(runs, rng.fork())).await;
        }
    }

    async fn run_once(&self, runs: &Runs, mut rng: Rng) {
        let (key, referee) = (KEYS[rng.usize(..2)], &*self.referee);
        let request = self
            .locker
            .lock(key)
            .ttl([ms(600), ms(1000), ms(3000)][rng.usize(..3)]);
        let request = request.wait(ms([0, 200, 3000, 8000][rng.usize(..4)]));
        let request = request.on_lost([OnLost::Cancel, OnLost::Continue][rng.usize(..2)]);
        let request = if key == KEYS[1] {
            request.rerun()
        } else {
            request
        };
        let (own, fails, stay) = (rng.u64(..), rng.bool(), up_to(&mut rng, 2000));
        let body = async |lease: Lease| {
            runs.start(key, &lease, referee);
            referee.count_run();
            sleep(stay).await;
            if fails {
                runs.undo(key);
                return Err(crate::testing::errors::busy(key));
            }
            Ok(own)
        };
        match request.run_once(Duration::from_secs(3600), body).await {
            // With `rerun`, a run that has lost its lease still returns its own value.
            Ok(value) if value == own && key == KEYS[1] => {}
            Ok(value) => runs.replay(key, value, referee),
            Err(LockError::Interrupted { .. }) => {
                referee.expect(key == KEYS[0], || "interrupted in spite of rerun".into());
            }
            Err(
                LockError::Busy { .. } | LockError::Unavailable { .. } | LockError::Lost { .. },
            ) => {}
            Err(error) => referee.expect(false, || format!("unexpected: {error}")),
        }
    }
}
