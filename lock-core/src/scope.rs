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

use crate::engine::{Engine, Hold, Wanted};
use crate::locked_call::{LockedCall, Slot};
use crate::{Lease, LockError, OnLost, observe};

/// A held lease that nested calls can re-enter. Dropping it releases in the background.
pub struct Scope(Arc<LockedCall>);

impl Scope {
    /// Re-enters the keys that an enclosing call holds, and acquires the others.
    pub(crate) async fn enter(engine: Arc<Engine>, mut wanted: Wanted) -> Result<Self, LockError> {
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
            let grant = &holder.call.hold.grant;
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
            holder.call.hold.check()?;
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
        let hold = engine.acquire(wanted).await?;
        Self::open(hold, slots, turns, (outer, stranger)).await
    }

    pub(crate) async fn around(hold: Hold) -> Result<Self, LockError> {
        let slots = hold.tokens.iter().map(|_| Slot::new(&hold.terms)).collect();
        Self::open(hold, slots, Vec::new(), LockedCall::surroundings().await).await
    }

    async fn open(
        hold: Hold,
        slots: Vec<Slot>,
        turns: Vec<OwnedMutexGuard<()>>,
        (outer, stranger): (Option<Arc<LockedCall>>, Weak<LockedCall>),
    ) -> Result<Self, LockError> {
        let work = hold.engine.shutdown.work.token();
        let scope = Self(Arc::new(LockedCall {
            hold,
            slots,
            turns,
            outer,
            stranger,
            work,
            was_late: false.into(),
            polls: 0.into(),
        }));
        // Even a body that would outlive a loss does not start after one.
        if let Err(lost) = scope.0.hold.check() {
            scope.exit().await;
            return Err(lost);
        }
        Ok(scope)
    }

    /// The lease.
    pub fn lease(&self) -> Lease {
        self.0.hold.clone()
    }

    /// Polls `body` inside the scope, and drops it if the lease is lost.
    pub async fn watch<F: Future>(&self, body: F) -> Result<F::Output, LockError> {
        let hold = &self.0.hold;
        let (mut body, mut lost) = (pin!(body), pin!(hold.lost()));
        let cancels = hold.terms.on_lost == OnLost::Cancel;
        let output = poll_fn(|cx| {
            if cancels {
                hold.check()?;
            }
            let poll = self.0.as_current(|| body.as_mut().poll(cx));
            if cancels && poll.is_pending() && lost.as_mut().poll(cx).is_ready() {
                hold.check()?;
            }
            poll.map(Ok::<_, LockError>)
        })
        .await?;
        if hold.check().is_err() && !self.0.was_late.swap(true, Ordering::Relaxed) {
            observe::late(hold.key());
        }
        Ok(output)
    }

    /// As [`watch`](Self::watch), for work that goes on after the enclosing calls have stopped
    /// watching their own leases.
    pub async fn watch_with_outer<F: Future>(&self, body: F) -> Result<F::Output, LockError> {
        let mut losses = FuturesUnordered::new();
        for LockedCall { hold, .. } in
            successors(self.0.outer.as_deref(), |call| call.outer.as_deref())
        {
            if hold.terms.on_lost == OnLost::Cancel {
                losses.push(hold.lost().map(move |()| hold.check()));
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
            hold,
            turns,
            outer,
            work,
            ..
        }) = next.and_then(Arc::into_inner)
        {
            // A failure is logged and retried. The body's value still belongs to the caller.
            let _ = hold.give_back().await;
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
        f.debug_tuple("Scope").field(&*self.0.hold).finish()
    }
}
