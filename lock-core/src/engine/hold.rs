//! Keeps a lease renewed, and releases it.

use std::sync::Arc;

use lock_store::StoreError;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Engine, Grant};
use crate::observe::{self, Holding};
use crate::terms::Terms;
use crate::{Key, LockError};

/// A grant that the caller has collected. Dropping it releases in the background.
pub(crate) struct Hold {
    pub(crate) grant: Arc<Grant>,
    /// Sorted by key, and never empty.
    pub(crate) tokens: Arc<[(Key, u64)]>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) terms: Terms,
    /// Set once the caller has keys from the store. Until then a `min_hold` does not bind.
    pub(crate) holding: Option<Holding>,
    released: bool,
    _counted: TaskTrackerToken,
}

impl Hold {
    pub(crate) fn new(
        engine: Arc<Engine>,
        grant: Arc<Grant>,
        tokens: Arc<[(Key, u64)]>,
        terms: Terms,
    ) -> Self {
        let _counted = engine.shutdown.guards.token();
        Self {
            grant,
            tokens,
            engine,
            terms,
            holding: None,
            released: false,
            _counted,
        }
    }

    pub(crate) async fn give_back(mut self) -> Result<(), LockError> {
        self.released = true;
        let engine = &self.engine;
        let tickets = engine.surrender(&self.grant);
        if tickets.is_empty() {
            return Ok(());
        }
        let (report, reported) = oneshot::channel();
        engine
            .driver
            .start(engine.leaving(tickets, self.keeps_min_hold(), |result| {
                drop(report.send(result))
            }));
        let stopped = |_| Err(StoreError::unknown("the locker's runtime has stopped"));
        let Err(error) = reported.await.unwrap_or_else(stopped) else {
            return Ok(());
        };
        observe::release_failed(&self.grant.key, &error);
        Err(engine.error(error))
    }

    fn keeps_min_hold(&self) -> bool {
        self.holding.is_some() && self.terms.min_hold.is_some()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.released {
            return;
        }
        let tickets = self.engine.surrender(&self.grant);
        if !tickets.is_empty() {
            let (key, driver) = (self.grant.key.clone(), self.engine.driver.clone());
            let report = move |result: Result<(), StoreError>| {
                if let Err(error) = result {
                    driver.report(move || observe::release_failed(&key, &error));
                }
            };
            // Spawned without a first poll in place, because this thread may be unwinding or exiting.
            self.engine
                .driver
                .spawn(self.engine.leaving(tickets, self.keeps_min_hold(), report));
        }
    }
}
