//! Locking and fencing, which write the same rows.

use std::fmt;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use lock_core::__private::{
    Keys, busy, collect_keys, default_wait, fencing_tokens, prepare_keys, superseded,
};
use lock_core::{Key, Lease, LockError, Mode};
use sqlx::Transaction;

use crate::Database;

/// Holds a key until the transaction commits or rolls back. Call it before reading what the key guards.
///
/// It does not exclude a lease on the same key, unless that lease's transactions call [`fence`].
/// [`Request`] has the errors.
///
/// Outside a transaction the lock would end with its own statement, so neither of these compiles:
///
/// ```compile_fail,E0308
/// # async fn on<DB: lock_sqlx::Database>(mut connection: DB::Connection) {
/// lock_sqlx::lock::<DB>(&mut connection, "stock:7").await;
/// # }
/// ```
/// ```compile_fail,E0308
/// # async fn on<DB: lock_sqlx::Database>(mut pool: sqlx::Pool<DB>) {
/// lock_sqlx::lock::<DB>(&mut pool, "stock:7").await;
/// # }
/// ```
///
/// Nor does the attribute accept them:
///
/// ```compile_fail,E0277
/// # use lock_core::{LockError, distributed_lock};
/// #[distributed_lock(key = "stock:7", transaction = pool)]
/// async fn take<DB: lock_sqlx::Database>(pool: &mut sqlx::Pool<DB>) -> Result<(), LockError> { Ok(()) }
/// ```
pub fn lock<'a, DB: Database>(
    tx: &'a mut Transaction<'_, DB>,
    key: impl Into<Key>,
) -> Request<'a, DB> {
    lock_all(tx, [key])
}

/// As [`lock`], for up to 256 keys. It takes them in sorted order, so two such calls cannot deadlock.
pub fn lock_all<'a, DB: Database>(
    tx: &'a mut Transaction<'_, DB>,
    keys: impl IntoIterator<Item = impl Into<Key>>,
) -> Request<'a, DB> {
    Request {
        connection: tx,
        keys: collect_keys(keys),
        refusal: None,
        lease: None,
        wait: default_wait(None),
    }
}

/// Locks the lease's keys as [`lock_all`] does, and fails with [`Lost`](LockError::Lost) if the lease has
/// ended or a later exclusive holder has committed. Call it before reading what the lease guards.
///
/// A transaction that passes ends before that of any later holder passes, however long it is paused.
pub fn fence<'a, DB: Database>(tx: &'a mut Transaction<'_, DB>, lease: &Lease) -> Request<'a, DB> {
    let (tokens, _) = fencing_tokens(lease);
    Request {
        lease: Some(lease.clone()),
        ..lock_all(tx, tokens.into_iter().map(|(key, _)| key))
    }
}

/// A lock or a fence, to be awaited.
///
/// # Errors
/// | Error | Meaning | The transaction |
/// |---|---|---|
/// | [`Busy`](LockError::Busy) | another transaction held a key for the whole wait | is still usable |
/// | [`RetryTransaction`](LockError::RetryTransaction) | a deadlock, or a snapshot older than the last holder's commit | must start again |
/// | [`Lost`](LockError::Lost) | the lease is stale | must roll back |
/// | [`InvalidKey`](LockError::InvalidKey) | a key is empty or too long, or there are too many | is untouched |
/// | [`Config`](LockError::Config), [`Unavailable`](LockError::Unavailable) | the table or a right is missing, or the transaction is read-only; the database failed or is read-only | must roll back |
///
/// # Cancel safety
/// After dropping the future, drop the transaction too: it may have got the keys. Its connection is
/// back in the pool as it was, or closed, within about a second: on PostgreSQL, just over `deadlock_timeout`.
#[must_use = "nothing is locked until the request is awaited"]
pub struct Request<'a, DB: Database> {
    connection: &'a mut DB::Connection,
    pub(crate) keys: Keys,
    pub(crate) refusal: Option<LockError>,
    lease: Option<Lease>,
    wait: Duration,
}

impl<DB: Database> Request<'_, DB> {
    /// How long to wait for the keys: 5 s by default. Zero tries once, and `Duration::MAX` never gives
    /// up. MySQL and MariaDB round it up to whole seconds, and MySQL takes zero for one.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    async fn run(mut self) -> Result<(), LockError> {
        prepare_keys(&mut self.keys)?;
        self.refusal.map_or(Ok(()), Err)?;
        let lease = self.lease.as_ref();
        let check = || lease.map_or(Ok(()), Lease::check);
        let (tokens, is_exclusive) = lease.map(fencing_tokens).unwrap_or_default();
        // Readers and holders of permits overlap, so their tokens must not refuse each other.
        let stored = tokens.iter().filter(|_| is_exclusive);
        let stored = stored.map(|&(_, token)| token as i64);
        let keys = self.keys.into_iter();
        let rows: Vec<_> = keys.zip(stored.chain(std::iter::repeat(0))).collect();

        check()?;
        let (started, mut left) = (Instant::now(), self.wait);
        let found = loop {
            let written = DB::write(self.connection, &rows, lease.is_some(), left).await;
            // With the rows locked, a lease that is still good has had no successor.
            check()?;
            let found = written.map_err(|failure| failure.into_error::<DB>(Some(&rows[0].0)))?;
            left = self.wait.saturating_sub(started.elapsed());
            match rows.get(found.len()) {
                None => break found,
                Some((key, _)) if left.is_zero() => {
                    return Err(busy(key, Mode::Exclusive, self.wait));
                }
                Some(_) => {}
            }
        };
        // Unless the store has forgotten it, which only the token can show.
        let mut pairs = tokens.iter().zip(found);
        match pairs.find(|&(&(_, ours), theirs)| theirs > ours as i64) {
            Some(((key, ours), theirs)) => Err(superseded(key, *ours, theirs as u64)),
            None => Ok(()),
        }
    }
}

impl<'a, DB: Database> IntoFuture for Request<'a, DB> {
    type Output = Result<(), LockError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<DB: Database> fmt::Debug for Request<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("keys", &self.keys)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}
