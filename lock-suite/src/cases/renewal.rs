//! A lease is renewed until it is released, and no longer.

use super::*;

pub async fn a_lease_outlives_three_ttls_with_one_token(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let guard = take_short(&holder, "k").await;
    let token = guard.token();
    assert_kept(&guard, &rival, 3 * SHORT).await;
    assert_eq!(guard.token(), token);
}

pub async fn a_blocked_runtime_loses_no_lease(case: &Case) {
    let builder = case.builder();
    let (held, is_held) = oneshot::channel();
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let holder = std::thread::spawn(move || {
        current_thread_runtime().block_on(async {
            let guard = take_short(&builder.connect().await.unwrap(), "k").await;
            held.send(()).unwrap();
            let _ = blocked.recv();
            guard.check()
        })
    });
    is_held.await.unwrap();
    let rival = case.locker().await;
    assert_fails!(rival.lock("k").wait(3 * SHORT).acquire().await, Busy);
    drop(unblock);
    holder.join().unwrap().unwrap();
}

pub async fn a_lost_lease_stays_lost_and_holds_up_no_other(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let lost = take_short(&holder, "lost").await;
    let kept = take_short(&holder, "kept").await;
    assert!(rival.force_release("lost").await.unwrap());
    assert_told(&lost).await;
    assert_kept(&kept, &rival, 2 * SHORT).await;
    assert_fails!(lost.check(), Lost);
    assert_free(&rival, "lost").await;
}

pub async fn a_lease_is_not_spent_by_waiting(case: &Case) {
    let holder = case.locker().await;
    let guard = take(&holder, "k").await;
    let mut waiter = case.waiter("k", |request| request.ttl(SHORT)).await;
    sleep(2 * SHORT).await;
    assert!(!waiter.task.is_finished());
    guard.release().await.unwrap();
    assert_kept(&*waiter.granted().await, &holder, 2 * SHORT).await;
}
