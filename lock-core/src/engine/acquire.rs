//! Takes a request's keys from the store, all or none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::Engine;
use super::gateway::{Confirmation, PendingTickets};
use super::grant::Grant;
use super::hold::Hold;
use super::wanted::Wanted;
use crate::observe::{HoldTimer, WaitTimer};
use crate::{Key, LockError};
use lock_store::{DEFAULT_TIMEOUT, Op, StoreError};

/// Each run of free keys lets this many times as many be tried at once.
const GROWTH: usize = 16;

const UNUSED: &str = "the lease ended before it could be used";

impl Engine {
    /// Records the wait and the start of the hold too. Dropping the future withdraws the request.
    pub(crate) async fn acquire(self: &Arc<Self>, wanted: Wanted) -> Result<Hold, LockError> {
        let Some((key, _)) = wanted.keys.iter().find(|(_, token)| token.is_none()) else {
            self.check_open(&wanted)?;
            let hold = Hold::new(self, &wanted);
            self.start_max_hold(&hold.grant, &wanted);
            return Ok(hold);
        };
        let waiting = WaitTimer::start(key, wanted.terms.mode, self.driver.now);
        let (has_min_hold, wanted) = (wanted.terms.min_hold.is_some(), Arc::new(wanted));
        let taken = self.take_keys(&wanted).instrument(waiting.span.clone());
        let mut hold = match taken.await {
            Ok(hold) => hold,
            Err(mut error) => {
                Box::pin(self.explain(&mut error, &wanted)).await;
                waiting.failed(&error);
                return Err(error);
            }
        };
        let (first, token) = (hold.grant.key(), hold.grant.token(0));
        let now = self.driver.moment(self.driver.now());
        hold.timer = Some(HoldTimer::start(waiting, first, token, now));
        hold.keeps_min_hold.store(has_min_hold, Relaxed);
        Ok(hold)
    }

    pub(crate) fn check_open(&self, wanted: &Wanted) -> Result<(), LockError> {
        match self.shutdown.refuses(wanted.nested).is_cancelled() {
            true => Err(LockError::ShuttingDown {}),
            false => Ok(()),
        }
    }

    async fn take_keys(self: &Arc<Self>, wanted: &Arc<Wanted>) -> Result<Hold, LockError> {
        self.check_open(wanted)?;
        let supported = self
            .store
            .supports(wanted.terms.mode, wanted.terms.min_hold.is_some());
        supported.map_err(|error| self.error(error))?;
        let mut is_last_try = false;
        loop {
            // Or callers that are dropped at once could leave work faster than the driver clears it.
            let latest = wanted.deadline.get() + self.context.timeouts.request / 2;
            while self.driver.errands.is_behind() && self.driver.now() < latest {
                let pause = self.driver.after(Duration::from_millis(1));
                Box::pin(self.driver.sleep_until(pause)).await;
            }
            let (reply, replied) = oneshot::channel();
            let acquisition = Acquisition {
                hold: Hold::new(self, wanted),
                wanted: wanted.clone(),
                began: Some(self.driver.now()),
            };
            self.driver.errands.start(acquisition.run(reply));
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
            is_last_try = wanted.deadline.put_off_to(self.driver.now());
        }
    }

    fn start_max_hold(&self, grant: &Arc<Grant>, wanted: &Wanted) {
        if let Some(max_hold) = wanted.terms.max_hold {
            grant.set_max_hold(self.driver.after(max_hold));
            self.renewer.update(grant);
        }
    }
}

/// One request on its way. It can be dropped at any point, and leaves nothing behind.
struct Acquisition {
    wanted: Arc<Wanted>,
    /// The keys taken so far, which are renewed while the rest are awaited.
    hold: Hold,
    /// When the request began, unless it has let newer ones go first.
    began: Option<Instant>,
}

/// Why an attempt at the keys stopped.
enum Stop {
    Failed(LockError),
    /// It gives up what it has, and after this pause asks again.
    StartOver(Duration),
}

/// A ticket was lost before the caller had the lease.
const LOST: Stop = Stop::StartOver(Duration::from_millis(2));

impl Acquisition {
    /// It has a timeout to answer, from its deadline.
    async fn run(mut self, mut reply: oneshot::Sender<Result<Hold, LockError>>) {
        let (engine, wanted) = (self.hold.engine.clone(), self.wanted.clone());
        let overdue = || wanted.deadline.get() + engine.context.timeouts.request;
        let is_overdue = async {
            while engine.driver.now() < overdue() {
                engine.driver.sleep_until(overdue()).await;
            }
            let slow =
                || "no result in time; if it is only slow, raise `wait` or LOCK_TIMEOUT".into();
            let cause = engine.gateway.outage(wanted.keys[0].0.as_str());
            engine.error(StoreError::unknown(cause.unwrap_or_else(slow)))
        };
        let result = tokio::select! {
            biased;
            () = reply.closed() => Err(LockError::ShuttingDown {}),
            result = self.take_all() => result,
            () = engine.shutdown.refuses(wanted.nested).cancelled() => Err(LockError::ShuttingDown {}),
            error = is_overdue => Err(error),
        };
        if let (true, Some(began)) = (reply.is_closed() && result.is_err(), self.began) {
            let now = engine.driver.now();
            for (key, _) in &wanted.keys {
                engine.settling.note_timeout(&key.text, now - began, now);
            }
        }
        if let Err(error) = &result {
            let withdrawn = self.withdraw(self.hold.surrender());
            // The caller hears once nothing is left, unless the store is not answering anyway.
            if !matches!(error, LockError::Unavailable { .. }) {
                engine.driver.until(overdue(), withdrawn).await;
            }
        } else {
            self.hold.grant.offer(engine.driver.after(wanted.terms.ttl));
            engine.start_max_hold(&self.hold.grant, &wanted);
        }
        // If the caller has just gone, dropping the hold releases the keys.
        drop(reply.send(result.map(|()| self.hold)));
    }

