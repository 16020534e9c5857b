//! Runs a body under a lease: enter, watch, exit.

use std::fmt;
use std::future::poll_fn;
use std::iter::successors;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::OwnedMutexGuard;
use tracing::Instrument;

use crate::locked_call::{LockedCall, Slot};
use crate::{Guard, Lease, LockError, LockRequest, OnLost, observe};

/// A held lease that nested calls can re-enter. Dropping it releases in the background.
pub struct Scope(Arc<LockedCall>);

impl Scope {
    /// Re-enters the keys that an enclosing call holds, and acquires the others.
    pub async fn enter(request: LockRequest) -> Result<Self, LockError> {
        let (engine, mut wanted) = request.prepare().await?;
        let (outer, stranger) = LockedCall::surroundings().await;
        if let Some(call) = stranger.upgrade() {
            let reason = "a locked call on this thread holds it, and this call runs under a `block_on` \
                of its own, so it may be an unrelated job: `.await` a nested call, and keep \
                work-stealing pools such as rayon out of a body that one of their threads runs";
            call.refuse_held(&engine, &wanted, reason)?;
        }
        let (mut slots, mut holders) = (Vec::new(), Vec::new());
        for (key, token) in &mut wanted.keys {
            let Some(holder) = outer.as_ref().and_then(|outer| outer.holder(&engine, key)) else {
                slots.push(Slot::new(&wanted.terms));
                continue;
            };
            slots.push(holder.slot.nest(key, &wanted.terms)?);
            *token = Some(holder.token);
            let grant = &holder.call.guard.grant;
            for parent in grant.parents.iter().chain([grant]) {
                if !wanted
                    .parents
                    .iter()
                    .any(|known| Arc::ptr_eq(known, parent))
                {
                    wanted.parents.push(parent.clone());
                }
            }
            holders.push((key.clone(), holder));
        }
        let mut turns = Vec::new();
        for (key, holder) in holders {
            holder.call.guard.check()?;
            let turn = engine
                .driver
                .until(wanted.deadline, holder.slot.turn.clone().lock_owned());
            // Without this a task that has used up its budget would find a free turn taken.
            let turn = tokio::task::unconstrained(turn).await;
            let Some(turn) = turn else {
                observe::busy(key.as_str(), &key);
                return Err(wanted.terms.busy(&key));
            };
            turns.push(turn);
        }
        let guard = crate::request::acquire(&engine, wanted).await?;
        Self::open(guard, slots, turns, (outer, stranger)).await
    }

    pub(crate) async fn around(guard: Guard) -> Result<Self, LockError> {
        let slots = guard
            .tokens
            .iter()
            .map(|_| Slot::new(&guard.terms))
            .collect();
        Self::open(guard, slots, Vec::new(), LockedCall::surroundings().await).await
    }

    async fn open(
        guard: Guard,
        slots: Vec<Slot>,
        turns: Vec<OwnedMutexGuard<()>>,
        (outer, stranger): (Option<Arc<LockedCall>>, Weak<LockedCall>),
    ) -> Result<Self, LockError> {
        let work = guard.engine.shutdown.work.token();
        let scope = Self(Arc::new(LockedCall {
            guard,
            slots,
            turns,
            outer,
            stranger,
            work,
            was_late: false.into(),
            polls: 0.into(),
        }));
        // Even a body that would outlive a loss does not start after one.
        if let Err(lost) = scope.0.guard.check() {
            scope.exit().await;
            return Err(lost);
        }
        Ok(scope)
    }

    /// The lease.
    pub fn lease(&self) -> Lease {
        self.0.guard.clone()
    }

    /// Polls `body` inside the scope, and drops it if the lease is lost.
    pub async fn watch<F: Future>(&self, body: F) -> Result<F::Output, LockError> {
        let guard = &self.0.guard;
        let (mut body, mut lost) = (pin!(body), pin!(guard.lost()));
        let cancels = guard.terms.on_lost == OnLost::Cancel;
        let output = poll_fn(|cx| {
            if cancels {
                guard.check()?;
            }
            let poll = self.0.as_current(|| body.as_mut().poll(cx));
            if cancels && poll.is_pending() && lost.as_mut().poll(cx).is_ready() {
                guard.check()?;
            }
            poll.map(Ok::<_, LockError>)
        })
        .await?;
        if guard.check().is_err() && !self.0.was_late.swap(true, Ordering::Relaxed) {
            observe::late(guard.key());
        }
        Ok(output)
    }

    /// As [`watch`](Self::watch), for work that goes on after the enclosing calls have stopped
    /// watching their own leases.
    pub async fn watch_with_outer<F: Future>(&self, body: F) -> Result<F::Output, LockError> {
        let mut losses = FuturesUnordered::new();
        for LockedCall { guard, .. } in
            successors(self.0.outer.as_deref(), |call| call.outer.as_deref())
        {
            if guard.terms.on_lost == OnLost::Cancel {
                losses.push(guard.lost().map(move |()| guard.check()));
            }
        }
        tokio::select! {
            biased;
            Some(Err(lost)) = losses.next() => Err(lost),
            output = self.watch(body) => output,
        }
    }

    /// Releases the lease, unless a nested call that has left this task still uses it.
    pub async fn exit(self) {
        let mut next = Some(self.0);
        while let Some(LockedCall {
            guard,
            turns,
            outer,
            work,
            ..
        }) = next.and_then(Arc::into_inner)
        {
            // A failure is logged and retried. The body's value still belongs to the caller.
            let _ = guard.give_back().await;
            drop((turns, work));
            next = outer;
        }
    }

    pub(crate) async fn run<F: Future>(
        self,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        // The body is dropped before the release starts, on every path.
        let output = self.call(body).await;
        self.exit().await;
        output
    }

    pub(crate) async fn call<F: Future>(
        &self,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        self.watch(pin!(self.0.as_current(|| body(self.lease()))))
            .await
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.0.guard).finish()
    }
}

/// Runs a body of any type under the request's lock.
pub async fn run<F: Future>(
    request: LockRequest,
    body: impl FnOnce(Lease) -> F,
) -> Result<F::Output, LockError> {
    Scope::enter(request).await?.run(body).await
}

/// As [`run`], but once the lock is taken the body runs on a task of its own.
pub async fn run_detached<F>(
    request: LockRequest,
    body: impl FnOnce(Lease) -> F + Send + 'static,
) -> Result<F::Output, LockError>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let runtime = tokio::runtime::Handle::try_current()
        .map_err(|_| LockError::config("`detach` needs a Tokio runtime to run the body on"))?;
    let scope = Scope::enter(request).await?;
    match runtime.spawn(scope.run(body).in_current_span()).await {
        Ok(output) => output,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(LockError::ShuttingDown {}),
        },
    }
}
