//! The locker that the attribute and the layer use by default.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::engine::{Driver, Engine, Outages};
use crate::request::Source;
use crate::{Key, LockError, LockRequest, Locker, LockerBuilder, testing};
use lock_store::StoreError;
use lock_store::sync::Mutex;

type Attempt = Shared<BoxFuture<'static, Result<Locker, LockError>>>;

static GLOBAL: OnceLock<Locker> = OnceLock::new();

/// The attempt to connect that is under way. All callers share it.
static CONNECTING: Mutex<Option<Attempt>> = Mutex::new(None);

/// Sets the locker that the attribute and the layer use. Without it they connect from the environment.
///
/// # Errors
/// [`Config`](LockError::Config) if there already is a global locker.
pub fn init(locker: Locker) -> Result<(), LockError> {
    GLOBAL.set(locker).map_err(|_| {
        LockError::config(
            "there already is a global locker: call `init` once, before the first lock",
        )
    })
}

/// The locker that the attribute and the layer use. Call it at start-up to find a wrong `LOCK_URL` then.
///
/// # Errors
/// As [`Locker::from_env`]. A failure is not remembered: the next call tries again.
///
/// # Cancel safety
/// Connecting goes on if the future is dropped.
pub async fn global() -> Result<Locker, LockError> {
    if let Some(locker) = connected() {
        return locker;
    }
    let driver = Driver::shared()?;
    let attempt = CONNECTING
        .lock()
        .get_or_insert_with(|| start_attempt(driver))
        .clone();
    attempt.await
}

fn start_attempt(driver: &Driver) -> Attempt {
    let attempt = async {
        let result = Locker::from_env()
            .await
            .map(|locker| GLOBAL.get_or_init(|| locker).clone());
        CONNECTING.lock().take();
        result
    };
    let attempt = attempt.boxed().shared();
    driver.spawn(attempt.clone());
    attempt
}

/// A request with the default terms. Without a locker it uses the global one.
pub fn request(locker: Option<&Locker>, keys: impl IntoIterator<Item = Key>) -> LockRequest {
    let source = match locker {
        Some(locker) => Source::Given(locker.0.clone()),
        None => Source::Later(
            || Some(connected()?.map(|locker| locker.0)),
            |wait| connect_within(wait).boxed(),
        ),
    };
    crate::request::request(source, keys)
}

fn connected() -> Option<Result<Locker, LockError>> {
    testing::installed().or_else(|| GLOBAL.get().cloned().map(Ok))
}

/// Connects as part of a request's wait, and returns the end of that wait too.
async fn connect_within(wait: Duration) -> Result<(Arc<Engine>, Instant), LockError> {
    let (driver, store) = (Driver::shared()?, Locker::builder());
    let deadline = driver.after(wait);
    let connecting = keep_connecting(wait, &store, global);
    let connected = driver
        .until(deadline + store.find_timeouts()?.request, connecting)
        .await;
    let late = || {
        LockError::from_store(
            StoreError::not_applied("no connection within the wait"),
            &store.address(),
        )
    };
    Ok((connected.ok_or_else(late)??.0, deadline))
}

/// Calls `connect` until `store` is available or `wait` is over. An attempt is never cut short.
pub async fn keep_connecting<F: Future<Output = Result<Locker, LockError>>>(
    wait: Duration,
    store: &LockerBuilder,
    connect: impl Fn() -> F,
) -> Result<Locker, LockError> {
    // Shared, so that many callers log one outage.
    static OUTAGES: OnceLock<Outages> = OnceLock::new();
    let driver = Driver::shared()?;
    let outages = OUTAGES.get_or_init(|| Outages::new(&store.address(), driver));
    let (deadline, timeouts) = (driver.after(wait), store.find_timeouts()?);
    loop {
        let (sent, mut attempt) = (driver.now(), pin!(connect()));
        let connected = match driver.until(sent + timeouts.request, &mut attempt).await {
            Some(connected) => connected,
            None => {
                outages.note::<()>(0, sent, &Err(timeouts.no_reply()));
                attempt.await
            }
        };
        match connected {
            Err(LockError::Unavailable { source, .. }) if driver.now() < deadline => {
                outages.note::<()>(0, sent, &Err(StoreError::not_applied(source)));
                let pause = driver.after(Duration::from_millis(200));
                driver.sleep_until(deadline.min(pause)).await;
            }
            connected => return connected.inspect(|_| outages.note(0, sent, &Ok(()))),
        }
    }
}
