//! The same requests for code that is not async. The engine has its own threads, so these only wait.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::engine::{Engine, Wanted};
use crate::lease::SharedHold;
use crate::locked_call::LockedCall;
use crate::scope::{self, Scope};
use crate::{Guard, Lease, LockError, LockRequest};

const HELD_HERE: &str = "a locked call on this thread holds it, and this may be an unrelated job of a \
    pool such as rayon: if the call is truly nested, add `reentrant`";

const HELD_BY_STRANGER: &str = "a locked call on this thread holds it, and a `block_on` lies between \
    the two: `.await` the nested call";

impl LockRequest {
    /// [`acquire`](Self::acquire), blocking the thread. It needs no runtime.
    ///
    /// # Errors
    /// As `acquire`. A key that a locked call on this thread holds is a [`Conflict`](LockError::Conflict)
    /// at once, unless the request is [`reentrant`](Self::reentrant).
    pub fn blocking_acquire(self) -> Result<Guard, LockError> {
        block_on(take_request(self)).map(Guard)
    }

    /// [`blocking_acquire`](Self::blocking_acquire) with a `wait` of zero.
    ///
    /// # Errors
    /// As `blocking_acquire`: a held key is [`Busy`](LockError::Busy).
    pub fn blocking_try_acquire(self) -> Result<Guard, LockError> {
        self.wait(Duration::ZERO).blocking_acquire()
    }

    /// Takes the lock, runs `body` on this thread and releases the lock. It needs no runtime.
    ///
    /// Nothing can cancel the body, whatever [`on_lost`](Self::on_lost) says. So it must call
    /// [`check`](Lease::check) before each effect, or fence.
    ///
    /// ```
    /// # use lock_core::{LockError, Locker};
    /// let locker = Locker::builder().url("memory:").lazy()?;
    /// locker.lock("report").blocking_run(|lease| lease.check())?;
    /// # Ok::<_, LockError>(())
    /// ```
    ///
    /// # Errors
    /// The body's own, or those of [`blocking_acquire`](Self::blocking_acquire), after which the body
    /// has not run.
    pub fn blocking_run<T, E: From<LockError>>(
        self,
        body: impl FnOnce(Lease) -> Result<T, E>,
    ) -> Result<T, E> {
        run_blocking(self, body)?
    }
}

impl Guard {
    /// [`release`](Self::release), blocking the thread.
    ///
    /// # Errors
    /// As `release`.
    pub fn blocking_release(self) -> Result<(), LockError> {
        block_on(self.release())
    }
}

/// Runs a blocking body of any type under the request's lock.
pub fn run_blocking<T>(
    request: LockRequest,
    body: impl FnOnce(Lease) -> T,
) -> Result<T, LockError> {
    let scope = block_on(async { open(take_request(request).await?).await })?;
    let output = scope.call_blocking(body);
    block_on(scope.exit());
    Ok(output)
}

pub(crate) async fn open(shared: Arc<SharedHold>) -> Result<Scope, LockError> {
    let outer = LockedCall::current();
    let stranger = outer
        .as_ref()
        .map_or_else(Weak::new, |it| it.stranger.clone());
    Scope::open(shared, (outer, stranger), true, true).await
}

async fn take_request(mut request: LockRequest) -> Result<Arc<SharedHold>, LockError> {
    let reentrant = std::mem::take(&mut request.reentrant);
    let (engine, wanted) = request.prepare().await?;
    take(engine, wanted, reentrant).await
}

/// A thread is no proof of ownership, so only the caller can say that the current call encloses it.
pub(crate) async fn take(
    engine: Arc<Engine>,
    wanted: Wanted,
    reentrant: bool,
) -> Result<Arc<SharedHold>, LockError> {
    let current = LockedCall::current();
    let outer = current.as_ref();
    if let Some(stranger) = outer.and_then(|call| call.stranger.upgrade()) {
        stranger.refuse_held(&engine, &wanted, HELD_BY_STRANGER)?;
    }
    if let Some(call) = outer.filter(|_| !reentrant) {
        call.refuse_held(&engine, &wanted, HELD_HERE)?;
    }
    scope::take(engine, wanted, outer.map(Arc::as_ref)).await
}

/// Inside a Tokio task that has used up its budget, a channel would wait for that task to yield.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::unconstrained(future))
}
