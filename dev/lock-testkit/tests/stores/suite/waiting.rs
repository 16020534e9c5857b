//! Waiting is fair, bounded and cheap.

use super::*;

pub(crate) async fn try_acquire_does_not_jump_the_queue(case: &Case) {
    let holder = case.locker().await;
    let guard = take(&holder, "k").await;
    let mut waiter = case.waiter("k", |request| request).await;
    let slow = |proxy: &Proxy| proxy.delay(Direction::Both, ms(100));
    waiter.client.route.each(slow);
    guard.release().await.unwrap();
    assert_busy(&holder, "k").await;
    waiter.granted().await.check().unwrap();
}

pub(crate) async fn a_hundred_waiters_hold_no_connections_and_all_get_a_turn(case: &Case) {
    let client = case.client().await;
    let room = Room::default();
    let guard = take_short(&client, "k").await;
    let wait = |_| {
        client
            .lock("k")
            .wait(3 * PATIENCE)
            .run(|_| room.visit(ms(0)))
    };
    let hold = async {
        sleep(SHORT + SLACK).await;
        guard.check().unwrap();
        assert_eq!(room.most(), 0);
        let few = |proxy: &Proxy| assert!(proxy.connections() <= 16, "{}", proxy.connections());
        client.route.each(few);
        if case.store.exceptions.list {
            let queued = client.list("k").await.unwrap()[0].waiters;
            assert!(queued <= 32, "{queued} wait in the store");
        }
        guard.release().await.unwrap();
    };
    let (turns, ()) = tokio::join!(try_join_all((0..100).map(wait)), hold);
    assert_eq!((turns.unwrap().len(), room.most()), (100, 1));
}

pub(crate) async fn wait_bounds_a_call_on_a_silent_store(case: &Case) {
    let client = case.client().await;
    client.route.each(|proxy| proxy.swallow(Direction::Both));
    for wait in [ms(0), ms(3000)] {
        let call = client.lock("k").wait(wait).run(forbidden);
        let result = within(wait + DEFAULT_TIMEOUT + SLACK, "it ends", call).await;
        assert_fails!(result, Unavailable);
    }
}

pub(crate) async fn a_stopped_store_is_unavailable_not_busy(case: &Case) {
    let deployment = case.own_deployment().await;
    let locker = case.connect(&deployment.url()).await;
    let _guard = take(&locker, "k").await;
    assert_busy(&locker, "k").await;
    deployment
        .servers
        .iter()
        .for_each(lock_testkit::Server::kill);
    for key in ["k", "free"] {
        let call = locker.lock(key).wait(ms(0)).run(forbidden);
        assert_fails!(call.await, Unavailable);
    }
    assert_fails!(Locker::connect(&deployment.url()).await, Unavailable);
}

pub(crate) async fn a_call_rides_out_an_outage_within_its_wait(case: &Case) {
    let client = case.client().await;
    client.route.each(Proxy::cut);
    let call = tokio::spawn(client.lock("k").wait(PATIENCE).run(token));
    sleep(SLACK).await;
    assert!(!call.is_finished());
    client.route.each(Proxy::heal);
    within(PROMPT, "it enters", call).await.unwrap().unwrap();
}

pub(crate) async fn a_release_while_the_waiter_is_cut_off_still_wakes_it(case: &Case) {
    let guard = take(&case.locker().await, "k").await;
    let mut waiter = case.waiter("k", |request| request).await;
    waiter.client.route.each(Proxy::cut);
    guard.release().await.unwrap();
    waiter.client.route.each(Proxy::heal);
    let guard = within(SOON + SLACK, "the waiter enters", waiter.granted()).await;
    guard.check().unwrap();
}

pub(crate) async fn a_blocking_wait_on_a_silent_store_is_bounded_and_leaves_nothing(case: &Case) {
    let (client, rival) = (case.client().await, case.locker().await);
    client.route.each(|proxy| proxy.stall(Direction::Replies));
    let request = client.lock("k").wait(ms(200));
    let call = on_thread(move || request.blocking_run(|_| Ok(())));
    assert_fails!(within(PROMPT, "it gives up", call).await, Unavailable);
    client.route.each(Proxy::heal);
    take(&rival, "k").await.release().await.unwrap();
}
