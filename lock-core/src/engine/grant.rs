//! Whether a lease is still good. This is the holder's half of exclusion.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use once_cell::race::OnceBox;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::few::Few;
use super::gateway::{Claim, Confirmation, PendingTicket, PendingTickets};
use super::{Driver, Moment};
use crate::{Key, LockError, LossKind, observe};
use lock_store::sync::Mutex;
use lock_store::{Op, Reply, StoreError, Ticket};

pub(super) const NEVER: Moment = Moment::MAX;

const MILLI: u64 = 1_000_000;

/// The granted tickets of one request. They end together, and never come back.
///
/// A process may have a million, so the usual one is a single small allocation.
pub(crate) struct Grant {
    /// Sorted, and never empty. The tokens are set before the caller has the grant.
    keys: Few<(Key, AtomicU64)>,
    driver: Driver,
    state: Mutex<State>,
    extras: OnceBox<Extras>,
}

/// What most grants go without.
#[derive(Default)]
struct Extras {
    parents: Box<[Arc<Grant>]>,
    ended: Notify,
    asked_to_end: OnceLock<CancellationToken>,
    max_hold: OnceLock<Moment>,
    /// When its `min_hold` ends, or zero.
    min_hold: AtomicU64,
    /// Why the last renewal failed, unless one has succeeded since.
    failure: Mutex<Option<StoreError>>,
}

struct State {
    end: Option<LossKind>,
    /// Set if it covers a run that is remembered: whether an earlier one was interrupted.
    #[cfg(feature = "remember")]
    follows_interruption: Option<bool>,
    held: Few<GrantedTicket>,
    /// Unless the caller has collected the grant by then, it has stopped asking.
    offered_until: Moment,
    /// Its slot in the timetable, and its index there.
    slot: Moment,
    index: u32,
}

/// A granted ticket.
struct GrantedTicket {
    ticket: Arc<Ticket>,
    /// See [`PendingTicket::unanswered`].
    unanswered: bool,
    token: u64,
    /// The holder trusts the ticket until then.
    valid_until: Moment,
    /// Never, while it is in the renewer's backlog.
    renew_at: Moment,
    /// The lesser of the ttl that was asked for and the one that the store gave, in milliseconds.
    pace: u32,
}

impl GrantedTicket {
    fn part_of_pace(&self, parts: u64) -> u64 {
        u64::from(self.pace) * MILLI / parts
    }

    /// When the last request that the store confirmed was sent.
    fn confirmed(&self) -> Moment {
        let pace = Duration::from_millis(self.pace.into());
        self.valid_until
            .saturating_sub(trusted(pace).as_nanos() as u64)
    }

    fn claim(&self, min_hold: Moment) -> Claim {
        Claim {
            token: self.token,
            valid_until: self.valid_until,
            min_hold,
        }
    }

    /// Renewals fall on a grid with this step, so that they form batches. A longer one would have very
    /// many leases renewed in bursts that hold up other requests.
    fn step(&self) -> u64 {
        self.part_of_pace(48).clamp(1, 125 * MILLI)
    }
}

/// The store counts from when the request arrived, which is after `sent`. The margin covers a store's
/// clock that runs faster than ours, and gives the holder time to stop.
pub(super) fn valid_until(sent: Instant, ttl: Duration) -> Instant {
    sent + trusted(ttl)
}

fn trusted(ttl: Duration) -> Duration {
    ttl - (ttl / 10).min(Duration::from_secs(1))
}

/// A renewal that is due.
#[derive(Clone)]
pub(super) struct Renewal {
    pub(super) grant: Arc<Grant>,
    pub(super) ticket: Arc<Ticket>,
    /// The ticket's place in the grant.
    pub(super) index: usize,
    /// When the next attempt starts if this one is still unanswered.
    pub(super) retry_in: Duration,
}

