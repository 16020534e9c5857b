//! A request for a lock, and the ways to use it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use lock_store::Owner;
use lock_syntax::limits::OWNER_BYTES;

use crate::engine::{Deadline, Engine, Wanted};
use crate::key::Keys;
use crate::locked_call::LockedCall;
use crate::scope::{self, Scope};
use crate::terms::Terms;
use crate::{Guard, Key, Lease, LockError, Mode, OnLost, key};

/// Where a request gets its engine.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Given(Arc<Engine>),
    /// Looked up when the request is made. If there is none yet, the second function connects by a
    /// wait's end, and returns that time too.
    Later(
        fn() -> Option<Result<Arc<Engine>, LockError>>,
        fn(Duration) -> Connecting,
    ),
}

type Connecting = BoxFuture<'static, Result<(Arc<Engine>, Instant), LockError>>;

/// The keys to lock and the terms. Nothing happens until it is acquired or run.
///
/// An option that is out of range fails the call with [`Config`](LockError::Config).
#[derive(Clone, Debug)]
#[must_use = "nothing is locked until the request is acquired or run"]
pub struct LockRequest {
    pub(crate) locker: Source,
    keys: Keys,
    pub(crate) terms: Terms,
    /// Whether both `shared` and `permits` were asked for.
    two_modes: bool,
    owner: Option<Owner>,
    pub(crate) reentrant: bool,
    pub(crate) rerun: bool,
    refusal: Option<Box<LockError>>,
}

