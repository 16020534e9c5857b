//! Keeps a lease renewed, and releases it.

use std::sync::Arc;
use std::time::Duration;

use lock_store::{StoreError, StoreResult};
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::gateway::Left;
use super::{Engine, Grant};
use crate::observe::{self, Holding};
use crate::terms::Terms;
use crate::{LockError, LossKind, OnLost};

/// A grant that the caller has collected. Dropping it releases in the background.
pub(crate) struct Hold {
    pub(crate) grant: Arc<Grant>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) on_lost: OnLost,
    pub(crate) settle: Duration,
    has_min_hold: bool,
    /// Set once the caller has keys from the store. Until then a `min_hold` does not bind.
    pub(crate) holding: Option<Holding>,
    released: bool,
    _counted: TaskTrackerToken,
}

impl Hold {
    pub(crate) fn new(engine: Arc<Engine>, grant: Arc<Grant>, terms: &Terms) -> Self {
        let _counted = engine.shutdown.guards.token();
        Self {
            grant,
            engine,
            on_lost: terms.on_lost,
            settle: terms.settle,
            has_min_hold: terms.min_hold.is_some(),
            holding: None,
            released: false,
            _counted,
        }
    }

    pub(crate) async fn give_back(mut self) -> Result<(), LockError> {
        let mut outcome = None;
        self.release(true, || {
            let (report, reported) = oneshot::channel();
            outcome = Some(reported);
            |result| drop(report.send(result))
        });
        let Some(reported) = outcome else {
            return Ok(());
        };
        let stopped = |_| Err(StoreError::unknown("the locker's runtime has stopped"));
        let left = reported.await.unwrap_or_else(stopped);
        observe_release(self.grant.key(), &left);
        match left.map_err(|error| self.engine.error(error))? {
            Left::Cleanly => Ok(()),
            Left::AlreadyGone => Err(LockError::lost(self.grant.key(), LossKind::Gone)),
        }
    }

    /// Releases in the background.
    pub(crate) fn let_go(&mut self) {
        if !self.released {
            let (key, driver) = (self.grant.key().clone(), self.engine.driver.clone());
            let report = move |left| {
                if !matches!(left, Ok(Left::Cleanly)) {
                    driver.report(move || observe_release(&key, &left));
                }
            };
            // This thread may be unwinding or exiting.
            self.release(false, || report);
        }
    }

    /// Ends the lease. If it has tickets, they start to leave, and `reporter` gives what hears the outcome.
    fn release<R: FnOnce(StoreResult<Left>) + Send + 'static>(
        &mut self,
        may_poll: bool,
        reporter: impl FnOnce() -> R,
    ) {
        self.released = true;
        let (engine, tickets) = (&self.engine, self.engine.surrender(&self.grant));
        let Some(key) = tickets.first().map(|first| &first.ticket.key) else {
            return;
        };
        let (wakeups, errands) = (&engine.context.wakeups, &engine.driver.errands);
        // Our own waiter may be next. Asking in the same request saves it a round trip.
        let next = (engine.store.folds() && wakeups.has_waiter(key))
            .then(|| (wakeups.clone(), key.clone()));
        let keeps_min_hold = self.holding.is_some() && self.has_min_hold;
        let leaving = engine.leaving(tickets, keeps_min_hold, reporter());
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
        if let Some(holding) = self.holding.take() {
            holding.end(self.grant.key(), &self.engine.driver);
        }
    }
}
