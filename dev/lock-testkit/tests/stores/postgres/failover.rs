//! A standby is promoted behind the primary's address.

use lock_testkit::servers::postgres;

use crate::sql::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_synchronous_standby_keeps_the_holder_and_the_same_lockers_go_on() {
    let Some(pair) = postgres::pair(true) else {
        return;
    };
    let (holder, rival) = (connect(&pair.url()).await, connect(&pair.url()).await);
    assert_problems(&holder, &[]).await;
    let guard = holder.lock("k").ttl(4 * PATIENCE).acquire().await.unwrap();
    let waiting = tokio::spawn(rival.lock("k").wait(4 * PATIENCE).run(token));
    pair.fail_over();

    drop(take(&holder, "other").await);
    assert_kept(&guard, &rival, SHORT).await;
    assert!(!waiting.is_finished());
    let old = guard.token();
    guard.release().await.unwrap();
    assert!(waiting.await.unwrap().unwrap() > old);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_standby_that_missed_the_grant_admits_no_second_holder() {
    crate::forgetting::survives_promotion(&started!(postgres::pair(false))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_standby_grants_nothing_and_of_several_hosts_the_writable_one_is_used() {
    let Some(pair) = postgres::pair(false) else {
        return;
    };
    let (primary, standby) = (pair.primary().addr(), pair.standby().addr());
    let error = Locker::connect(&postgres::url(standby)).await.unwrap_err();
    assert!(error.to_string().contains("read-only"), "{error}");

    let locker = connect(&format!("postgres://lock@{standby},{primary}/postgres")).await;
    let old = assert_free(&locker, "k").await;
    pair.primary().kill();
    assert_fails!(locker.lock("k").try_acquire().await, Unavailable);
    pair.promote();
    assert!(locker.lock("k").wait(PATIENCE).run(token).await.unwrap() > old);
}

#[tokio::test]
async fn without_its_synchronous_standby_a_primary_grants_nothing_and_no_backend_stays() {
    let Some(pair) = postgres::pair(true) else {
        return;
    };
    let locker = connect(&pair.url()).await;
    let old = assert_free(&locker, "k").await;
    pair.replication.cut();
    // The later tries find the ticket that a cancelled commit has left on the primary alone.
    let request = locker.lock("k").ttl(ms(5000)).wait(ms(5000));
    assert_fails!(request.acquire().await, Unavailable);
    let stuck = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("no commit waits", async || {
        postgres::psql(pair.primary(), stuck).is_empty()
    })
    .await;
    pair.replication.heal();
    assert!(locker.lock("k").wait(PATIENCE).run(token).await.unwrap() > old);
}

#[tokio::test]
async fn a_host_that_is_frozen_or_down_hides_neither_the_next_nor_a_refusal() {
    let Some(server) = postgres::start(&[]) else {
        return;
    };
    let (frozen, down) = (Proxy::start(server.addr()), Proxy::start(server.addr()));
    frozen.stall(Direction::Replies);
    down.cut();
    let good = server.addr();
    for bad in [frozen.addr(), down.addr()] {
        let url = format!("postgres://lock@{bad},{good}/postgres");
        assert_free(&connect(&url).await, "k").await;
        assert_refused(
            &format!("postgres://nobody@{good},{bad}/postgres"),
            "nobody",
        )
        .await;
    }
}