impl LockRequest {
    /// How long the key stays taken after its holder dies: 100 ms to 24 h, 30 s by default. A living
    /// holder renews it every third of that, so it need not cover the work.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl;
        self
    }

    /// How long to wait for the keys: 5 s by default. Zero tries once, and `Duration::MAX` never gives
    /// up. The last try adds a round trip, and a store that does not answer two seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.terms.wait = Some(wait);
        self
    }

    /// Takes a read lock, which excludes everyone but other readers.
    pub fn shared(mut self) -> Self {
        self.two_modes |= matches!(self.terms.mode, Mode::Permits(_));
        self.terms.mode = Mode::Shared;
        self
    }

    /// Admits up to `permits` holders at once. If counts differ, each request goes by its own.
    pub fn permits(mut self, permits: u32) -> Self {
        self.two_modes |= self.terms.mode == Mode::Shared;
        self.terms.mode = Mode::Permits(permits);
        self
    }

    /// Keeps the key taken for this long after the grant, even if the holder finishes or dies, so that
    /// a job started on many hosts runs once. It makes `wait` default to zero.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.terms.min_hold = Some(min_hold).filter(|min_hold| !min_hold.is_zero());
        self
    }

    /// Ends the lease this long after the grant, so that a stuck body cannot keep the key.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.terms.max_hold = Some(max_hold);
        self
    }

    /// How long the key stays taken after a caller drops the body midway: 1 s by default, and 49 days at
    /// most. A write that the body had sent still lands, and the next holder must not read before that.
    pub fn settle(mut self, settle: Duration) -> Self {
        self.terms.settle = settle;
        self
    }

    /// Whether a body whose lease is lost is dropped (the default) or runs on.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.terms.on_lost = on_lost;
        self
    }

    /// The label that [`holders`](crate::Locker::holders) and listings show for this request, such as a
    /// leader's address: at most 256 bytes. Without one, or if it is empty, the locker's label stands.
    pub fn owner(mut self, label: impl Into<String>) -> Self {
        self.owner = Some(label.into())
            .filter(|it| !it.is_empty())
            .map(Into::into);
        self
    }

    /// Lets a blocking call re-enter keys that a locked call on its thread holds. Async calls need none.
    ///
    /// Use it only where the thread runs nothing but that call's own code. A thread of a work-stealing
    /// pool, such as rayon, runs unrelated jobs while it waits, and those would enter too.
    pub fn reentrant(mut self) -> Self {
        self.reentrant = true;
        self
    }

    /// Waits for the keys, and returns the guard that keeps them.
    ///
    /// # Errors
    /// [`Busy`](LockError::Busy) if a key stayed held for the whole wait, and
    /// [`Unavailable`](LockError::Unavailable) if the store did not answer. A guard is not reentrant:
    /// a key that an enclosing locked call holds is a [`Conflict`](LockError::Conflict).
    ///
    /// # Cancel safety
    /// Dropping the future leaves the queue, and releases what was already granted.
    pub async fn acquire(self) -> Result<Guard, LockError> {
        let (engine, wanted) = self.prepare().await?;
        if let Some(call) = LockedCall::current() {
            let reason = "an enclosing call holds it, and a guard cannot re-enter: use `run`";
            call.refuse_held(&engine, &wanted, reason)?;
        }
        scope::take(engine, wanted, None).await.map(Guard)
    }

    /// [`acquire`](Self::acquire) with a `wait` of zero. It does not pass anyone in the queue.
    ///
    /// # Errors
    /// As `acquire`: a held key is [`Busy`](LockError::Busy).
    ///
    /// # Cancel safety
    /// As `acquire`.
    pub async fn try_acquire(self) -> Result<Guard, LockError> {
        self.wait(Duration::ZERO).acquire().await
    }

    /// Takes the lock, runs `body` and releases the lock. Inside another locked call of the same task,
    /// key and locker, it re-enters that call's lease.
    ///
    /// ```
    /// # use lock_core::{LockError, Locker};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), LockError> {
    /// let locker = Locker::connect("memory:").await?;
    /// let token = || locker.lock("report").run(async |lease| Ok::<_, LockError>(lease.token()));
    /// assert!(token().await? < token().await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The body's own, or those of [`acquire`](Self::acquire), after which the body has not run.
    /// [`Lost`](LockError::Lost) means that it was dropped midway, so its effects are unknown. A body
    /// that finished always returns its value, even if the release fails.
    ///
    /// # Cancel safety
    /// Dropping the future drops the body. The key is released in the background after [`settle`](Self::settle).
    pub async fn run<T, E, F>(self, body: impl FnOnce(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        enter(self).await?.run(body).await?
    }

    /// Leader election: waits without limit, runs `body` while it leads, and stands again after losing
    /// the lease or the store. It returns when the body does, unless the body fails after the lease
    /// was lost: that counts as the loss.
    ///
    /// # Errors
    /// The body's own, or any error of [`acquire`](Self::acquire) but `Busy` and `Unavailable`.
    ///
    /// # Cancel safety
    /// Dropping the future drops the body, and steps down in the background after [`settle`](Self::settle).
    pub async fn lead<T, E, F>(self, mut body: impl FnMut(Lease) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
    {
        let candidacy = self.wait(Duration::MAX);
        loop {
            // An endless wait outlasts every outage, so only a term can end in a way worth retrying.
            let guard = candidacy.clone().acquire().await?;
            let Ok(scope) = Scope::around(guard.0, true).await else {
                continue;
            };
            let lease = scope.lease();
            let output = scope.call(&mut body).await;
            let lost = lease.check().is_err();
            scope.exit().await;
            match output {
                // The body may have noticed the loss first, through `lease.check()?`.
                Ok(Err(_)) if lost => {}
                Ok(output) => return output,
                Err(_) => {}
            }
        }
    }

    pub(crate) fn refuse_if(mut self, flaw: impl FnOnce(&[Key]) -> Option<LockError>) -> Self {
        self.refusal = self.refusal.or_else(|| flaw(&self.keys).map(Box::new));
        self
    }

    /// Checks the request, and finds its locker. The wait starts here.
    pub(crate) async fn prepare(self) -> Result<(Arc<Engine>, Wanted), LockError> {
        let Self {
            locker,
            mut keys,
            terms,
            two_modes,
            owner,
            reentrant,
            rerun,
            refusal,
        } = self;
        key::prepare(&mut keys)?;
        refusal.map_or(Ok(()), |error| Err(*error))?;
        terms.check().map_err(LockError::config)?;
        if two_modes {
            return Err(LockError::config(
                "`shared` and `permits` are different kinds of lock: use one",
            ));
        }
        if reentrant {
            return Err(LockError::config(
                "`reentrant` is for blocking calls, and an async `run` re-enters by itself: remove it",
            ));
        }
        if rerun {
            return Err(LockError::config(
                "`rerun` is for calls that remember their result: use `run_once`, or remove it",
            ));
        }
        if let Some(length) = owner
            .as_deref()
            .map(str::len)
            .filter(|&it| it > OWNER_BYTES)
        {
            let reason = format!("the owner has {length} bytes: use at most {OWNER_BYTES}");
            return Err(LockError::config(reason));
        }
        let starting_now = |engine: Arc<Engine>| {
            let deadline = engine.driver.after(terms.wait());
            (engine, deadline)
        };
        let (engine, deadline) = match locker {
            Source::Given(engine) => starting_now(engine),
            Source::Later(connected, connect) => match connected() {
                Some(engine) => starting_now(engine?),
                None => connect(terms.wait()).await?,
            },
        };
        let current = LockedCall::current();
        let nested = (current.as_ref()).is_some_and(|call| call.of(&engine).next().is_some());
        let around = current.map_or_else(Vec::new, |call| call.keys_around(&keys));
        let keys = keys.into_iter().map(|key| (key, None)).collect();
        let (owner, deadline) = (
            owner.unwrap_or_else(|| engine.owner.clone()),
            Deadline::new(deadline),
        );
        Ok((
            engine,
            Wanted {
                keys,
                parents: Default::default(),
                terms,
                owner,
                deadline,
                nested,
                around,
                replaces: None,
            },
        ))
    }
}

/// Re-enters the request's keys that an enclosing call holds, and acquires the others.
pub async fn enter(request: LockRequest) -> Result<Scope, LockError> {
    let (engine, wanted) = request.prepare().await?;
    Scope::enter(engine, wanted).await
}

/// A request with the default terms.
pub(crate) fn request(locker: Source, keys: impl IntoIterator<Item = Key>) -> LockRequest {
    let terms = Terms::default();
    LockRequest {
        locker,
        keys: key::collect(keys),
        terms,
        two_modes: false,
        owner: None,
        reentrant: false,
        rerun: false,
        refusal: None,
    }
}

/// The same request for other keys.
pub fn with_keys(request: LockRequest, keys: impl IntoIterator<Item = Key>) -> LockRequest {
    LockRequest {
        keys: key::collect(keys),
        ..request
    }
}
