//! A holder knows of its loss before anyone else is granted.

use super::*;

pub async fn continue_lets_the_body_finish_and_return_its_value(case: &Case) {
    let [holder, operator] = case.lockers().await;
    let body = |lease: Lease| async move {
        operator.force_release("k").await?;
        assert_told(&lease).await;
        tokio::task::yield_now().await;
        Ok::<_, LockError>("finished")
    };
    let request = holder.lock("k").ttl(SHORT).on_lost(OnLost::Continue);
    assert_eq!(request.run(body).await.unwrap(), "finished");
}

pub async fn a_body_that_finishes_late_still_returns_its_value(case: &Case) {
    let locker = case.locker().await;
    let body = |lease: Lease| async move {
        block_until("the lease ends", || lease.check().is_err());
        Ok::<_, LockError>("finished")
    };
    let request = locker.lock("k").max_hold(ms(2000));
    assert_eq!(request.run(body).await.unwrap(), "finished");
    assert_free(&locker, "k").await;
}

pub async fn a_body_is_not_polled_again_after_a_loss(case: &Case) {
    let locker = case.locker().await;
    let (entered, has_entered) = oneshot::channel();
    let (resume, resumed) = oneshot::channel();
    let body = async |lease: Lease| {
        entered.send(lease.clone()).unwrap();
        resumed.await.unwrap();
        forbidden(lease).await
    };
    let mut call = std::pin::pin!(locker.lock("k").max_hold(SOON).run(body));
    let lease = tokio::select! {
        result = &mut call => panic!("it ended with {result:?}"),
        lease = has_entered => lease.unwrap(),
    };
    // At the next poll, the body is ready to go on and the lease has ended.
    assert_told(&lease).await;
    resume.send(()).unwrap();
    assert_fails!(call.await, Lost);
    assert_free(&locker, "k").await;
}

pub async fn a_release_that_finds_its_ticket_gone_says_lost(case: &Case) {
    let [holder, rival] = case.lockers().await;
    let first = take(&holder, "k").await;
    rival.force_release("k").await.unwrap();
    let second = take(&rival, "k").await;
    assert_fails!(first.release().await, Lost);
    assert_busy(&holder, "k").await;
    second.release().await.unwrap();
}
