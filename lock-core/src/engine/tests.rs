//! The last moment of a wait, of a lease, and of a leader's term.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::*;
use crate::{Lease, Locker, testing};
use lock_store::{LockInfo, Op, Reply};
use lock_store_local::memory::Memory;

fn settings(context: Context) -> Settings {
    Settings {
        address: "memory:".into(),
        owner: "test".into(),
        token_offset: 0,
        context,
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_free_after_the_last_poll_is_granted_as_the_wait_ends() {
    let memory = Memory::new(Driver::of_test().now);
    let settings = settings(Context::new("lock", 0));
    // The store has another context, so no wake-up reaches the locker.
    let store = memory.store(Context::new("lock", 1));
    let locker = Locker(Engine::new(store, settings, Driver::of_test()));
    let held = locker.lock("k").acquire().await.unwrap();
    let waiter = tokio::spawn(locker.lock("k").acquire());
    sleep(Duration::from_millis(4900)).await;
    held.release().await.unwrap();
    waiter.await.unwrap().unwrap().check().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_stands_again_if_its_body_notices_the_loss_first() {
    let (locks, mut terms) = (testing::install(), 0);
    let term = |lease: Lease| {
        terms += 1;
        let losing = (terms == 1).then(|| locks.clone());
        async move {
            losing.inspect(|locks| locks.lose("leader"));
            lease.check()
        }
    };
    locks.locker().lock("leader").lead(term).await.unwrap();
    assert_eq!(terms, 2);
}

#[tokio::test]
async fn a_lease_ends_on_time_and_is_told_while_the_driver_is_stuck() {
    let (driver, context) = (Driver::new().unwrap(), Context::new("lock", 0));
    let store = Memory::new(driver.now).store(context.clone());
    let locker = Locker(Engine::new(store, settings(context), driver.clone()));
    let request = locker.lock("k").ttl(Duration::from_secs(1));
    let guard = request.acquire().await.unwrap();
    let (_unstick, stuck) = std::sync::mpsc::channel::<()>();
    driver.spawn(async move { stuck.recv() });
    tokio::select! {
        biased;
        () = sleep(Duration::from_secs(20)) => panic!("nobody woke the holder"),
        () = guard.lost() => assert!(guard.check().is_err()),
    }
}

/// A store that takes 2 ms for each operation, one after another.
struct Slow(Arc<dyn Store>, tokio::sync::Mutex<()>);

impl Store for Slow {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        Box::pin(async move {
            let _turn = self.1.lock().await;
            sleep(Duration::from_millis(2)).await;
            self.0.apply(op, patience).await
        })
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.list(prefix)
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_more_calls_than_it_can_serve_keeps_its_rate_of_grants() {
    let (driver, context) = (Driver::of_test(), Context::new("lock", 0));
    let store = Slow(
        Memory::new(driver.now).store(context.clone()),
        <_>::default(),
    );
    let locker = Locker(Engine::new(Arc::new(store), settings(context), driver));
    let (grants, mut each_second) = (Arc::new(AtomicU64::new(0)), Vec::new());
    for _ in 0..20 {
        for _ in 0..500 {
            let (request, grants) = (locker.lock("k"), grants.clone());
            tokio::spawn(
                request
                    .run(async move |_| Ok::<_, LockError>(grants.fetch_add(1, Ordering::Relaxed))),
            );
            sleep(Duration::from_millis(2)).await;
        }
        each_second.push(grants.swap(0, Ordering::Relaxed));
    }
    // No wait has run out in the first five seconds.
    let (early, late): (u64, u64) = (
        each_second[..5].iter().sum(),
        each_second[15..].iter().sum(),
    );
    assert!(late * 10 >= early * 8, "{each_second:?}");
}
