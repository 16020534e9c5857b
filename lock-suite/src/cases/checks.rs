//! The times and assertions that cases share.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use lock_core::{Guard, Lease, LockError, Locker};
use tokio::time::{Instant, sleep, timeout};

use super::{PATIENCE, oneshot};

/// The ttl of a lease whose renewal or expiry a case waits for.
pub const SHORT: Duration = Duration::from_secs(2);

/// Far below the default ttl of 30 s, so that a key which is free by then did not just expire.
pub const PROMPT: Duration = Duration::from_secs(5);

/// About a second, and `SLACK`. Below the 3 s after which a waiter's place expires by itself.
pub const SOON: Duration = Duration::from_secs(2);

/// What a promised bound is allowed on top, for scheduling and a round trip.
pub const SLACK: Duration = Duration::from_secs(1);

/// After this long the engine gives up on one request.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Asserts that a result is this variant of `LockError`.
#[doc(hidden)]
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $variant:ident) => {{
        let result: Result<_, lock_core::LockError> = $result;
        let error = result.err();
        assert!(
            matches!(error, Some(lock_core::LockError::$variant { .. })),
            "expected {}, got {error:?}",
            stringify!($variant)
        );
    }};
}

/// A body that does nothing, and returns its token.
pub async fn token(lease: Lease) -> Result<u64, LockError> {
    Ok(lease.token())
}

/// A body that must not run.
pub async fn forbidden(lease: Lease) -> Result<(), LockError> {
    panic!("the body ran under {:?}", lease.key())
}

/// Takes a key that may need a moment to become free, with the default ttl.
pub async fn take(locker: &Locker, key: &str) -> Guard {
    let guard = locker.lock(key).wait(PROMPT).acquire().await;
    guard.unwrap_or_else(|error| panic!("{key:?} did not become free: {error}"))
}

/// Takes a key with the short ttl, however long its holder needs to expire.
pub async fn take_short(locker: &Locker, key: &str) -> Guard {
    let request = locker.lock(key).ttl(SHORT).wait(PATIENCE);
    request.acquire().await.unwrap()
}

pub async fn assert_busy(locker: &Locker, key: &str) {
    let error = locker.lock(key).try_acquire().await.err();
    let busy = matches!(error, Some(LockError::Busy { .. }));
    assert!(busy, "{key:?} should be busy, got {error:?}");
}

/// The key is free at this instant. Returns the token of the grant that shows it.
pub async fn assert_free(locker: &Locker, key: &str) -> u64 {
    let result = locker.lock(key).wait(Duration::ZERO).run(token).await;
    result.unwrap_or_else(|error| panic!("{key:?} should be free: {error}"))
}

/// The key is free before any expiry could have freed it.
pub async fn assert_freed(locker: &Locker, key: &str) {
    let result = locker.lock(key).wait(SOON).run(token).await;
    result.unwrap_or_else(|error| panic!("{key:?} did not become free: {error}"));
}

/// The lease is valid, and the rival is refused, for all of `span`.
pub async fn assert_kept(lease: &Lease, rival: &Locker, span: Duration) {
    let end = Instant::now() + span;
    while Instant::now() < end {
        sleep(ms(250)).await;
        assert_busy(rival, lease.key().as_str()).await;
        lease.check().unwrap();
    }
}

pub async fn assert_told(lease: &Lease) {
    within(PATIENCE, "the holder is told", lease.lost()).await;
    assert_fails!(lease.check(), Lost);
}

pub async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    let result = timeout(limit, future).await;
    result.unwrap_or_else(|_| panic!("not within {limit:?}: {what}"))
}

/// Counts how many bodies are inside at once.
#[derive(Default)]
pub struct Room {
    inside: AtomicUsize,
    most: AtomicUsize,
}

impl Room {
    pub async fn visit(&self, stay: Duration) -> Result<(), LockError> {
        let inside = self.inside.fetch_add(1, SeqCst) + 1;
        self.most.fetch_max(inside, SeqCst);
        sleep(stay).await;
        self.inside.fetch_sub(1, SeqCst);
        Ok(())
    }

    pub fn most(&self) -> usize {
        self.most.load(SeqCst)
    }
}

/// Starts `work` on a plain thread.
pub fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let (done, outcome) = oneshot::channel();
    std::thread::spawn(move || drop(done.send(work())));
    async { outcome.await.expect("the thread panicked") }
}

pub fn current_thread_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}
