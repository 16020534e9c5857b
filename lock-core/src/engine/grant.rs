//! Whether a lease is still good. This is the holder's half of exclusion.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use tokio::sync::Notify;

use super::Driver;
use super::gateway::PendingTicket;
use crate::{Key, LockError, LossKind, observe};
use lock_store::sync::Mutex;
use lock_store::{Reply, StoreError, Ticket};

/// The granted tickets of one request. They end together, and never come back.
#[derive(Debug)]
pub(crate) struct Grant {
    /// The first key, for errors and metrics.
    pub(crate) key: Key,
    /// The enclosing grants whose keys this one re-entered, and theirs.
    pub(crate) parents: Vec<Arc<Grant>>,
    /// Orders grants that are due at the same instant.
    pub(super) serial: u64,
    driver: Driver,
    state: Mutex<State>,
    ended: Notify,
}

#[derive(Debug, Default)]
struct State {
    end: Option<LossKind>,
    held: Vec<Held>,
    max_hold: Option<Instant>,
    /// Unless the caller has collected the grant by then, it has stopped asking.
    offered_until: Option<Instant>,
    /// Why the last renewal failed, unless one has succeeded since.
    failure: Option<StoreError>,
    /// This grant's entry in the renewer's schedule.
    scheduled: Option<Instant>,
}

/// A granted ticket.
#[derive(Debug)]
pub(super) struct Held {
    ticket: Arc<Ticket>,
    /// See [`PendingTicket::unanswered`].
    unanswered: bool,
    token: u64,
    /// The holder trusts the ticket until then.
    valid_until: Instant,
    renew_at: Instant,
    /// The lesser of the ttl that was asked for and the one that the store gave.
    pace: Duration,
}

impl Held {
    /// A ticket that the store confirmed for `ttl`, in answer to a request made at `sent`.
    pub(super) fn new(pending: PendingTicket, token: u64, sent: Instant, ttl: Duration) -> Self {
        let pace = ttl.min(pending.ticket.ttl);
        Self {
            ticket: pending.ticket,
            unanswered: pending.unanswered,
            token,
            valid_until: valid_until(sent, ttl),
            renew_at: sent + pace / 3,
            pace,
        }
    }
}

/// The store counts from when the request arrived, which is after `sent`. The margin covers a store's
/// clock that runs faster than ours, and gives the holder time to stop.
pub(super) fn valid_until(sent: Instant, ttl: Duration) -> Instant {
    sent + ttl - (ttl / 10).min(Duration::from_secs(1))
}

/// A renewal that is due.
pub(super) struct Renewal {
    pub(super) grant: Arc<Grant>,
    pub(super) ticket: Arc<Ticket>,
    /// The ticket's place in the grant.
    pub(super) index: usize,
    /// When the next attempt starts if this one is still unanswered.
    pub(super) retry_in: Duration,
}

impl State {
    fn expiry(&self) -> Option<(Instant, LossKind)> {
        let tickets = self
            .held
            .iter()
            .map(|held| (held.valid_until, LossKind::Expired));
        tickets
            .chain(self.max_hold.map(|at| (at, LossKind::MaxHold)))
            .chain(self.offered_until.map(|at| (at, LossKind::Released)))
            .min_by_key(|&(at, _)| at)
    }
}

