//! What a body knows about the lock it runs under, and what keeps that lock.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use once_cell::race::OnceBox;
use smallvec::SmallVec;
use tokio::sync::OwnedMutexGuard;

use crate::engine::{Engine, Grant, Hold};
use crate::slot::Slot;
use crate::terms::Terms;
use crate::{Key, LockError, Mode};

/// A view of a held lock: its keys, its fencing tokens and whether it is still good.
///
/// A lease does not keep the lock. Its [`Guard`](crate::Guard), or the call that runs the body, does.
#[derive(Clone)]
pub struct Lease {
    pub(crate) grant: Arc<Grant>,
    mode: Mode,
    engine: Weak<Engine>,
    pub(crate) shared: Weak<SharedHold>,
}

/// What the guards and the locked call of one lease share. The last of them releases it.
pub(crate) struct SharedHold {
    /// First, so that the lease has ended before anyone else has a turn.
    pub(crate) hold: Hold,
    pub(crate) lease: Lease,
    /// Most leases have no `min_hold`, neither re-enter nor are re-entered, and go without.
    nesting: OnceBox<Nesting>,
}

/// What ties a lease to the calls around it and inside it.
#[derive(Default)]
pub(crate) struct Nesting {
    /// One for each of the lease's keys.
    pub(crate) slots: SmallVec<[Slot; 1]>,
    /// Its turn at each key that it re-entered.
    pub(crate) turns: SmallVec<[OwnedMutexGuard<()>; 2]>,
    /// Those that hold these keys.
    pub(crate) holders: SmallVec<[Arc<SharedHold>; 2]>,
}

impl Nesting {
    fn outermost(grant: &Grant, mode: Mode, min_hold: Option<Duration>) -> Box<Self> {
        Box::new(Self {
            slots: grant.tokens().map(|_| Slot::new(mode, min_hold)).collect(),
            ..Self::default()
        })
    }
}

impl SharedHold {
    pub(crate) fn new(hold: Hold, terms: &Terms, nesting: Option<Box<Nesting>>) -> Arc<Self> {
        let bound = || {
            Some(Nesting::outermost(
                &hold.grant,
                terms.mode,
                Some(terms.min_hold?),
            ))
        };
        let nesting = nesting.or_else(bound);
        Arc::new_cyclic(|shared| Self {
            lease: Lease {
                grant: hold.grant.clone(),
                mode: terms.mode,
                engine: Arc::downgrade(&hold.engine),
                shared: shared.clone(),
            },
            hold,
            nesting: nesting.map_or_else(OnceBox::new, OnceBox::with_value),
        })
    }

    pub(crate) fn slot(&self, index: usize) -> &Slot {
        let plain = || Nesting::outermost(&self.lease.grant, self.lease.mode, None);
        &self.nesting.get_or_init(plain).slots[index]
    }

    /// Gives up a share on one of our own threads. If it is the last, the release starts.
    pub(crate) fn let_go(self: Arc<Self>) {
        if let Some(last) = Arc::into_inner(self) {
            last.hold.let_go();
            // This logs, and the application's subscriber must hold up no lease.
            last.hold.engine.driver.clone().report(move || drop(last));
        }
    }

    /// Releases the lease unless someone else has a share in it, and then those that only it kept.
    pub(crate) async fn release(self: Arc<Self>) -> Result<(), LockError> {
        let (mut next, mut rest, mut outcome) = (Some(self), SmallVec::<[_; 2]>::new(), Ok(()));
        while let Some(share) = next {
            if let Some(last) = Arc::into_inner(share) {
                outcome = outcome.and(last.hold.give_back().await);
                if let Some(nesting) = last.nesting.get() {
                    rest.extend(nesting.holders.iter().cloned());
                }
            }
            next = rest.pop();
        }
        outcome
    }
}

impl Lease {
    /// The key. Of several, the first in sorted order.
    pub fn key(&self) -> &Key {
        self.grant.key()
    }

    /// The fencing token of [`key`](Self::key). It is below 2<sup>53</sup>, and for an exclusive lease
    /// larger than that of every earlier grant of the key.
    ///
    /// Nothing can stop a paused process or recall a write that was sent. So give the token to the
    /// resource, and have it refuse a write with a smaller token than one it has seen.
    pub fn token(&self) -> u64 {
        self.grant.token(0)
    }

    /// The fencing token of one of several keys, or `None` if this lease does not have that key.
    pub fn token_for(&self, key: impl Into<Key>) -> Option<u64> {
        Some(self.grant.token(self.grant.index_of(&key.into())?))
    }

    /// Whether the lease is good at this instant. It reads the clock and does no I/O.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) once the lease is lost or released, and from then on.
    pub fn check(&self) -> Result<(), LockError> {
        self.grant.check()
    }

    /// Resolves once the lease is lost or released.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.grant.ended().await;
    }

    /// Resolves when the locker begins to [shut down](crate::Locker::shutdown), when a partition of
    /// `lock-jobs` is to move, or when the lease ends. A
    /// leader that then returns has the grace to finish in, and keeps nobody waiting for the rest of it. It should
    /// return [`check`](Self::check), so that after a loss it stands again.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn ending(&self) {
        let begun = |engine: Arc<Engine>| engine.shutdown.refuses(false).clone();
        if let Some(begun) = self.engine.upgrade().map(begun) {
            let ended = self.grant.asked_to_end().run_until_cancelled(self.lost());
            begun.run_until_cancelled(ended).await;
        }
    }
}

/// Has [`Lease::ending`] resolve. The lease itself stays good.
pub fn ask_to_end(lease: &Lease) {
    lease.grant.asked_to_end().cancel();
}

/// Has the release free the key at once, because the work never began.
pub fn waive_min_hold(lease: &Lease) {
    if let Some(shared) = lease.shared.upgrade() {
        shared.hold.keeps_min_hold.store(false, Relaxed);
    }
}

/// Each key with its token, in order, and whether the lease is exclusive.
pub fn fencing_tokens(lease: &Lease) -> (Vec<(&Key, u64)>, bool) {
    (
        lease.grant.tokens().collect(),
        lease.mode == Mode::Exclusive,
    )
}

// A panic leaves nothing half changed that a lease can show.
impl UnwindSafe for Lease {}
impl RefUnwindSafe for Lease {}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("tokens", &fencing_tokens(self).0)
            .finish_non_exhaustive()
    }
}
