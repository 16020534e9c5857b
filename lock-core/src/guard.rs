//! The value that keeps a lease alive.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::engine::{Engine, Grant};
use crate::observe::{self, Holding};
use crate::request::Terms;
use crate::scope::Scope;
use crate::{Key, Lease, LockError};
use lock_store::StoreError;

/// Keeps a lock, and has it renewed, until released or dropped. It derefs to its [`Lease`].
///
/// A guard cannot stop the code that has it: call [`check`](Lease::check) before each effect, or hand
/// the work to [`run`](Self::run). Dropping it releases in the background, which a process that exits
/// at once does not wait for; the key then stays taken until its ttl ends.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard {
    lease: Lease,
    pub(crate) engine: Arc<Engine>,
    pub(crate) terms: Terms,
    /// Set once the caller has keys from the store. Until then a `min_hold` does not bind.
    pub(crate) holding: Option<Holding>,
    released: bool,
    _counted: TaskTrackerToken,
}

impl Guard {
    pub(crate) fn new(
        engine: Arc<Engine>,
        grant: Arc<Grant>,
        tokens: Arc<[(Key, u64)]>,
        terms: Terms,
    ) -> Self {
        let _counted = engine.shutdown.guards.token();
        Self {
            lease: Lease { grant, tokens },
            engine,
            terms,
            holding: None,
            released: false,
            _counted,
        }
    }

    /// Releases the lock, and returns once the store has confirmed it.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the lease had ended before, so that the work may have overlapped
    /// another holder's. [`Unavailable`](LockError::Unavailable) if the store did not confirm within
    /// two seconds; the release then goes on in the background.
    ///
    /// # Cancel safety
    /// The release goes on if the future is dropped.
    pub async fn release(self) -> Result<(), LockError> {
        let held = self.check();
        held.and(self.give_back().await)
    }

    pub(crate) async fn give_back(mut self) -> Result<(), LockError> {
        self.released = true;
        let engine = &self.engine;
        let tickets = engine.surrender(&self.lease.grant);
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
        observe::release_failed(self.key(), &error);
        Err(engine.error(error))
    }

    fn keeps_min_hold(&self) -> bool {
        self.holding.is_some() && self.terms.min_hold.is_some()
    }

    /// Runs `body` under the lock and then releases it, as [`LockRequest::run`](crate::LockRequest::run) does.
    ///
    /// # Errors
    /// The body's own, or [`Lost`](LockError::Lost).
    ///
    /// # Cancel safety
    /// Dropping the future drops the body, and then releases in the background.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        Scope::around(self).await?.run(body).await?
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.released {
            return;
        }
        let tickets = self.engine.surrender(&self.lease.grant);
        if !tickets.is_empty() {
            let (key, driver) = (self.key().clone(), self.engine.driver.clone());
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

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}
