//! The value that keeps a lease alive.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::lease::SharedHold;
use crate::scope::Scope;
use crate::{Lease, LockError, LossKind};

/// Keeps a lock, and has it renewed, until released or dropped. It derefs to its [`Lease`].
///
/// A guard cannot stop the code that has it: call [`check`](Lease::check) before each effect, or hand
/// the work to [`run`](Self::run). Dropping it releases in the background, and a process that exits
/// waits up to two seconds for that.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard(pub(crate) Arc<SharedHold>);

impl Lease {
    /// Another guard of this lease. The key stays taken and renewed until the last one is gone, even
    /// if the locked call has returned or was dropped.
    ///
    /// Move it into work that outlives the call: `spawn_blocking`, a spawned task or a returned stream.
    /// With [`Guard::run`], that task can re-enter the key. A lease that is revoked or past its `max_hold`
    /// still ends, and its key is then free once the last guard is gone or the ttl is over.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the lease has ended.
    pub fn keep(&self) -> Result<Guard, LockError> {
        self.check()?;
        let guard = self.shared.upgrade().map(Guard);
        guard.ok_or_else(|| LockError::lost(self.key(), LossKind::Released))
    }
}

impl Guard {
    /// Releases the lock, and returns once the store has confirmed it. While the lease has
    /// [other guards](Lease::keep), or its locked call runs, this only gives up a share in it.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the lease had ended before, or the store no longer had it, so that the
    /// work may have overlapped another holder's. [`Unavailable`](LockError::Unavailable) if the store did not confirm within
    /// two seconds; the release then goes on in the background. [`Config`](LockError::Config) if the store refused it.
    ///
    /// # Cancel safety
    /// The release goes on if the future is dropped.
    pub async fn release(self) -> Result<(), LockError> {
        let held = self.check();
        held.and(self.0.release().await)
    }

    /// Runs `body` under the lock and then releases it, as [`LockRequest::run`](crate::LockRequest::run) does.
    ///
    /// # Errors
    /// The body's own, or [`Lost`](LockError::Lost).
    ///
    /// # Cancel safety
    /// Dropping the future drops the body. The key is released in the background after
    /// [`settle`](crate::LockRequest::settle).
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        Scope::around(self.0, false).await?.run(body).await?
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.0.lease
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&**self).finish()
    }
}
