//! What the order of layers does to the lock.

use crate::support::*;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::middleware::{Next, from_fn, map_request};
use axum::routing::any;
use http::request::Parts;
use lock_tower::lock_core::testing;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};

#[tokio::test]
async fn a_slow_upload_holds_the_key_unless_it_is_buffered_outside() {
    let locks = testing::install();
    let route = any(async |text: String| text).layer(order_lock());
    let bare = Router::new().route("/orders/{id}", route);
    let buffer = async |head: Parts, body: Bytes| Request::from_parts(head, Body::from(body));
    let buffered = bare.clone().route_layer(map_request(buffer));

    for (app, free) in [(bare, false), (buffered, true)] {
        let mut client = Client::connect(serve(app).await).await;
        client
            .write("POST /orders/7 HTTP/1.1\r\nhost: test\r\n")
            .await;
        client
            .write("expect: 100-continue\r\ncontent-length: 6\r\n\r\n")
            .await;
        // The server says this once something reads the body.
        client.expect("100 Continue").await;
        assert_eq!(is_free(&locks.locker(), "order:7").await, free);
        client.write("parcel").await;
        client.expect("parcel").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_leaves_the_handler_running_under_its_lock() {
    let locks = testing::install();
    let (app, mut visits) = gated(order_lock());
    let service = ServiceBuilder::new().timeout(Duration::from_secs(1));
    assert!(
        service
            .service(app)
            .oneshot(request("/orders/7"))
            .await
            .is_err()
    );

    assert!(!is_free(&locks.locker(), "order:7").await);
    visits.next().await.finish();
    until(async || is_free(&locks.locker(), "order:7").await).await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_loses_updates_unless_it_is_inside() {
    let _locks = testing::install();
    for inside in [true, false] {
        let counter = Arc::new(AtomicU32::new(0));
        let row = counter.clone();
        let transaction = from_fn(move |request: Request, next: Next| {
            let row = row.clone();
            async move {
                let snapshot = row.load(SeqCst);
                let response = next.run(request).await;
                sleep(Duration::from_millis(100)).await;
                row.store(snapshot + 1, SeqCst);
                response
            }
        });
        let app = Router::new().route("/orders/{id}", any(async || ()));
        let lock = order_lock().wait(DEADLINE);
        let app = match inside {
            true => app.route_layer(transaction).route_layer(lock),
            false => app.route_layer(lock).route_layer(transaction),
        };
        tokio::join!(post(&app, "/orders/7"), post(&app, "/orders/7"));
        assert_eq!(counter.load(SeqCst), if inside { 2 } else { 1 });
    }
}
