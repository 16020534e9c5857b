//! A holder knows of its loss before anyone else is granted.

use super::*;

async fn body_is_dropped_before_a_rival_enters(case: &Case, silenced: Direction) {
    let (holder, rival) = (case.client().await, case.locker().await);
    let (entered, has_entered) = oneshot::channel();
    let (alive, mut is_alive) = oneshot::channel::<()>();
    let body = |lease: Lease| async move {
        let _alive = alive;
        entered.send(lease).unwrap();
        pending::<Result<(), LockError>>().await
    };
    // With 5 s the margin is half a second, in which even a busy machine polls the body.
    let run = holder.lock("k").ttl(ms(5000)).run(body);
    let takeover = async {
        let lease = has_entered.await.unwrap();
        holder.route.each(|proxy| proxy.swallow(silenced));
        let guard = take_short(&rival, "k").await;
        assert_fails!(lease.check(), Lost);
        assert_eq!(
            is_alive.try_recv(),
            Err(oneshot::error::TryRecvError::Closed)
        );
        assert!(guard.token() > lease.token());
        guard.release().await.unwrap();
    };
    // Biased, so that a test thread that was held up gives the holder its poll first.
    let (result, ()) = tokio::join!(biased; run, takeover);
    assert_fails!(result, Lost);
    holder.route.each(Proxy::heal);
    take_short(&holder, "k").await.check().unwrap();
}

pub(crate) async fn on_a_silent_network_the_body_is_dropped_before_a_rival_enters(case: &Case) {
    body_is_dropped_before_a_rival_enters(case, Direction::Both).await;
}

pub(crate) async fn without_replies_the_body_is_dropped_before_a_rival_enters(case: &Case) {
    body_is_dropped_before_a_rival_enters(case, Direction::Replies).await;
}

/// The delay is above the margin, so a lease that counts from a reply outlasts the store's.
pub(crate) async fn a_lease_counts_from_when_its_request_was_sent(case: &Case) {
    let rival = case.locker().await;
    let trial = async |(key, slow, renewed): (&str, Direction, bool)| {
        let holder = case.client().await;
        let slow_down = || holder.route.each(|proxy| proxy.delay(slow, ms(600)));
        let request = holder.lock(key).ttl(ms(4000)).wait(PATIENCE);
        // A store may have to open a session for this ttl first.
        request.clone().run(token).await.unwrap();
        if !renewed {
            slow_down();
        }
        let guard = request.acquire().await.unwrap();
        if renewed {
            slow_down();
            sleep(ms(3000)).await;
        }
        guard.check().unwrap();
        holder
            .route
            .each(|proxy| proxy.swallow(Direction::Requests));
        let _next = take_short(&rival, key).await;
        assert!(guard.check().is_err(), "two valid leases on {key:?}");
    };
    let trials = [
        ("slow grant reply", Direction::Replies, false),
        ("slow renewal reply", Direction::Replies, true),
        ("slow grant request", Direction::Requests, false),
        ("slow renewal request", Direction::Requests, true),
    ];
    join_all(trials.map(trial)).await;
}

pub(crate) async fn a_paused_holder_is_replaced_and_told_when_it_resumes(case: &Case) {
    let rival = case.locker().await;
    let mut holder = case.worker(&hold("k", SHORT));
    let old = holder.number_after("held").await;
    holder.process.pause();
    let guard = take_short(&rival, "k").await;
    assert!(guard.token() > old);
    holder.process.resume();
    assert_eq!(holder.line().await, "lost");
    holder.finish().await;
    assert_kept(&guard, &rival, SHORT).await;
}
