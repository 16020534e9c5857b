//! Takes a request's keys from the store, all or none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::Engine;
use super::gateway::{PendingTicket, PendingTickets};
use super::grant::{Grant, valid_until};
use super::hold::Hold;
use super::retry_delay::RetryDelay;
use super::sighting::Sighting;
use crate::observe::{Holding, Waiting};
use crate::terms::Terms;
use crate::{Key, LockError, Mode};
use lock_store::epoch::{FIRST_GRACE, GRACE, HEARTBEAT};
use lock_store::{Op, PATIENT, ROUND_TRIP, Reply, StoreError};
use tracing::Instrument;

/// The waiters of one locker for one key, those in the store included.
const WAITERS: usize = 10_000;

/// Each run of free keys lets this many times as many be tried at once.
const GROWTH: usize = 16;

const RECENT: Duration = Duration::from_millis(500);

const UNUSED: &str = "the lease ended before it could be used";

const RECOVERING: &str = "it has restarted, failed over or lost data, and grants nothing for a few \
    seconds while holders reclaim their locks";

/// What to acquire.
pub(crate) struct Wanted {
    /// Sorted. A key with a token is re-entered, and the others come from the store.
    pub(crate) keys: SmallVec<[(Key, Option<u64>); 1]>,
    /// The grants that hold the re-entered keys.
    pub(crate) parents: SmallVec<[Arc<Grant>; 2]>,
    pub(crate) terms: Terms,
    /// In place of the locker's label.
    pub(crate) owner: Option<Arc<str>>,
    /// The end of the wait.
    pub(crate) deadline: Instant,
    /// Whether the caller holds a lease of this locker, and so may go on during a shutdown.
    pub(crate) nested: bool,
}

impl Wanted {
    fn ticket(&self, engine: &Engine, key: &Key) -> PendingTicket {
        PendingTicket::unsent(engine.ticket(key, &self.terms, self.owner.as_ref()))
    }
}

impl Engine {
    /// Records the wait and the start of the hold too. Dropping the future withdraws the request.
    pub(crate) async fn acquire(self: &Arc<Self>, wanted: Wanted) -> Result<Hold, LockError> {
        let Some((key, _)) = wanted.keys.iter().find(|(_, token)| token.is_none()) else {
            self.check_open(&wanted)?;
            return Ok(self.hold(self.new_grant(&wanted), &wanted));
        };
        let waiting = Waiting::start(key, wanted.terms.mode, self.driver.now);
        let taken = self
            .take_keys(Arc::new(wanted))
            .instrument(waiting.span.clone());
        let mut hold = taken.await.inspect_err(|error| waiting.failed(error))?;
        let (first, token) = (hold.grant.key(), hold.grant.token(0));
        hold.holding = Some(Holding::start(waiting, first, token, &self.driver));
        Ok(hold)
    }

    fn check_open(&self, wanted: &Wanted) -> Result<(), LockError> {
        match self.shutdown.refuses(wanted.nested).is_cancelled() {
            true => Err(LockError::ShuttingDown {}),
            false => Ok(()),
        }
    }

    async fn take_keys(self: &Arc<Self>, wanted: Arc<Wanted>) -> Result<Hold, LockError> {
        self.check_open(&wanted)?;
        let supported = self
            .store
            .supports(wanted.terms.mode, wanted.terms.min_hold.is_some());
        supported.map_err(|error| self.error(error))?;
        let (timeout, mut is_last_try) = (self.context.timeouts.request, false);
        let mut overdue = wanted.deadline + timeout;
        loop {
            let (reply, replied) = oneshot::channel();
            let (engine, work) = (self.clone(), self.shutdown.work.token());
            let asked = wanted.clone();
            self.driver.errands.start(async move {
                let excused = Excused::default();
                Acquisition::new(&engine, &asked, &excused)
                    .run(reply, overdue)
                    .await;
                drop(work);
            });
            let stopped = |_| self.error(StoreError::unknown("the locker's runtime has stopped"));
            let hold = replied.await.map_err(stopped)??;
            if hold.grant.collect() {
                return Ok(hold);
            }
            // This future was not polled for a whole ttl, so the keys were given up.
            let _ = Box::pin(hold.give_back()).await;
            if is_last_try {
                return Err(self.error(StoreError::unknown(UNUSED)));
            }
            is_last_try = self.driver.now() >= wanted.deadline;
            overdue = overdue.max(self.driver.after(timeout));
        }
    }

