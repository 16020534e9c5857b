//! Ending a lease from outside: `max_hold`, `revoke` and `force_release`.

use super::*;

pub async fn max_hold_ends_the_lease_and_the_key_waits_for_the_guard(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let start = Instant::now();
    let guard = holder.lock("k").max_hold(SLACK).acquire().await.unwrap();
    within(PROMPT, "the lease ends", assert_told(&guard)).await;
    assert!(start.elapsed() >= SLACK);
    assert_fails!(rival.lock("k").wait(SLACK).acquire().await, Busy);
    drop(guard);
    assert_freed(&rival, "k").await;

    let body = |_| pending::<Result<(), LockError>>();
    assert_fails!(holder.lock("k").max_hold(SLACK).run(body).await, Lost);
    assert_free(&rival, "k").await;
}

pub async fn max_hold_stops_renewal_so_a_stuck_holder_expires(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let request = holder.lock("k").ttl(SHORT).max_hold(SLACK);
    let stuck = request.acquire().await.unwrap();
    let next = rival.lock("k").wait(SLACK + case.lease(SHORT) + PROMPT);
    next.run(token).await.unwrap();
    assert_fails!(stuck.check(), Lost);
}

pub async fn revoke_tells_the_holder_and_the_key_waits_for_the_guard(case: &Case) {
    let [holder, operator] = case.lockers().await;
    assert!(!operator.revoke("k").await.unwrap());
    let guard = holder.lock("k").ttl(ms(9000)).acquire().await.unwrap();
    assert!(operator.revoke("k").await.unwrap());
    assert_busy(&operator, "k").await;
    within(ms(6000), "a renewal tells", assert_told(&guard)).await;
    assert_busy(&operator, "k").await;
    let _ = guard.release().await;
    assert_free(&operator, "k").await;
}

pub async fn a_revoked_holder_that_stays_is_not_renewed(case: &Case) {
    let [holder, operator] = case.lockers().await;
    let stuck = take_short(&holder, "k").await;
    assert!(operator.revoke("k").await.unwrap());
    let next = operator.lock("k").wait(case.lease(SHORT) + PROMPT);
    match next.run(async |_| Ok(stuck.check())).await {
        // Where the holder has to leave, its library may do so once the ttl is over.
        Err(LockError::Busy { .. }) if !case.exceptions.revoked_lease_expires => {}
        result => assert_fails!(result.unwrap(), Lost),
    }
    assert_fails!(stuck.check(), Lost);
}

pub async fn force_release_hands_the_key_to_the_next_waiter_at_once(case: &Case) {
    let [holder, operator] = case.lockers().await;
    assert!(!operator.force_release("k").await.unwrap());
    let old = take(&holder, "k").await;
    let mut waiter = case.waiter("k", |request| request).await;
    assert!(operator.force_release("k").await.unwrap());
    let new = within(PROMPT, "the waiter enters", waiter.granted()).await;
    assert!(new.token() > old.token());
}

pub async fn revoke_and_force_release_reach_every_reader(case: &Case) {
    let [a, b, operator] = case.lockers().await;
    let read = |locker: &Locker, key| locker.lock(key).shared().ttl(SHORT).acquire();
    let readers = [(&a, "r"), (&b, "r"), (&a, "f"), (&b, "f")];
    let readers = try_join_all(readers.map(|(locker, key)| read(locker, key))).await;
    assert!(operator.revoke("r").await.unwrap());
    assert!(operator.force_release("f").await.unwrap());
    assert_free(&operator, "f").await;
    for reader in readers.unwrap() {
        assert_told(&reader).await;
    }
}

pub async fn the_key_of_an_ended_lease_waits_for_a_body_that_continues(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let body = async |lease: Lease| {
        assert_told(&lease).await;
        rival.lock("k").wait(SLACK).run(forbidden).await
    };
    let request = holder.lock("k").max_hold(SLACK).on_lost(OnLost::Continue);
    assert_fails!(request.run(body).await, Busy);
    assert_free(&rival, "k").await;
}
