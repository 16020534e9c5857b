//! Takes a request's keys from the store, all or none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::oneshot;

use super::Engine;
use super::claim::Claim;
use super::grant::{Grant, Held, valid_until};
use super::pace::Pace;
use crate::request::Terms;
use crate::store::{Fault, Op, ROUND_TRIP, Reply, StoreError, StoreResult, timed};
use crate::{Guard, Key, LockError};

/// What to acquire.
pub(crate) struct Wanted {
    /// Sorted. A key with a token is re-entered, and the others come from the store.
    pub(crate) keys: Vec<(Key, Option<u64>)>,
    /// The grants that hold the re-entered keys.
    pub(crate) parents: Vec<Arc<Grant>>,
    pub(crate) terms: Terms,
    /// The end of the wait.
    pub(crate) deadline: Instant,
    /// Whether the caller holds a lease of this locker, and so may go on during a shutdown.
    pub(crate) nested: bool,
}

impl Engine {
    /// Dropping the future withdraws the request.
    pub(crate) async fn acquire(self: &Arc<Self>, wanted: Wanted) -> Result<Guard, LockError> {
        if self.shutdown.refuses(wanted.nested).is_cancelled() {
            return Err(LockError::ShuttingDown {});
        }
        if wanted.keys.iter().all(|(_, token)| token.is_some()) {
            let tokens = wanted.keys.iter().filter_map(|&(_, token)| token);
            return Ok(self.guard(self.new_grant(&wanted), &wanted, tokens));
        }
        let supported = self
            .store
            .supports(wanted.terms.mode, wanted.terms.min_hold.is_some());
        supported.map_err(|error| self.error(error))?;
        let (reply, replied) = oneshot::channel();
        let (engine, work) = (self.clone(), self.shutdown.work.token());
        self.driver.start(async move {
            Acquisition::new(&engine, &wanted).run(reply).await;
            drop(work);
        });
        replied
            .await
            .map_err(|_| self.error(StoreError::unknown("the locker's runtime has stopped")))?
    }

    fn new_grant(&self, wanted: &Wanted) -> Arc<Grant> {
        Grant::new(
            wanted.keys[0].0.clone(),
            wanted.parents.clone(),
            self.driver.now,
        )
    }

    fn guard(
        self: &Arc<Self>,
        grant: Arc<Grant>,
        wanted: &Wanted,
        tokens: impl Iterator<Item = u64>,
    ) -> Guard {
        if let Some(max_hold) = wanted.terms.max_hold {
            grant.set_max_hold(self.driver.after(max_hold));
            self.keeper.update(&grant);
        }
        let keys = wanted.keys.iter().map(|(key, _)| key.clone());
        Guard::new(
            self.clone(),
            grant,
            keys.zip(tokens).collect(),
            wanted.terms,
        )
    }
}

/// One request on its way. All that it may have put in the store is recorded here, and not in a
/// future's locals, so that it can be interrupted at any point and still clean up.
struct Acquisition<'a> {
    engine: &'a Arc<Engine>,
    wanted: &'a Wanted,
    /// The keys taken so far, which are renewed while the rest are awaited.
    grant: Arc<Grant>,
    /// The ticket for the next key, once it may be in the store.
    queued: Option<Claim>,
    /// Its `Enter`, while that is on the wire.
    entering: Option<BoxFuture<'a, StoreResult<Reply>>>,
}

/// Why an attempt at the keys stopped.
enum Stop {
    Failed(LockError),
    /// A ticket was lost before the caller had the lease.
    StartOver,
}

impl<'a> Acquisition<'a> {
    fn new(engine: &'a Arc<Engine>, wanted: &'a Wanted) -> Self {
        Self {
            engine,
            wanted,
            grant: engine.new_grant(wanted),
            queued: None,
            entering: None,
        }
    }

