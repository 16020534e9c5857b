//! Keeps a lease renewed, and releases it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lock_store::{StoreError, StoreResult};
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::gateway::{Left, PendingTickets};
use super::wanted::Wanted;
use super::{Engine, Grant};
use crate::observe::{self, HoldTimer};
use crate::{LockError, LossKind, OnLost};

/// Owns a grant. Dropping it releases in the background.
pub(crate) struct Hold {
    pub(crate) grant: Arc<Grant>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) on_lost: OnLost,
    settle_millis: u32,
    /// A `min_hold` binds only if the caller's work may have begun.
    pub(crate) keeps_min_hold: AtomicBool,
    /// Set once the caller has keys from the store.
    pub(super) timer: Option<HoldTimer>,
    _counted: TaskTrackerToken,
}

impl Hold {
    /// Its grant has no tickets yet.
    pub(super) fn new(engine: &Arc<Engine>, wanted: &Wanted) -> Self {
        let settle_millis = wanted.terms.settle.as_nanos().div_ceil(1_000_000);
        Self {
            grant: Grant::new(&wanted.keys, &wanted.parents, engine.driver.clone()),
            engine: engine.clone(),
            on_lost: wanted.terms.on_lost,
            settle_millis: settle_millis.try_into().unwrap_or(u32::MAX),
            keeps_min_hold: false.into(),
            timer: None,
            _counted: engine.shutdown.guards.token(),
        }
    }

    pub(crate) fn settle(&self) -> Duration {
        Duration::from_millis(self.settle_millis.into())
    }

    pub(crate) async fn give_back(self) -> Result<(), LockError> {
        let tickets = self.surrender();
        if tickets.is_empty() {
            return Ok(());
        }
        let (report, reported) = oneshot::channel();
        self.release(tickets, true, |left| drop(report.send(left)));
        let stopped = |_| Err(StoreError::unknown("the locker's runtime has stopped"));
        let left = reported.await.unwrap_or_else(stopped);
        observe_release(self.grant.key(), &left);
        match left.map_err(|error| self.engine.error(error))? {
            Left::Cleanly => Ok(()),
            Left::AlreadyGone => Err(LockError::lost(self.grant.key(), LossKind::Gone)),
        }
    }

    /// Releases in the background.
    pub(crate) fn let_go(&self) {
        let tickets = self.surrender();
        if !tickets.is_empty() {
            let (key, driver) = (self.grant.key().clone(), self.engine.driver.clone());
            // This thread may be unwinding or exiting.
            self.release(tickets, false, move |left| {
                if !matches!(left, Ok(Left::Cleanly)) {
                    driver.report(move || observe_release(&key, &left));
                }
            });
        }
    }

    /// Ends the lease. The caller must see to it that the returned tickets go.
    pub(crate) fn surrender(&self) -> PendingTickets {
        let tickets = self.grant.surrender();
        self.engine.renewer.forget(&self.grant);
        tickets
    }

    /// Has one or more tickets start to leave.
    fn release(
        &self,
        tickets: PendingTickets,
        may_poll: bool,
        report: impl FnOnce(StoreResult<Left>) + Send + 'static,
    ) {
        let (engine, key) = (&self.engine, &tickets[0].ticket.key);
        let (wakeups, errands) = (&engine.context.wakeups, &engine.driver.errands);
        // Our own waiter may be next. Asking in the same request saves it a round trip.
        let next = (engine.store.folds() && wakeups.has_waiter(key))
            .then(|| (wakeups.clone(), key.clone()));
        let leaving = (engine.gateway).leaving(tickets, self.keeps_min_hold.load(Relaxed), report);
        match next {
            Some((wakeups, key)) => errands.defer(async move {
                wakeups.wake_first(&key);
                leaving.await;
            }),
            None if may_poll => errands.start(leaving),
            None => errands.defer(leaving),
        }
    }
}

fn observe_release(key: &crate::Key, left: &StoreResult<Left>) {
    match left {
        Ok(Left::Cleanly) => {}
        Ok(Left::AlreadyGone) => observe::lost(key, &LossKind::Gone.to_string()),
        Err(error) => observe::release_failed(key, error),
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.let_go();
        if let Some(timer) = self.timer.take() {
            let driver = &self.engine.driver;
            timer.end(self.grant.key(), || driver.moment(driver.now()));
        }
    }
}