    fn new_grant(&self, wanted: &Wanted) -> Arc<Grant> {
        Grant::new(&wanted.keys, &wanted.parents, self.driver.clone())
    }

    /// `grant` has a ticket for each key that is not re-entered, in order.
    fn hold(self: &Arc<Self>, grant: Arc<Grant>, wanted: &Wanted) -> Hold {
        if let Some(max_hold) = wanted.terms.max_hold {
            grant.set_max_hold(self.driver.after(max_hold));
            self.renewer.update(&grant);
        }
        grant.set_tokens(&wanted.keys, self.token_offset);
        Hold::new(self.clone(), grant, &wanted.terms)
    }
}

/// One request on its way. All that it may have put in the store is recorded here, and not in a
/// future's locals, so that it can be interrupted at any point and still clean up.
struct Acquisition<'a> {
    engine: &'a Arc<Engine>,
    wanted: &'a Wanted,
    /// The keys taken so far, which are renewed while the rest are awaited.
    grant: Arc<Grant>,
    /// The tickets for the next keys, in order.
    next: PendingTickets,
    excused: &'a Excused,
    /// When the request began, unless it has let newer ones go first.
    began: Option<Instant>,
}

/// Time that does not count against a request's wait, in microseconds.
#[derive(Default)]
struct Excused(AtomicU64);

impl Excused {
    fn after(&self, deadline: Instant) -> Instant {
        deadline + Duration::from_micros(self.0.load(Relaxed))
    }

    fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_micros() as u64 + 1, Relaxed);
    }
}

/// Why an attempt at the keys stopped.
enum Stop {
    /// Its caller may be about to time out: see [`settling`](super::settling).
    StandAside(Duration),
    Failed(LockError),
    /// A ticket was lost before the caller had the lease.
    StartOver,
}

impl<'a> Acquisition<'a> {
    fn new(engine: &'a Arc<Engine>, wanted: &'a Wanted, excused: &'a Excused) -> Self {
        Self {
            engine,
            wanted,
            grant: engine.new_grant(wanted),
            next: PendingTickets::new(),
            excused,
            began: Some(engine.driver.now()),
        }
    }

    fn deadline(&self) -> Instant {
        self.excused.after(self.wanted.deadline)
    }

    async fn run(mut self, mut reply: oneshot::Sender<Result<Hold, LockError>>, overdue: Instant) {
        let (engine, wanted, excused) = (self.engine, self.wanted, self.excused);
        let is_overdue = async {
            while engine.driver.now() < excused.after(overdue) {
                engine.driver.sleep_until(excused.after(overdue)).await;
            }
        };
        let result = tokio::select! {
            biased;
            () = reply.closed() => Err(LockError::ShuttingDown {}),
            result = self.take_all() => result,
            () = engine.shutdown.refuses(wanted.nested).cancelled() => Err(LockError::ShuttingDown {}),
            () = is_overdue => Err(engine.error(StoreError::unknown("no reply in time; if it is only slow, raise `wait`"))),
        };
        if let (true, Some(began)) = (reply.is_closed() && result.is_err(), self.began) {
            let now = engine.driver.now();
            for (key, _) in &wanted.keys {
                engine.settling.note_timeout(&key.text, now - began, now);
            }
        }
        if let Err(error) = &result {
            let withdrawn = self.withdraw_all();
            // The caller hears once nothing is left, unless the store is not answering anyway.
            if !matches!(error, LockError::Unavailable { .. }) {
                engine.driver.until(excused.after(overdue), withdrawn).await;
            }
        } else {
            self.grant.offer(engine.driver.after(wanted.terms.ttl));
        }
        // If the caller has just gone, dropping the hold releases the keys.
        drop(reply.send(result.map(|()| engine.hold(self.grant, wanted))));
    }

