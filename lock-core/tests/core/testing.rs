//! `lock_core::testing`, as a user's tests would use it.

use std::time::Duration;

use lock_core::{LockError, distributed_lock, key, testing};
use tokio::time::sleep;

#[distributed_lock(key = "order:<id>")]
async fn pay(id: u64) -> Result<(), LockError> {
    sleep(Duration::from_secs(3600)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_test_can_make_a_key_busy() {
    let locks = testing::install();
    let guard = locks.locker().lock("order:7").acquire().await.unwrap();
    assert!(matches!(pay(7).await, Err(LockError::Busy { .. })));
    drop(guard);
    pay(7).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_test_can_take_a_lease_away() {
    let (locks, id) = (testing::install(), 7);
    let paying = tokio::spawn(pay(id));
    sleep(Duration::from_secs(1)).await;
    locks.lose(key!("order:<id>"));
    let _free = locks.locker().lock("order:7").try_acquire().await.unwrap();
    assert!(matches!(paying.await.unwrap(), Err(LockError::Lost { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_test_can_take_the_store_down_and_bring_it_back() {
    let locks = testing::install();
    locks.set_unavailable(true);
    assert!(matches!(pay(7).await, Err(LockError::Unavailable { .. })));
    locks.set_unavailable(false);
    pay(7).await.unwrap();
}

#[test]
fn each_test_on_a_thread_has_a_store_of_its_own() {
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let guard =
            runtime.block_on(async { testing::install().locker().lock("k").try_acquire().await });
        std::mem::forget(guard.unwrap());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[should_panic = "use a plain #[tokio::test]"]
async fn a_multi_thread_runtime_is_refused_with_the_fix() {
    testing::install();
}
