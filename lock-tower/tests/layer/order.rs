//! What the order of layers does to the lock.

use crate::support::*;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::routing::{MethodRouter, any};
use lock_tower::lock_core::testing;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};

#[test]
#[should_panic(expected = "Adding a route_layer before any routes")]
fn route_layer_on_any_panics() {
    let _: MethodRouter = any(async || ()).route_layer(order_lock());
}

#[tokio::test]
async fn any_is_locked_by_its_own_layer_and_by_the_route_layer_of_its_router() {
    let locks = testing::install();
    let _held = locks.locker().lock("order:7").acquire().await.unwrap();
    let bare = Router::new().route("/orders/{id}", any(async || ()));
    for app in [echo(order_lock()), bare.route_layer(order_lock())] {
        assert_eq!(post(&app, "/orders/7").await.status, 409);
        assert_eq!(post(&app, "/orders/8").await.status, 200);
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