    async fn run(mut self, mut reply: oneshot::Sender<Result<Guard, LockError>>) {
        let (engine, wanted) = (self.engine, self.wanted);
        let overdue = wanted.deadline + ROUND_TRIP;
        let result = tokio::select! {
            biased;
            () = reply.closed() => Err(LockError::ShuttingDown {}),
            result = self.take_all() => result,
            () = engine.shutdown.refuses(wanted.nested).cancelled() => Err(LockError::ShuttingDown {}),
            () = engine.driver.sleep_until(overdue) => Err(engine.error(StoreError::unknown("no reply in time; if it is only slow, raise `wait`"))),
        };
        match result {
            // If the caller has just gone, dropping the guard releases the keys.
            Ok(tokens) => {
                drop(reply.send(Ok(engine.guard(self.grant, wanted, tokens.into_iter()))))
            }
            Err(error) => {
                let mut withdrawal = Box::pin(self.withdraw());
                // The caller hears once nothing is left, unless the store is not answering anyway.
                let limit = overdue.min(engine.driver.after(ROUND_TRIP));
                let done = !matches!(error, LockError::Unavailable { .. })
                    && engine.driver.until(limit, &mut withdrawal).await.is_some();
                drop(reply.send(Err(error)));
                if !done {
                    withdrawal.await;
                }
            }
        }
    }

    async fn withdraw(mut self) {
        let held = self.engine.surrender(&self.grant);
        let engine = self.engine;
        let queued = async {
            // Waiting for the reply keeps the `Leave` behind the `Enter`.
            if let (Some(entering), Some(claim)) = (self.entering.take(), &mut self.queued) {
                claim.unanswered |= entering
                    .await
                    .is_err_and(|error| error.fault == Fault::Unknown);
            }
            engine
                .leave(self.queued.take().into_iter().collect(), false)
                .await
        };
        if let (Err(error), _) | (_, Err(error)) = tokio::join!(engine.leave(held, false), queued) {
            tracing::debug!(%error, "withdrawing a lock request failed; its ticket will expire");
        }
    }