    /// Starts to withdraw tickets. The future resolves once they have left, or after a round trip.
    fn withdraw(&self, tickets: PendingTickets) -> impl Future<Output: Sized> + use<> {
        let (report, reported) = oneshot::channel();
        let report = |left| drop(report.send(left));
        let leaving = self.engine.leaving(tickets, false, report);
        self.engine.driver.errands.start(leaving);
        reported
    }

    fn withdraw_all(&mut self) -> impl Future<Output: Sized> + use<> {
        let mut tickets = self.engine.surrender(&self.grant);
        tickets.extend(self.next.drain(..));
        self.withdraw(tickets)
    }

    async fn take_all(&mut self) -> Result<(), LockError> {
        loop {
            let pause = match self.take_in_order().await {
                Ok(()) => return Ok(()),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::StartOver) => Duration::from_millis(2),
                Err(Stop::StandAside(time)) => time,
            };
            self.wanted
                .parents
                .iter()
                .try_for_each(|parent| parent.check())?;
            if self.engine.driver.now() >= self.deadline() {
                return Err(self.engine.error(StoreError::unknown(UNUSED)));
            }
            // Keeping any key while taking an earlier one again could deadlock.
            drop(self.withdraw_all());
            self.grant = self.engine.new_grant(self.wanted);
            tokio::time::sleep(pause).await;
        }
    }

    /// It waits for a key only while it has no later one, so two requests cannot deadlock. And it takes
    /// the first key alone, so that of two equal requests one gets them all.
    async fn take_in_order(&mut self) -> Result<(), Stop> {
        let wanted = self.wanted;
        let from_store = wanted.keys.iter().filter(|(_, token)| token.is_none());
        let keys: SmallVec<[_; 1]> = from_store.map(|(key, _)| key).collect();
        let (mut rest, mut at_once) = (&keys[..], 1);
        while !rest.is_empty() {
            let taken = match rest[..at_once.min(rest.len())] {
                [key] => self.take(key).await.map(|()| 1)?,
                ref several => Box::pin(self.take_free(several)).await,
            };
            at_once = if taken == at_once { taken * GROWTH } else { 1 };
            rest = &rest[taken..];
        }
        if let Some(began) = self.began {
            let now = self.engine.driver.now();
            let doubt = |key: &&Key| self.engine.settling.doubt(&key.text, now - began);
            let time = keys.iter().filter_map(doubt).max();
            if let Some(time) = time.filter(|&time| now + 2 * time < self.deadline()) {
                self.began = None;
                return Err(Stop::StandAside(time));
            }
        }
        if let Some(min_hold) = wanted.terms.min_hold {
            Box::pin(self.start_min_hold(min_hold)).await?;
        }
        self.grant.check().map_err(|_| Stop::StartOver)
    }

    /// Tries keys at once, keeps those before the first that it did not get, and returns their number.
    async fn take_free(&mut self, keys: &[&Key]) -> usize {
        let (engine, wanted) = (self.engine, self.wanted);
        let started = engine.driver.now();
        let pending = |key: &&Key| wanted.ticket(engine, key);
        self.next.extend(keys.iter().map(pending));
        let tries = self.next.iter_mut();
        let replies = join_all(tries.map(|pending| engine.gateway.enter(pending, None))).await;
        let (now, mut taken) = (engine.driver.now(), 0);
        for (sent, reply) in replies {
            match reply {
                Ok(Reply::Held { token, ttl }) if now < sent + ttl / 2 => {
                    self.keep(token, sent, ttl)
                }
                _ => break,
            }
            taken += 1;
        }
        engine.renewer.update(&self.grant);
        if !self.next.is_empty() {
            let later = self.next.drain(1..).collect();
            self.withdraw(later).await;
            if now >= self.deadline() {
                // The key's holder may be giving it up in the same way, and one try is left.
                tokio::time::sleep((2 * (now - started)).min(ROUND_TRIP / 4)).await;
            }
        }
        taken
    }

    /// Moves the next ticket into the grant.
    fn keep(&mut self, token: u64, sent: Instant, ttl: Duration) {
        self.grant.add(self.next.remove(0), token, sent, ttl);
    }

    /// Waits for one key, and adds it to the grant.
    async fn take(&mut self, key: &Key) -> Result<(), Stop> {
        let (driver, deadline) = (&self.engine.driver, self.deadline());
        let join = || self.engine.queues.join(key.text.clone());
        let mut place = None;
        if driver.now() < deadline {
            let first = join();
            if first.ahead >= WAITERS {
                let key = key.to_string();
                return Err(Stop::Failed(LockError::Overloaded { key }));
            }
            let turn = async {
                let first = first.reach_front().await;
                // With more calls than the key can serve, each reaches the front as its wait ends. The
                // store would do nothing but take such tickets in and out.
                if !first.needs_more_than(deadline.saturating_duration_since(driver.now())) {
                    return first;
                }
                let second = join();
                drop(first);
                second.reach_front().await
            };
            place = driver.until(deadline, turn).await;
            // If the wait ends in this queue, a recent grant or else one question to the store tells
            // busy from unavailable.
            let is_recent = |grant| driver.now() < grant + RECENT;
            let last_grant = || self.engine.queues.last_grant(&key.text);
            let is_exclusive = self.wanted.terms.mode == Mode::Exclusive;
            if place.is_none() && is_exclusive && last_grant().is_some_and(is_recent) {
                return Err(Stop::Failed(self.wanted.terms.busy(key)));
            }
        }
        let entered = driver.now();
        let is_crowded = place.as_ref().is_some_and(|place| place.ahead > 0);
        let taken = self.take_from_store(key, is_crowded).await;
        if let (Some(place), Ok(()) | Err(Stop::Failed(LockError::Busy { .. }))) = (place, &taken) {
            place.note_stay(entered, driver.now(), taken.is_ok());
        }
        taken
    }

    async fn take_from_store(&mut self, key: &Key, mut is_crowded: bool) -> Result<(), Stop> {
        let (engine, terms) = (self.engine, &self.wanted.terms);
        let (mut deadline, mut _overtime) = (self.deadline(), None);
        let (mut holders, mut is_excused) = (Sighting::default(), false);
        if self.next.is_empty() {
            self.next.push(self.wanted.ticket(engine, key));
        }
        let ticket = self.next[0].ticket.clone();
        let wakeups = &engine.context.wakeups;
        let (since, mut listener) = (wakeups.moment(), None);
        let mut delay = RetryDelay::new(&ticket);
        // One more try, even past the deadline: an idle connection may have been closed under us.
        let mut spare_try = true;
        loop {
            let entering = engine.gateway.enter(&mut self.next[0], Some(deadline));
            let (sent, reply) = entering.await;
            let now = engine.driver.now();
            let (is_recovering, is_closed) = match reply {
                Ok(Reply::Recovering { is_taken, .. }) => (true, !is_taken),
                _ => (false, false),
            };
            let (pause, error) = match reply {
                Ok(Reply::Held { token, ttl }) => {
                    // A slow reply leaves too little time to renew. A repeated `Enter` starts anew.
                    let good_until = if spare_try {
                        sent + ttl / 2
                    } else {
                        valid_until(sent, ttl)
                    };
                    if now < good_until {
                        self.keep(token, sent, ttl);
                        engine.renewer.update(&self.grant);
                        return Ok(());
                    }
                    let cause = "its replies take longer than the ttl: raise `ttl`";
                    (Duration::ZERO, Some(StoreError::unknown(cause)))
                }
                Ok(Reply::Blocked {
                    ahead,
                    pushed,
                    time_left,
                    held_for,
                }) => {
                    holders.note(sent, now, held_for);
                    (delay.blocked(now, ahead, pushed, time_left), None)
                }
                Ok(Reply::Recovering { grace, is_taken }) => {
                    // A grace begins with the first request, however long after the loss. So it must
                    // not fail a try on a new server, or on one that is seldom used.
                    let most = match grace.age < HEARTBEAT && !is_taken {
                        true => GRACE,
                        false => FIRST_GRACE,
                    };
                    let is_near = now + grace.left <= deadline.max(now) + most;
                    if is_near && !std::mem::replace(&mut is_excused, true) {
                        let late = now.saturating_duration_since(deadline);
                        self.excused.add(late + grace.left.min(most));
                        deadline = self.deadline();
                    }
                    if let Some(ttl) = holders.ttl() {
                        let stand_in = engine.store.apply(ticket.stand_in(ttl), PATIENT);
                        if Box::pin(engine.context.timeouts.timed(stand_in))
                            .await
                            .is_ok()
                        {
                            holders = Sighting::default();
                        }
                    }
                    (delay.blocked(now, 1, true, Some(grace.left)), None)
                }
                Ok(Reply::Conflict { permits }) => {
                    let reason =
                        format!("it is in use with permits={permits}: use one count for one key");
                    return Err(Stop::Failed(LockError::Conflict {
                        key: key.to_string(),
                        reason,
                    }));
                }
                Ok(Reply::Revoked | Reply::Left | Reply::Gone) => return Err(Stop::StartOver),
                Err(error) if error.is_transient() => (delay.failed(), Some(error)),
                Err(error) => return Err(Stop::Failed(engine.error(error))),
            };
            if error.is_some() && std::mem::take(&mut spare_try) {
                continue;
            }
            // If waits end less than a round trip apart, each last try finds ahead of it only tickets
            // that are on their way out, and nobody gets the key. So one waiter at a time stays on.
            if error.is_none() && now >= deadline && std::mem::take(&mut is_crowded) {
                let round_trip = now - sent.min(deadline);
                let turn = engine.overtime.join(key.text.clone());
                // It must end well before the call is overdue.
                if turn.ahead == 0 && round_trip <= engine.context.timeouts.request / 8 {
                    (deadline, _overtime) = (now + 2 * round_trip, Some(turn));
                }
            }
            let next = now + pause;
            let listen = || wakeups.listen(&ticket, since);
            // A waiter asks once more as its wait ends: the key may have come free since its last poll.
            let is_last = now >= deadline && !(is_excused && is_recovering && sent < deadline);
            let woken = !is_last
                && tokio::select! {
                    biased;
                    () = listener.get_or_insert_with(listen).woken() => true,
                    () = self.grant.ended() => return Err(Stop::StartOver),
                    () = engine.driver.sleep_until(next.min(deadline)) => next < deadline || error.is_none(),
                };
            if !woken {
                let error = error.or(is_closed.then(|| StoreError::not_applied(RECOVERING)));
                return Err(Stop::Failed(
                    error.map_or_else(|| terms.busy(key), |error| engine.error(error)),
                ));
            }
        }
    }

    /// Makes `min_hold` binding, now that the request has every key.
    async fn start_min_hold(&mut self, min_hold: Duration) -> Result<(), Stop> {
        let (engine, grant) = (self.engine, &self.grant);
        grant.set_min_hold(min_hold);
        let start_min_hold = async |(index, ticket)| {
            let op = Op::StartMinHold { ticket, min_hold };
            while grant.check().is_ok() {
                let sent = engine.driver.now();
                let started = engine.store.apply(op.clone(), PATIENT);
                match engine.context.timeouts.timed(started).await {
                    Ok(reply) => {
                        grant.renewed(index, sent, reply);
                        return Ok(());
                    }
                    Err(error) if error.is_transient() => {
                        tokio::time::sleep(Duration::from_millis(50)).await
                    }
                    Err(error) => return Err(Stop::Failed(engine.error(error))),
                }
            }
            Err(Stop::StartOver)
        };
        try_join_all(grant.tickets().into_iter().enumerate().map(start_min_hold))
            .await
            .map(drop)
    }
}