    /// Starts to withdraw tickets. The future resolves once they have left, or after a timeout.
    fn withdraw(&self, tickets: PendingTickets) -> impl Future<Output: Sized> + use<> {
        let ((report, reported), engine) = (oneshot::channel(), &self.hold.engine);
        if !tickets.is_empty() {
            let leaving = (engine.gateway).leaving(tickets, false, |left| drop(report.send(left)));
            engine.driver.errands.start(leaving);
        }
        reported
    }

    async fn take_all(&mut self) -> Result<(), LockError> {
        loop {
            let pause = match self.take_in_order().await {
                Ok(()) => return Ok(()),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::StartOver(pause)) => pause,
            };
            let (engine, wanted) = (&self.hold.engine, &self.wanted);
            wanted.parents.iter().try_for_each(|it| it.check())?;
            if engine.driver.now() >= wanted.deadline.get() {
                return Err(engine.error(StoreError::unknown(UNUSED)));
            }
            // Keeping any key while taking an earlier one again could deadlock.
            self.hold = Hold::new(engine, wanted);
            tokio::time::sleep(pause).await;
        }
    }

    /// It waits for a key only while it has no later one, so two requests cannot deadlock. And it takes
    /// the first key alone, so that of two equal requests one gets them all.
    async fn take_in_order(&mut self) -> Result<(), Stop> {
        let (Hold { engine, grant, .. }, wanted) = (&self.hold, &self.wanted);
        if let Some(pass) = &wanted.replaces {
            let taken = Box::pin(engine.take_over(wanted, pass)).await;
            for granted in taken.map_err(Stop::Failed)? {
                grant.add(granted, engine.token_offset);
            }
            engine.renewer.update(grant);
            return grant.check().map_err(|_| LOST);
        }
        let from_store = wanted.keys.iter().filter(|(_, token)| token.is_none());
        let keys: SmallVec<[_; 1]> = from_store.map(|(key, _)| key).collect();
        let (mut rest, mut at_once) = (&keys[..], 1);
        while !rest.is_empty() {
            let has_keys = rest.len() < wanted.keys.len();
            let taken = match rest[..at_once.min(rest.len())] {
                [key] => tokio::select! {
                    biased;
                    granted = engine.wait_for(key, wanted, false) => {
                        grant.add(granted.map_err(Stop::Failed)?, engine.token_offset);
                        1
                    }
                    () = grant.ended(), if has_keys => return Err(LOST),
                },
                ref several => Box::pin(self.take_free(several)).await,
            };
            engine.renewer.update(grant);
            at_once = if taken == at_once { taken * GROWTH } else { 1 };
            rest = &rest[taken..];
        }
        if let Some(began) = self.began {
            let now = engine.driver.now();
            let doubt = |key: &&Key| engine.settling.doubt(&key.text, now - began);
            let time = keys.iter().filter_map(doubt).max();
            if let Some(time) = time.filter(|&time| now + 2 * time < wanted.deadline.get()) {
                self.began = None;
                return Err(Stop::StartOver(time));
            }
        }
        if let Some(min_hold) = wanted.terms.min_hold {
            Box::pin(self.start_min_hold(min_hold)).await?;
        }
        grant.check().map_err(|_| LOST)
    }

    /// Tries keys at once, keeps those before the first that it did not get, and returns their number.
    async fn take_free(&self, keys: &[&Key]) -> usize {
        let (engine, wanted) = (&self.hold.engine, &self.wanted);
        let started = engine.driver.now();
        let tries = keys.iter().map(|key| engine.wait_for(key, wanted, true));
        let (answers, now) = (join_all(tries).await, engine.driver.now());
        let (mut taken, mut later) = (0, PendingTickets::new());
        for (index, answer) in answers.into_iter().enumerate() {
            match answer {
                Ok(granted) if index == taken && now < granted.sent + granted.ttl / 2 => {
                    self.hold.grant.add(granted, engine.token_offset);
                    taken += 1;
                }
                Ok(Confirmation { mut pending, .. }) => later.push(pending.claim()),
                Err(_) => {}
            }
        }
        if taken < keys.len() {
            engine.renewer.update(&self.hold.grant);
            self.withdraw(later).await;
            if now >= wanted.deadline.get() {
                // The key's holder may be giving it up in the same way, and one try is left.
                tokio::time::sleep((2 * (now - started)).min(DEFAULT_TIMEOUT / 4)).await;
            }
        }
        taken
    }

    /// Makes `min_hold` binding, now that the request has every key.
    async fn start_min_hold(&self, min_hold: Duration) -> Result<(), Stop> {
        let Hold { engine, grant, .. } = &self.hold;
        grant.set_min_hold(min_hold);
        let start_min_hold = async |(index, ticket)| {
            let op = Op::StartMinHold { ticket, min_hold };
            while grant.check().is_ok() {
                let sent = engine.driver.now();
                match engine.gateway.send(op.clone()).await {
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
            Err(LOST)
        };
        try_join_all(grant.tickets().into_iter().enumerate().map(start_min_hold))
            .await
            .map(drop)
    }
}
