//! Ways to pause a body and to look at a key from outside.

use std::sync::Arc;
use std::time::Duration;

use lock_core::{Guard, LockError, LockInfo, Locker};
use tokio::sync::watch;

pub(crate) type Outcome<T = ()> = Result<T, LockError>;

/// Fails the test instead of hanging it.
pub(crate) async fn in_time<F: Future>(future: F) -> F::Output {
    let deadline = tokio::time::timeout(Duration::from_secs(20), future);
    deadline.await.expect("the deadline passed")
}

pub(crate) async fn until(condition: impl AsyncFn() -> bool) {
    in_time(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

async fn locker() -> Locker {
    lock_core::global().await.unwrap()
}

/// Takes the key as another owner.
pub(crate) async fn rival(key: &str) -> Guard {
    locker().await.lock(key).try_acquire().await.unwrap()
}

/// Whether another owner is refused the key.
pub(crate) async fn is_held(key: &str) -> bool {
    let request = locker().await.lock(key);
    // On a task of its own, so that a locked body can ask too.
    let probe = tokio::spawn(async move { request.try_acquire().await?.release().await });
    match probe.await.unwrap() {
        Ok(()) => false,
        Err(LockError::Busy { .. }) => true,
        Err(error) => panic!("probing {key}: {error}"),
    }
}

pub(crate) async fn list(prefix: &str) -> Vec<LockInfo> {
    locker().await.list(prefix).await.unwrap()
}

pub(crate) async fn until_waiting(key: &str, waiters: usize) {
    until(async || list(key).await.iter().any(|info| info.waiters == waiters)).await;
}

/// Stops bodies until the test lets them on.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<watch::Sender<GateState>>);

#[derive(Default)]
struct GateState {
    arrivals: usize,
    open: bool,
}

impl Gate {
    pub(crate) async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        self.when(|state| state.open).await;
    }

    pub(crate) async fn reached_by(&self, bodies: usize) {
        self.when(|state| state.arrivals >= bodies).await;
    }

    pub(crate) fn arrivals(&self) -> usize {
        self.0.borrow().arrivals
    }

    pub(crate) fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    async fn when(&self, condition: impl FnMut(&GateState) -> bool) {
        in_time(self.0.subscribe().wait_for(condition))
            .await
            .unwrap();
    }
}

/// Asserts that a call failed with the named variant of `LockError`.
macro_rules! assert_fails {
    ($outcome:expr, $variant:ident) => {
        match $outcome {
            Err(lock_core::LockError::$variant { .. }) => {}
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
pub(crate) use assert_fails;
