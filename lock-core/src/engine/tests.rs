//! The last moment of a wait, of a lease, and of a leader's term.

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::{Lease, Locker, testing};
use lock_store_local::memory::Memory;

pub(super) fn settings(context: Context) -> Settings {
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
