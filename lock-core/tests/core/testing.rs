//! `lock_core::testing`, as a user's tests would use it.

use std::time::Duration;

use lock_core::{LockError, distributed_lock, key, testing};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::child;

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

/// A call from each kind of thread finds the key that the test holds.
async fn assert_installed_on_every_thread() {
    let _held = testing::install()
        .locker()
        .lock("k")
        .acquire()
        .await
        .unwrap();
    let probe = || async { lock_core::global().await?.lock("k").try_acquire().await };
    let blocking = tokio::task::spawn_blocking(move || Handle::current().block_on(probe()));
    for task in [blocking, tokio::spawn(probe())] {
        assert!(matches!(task.await.unwrap(), Err(LockError::Busy { .. })));
    }
}

#[tokio::test]
async fn the_store_holds_in_spawn_blocking() {
    assert_installed_on_every_thread().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_holds_on_a_multi_thread_runtime() {
    assert_installed_on_every_thread().await;
}

#[test]
#[cfg(target_os = "linux")]
fn tests_that_have_ended_keep_no_file_open() {
    if !child::is_child() {
        return drop(child::passes(child::command().spawn().unwrap()));
    }
    let open_after_a_test = || {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async { drop(testing::install()) });
        drop(runtime);
        std::fs::read_dir("/proc/self/fd").unwrap().count()
    };
    assert_eq!(open_after_a_test(), open_after_a_test());
}