impl Grant {
    /// A key with a token is re-entered.
    pub(super) fn new(
        keys: &[(Key, Option<u64>)],
        parents: &[Arc<Grant>],
        driver: Driver,
    ) -> Arc<Self> {
        let mut grant = Self {
            keys: Few::NONE,
            driver,
            state: Mutex::new(State {
                end: None,
                #[cfg(feature = "remember")]
                follows_interruption: None,
                held: Few::NONE,
                offered_until: NEVER,
                slot: NEVER,
                index: 0,
            }),
            extras: OnceBox::new(),
        };
        for (key, token) in keys {
            grant.keys.push((key.clone(), token.unwrap_or(0).into()));
        }
        if !parents.is_empty() {
            grant.extras = OnceBox::with_value(Box::new(Extras {
                parents: parents.into(),
                ..Extras::default()
            }));
        }
        Arc::new(grant)
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    fn min_hold(&self) -> Moment {
        self.extras.get().map_or(0, |it| it.min_hold.load(Relaxed))
    }

    fn expiry(&self, state: &State) -> (Moment, LossKind) {
        let tickets = state.held.iter().map(|held| held.valid_until).min();
        let tickets = (tickets.unwrap_or(NEVER), LossKind::Expired);
        let max_hold = self.extras.get().and_then(|it| it.max_hold.get().copied());
        let limits = [
            (max_hold.unwrap_or(NEVER), LossKind::MaxHold),
            (state.offered_until, LossKind::Released),
        ];
        let first = |one, other| std::cmp::min_by_key(one, other, |&(at, _)| at);
        limits.into_iter().fold(tickets, first)
    }

    /// Notes where it is in the timetable, and returns where it was.
    pub(super) fn move_to(&self, slot: Moment, index: usize) -> (Moment, usize) {
        let mut state = self.state.lock();
        let before = (state.slot, state.index as usize);
        (state.slot, state.index) = (slot, index as u32);
        before
    }

    pub(super) fn is_in_timetable(&self) -> bool {
        self.state.lock().slot != NEVER
    }

    /// The enclosing grants whose keys this one re-entered, and theirs.
    pub(crate) fn parents(&self) -> &[Arc<Grant>] {
        self.extras.get().map_or(&[], |it| &it.parents)
    }

    /// The first key, for errors and metrics.
    pub(crate) fn key(&self) -> &Key {
        &self.keys[0].0
    }

    pub(crate) fn index_of(&self, key: &Key) -> Option<usize> {
        self.keys.binary_search_by(|(held, _)| held.cmp(key)).ok()
    }

    pub(crate) fn token(&self, index: usize) -> u64 {
        self.keys[index].1.load(Relaxed)
    }

    pub(crate) fn tokens(&self) -> impl ExactSizeIterator<Item = (&Key, u64)> {
        self.keys
            .iter()
            .map(|(key, token)| (key, token.load(Relaxed)))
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
        let end = match self.expiry(&state) {
            (at, end) if at != NEVER && at <= self.driver.moment(self.driver.now()) => end,
            _ => change(&mut state)?,
        };
        state.end = Some(end);
        drop(state);
        // Whoever waits had the extras before it took the lock and saw no end.
        self.extras.get().inspect(|it| it.ended.notify_waiters());
        if end != LossKind::Released {
            let (key, reason) = (self.key().clone(), self.reason(end));
            self.driver.report(move || observe::lost(&key, &reason));
        }
        Some(end)
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let mut grants = std::iter::once(self).chain(self.parents().iter().map(Arc::as_ref));
        match grants.find_map(|grant| Some((grant, grant.while_live(|_| None)?))) {
            None => Ok(()),
            Some((ended, kind)) => Err(LockError::Lost {
                key: self.key().to_string(),
                reason: ended.reason(kind),
                kind,
            }),
        }
    }

    fn reason(&self, kind: LossKind) -> String {
        let failure = self.extras.get().and_then(|it| it.failure.lock().clone());
        match (kind, failure) {
            (LossKind::Expired, Some(error)) => format!("{kind} (last error: {error})"),
            _ => kind.to_string(),
        }
    }

    /// Cancelled when the holder should finish, while the lease is still good.
    pub(crate) fn asked_to_end(&self) -> &CancellationToken {
        self.extras()
            .asked_to_end
            .get_or_init(CancellationToken::new)
    }

    pub(crate) fn end(&self, end: LossKind) {
        self.while_live(|_| Some(end));
    }

    /// Resolves once `check` fails. The renewer calls `check` at each deadline, so this needs no timer.
    pub(crate) async fn ended(&self) {
        if self.parents().is_empty() {
            return self.ended_itself().await;
        }
        let grants = self.parents().iter().map(Arc::as_ref).chain([self]);
        select_all(grants.map(|grant| Box::pin(grant.ended_itself()))).await;
    }

    async fn ended_itself(&self) {
        let ended = self.extras().ended.notified();
        if self.while_live(|_| None).is_none() {
            ended.await;
        }
    }

    /// Gives the ticket's key its token. An ended grant takes the ticket too, so that it is released with the others.
    pub(super) fn add(&self, mut granted: Confirmation, token_offset: u64) {
        let (pending, sent, ttl) = (granted.pending.claim(), granted.sent, granted.ttl);
        let index = (self.keys).partition_point(|(key, _)| key.text < pending.ticket.key);
        (self.keys[index].1).store(granted.token + token_offset, Relaxed);
        let mut held = GrantedTicket {
            pace: ttl.min(pending.ticket.ttl).as_millis() as u32,
            ticket: pending.ticket,
            unanswered: pending.unanswered,
            token: granted.token,
            valid_until: self.driver.moment(valid_until(sent, ttl)),
            renew_at: self.driver.moment(sent),
        };
        held.renew_at += held.part_of_pace(3);
        self.state.lock().held.push(held);
    }

    #[cfg(feature = "remember")]
    pub(crate) fn begin_run(&self, follows_interruption: bool) {
        self.state.lock().follows_interruption = Some(follows_interruption);
    }

    /// `None` unless it covers a run that is remembered.
    #[cfg(feature = "remember")]
    pub(crate) fn follows_interruption(&self) -> Option<bool> {
        self.state.lock().follows_interruption
    }

    pub(super) fn set_max_hold(&self, until: Instant) {
        _ = self.extras().max_hold.set(self.driver.moment(until));
    }

    pub(super) fn set_min_hold(&self, min_hold: Duration) {
        let now = self.driver.moment(self.driver.now());
        let nanos = min_hold.as_nanos().try_into().unwrap_or(NEVER);
        (self.extras().min_hold).store(now.saturating_add(nanos), Relaxed);
    }

    /// Has the grant end at `until`, unless it is collected first.
    pub(super) fn offer(&self, until: Instant) {
        self.state.lock().offered_until = self.driver.moment(until);
    }

    /// Returns whether the offer still stood.
    pub(super) fn collect(&self) -> bool {
        let collect = |state: &mut State| {
            state.offered_until = NEVER;
            None
        };
        self.while_live(collect) != Some(LossKind::Released)
    }

    pub(super) fn is_on_offer(&self) -> bool {
        self.state.lock().offered_until != NEVER
    }

    pub(crate) fn tickets(&self) -> Vec<Arc<Ticket>> {
        self.state
            .lock()
            .held
            .iter()
            .map(|held| held.ticket.clone())
            .collect()
    }

    /// Ends the lease, which stops renewal, and hands over the tickets that must now leave the store.
    pub(super) fn surrender(&self) -> PendingTickets {
        self.end(LossKind::Released);
        let mut state = self.state.lock();
        let (min_hold, is_gone) = (self.min_hold(), state.end == Some(LossKind::Gone));
        let pending = |held: GrantedTicket| {
            let claim = (!is_gone).then(|| held.claim(min_hold));
            PendingTicket::granted(held.ticket, held.unanswered, claim)
        };
        state.held.take().map(pending).collect()
    }

    /// The operation that brings ticket `index` back, unless the lease has ended.
    pub(super) fn reclaim(&self, index: usize) -> Option<Op> {
        let mut op = None;
        self.while_live(|state| {
            let (min_hold, held) = (self.min_hold(), state.held.get_mut(index)?);
            // It may arrive after the `Leave`, as a late `Enter` may.
            held.unanswered = true;
            op = held.claim(min_hold).op(held.ticket.clone(), &self.driver);
            None
        });
        op
    }

    pub(super) fn was_confirmed_before(&self, moment: Moment) -> bool {
        let state = self.state.lock();
        state.held.iter().any(|held| held.confirmed() < moment)
    }

    /// Makes the renewals due that `takes` asks for, by their key and their last confirmation.
    pub(super) fn hurry(&self, now: Moment, mut takes: impl FnMut(&str, Moment) -> bool) -> bool {
        let mut any = false;
        for held in self.state.lock().held.iter_mut() {
            if held.renew_at != NEVER && takes(&held.ticket.key, held.confirmed()) {
                (held.renew_at, any) = (held.renew_at.min(now), true);
            }
        }
        any
    }

    /// Takes in the store's reply to a renewal of ticket `index` that was sent at `sent`.
    pub(super) fn renewed(&self, index: usize, sent: Instant, reply: Reply) {
        self.while_live(|state| {
            let held = state.held.get_mut(index)?;
            match reply {
                // Another token means that the ticket lapsed, and a late `Enter` brought it back.
                Reply::Held { token, ttl } if token == held.token => {
                    let valid_until = self.driver.moment(valid_until(sent, ttl));
                    if valid_until >= held.valid_until {
                        held.valid_until = valid_until;
                        held.renew_at = self.driver.moment(sent) + held.part_of_pace(3);
                    }
                    *self.extras.get()?.failure.lock() = None;
                    None
                }
                Reply::Revoked => Some(LossKind::Revoked),
                _ => Some(LossKind::Gone),
            }
        });
    }

    pub(super) fn renewal_failed(&self, error: StoreError) {
        let (key, failure) = (self.key().clone(), error.clone());
        self.driver
            .report(move || observe::renewal_failed(&key, &error));
        self.while_live(|_| self.extras().failure.lock().replace(failure).and(None));
    }

    /// Gives `due` each ticket whose renewal is due: its place in the grant, and when it should be sent at the latest.
    pub(super) fn collect_due(&self, now: Moment, mut due: impl FnMut(usize, Moment)) {
        for (index, held) in self.state.lock().held.iter_mut().enumerate() {
            if held.renew_at <= now + held.step() {
                held.renew_at = NEVER;
                due(index, now + held.part_of_pace(10));
            }
        }
    }

    /// Sets the time of the next attempt, unless the lease has ended or an earlier one was confirmed meanwhile.
    pub(super) fn start_renewal(self: &Arc<Self>, index: usize, now: Moment) -> Option<Renewal> {
        let mut state = self.state.lock();
        let is_live = state.end.is_none();
        let held = (state.held.get_mut(index)).filter(|held| is_live && held.renew_at == NEVER)?;
        let retry_in = held.part_of_pace(10).clamp(40 * MILLI, 1000 * MILLI);
        // The renewer comes up to one step of the grid early.
        held.renew_at = now + retry_in + held.step();
        Some(Renewal {
            grant: self.clone(),
            ticket: held.ticket.clone(),
            index,
            retry_in: Duration::from_nanos(retry_in),
        })
    }

    /// When the renewer must come back.
    pub(super) fn next_visit(&self) -> Moment {
        let state = self.state.lock();
        if state.end.is_some() {
            return NEVER;
        }
        let on_grid = |held: &GrantedTicket| held.renew_at - held.renew_at % held.step();
        state
            .held
            .iter()
            .map(on_grid)
            .fold(self.expiry(&state).0, Moment::min)
    }
}
