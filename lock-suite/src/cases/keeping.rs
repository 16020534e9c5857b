//! Work that outlives its call.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::*;

pub async fn a_kept_lease_is_renewed_until_its_last_guard_is_gone(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let keep = async |lease: Lease| Ok::<_, LockError>([lease.keep()?, lease.keep()?]);
    let [first, last] = locker.lock("k").ttl(SHORT).run(keep).await.unwrap();
    let lease = Lease::clone(&first);
    first.release().await.unwrap();
    assert_kept(&last, &rival, SHORT + ms(500)).await;
    last.release().await.unwrap();
    assert_free(&rival, "k").await;
    assert_fails!(lease.keep(), Lost);
}

pub async fn threads_never_overlap_under_timeouts_and_revokes(case: &Case) {
    let ([first, second, operator], room) = (case.lockers().await, Arc::new(Room::default()));
    let call = async |locker: &Locker, patience| {
        let request = locker.lock("k").ttl(ms(4500)).wait(PATIENCE);
        let (started, starting) = oneshot::channel();
        let body = async |lease: Lease| {
            let (guard, room) = (lease.keep()?, room.clone());
            let thread = spawn_blocking(move || {
                let _guard = guard;
                // With a revoke, it stays until the lease has heard of that.
                let stay = if patience == PATIENCE { 1900 } else { 60 };
                current_thread_runtime().block_on(room.visit(ms(stay)))
            });
            started.send(()).unwrap();
            thread.await.unwrap()
        };
        let caller = async {
            starting.await.unwrap();
            if patience == PATIENCE {
                operator.revoke("k").await.unwrap();
            }
            sleep(patience).await;
        };
        tokio::select! {
            outcome = request.run(body) => assert!(matches!(outcome, Ok(()) | Err(LockError::Lost { .. }))),
            () = caller => {}
        }
    };
    let calls = [&first, &second].map(async |locker| {
        for patience in [ms(0), ms(10), PATIENCE, ms(10)] {
            call(locker, patience).await;
        }
    });
    join_all(calls).await;
    assert_eq!(room.most(), 1);
    assert_freed(&operator, "k").await;
}

pub async fn an_ended_lease_keeps_its_key_until_its_last_guard_is_gone(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let request = locker.lock("k").max_hold(ms(1000));
    let guard = request.run(async |lease| lease.keep()).await.unwrap();
    assert_told(&guard).await;
    assert_fails!(guard.keep(), Lost);
    assert_busy(&rival, "k").await;
    drop(guard);
    assert_freed(&rival, "k").await;
}
