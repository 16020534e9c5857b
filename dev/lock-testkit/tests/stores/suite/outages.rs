//! What is left when a store, or the way to it, comes back.

use super::*;

pub(crate) async fn a_stall_longer_than_the_ttl_leaves_no_key_to_a_call_that_returned(case: &Case) {
    let (client, rival) = (case.client().await, case.locker().await);
    let ttl = PROMPT + SLACK;
    // Like a frozen server, the proxy delivers everything in the end.
    client.route.each(|proxy| proxy.stall(Direction::Both));
    let call = async |number: u32| {
        sleep(ms(100) * number).await;
        assert_fails!(client.lock("k").ttl(ttl).try_acquire().await, Unavailable);
    };
    join_all((0..20).map(call)).await;
    sleep(ttl + DEFAULT_TIMEOUT).await;
    client.route.each(Proxy::heal);
    for _ in 0..8 {
        sleep(ms(250)).await;
        assert_freed(&rival, "k").await;
    }
    take(&client, "k").await.release().await.unwrap();
}

pub(crate) async fn a_release_gets_past_a_connection_that_the_network_has_forgotten(case: &Case) {
    let (client, rival) = (case.client().await, case.locker().await);
    let guard = take(&client, "k").await;
    client.route.each(Proxy::hold_requests);
    let released = guard.release().await;
    if case.store.exceptions.silent_when_idle {
        released.unwrap();
        assert_free(&rival, "k").await;
    } else {
        // Heartbeats keep its connection from being idle, and notice that it is dead.
        rival.lock("k").wait(PATIENCE).run(token).await.unwrap();
    }
}
