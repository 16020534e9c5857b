//! Clients that hang up, over a real socket.

use crate::support::*;
use lock_tower::LockLayer;
use lock_tower::lock_core::testing;
use std::time::Duration;

#[tokio::test]
async fn a_started_handler_outlives_its_client_and_keeps_the_lock() {
    let locks = testing::install();
    let (app, mut visits) = gated(order_lock());
    let client = Client::send(serve(app).await, "POST", "/orders/7").await;
    let visit = visits.next().await;
    assert_eq!(client.hang_up().await, "");

    assert!(!is_free(&locks.locker(), "order:7").await);
    assert!(visit.lease.check().is_ok());
    visit.finish();
    until(async || is_free(&locks.locker(), "order:7").await).await;
}

#[tokio::test]
async fn a_waiting_request_leaves_the_queue_with_its_client() {
    let locks = testing::install();
    let locker = locks.locker();
    let held = locker.lock("order:7").acquire().await.unwrap();
    let (app, visits) = gated(order_lock().wait(Duration::MAX));
    let client = Client::send(serve(app).await, "POST", "/orders/7").await;
    until(async || waiters(&locker, "order:7").await == 1).await;

    client.hang_up().await;
    until(async || waiters(&locker, "order:7").await == 0).await;
    held.release().await.unwrap();
    assert!(is_free(&locker, "order:7").await);
    assert!(visits.is_empty());
}

#[tokio::test]
async fn a_handler_without_a_client_still_stops_when_any_of_its_locks_is_lost() {
    for lost in ["order:7", "shop"] {
        let locks = testing::install();
        let (app, mut visits) = gated(order_lock());
        let app = app.route_layer(LockLayer::new("shop"));
        let client = Client::send(serve(app).await, "POST", "/orders/7").await;
        let visit = visits.next().await;
        client.hang_up().await;
        assert!(!is_free(&locks.locker(), lost).await);

        locks.lose(lost);
        visit.dropped().await;
        until(async || locks.locker().list("").await.unwrap().is_empty()).await;
    }
}
