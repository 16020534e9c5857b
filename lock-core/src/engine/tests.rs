//! The last moment of a wait, and of a leader's term.

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::stores::memory::Memory;
use crate::{Lease, Locker, testing};

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_free_after_the_last_poll_is_granted_as_the_wait_ends() {
    let memory = Memory::new(Driver::of_test().now);
    let settings = Settings {
        address: "memory:".into(),
        owner: "test".into(),
        token_offset: 0,
        context: Context::new("lock", 0),
    };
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
