//! Waiting is fair, bounded and cheap.

use super::*;

pub async fn waiters_are_granted_in_order_of_arrival(case: &Case) {
    let mut guard = take(&case.locker().await, "k").await;
    let mut waiters = Vec::new();
    for _ in 0..4 {
        waiters.push(case.waiter("k", |request| request).await);
    }
    for waiter in &mut waiters {
        guard.release().await.unwrap();
        guard = within(PROMPT, "the next in line enters", waiter.granted()).await;
    }
}

pub async fn a_waiting_writer_holds_back_later_readers(case: &Case) {
    let reader = case.locker().await;
    let first = reader.lock("k").shared().acquire().await.unwrap();
    let mut writer = case.waiter("k", |request| request).await;
    assert_fails!(reader.lock("k").shared().try_acquire().await, Busy);
    let mut late_reader = case.waiter("k", LockRequest::shared).await;
    first.release().await.unwrap();
    let writing = within(PROMPT, "the writer enters", writer.granted()).await;
    assert!(!late_reader.task.is_finished());
    writing.release().await.unwrap();
    within(PROMPT, "the reader enters", late_reader.granted())
        .await
        .check()
        .unwrap();
}

pub async fn wait_bounds_a_call_on_a_held_key(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let _guard = take(&holder, "k").await;
    let (start, wait) = (Instant::now(), ms(1500));
    let call = rival.lock("k").wait(wait).run(forbidden);
    assert_fails!(within(wait + DEFAULT_TIMEOUT, "it ends", call).await, Busy);
    assert!(start.elapsed() >= wait);
}

pub async fn a_release_just_as_a_waiter_arrives_still_wakes_it(case: &Case) {
    let holder = case.locker().await;
    for head_start in [0, 1, 2, 4, 8, 16] {
        // A new locker, which has yet to subscribe.
        let waiter = case.locker().await;
        let guard = take(&holder, "k").await;
        let release = async {
            sleep(ms(head_start)).await;
            guard.release().await.unwrap();
        };
        tokio::join!(assert_freed(&waiter, "k"), release);
    }
}