    async fn take_all(&mut self) -> Result<Vec<u64>, LockError> {
        loop {
            match self.take_in_order().await {
                Ok(tokens) => return Ok(tokens),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::StartOver) => {}
            }
            self.wanted
                .parents
                .iter()
                .try_for_each(|parent| parent.check())?;
            if self.engine.driver.now() >= self.wanted.deadline {
                let cause = StoreError::unknown("the lease ended before it could be used");
                return Err(self.engine.error(cause));
            }
            // Keeping any key while taking an earlier one again could deadlock.
            let mut claims = self.engine.surrender(&self.grant);
            claims.extend(self.queued.take());
            self.engine
                .driver
                .spawn(self.engine.leaving(claims, false, drop));
            self.grant = self.engine.new_grant(self.wanted);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn take_in_order(&mut self) -> Result<Vec<u64>, Stop> {
        let mut tokens = Vec::with_capacity(self.wanted.keys.len());
        for (key, token) in &self.wanted.keys {
            tokens.push(match token {
                Some(token) => *token,
                None => self.take(key).await? + self.engine.token_offset,
            });
        }
        if let Some(min_hold) = self.wanted.terms.min_hold {
            self.bind(min_hold).await?;
        }
        self.grant.check().map_err(|_| Stop::StartOver)?;
        Ok(tokens)
    }

    /// Waits for one key, and adds it to the grant.
    async fn take(&mut self, key: &Key) -> Result<u64, Stop> {
        let (
            engine,
            Wanted {
                terms, deadline, ..
            },
        ) = (self.engine, self.wanted);
        let mut place = None;
        if engine.driver.now() < *deadline {
            let place = place.insert(engine.lines.join(key).map_err(Stop::Failed)?);
            // If the wait ends in this line, one question to the store tells busy from unavailable.
            engine.driver.until(*deadline, place.reach_front()).await;
        }
        let ticket = engine.ticket(key, terms);
        let listener = engine.context.wakeups.listen(&ticket);
        let mut pace = Pace::new(&ticket);
        // One more try, even past the deadline: an idle connection may have been closed under us.
        let mut spare_try = true;
        loop {
            let sent = engine.driver.now();
            let queue = sent < *deadline;
            let fresh = Claim {
                ticket: ticket.clone(),
                unanswered: false,
            };
            let reply = self.enter(fresh, queue).await;
            let now = engine.driver.now();
            let (pause, error) = match reply {
                Ok(Reply::Held { token, ttl }) => {
                    // A slow reply leaves too little time to renew. A repeated `Enter` starts anew.
                    let good_until = if spare_try {
                        sent + ttl / 2
                    } else {
                        valid_until(sent, ttl)
                    };
                    if let Some(claim) = self.queued.take_if(|_| now < good_until) {
                        self.grant.add(Held::new(claim, token, sent, ttl));
                        engine.keeper.update(&self.grant);
                        return Ok(token);
                    }
                    let cause = "its replies take longer than the ttl: raise `ttl`";
                    (Duration::ZERO, Some(StoreError::unknown(cause)))
                }
                Ok(Reply::Blocked {
                    ahead,
                    pushed,
                    time_left,
                }) => (pace.blocked(now, ahead, pushed, time_left), None),
                Ok(Reply::Conflict { permits }) => {
                    let reason =
                        format!("it is in use with permits={permits}: use one count for one key");
                    return Err(Stop::Failed(LockError::Conflict {
                        key: key.to_string(),
                        reason,
                    }));
                }
                Ok(Reply::Revoked | Reply::Gone) => return Err(Stop::StartOver),
                Err(error) if error.is_transient() => (pace.failed(), Some(error)),
                Err(error) => return Err(Stop::Failed(engine.error(error))),
            };
            if error.is_some() && std::mem::take(&mut spare_try) {
                continue;
            }
            let next = now + pause;
            // A waiter asks once more as its wait ends: the key may have come free since its last poll.
            let woken = now < *deadline
                && tokio::select! {
                    biased;
                    () = listener.woken() => true,
                    () = self.grant.ended() => return Err(Stop::StartOver),
                    () = engine.driver.sleep_until(next.min(*deadline)) => next < *deadline || error.is_none(),
                };
            if !woken {
                return Err(Stop::Failed(
                    error.map_or_else(|| terms.busy(key), |error| engine.error(error)),
                ));
            }
        }
    }

    /// Sends one `Enter`, and keeps track of what it may leave in the store.
    async fn enter(&mut self, fresh: Claim, queue: bool) -> StoreResult<Reply> {
        let was_queued = self.queued.is_some();
        let claim = self.queued.get_or_insert(fresh);
        let op = Op::Enter {
            ticket: claim.ticket.clone(),
            queue,
        };
        let reply = self
            .entering
            .insert(timed(self.engine.store.apply(op)).boxed())
            .await;
        self.entering = None;
        let left_a_ticket = match &reply {
            Ok(Reply::Blocked { .. }) => queue,
            Ok(reply) => !matches!(reply, Reply::Conflict { .. }),
            Err(error) => {
                claim.unanswered |= error.fault == Fault::Unknown;
                // A store that takes several steps may be refused halfway.
                error.fault != Fault::NotApplied
            }
        };
        if !was_queued && !left_a_ticket {
            self.queued = None;
        }
        reply
    }

    /// Makes `min_hold` binding, now that the request has every key.
    async fn bind(&mut self, min_hold: Duration) -> Result<(), Stop> {
        let (engine, grant) = (self.engine, &self.grant);
        let bind = async |(index, ticket)| {
            let op = Op::Bind { ticket, min_hold };
            while grant.check().is_ok() {
                let sent = engine.driver.now();
                match timed(engine.store.apply(op.clone())).await {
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
        try_join_all(grant.tickets().into_iter().enumerate().map(bind))
            .await
            .map(drop)
    }
}
