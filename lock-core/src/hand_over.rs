//! A lock that outlives its request: one call hands it over, and a later one resumes it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lock_syntax::limits;

use crate::pass::Pass;
use crate::terms::REPLACING;
use crate::{Guard, LockError, Locker, observe, scope};

const IN_USE: &str = "its lease is still in use, by a locked call or another guard: take the key with \
    `acquire`, and hand over its only guard";

const BOUND: &str = "a lease with a `min_hold` cannot be handed over: remove that option";

impl Guard {
    /// Ends this lease but keeps its keys taken for `within`, with no process behind them. Returns a pass,
    /// with which any process can [`resume`](Locker::resume) the lock once.
    ///
    /// The pass is a secret, so keep it out of logs. It is safe in a URL or a form, and whoever reads it
    /// can tell the keys. `within` is from 100 ms to 24 h.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use lock_core::{LockError, Locker};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), LockError> {
    /// # let locker = Locker::connect("memory:").await?;
    /// let guard = locker.lock("page:7").acquire().await?;
    /// let pass = guard.hand_over(Duration::from_secs(600)).await?;
    /// assert!(locker.lock("page:7").try_acquire().await.is_err());
    ///
    /// let guard = locker.resume(&pass).await?;
    /// assert_eq!(guard.key().as_str(), "page:7");
    /// assert!(matches!(locker.resume(&pass).await, Err(LockError::Lost { .. })));
    /// # guard.release().await }
    /// ```
    ///
    /// # Errors
    /// After any error the guard is given up as if it had been dropped. [`Lost`](LockError::Lost) if the lease
    /// had ended, and [`Unavailable`](LockError::Unavailable) if the store did not confirm for seven seconds.
    /// [`Conflict`](LockError::Conflict) if the lease has a `min_hold`, another guard or a call that still
    /// runs. [`Unsupported`](LockError::Unsupported) on ZooKeeper, etcd and Redlock.
    ///
    /// # Cancel safety
    /// If the future is dropped nobody gets the pass, so the keys are released.
    pub async fn hand_over(self, within: Duration) -> Result<String, LockError> {
        let range = |_| format!("`within` is {within:?}: use 100ms to 24h");
        limits::check_ttl(within).map_err(|error| LockError::config(range(error)))?;
        self.check()?;
        let key = self.key().clone();
        let last = Arc::into_inner(self.0).filter(|it| it.lease.grant.parents().is_empty());
        let last = last.ok_or_else(|| LockError::conflict(&key, IN_USE))?;
        if last.hold.keeps_min_hold.load(Relaxed) {
            return Err(LockError::conflict(&key, BOUND));
        }
        let (grant, engine) = (last.hold.grant.clone(), last.hold.engine.clone());
        let Some(ticket) = grant.tickets().pop() else {
            return Err(LockError::conflict(&key, IN_USE));
        };
        let keys = grant.tokens().map(|(key, _)| key.clone()).collect();
        let pass = Pass::new(keys, ticket.mode, ticket.ttl)?;
        let tickets = last.hold.surrender();
        engine.hand_over(tickets, pass.ticket_id(), within).await?;
        observe::handed_over(&key);
        Ok(pass.text())
    }
}

impl Locker {
    /// Takes up a lock that was [handed over](Guard::hand_over). The guard has the same keys, mode and ttl,
    /// and larger tokens. Nobody else has had the keys in between.
    ///
    /// The pass decides which keys these are. If a client sent it, check the guard's
    /// [`key`](crate::Lease::key) against what the request is about to change.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the pass was used, has expired or was revoked, or if the store has
    /// lost its data. [`InvalidKey`](LockError::InvalidKey) if the text is no pass. After
    /// [`Unavailable`](LockError::Unavailable) the pass may or may not be used up.
    ///
    /// # Cancel safety
    /// If the future is dropped the pass may be used up, and the keys are then released.
    pub async fn resume(&self, pass: &str) -> Result<Guard, LockError> {
        let pass = Pass::parse(pass)?;
        let mut request = self.lock_all(&pass.keys);
        request.terms = pass.terms;
        let (engine, mut wanted) = request.wait(REPLACING).prepare().await?;
        wanted.replaces = Some(pass.ticket_id());
        let resumed = scope::take(engine, wanted, None).await.map(Guard);
        observe::resumed(&pass.keys[0], resumed.is_ok());
        resumed
    }
}