impl Grant {
    pub(super) fn new(key: Key, parents: Vec<Arc<Grant>>, driver: Driver) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            key,
            parents,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            driver,
            state: Mutex::default(),
            ended: Notify::new(),
        })
    }

    /// Runs `change` unless the lease has ended, and ends it if `change` says so.
    ///
    /// The clock is read under the same lock as every change. So a renewal that is confirmed after
    /// the deadline revives nothing, whether or not anyone has looked in between.
    fn while_live(&self, change: impl FnOnce(&mut State) -> Option<LossKind>) -> Option<LossKind> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return state.end;
        }
        let expired = state.expiry().filter(|&(at, _)| at <= self.driver.now());
        let end = expired.map(|(_, end)| end).or_else(|| change(&mut state))?;
        state.end = Some(end);
        drop(state);
        self.ended.notify_waiters();
        if end != LossKind::Released {
            let (key, reason) = (self.key.clone(), self.reason(end));
            self.driver.report(move || observe::lost(&key, &reason));
        }
        Some(end)
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let mut grants = std::iter::once(self).chain(self.parents.iter().map(Arc::as_ref));
        match grants.find_map(|grant| Some((grant, grant.while_live(|_| None)?))) {
            None => Ok(()),
            Some((ended, kind)) => Err(LockError::Lost {
                key: self.key.to_string(),
                reason: ended.reason(kind),
                kind,
            }),
        }
    }

    fn reason(&self, kind: LossKind) -> String {
        match (kind, &self.state.lock().failure) {
            (LossKind::Expired, Some(error)) => format!("{kind} (last error: {error})"),
            _ => kind.to_string(),
        }
    }

    pub(crate) fn end(&self, end: LossKind) {
        self.while_live(|_| Some(end));
    }

    /// Resolves once `check` fails. The renewer calls `check` at each deadline, so this needs no timer.
    pub(crate) async fn ended(&self) {
        if self.parents.is_empty() {
            return self.ended_itself().await;
        }
        let grants = self.parents.iter().map(Arc::as_ref).chain([self]);
        select_all(grants.map(|grant| Box::pin(grant.ended_itself()))).await;
    }

    async fn ended_itself(&self) {
        let ended = self.ended.notified();
        if self.while_live(|_| None).is_none() {
            ended.await;
        }
    }

    /// Adds a ticket. An ended grant takes it too, so that it is released with the others.
    pub(super) fn add(&self, held: Held) {
        let mut state = self.state.lock();
        state.held.reserve_exact(1);
        state.held.push(held);
    }

    pub(super) fn set_max_hold(&self, until: Instant) {
        self.state.lock().max_hold = Some(until);
    }

    /// Has the grant end at `until`, unless it is collected first.
    pub(super) fn offer(&self, until: Instant) {
        self.state.lock().offered_until = Some(until);
    }

    /// Returns whether the offer still stood.
    pub(super) fn collect(&self) -> bool {
        let collect = |state: &mut State| state.offered_until.take().and(None);
        self.while_live(collect) != Some(LossKind::Released)
    }

    pub(super) fn tokens(&self) -> Vec<u64> {
        let state = self.state.lock();
        state.held.iter().map(|held| held.token).collect()
    }

    pub(super) fn tickets(&self) -> Vec<Arc<Ticket>> {
        self.state
            .lock()
            .held
            .iter()
            .map(|held| held.ticket.clone())
            .collect()
    }

    /// Ends the lease, which stops renewal, and hands over the tickets that must now leave the store.
    pub(super) fn surrender(&self) -> Vec<PendingTicket> {
        self.end(LossKind::Released);
        let held = std::mem::take(&mut self.state.lock().held);
        let pending = |held: Held| PendingTicket::granted(held.ticket, held.unanswered);
        held.into_iter().map(pending).collect()
    }

    /// Takes in the store's reply to a renewal of ticket `index` that was sent at `sent`.
    pub(super) fn renewed(&self, index: usize, sent: Instant, reply: Reply) {
        self.while_live(|state| {
            let held = state.held.get_mut(index)?;
            match reply {
                // Another token means that the ticket lapsed, and a late `Enter` brought it back.
                Reply::Held { token, ttl } if token == held.token => {
                    if valid_until(sent, ttl) >= held.valid_until {
                        held.valid_until = valid_until(sent, ttl);
                        held.renew_at = sent + held.pace / 3;
                    }
                    state.failure = None;
                    None
                }
                Reply::Revoked => Some(LossKind::Revoked),
                _ => Some(LossKind::Gone),
            }
        });
    }

    pub(super) fn renewal_failed(&self, error: StoreError) {
        let (key, failure) = (self.key.clone(), error.clone());
        self.driver
            .report(move || observe::renewal_failed(&key, &error));
        self.while_live(|state| state.failure.replace(failure).and(None));
    }

    /// Collects the renewals that are due, and sets the time of their next attempt.
    pub(super) fn collect_due(self: &Arc<Self>, now: Instant, due: &mut Vec<Renewal>) {
        let mut state = self.state.lock();
        for (index, held) in state.held.iter_mut().enumerate() {
            if held.renew_at <= now + held.pace / GRID {
                let retry_in =
                    (held.pace / 10).clamp(Duration::from_millis(40), Duration::from_secs(1));
                // The renewer comes up to one step of the grid early.
                held.renew_at = now + retry_in + held.pace / GRID;
                due.push(Renewal {
                    grant: self.clone(),
                    ticket: held.ticket.clone(),
                    index,
                    retry_in,
                });
            }
        }
    }

    /// Swaps the time at which the renewer last meant to come back for the time at which it now must.
    /// `epoch` is the origin of the grid.
    pub(super) fn reschedule(&self, epoch: Instant) -> (Option<Instant>, Option<Instant>) {
        let mut state = self.state.lock();
        let on_grid = |held: &Held| {
            let step = (held.pace / GRID).as_nanos().max(1);
            let past_step = held.renew_at.saturating_duration_since(epoch).as_nanos() % step;
            held.renew_at - Duration::from_nanos(past_step as u64)
        };
        let times = state
            .held
            .iter()
            .map(on_grid)
            .chain(state.expiry().map(|(at, _)| at));
        let next = times.min().filter(|_| state.end.is_none());
        (std::mem::replace(&mut state.scheduled, next), next)
    }
}

/// Renewals fall on a grid of this many steps per ttl, so that they form batches.
const GRID: u32 = 48;
