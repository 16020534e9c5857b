//! A body that its caller drops keeps its key for a moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use lock_core::{distributed_lock, testing};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Outcome, is_held, list, rival};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// As with a database, a write that was sent lands whatever becomes of its sender.
async fn slowly_add_one(counter: &Arc<AtomicU64>) {
    let (read, counter) = (counter.load(SeqCst), counter.clone());
    let write = tokio::spawn(async move {
        sleep(ms(300)).await;
        counter.store(read + 1, SeqCst);
    });
    write.await.unwrap();
}

#[distributed_lock(key = "k")]
async fn add_one(counter: &Arc<AtomicU64>) -> Outcome {
    slowly_add_one(counter).await;
    Ok(())
}

async fn time_until_free() -> Duration {
    let (began, locker) = (Instant::now(), lock_core::global().await.unwrap());
    drop(locker.lock("k").acquire().await.unwrap());
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn the_next_call_sees_the_write_of_a_body_that_was_dropped() {
    let (_locks, counter) = (testing::install(), Arc::default());
    timeout(ms(50), add_one(&counter)).await.unwrap_err();
    add_one(&counter).await.unwrap();
    assert_eq!(counter.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn a_nested_body_settles_for_its_siblings_and_for_the_outer_lease() {
    #[distributed_lock(key = "k")]
    async fn outer(counter: &Arc<AtomicU64>) -> Outcome {
        timeout(ms(50), add_one(counter)).await.unwrap_err();
        add_one(counter).await?;
        timeout(ms(50), add_one(counter)).await.unwrap_err();
        Ok(())
    }
    let (_locks, counter) = (testing::install(), Arc::default());
    outer(&counter).await.unwrap();
    tokio::task::yield_now().await;
    add_one(&counter).await.unwrap();
    assert_eq!(counter.load(SeqCst), 4);
}

#[tokio::test(start_paused = true)]
async fn settle_is_a_second_unless_it_is_given() {
    #[distributed_lock(key = "k", settle = "3s")]
    async fn long() -> Outcome {
        std::future::pending().await
    }
    #[distributed_lock(key = "k", settle = "0s")]
    async fn none() -> Outcome {
        std::future::pending().await
    }
    let _locks = testing::install();
    timeout(ms(50), add_one(&Arc::default())).await.unwrap_err();
    assert_eq!(time_until_free().await.as_millis() / 100, 10);
    timeout(ms(50), long()).await.unwrap_err();
    assert_eq!(time_until_free().await.as_millis() / 100, 30);
    timeout(ms(50), none()).await.unwrap_err();
    assert!(time_until_free().await < ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_a_guard_a_return_and_a_panic_do_not_settle() {
    #[distributed_lock(key = "k")]
    async fn panics() -> Outcome {
        sleep(ms(1)).await;
        panic!("as planned")
    }
    let (_locks, counter) = (testing::install(), Arc::default());
    let guard = rival("k").await;
    timeout(ms(50), add_one(&counter)).await.unwrap_err();
    drop(guard);
    assert!(time_until_free().await < ms(100));
    add_one(&counter).await.unwrap();
    assert!(!is_held("k").await);
    tokio::spawn(panics()).await.unwrap_err();
    assert!(time_until_free().await < ms(100));
}

#[tokio::test(start_paused = true)]
async fn callers_that_time_out_are_all_served_again_right_after_one_settle() {
    #[distributed_lock(key = "k")]
    async fn work(time: Duration) -> Outcome {
        sleep(time).await;
        Ok(())
    }
    // With some of these, the oldest waiter has less time left than its body needs.
    for gap in 11..25 {
        let _locks = testing::install();
        timeout(ms(100), work(ms(500))).await.unwrap_err();
        let (cut_off, mut calls) = (Instant::now(), Vec::new());
        let patient = tokio::spawn(work(ms(8)));
        while cut_off.elapsed() < ms(3000) {
            calls.push((
                cut_off.elapsed(),
                tokio::spawn(timeout(ms(100), work(ms(8)))),
            ));
            sleep(ms(gap)).await;
        }
        for (began, call) in calls {
            let is_served = call.await.unwrap().is_ok();
            assert!(is_served || began < ms(1400), "{began:?}, every {gap} ms");
        }
        patient.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn owner_labels_the_holder() {
    #[distributed_lock(key = "a", owner = "billing")]
    async fn literal() -> Outcome<String> {
        Ok(list("a").await.remove(0).owner)
    }
    #[distributed_lock(key = "b", owner = user)]
    async fn named(user: String) -> Outcome<bool> {
        Ok(list("b").await[0].owner == user)
    }
    let _locks = testing::install();
    assert_eq!(literal().await.unwrap(), "billing");
    assert!(named("ann".into()).await.unwrap());
}
