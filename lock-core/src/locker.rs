//! A connection to a store, from which locks are requested.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::engine::Engine;
use crate::request::Source;
use crate::terms::Terms;
use crate::{Key, LockError, LockInfo, LockRequest, request};
use lock_store::{Diagnosis, Op, PATIENT, Reply, STAND_IN, Store, StoreResult};

/// Takes locks in one store. It reconnects by itself, works from any runtime, and is cheap to clone.
///
/// ```
/// # use lock_core::{LockError, Locker};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), LockError> {
/// let locker = Locker::connect("memory:").await?;
/// let guard = locker.lock("order:7").acquire().await?;
/// assert!(matches!(locker.lock("order:7").try_acquire().await, Err(LockError::Busy { .. })));
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Locker(pub(crate) Arc<Engine>);

impl Locker {
    /// A request for one key.
    pub fn lock(&self, key: impl Into<Key>) -> LockRequest {
        self.lock_all([key])
    }

    /// A request for up to 256 keys: all or none. It waits for them in sorted order, so two such
    /// requests cannot deadlock. Free keys take three round trips at most. Losing one loses all.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl Into<Key>>) -> LockRequest {
        request::request(
            Source::Given(self.0.clone()),
            keys.into_iter().map(Into::into),
        )
    }

    /// Makes one round trip to the store, for a readiness probe. It takes no lock, and connects if need be.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable) within the [`timeout`](crate::LockerBuilder::timeout),
    /// [`Config`](LockError::Config) if the store refuses this locker, and
    /// [`ShuttingDown`](LockError::ShuttingDown) after [`shutdown`](Self::shutdown).
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn ping(&self) -> Result<(), LockError> {
        if self.0.shutdown.refuses(false).is_cancelled() {
            return Err(LockError::ShuttingDown {});
        }
        let ticket = self
            .0
            .ticket(&"ping".into(), &Terms::default(), &self.0.owner);
        let timeouts = self.0.context.timeouts;
        self.ask(|store| async move {
            let started = Instant::now();
            match timeouts.timed(store.ping(ticket.clone())).await {
                // An idle connection may have been closed under us.
                Err(error) if error.is_transient() && started.elapsed() < timeouts.request / 2 => {
                    let again = timeout_at(started + timeouts.request, store.ping(ticket));
                    again.await.unwrap_or(Err(error))
                }
                answered => answered,
            }
        })
        .await
    }

    /// The holders of the keys in this namespace that start with `prefix`, sorted by key. It is read
    /// in pages, so it is no snapshot.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable), or [`Unsupported`](LockError::Unsupported) on memcached
    /// (best effort).
    ///
    /// # Cancel safety
    /// Listing changes nothing.
    pub async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>, LockError> {
        let prefix = prefix.to_owned();
        let list = |store: Arc<dyn Store>| async move { store.list(&prefix).await };
        Ok(self.present(self.ask(list).await?))
    }

    /// Holders as the store has them, made fit to show.
    pub(crate) fn present(&self, mut holders: Vec<LockInfo>) -> Vec<LockInfo> {
        for holder in &mut holders {
            let token = holder.token.filter(|_| holder.ticket != STAND_IN);
            holder.token = token.map(|token| token.saturating_add(self.0.token_offset));
        }
        holders.sort_by(|a, b| (&a.key, a.token).cmp(&(&b.key, b.token)));
        holders
    }

    /// Tells the key's holders to stop: each loses its lease at its next renewal. The key is free once
    /// they have let go or their ttl has ended, so exclusion holds. Returns whether there was a holder.
    ///
    /// # Errors
    /// After [`Unavailable`](LockError::Unavailable) it may or may not have applied.
    ///
    /// # Cancel safety
    /// Once polled, it goes on if the future is dropped.
    pub async fn revoke(&self, key: impl Into<Key>) -> Result<bool, LockError> {
        self.end_leases(key.into(), false).await
    }

    /// Frees the key now. Until its next renewal the holder works on beside the next one, and **only
    /// fencing protects the data**. Returns whether there was a holder.
    ///
    /// # Errors
    /// As [`revoke`](Self::revoke).
    ///
    /// # Cancel safety
    /// As `revoke`.
    pub async fn force_release(&self, key: impl Into<Key>) -> Result<bool, LockError> {
        self.end_leases(key.into(), true).await
    }

    async fn end_leases(&self, key: Key, force: bool) -> Result<bool, LockError> {
        key.check()?;
        let key = key.text;
        let op = Op::Revoke { key, force };
        let timeouts = self.0.context.timeouts;
        // Never retried: a second try could strike the next holder.
        let revoke =
            |store: Arc<dyn Store>| async move { timeouts.timed(store.apply(op, PATIENT)).await };
        Ok(self.ask(revoke).await? == Reply::Revoked)
    }

    async fn ask<T: Send + 'static, F: Future<Output = StoreResult<T>> + Send + 'static>(
        &self,
        request: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> Result<T, LockError> {
        let reply = self.0.driver.run(request(self.0.store.clone())).await;
        reply.map_err(|error| self.0.error(error))
    }

    /// Stops taking locks, and waits up to `grace` for the held ones to be released.
    ///
    /// Waiters and new requests fail with [`ShuttingDown`](LockError::ShuttingDown), except those made
    /// inside a locked call. After `grace` every lease is lost, and it waits for up to one more request's timeout
    /// for bodies to stop and release. The key of a [`Guard`](crate::Guard) that is still alive stays
    /// taken until the guard is dropped or the ttl ends.
    ///
    /// # Cancel safety
    /// If the future is dropped early, new requests still fail and held leases go on.
    pub async fn shutdown(&self, grace: Duration) {
        self.0.shut_down(grace).await;
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same request on another locker.
pub fn with_locker(mut request: LockRequest, locker: &Locker) -> LockRequest {
    request.locker = Source::Given(locker.0.clone());
    request
}

/// Resolves when [`Locker::shutdown`] begins.
pub async fn shutting_down(locker: &Locker) {
    locker.0.shutdown.refuses(false).cancelled().await;
}

/// The store's URL without credentials or options.
pub fn address(locker: &Locker) -> &str {
    &locker.0.address
}

/// The namespace in use.
pub fn namespace(locker: &Locker) -> &str {
    &locker.0.context.namespace
}

/// Asks the store what weakens this deployment.
pub async fn diagnose(locker: &Locker) -> Result<Diagnosis, LockError> {
    let timeouts = locker.0.context.timeouts;
    let diagnose = |store: Arc<dyn Store>| async move { timeouts.timed(store.diagnose()).await };
    locker.ask(diagnose).await
}
