//! Shutting a locker down.

use super::*;

pub async fn shutdown_fails_waiters_and_new_calls_but_lets_a_body_finish(case: &Case) {
    let rival = case.locker().await;
    let _blocker = take(&rival, "blocked").await;
    let waiter = case.waiter("blocked", |request| request).await;
    let locker = &waiter.client;
    let (entered, has_entered) = oneshot::channel();
    let body = async |lease: Lease| {
        entered.send(()).unwrap();
        assert_fails!(waiter.task.await.unwrap(), ShuttingDown);
        let outside = tokio::spawn(locker.lock("new").run(forbidden));
        assert_fails!(outside.await.unwrap(), ShuttingDown);
        locker.lock("nested").run(token).await?;
        lease.check()
    };
    let shutdown = async {
        has_entered.await.unwrap();
        locker.shutdown(PATIENCE).await;
        assert_free(&rival, "k").await;
    };
    let both = async { tokio::join!(locker.lock("k").run(body), shutdown) };
    within(3 * PROMPT, "it ends with the body", both)
        .await
        .0
        .unwrap();
}

pub async fn shutdown_ends_leases_after_its_grace_and_frees_no_held_key(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let guard = take(&locker, "k").await;
    let start = Instant::now();
    let shutdown = tokio::spawn(async move { locker.shutdown(SLACK).await });
    within(PROMPT, "the lease ends", guard.lost()).await;
    assert!(start.elapsed() >= SLACK && guard.check().is_err());
    assert_fails!(rival.lock("k").wait(SLACK).acquire().await, Busy);
    drop(guard);
    within(PROMPT, "shutdown returns", shutdown).await.unwrap();
    assert_freed(&rival, "k").await;
}

pub async fn shutdown_stops_renewal_so_a_stuck_holder_expires(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let stuck = take_short(&locker, "k").await;
    locker.shutdown(ms(0)).await;
    assert_fails!(stuck.check(), Lost);
    let next = rival.lock("k").wait(case.lease(SHORT) + PROMPT);
    next.run(token).await.unwrap();
}

#[lock_core::distributed_lock(key = "k", locker = locker, lease = lease, detach)]
async fn detached(
    locker: Locker,
    entered: oneshot::Sender<()>,
    finished: oneshot::Sender<()>,
) -> Result<(), LockError> {
    entered.send(()).unwrap();
    sleep(SLACK).await;
    lease.check()?;
    finished.send(()).unwrap();
    Ok(())
}

pub async fn shutdown_waits_for_a_detached_body(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let (entered, has_entered) = oneshot::channel();
    let (finished, mut has_finished) = oneshot::channel();
    let caller = tokio::spawn(detached(locker.clone(), entered, finished));
    has_entered.await.unwrap();
    caller.abort();
    locker.shutdown(PATIENCE).await;
    has_finished.try_recv().unwrap();
    assert_free(&rival, "k").await;
}
