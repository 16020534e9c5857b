//! Checks the promises while a schedule runs. It sees the server and every lease at the same instant.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::ms;
use super::network::LATEST;
use super::server::Server;
use crate::{Lease, LockError, LossKind, Mode};
use lock_store::epoch::GRACE;
use lock_store::sync::Mutex;
use lock_store::{DEFAULT_TIMEOUT, room};

/// A request, as the client made it.
pub(super) struct Asked {
    pub(super) keys: &'static [&'static str],
    pub(super) mode: Mode,
    pub(super) min_hold: Duration,
    pub(super) wait: Duration,
    pub(super) at: Instant,
    pub(super) by: Fortune,
}

/// What a process is in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fortune {
    Calm,
    Storm,
    Pause,
    Crash,
}

pub(super) struct Referee {
    server: Arc<Server>,
    state: Mutex<State>,
    broken: Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    keys: BTreeMap<&'static str, History>,
    forgot_at: Option<Instant>,
    tally: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) grants: u64,
    pub(super) losses: u64,
}

#[derive(Default)]
struct History {
    leases: Vec<Granted>,
    largest_token: u64,
    held_until: Option<Instant>,
    /// Until then a revocation may arrive, and end a `min_hold`.
    revocable_until: Option<Instant>,
}

#[derive(Debug)]
struct Granted {
    lease: Lease,
    mode: Mode,
    asked_at: Instant,
    by: Fortune,
}

impl Referee {
    pub(super) fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            state: Mutex::default(),
            broken: Mutex::default(),
        })
    }

    pub(super) fn expect(&self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            let mut first = self.broken.lock();
            self.server.note(0, first.get_or_insert_with(broken));
        }
    }

    /// For a promise that needs the store's data.
    #[cfg(feature = "remember")]
    pub(super) fn expect_unless_forgotten(&self, holds: bool, broken: impl FnOnce() -> String) {
        let has_forgotten = self.state.lock().forgot_at.is_some();
        self.expect(holds || has_forgotten, broken);
    }

    #[cfg(feature = "remember")]
    pub(super) fn count_run(&self) {
        self.state.lock().tally.grants += 1;
    }

    pub(super) fn verdict(&self) -> Result<Tally, String> {
        let broken = self.broken.lock().take();
        broken.map_or(Ok(self.state.lock().tally), Err)
    }

    /// From now on, the server knows nothing of earlier requests.
    pub(super) fn forgetting(&self) {
        let mut state = self.state.lock();
        state.forgot_at = Some(Instant::now());
        (state.keys.values_mut()).for_each(|history| history.held_until = None);
    }

    pub(super) fn granted(&self, asked: &Asked, lease: &Lease) {
        self.expect_within_wait(asked);
        self.observe(asked, lease);
        if lease.check().is_err() {
            return;
        }
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.tally.grants += 1;
        let forgot_at = state.forgot_at;
        // A holder that is cut off through the grace is not promised exclusion.
        let counts = |at, by| by == Fortune::Calm || forgot_at < Some(at);
        for &key in asked.keys.iter().filter(|_| counts(asked.at, asked.by)) {
            let history = state.keys.entry(key).or_default();
            // A lost lease never comes back, so any overlap shows when its second lease starts.
            let others = &mut history.leases;
            others.retain(|it| it.lease.check().is_ok() && counts(it.asked_at, it.by));
            let is_permit = |mode| matches!(mode, Mode::Permits(_));
            let modes = || others.iter().map(|other| other.mode);
            let alike =
                modes().all(|it| it == asked.mode || is_permit(it) && is_permit(asked.mode));
            let room = modes().map(room).fold(room(asked.mode), usize::max);
            let fits = alike && others.len() < room;
            self.expect(fits, || format!("exclusion: {lease:?} and {others:?}"));
            others.push(Granted {
                lease: lease.clone(),
                mode: asked.mode,
                asked_at: asked.at,
                by: asked.by,
            });

            let token = lease.token_for(key).unwrap();
            let grows = asked.mode != Mode::Exclusive || token > history.largest_token;
            self.expect(grows, || format!("fencing: {lease:?}"));
            history.largest_token = history.largest_token.max(token);

            let held = history.held_until > Some(now);
            self.expect(!held, || format!("min_hold: {lease:?} came early"));
            if history.revocable_until < Some(asked.at) && forgot_at < Some(asked.at) {
                // It is counted on the server's clock.
                let min_hold = asked.min_hold.div_f64(self.server.setup.drift);
                history.held_until = Some(asked.at + min_hold.saturating_sub(ms(1)));
            }
        }
    }

    pub(super) fn revoking(&self, key: &'static str) {
        let mut state = self.state.lock();
        let history = state.keys.entry(key).or_default();
        (history.held_until, history.revocable_until) = (None, Some(Instant::now() + 3 * LATEST));
    }

    /// A lease that passes `check` must have each of its tickets in the store.
    pub(super) fn observe(&self, asked: &Asked, lease: &Lease) {
        if lease.check().is_ok() && self.state.lock().forgot_at.is_none() {
            let is_stored = |key: &&str| {
                let mut holders = self.server.look_at(key).0.into_iter();
                holders.any(|holder| holder.token == lease.token_for(*key))
                    || self.server.has(super::server::Flaw::RepeatsTokens)
            };
            let is_backed = asked.keys.iter().all(is_stored);
            self.expect(is_backed, || format!("loss is told in time: {lease:?}"));
        }
    }

    pub(super) fn failed(&self, asked: &Asked, error: &LockError) {
        if !matches!(error, LockError::Lost { .. }) {
            self.expect_within_wait(asked);
        }
        self.ended(asked, error);
    }

    pub(super) fn ended(&self, asked: &Asked, error: &LockError) {
        let mut state = self.state.lock();
        let is_calm = asked.by == Fortune::Calm;
        let was_revoked = state.keys.values().any(|key| key.revocable_until.is_some());
        match error {
            LockError::Busy { .. } => {}
            LockError::Unavailable { .. }
                if !is_calm || was_revoked || state.forgot_at.is_some() => {}
            LockError::Lost { kind, .. } => {
                state.tally.losses += 1;
                let was_asked_for = matches!(kind, LossKind::Revoked | LossKind::MaxHold);
                let broken = || format!("liveness: a holder with a good link: {error}");
                self.expect(!is_calm || was_asked_for, broken);
            }
            _ => self.expect(false, || format!("unexpected: {error}")),
        }
    }

    fn expect_within_wait(&self, asked: &Asked) {
        let graces = match self.state.lock().forgot_at {
            Some(_) => GRACE * 2 * asked.keys.len() as u32,
            None => Duration::ZERO,
        };
        let (took, most) = (
            asked.at.elapsed(),
            asked.wait + DEFAULT_TIMEOUT + graces + ms(2),
        );
        let broken = || format!("a wait of {:?} took {took:?}", asked.wait);
        self.expect(took <= most || asked.by == Fortune::Pause, broken);
    }
}
