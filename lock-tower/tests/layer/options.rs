//! Waiting, renewal, loss, and the options that steer them.

use crate::support::*;
use http::{Response, StatusCode};
use lock_tower::LockLayer;
use lock_tower::lock_core::{LockError, Locker, OnLost, testing};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn requests_for_one_key_take_turns_and_other_keys_pass() {
    let locks = testing::install();
    let (app, mut visits) = gated(LockLayer::new("order:<id>").wait(DEADLINE));
    let first_reply = start(&app, "/orders/7");
    let first = visits.next().await;
    let second_reply = start(&app, "/orders/7");
    until(async || waiters(&locks.locker(), "order:7").await == 1).await;

    start(&app, "/orders/8");
    let other = visits.next().await;
    assert_eq!(other.lease.key().as_str(), "order:8");

    let first_lease = first.lease.clone();
    first.finish();
    let second = visits.next().await;
    assert!(first_lease.check().is_err());
    assert!(second.lease.token() > first_lease.token());
    second.finish();
    assert_eq!(first_reply.await.unwrap().text, "done");
    assert_eq!(second_reply.await.unwrap().text, "done");
}

#[tokio::test(start_paused = true)]
async fn a_request_gives_up_after_its_wait_which_is_five_seconds_by_default() {
    let locks = testing::install();
    let _held = locks.locker().lock("order:7").acquire().await.unwrap();
    let default = LockLayer::new("order:<id>");
    for (layer, seconds) in [
        (default.clone().wait(Duration::ZERO), 0),
        (default.clone().wait(12 * SECOND), 12),
        (default.clone().min_hold(SECOND), 0),
        (default, 5),
    ] {
        let began = Instant::now();
        assert_eq!(post(&echo(layer), "/orders/7").await.status, 409);
        assert_eq!(began.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn the_ttl_reaches_the_store_and_is_thirty_seconds_by_default() {
    let locks = testing::install();
    for (layer, seconds) in [(order_lock().ttl(7 * SECOND), 7), (order_lock(), 30)] {
        let (app, mut visits) = gated(layer);
        let reply = start(&app, "/orders/7");
        let visit = visits.next().await;
        let left = locks.locker().list("order:7").await.unwrap()[0].time_left;
        assert_eq!(left.unwrap().as_secs_f64().round(), f64::from(seconds));
        visit.finish();
        reply.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_renewed_until_max_hold_which_is_five_minutes_by_default() {
    let locks = testing::install();
    for (layer, seconds) in [
        (order_lock().max_hold(900 * SECOND), 900),
        (order_lock(), 300),
    ] {
        let (app, mut visits) = gated(layer);
        let began = Instant::now();
        let response = tokio::spawn(app.oneshot(request("/orders/7")));
        let visit = visits.next().await;
        sleep((seconds - 1) * SECOND).await;
        assert!(visit.lease.check().is_ok());
        assert!(!is_free(&locks.locker(), "order:7").await);

        visit.dropped().await;
        assert_eq!(response.await.unwrap().unwrap().status(), 500);
        assert_eq!(began.elapsed().as_secs(), u64::from(seconds));
        assert!(is_free(&locks.locker(), "order:7").await);
    }
}

#[tokio::test(start_paused = true)]
async fn on_lost_continue_lets_the_handler_answer() {
    let locks = testing::install();
    let (app, mut visits) = gated(order_lock().on_lost(OnLost::Continue));
    let reply = start(&app, "/orders/7");
    let visit = visits.next().await;
    locks.lose("order:7");
    soon(visit.lease.lost()).await;
    sleep(SECOND).await;
    visit.finish();
    assert_eq!(reply.await.unwrap().text, "done");
}

#[tokio::test]
async fn a_given_locker_replaces_the_global_and_keeps_earlier_options() {
    let locks = testing::install();
    locks.set_unavailable(true);
    let locker = Locker::builder().url("memory:").namespace("given");
    let locker = locker.connect().await.unwrap();
    let app = echo(order_lock().permits(1).locker(locker.clone()));
    assert_eq!(post(&app, "/orders/7").await.status, 200);
    let _held = locker.lock("order:7").permits(1).acquire().await.unwrap();
    assert_eq!(post(&app, "/orders/7").await.status, 429);
}

#[tokio::test]
async fn on_error_answers_for_errors_before_and_during_the_handler() {
    let locks = testing::install();
    let layer = LockLayer::new("order:<query.id>").wait(Duration::ZERO);
    let (app, mut visits) = gated(layer.on_error(|error| {
        let mut response = Response::new(String::from(match error {
            LockError::InvalidKey { .. } => "invalid",
            LockError::Busy { .. } => "busy",
            LockError::Lost { .. } => "lost",
            _ => "other",
        }));
        *response.status_mut() = StatusCode::LOCKED;
        response
    }));
    let holder = start(&app, "/orders/x?id=7");
    let _visit = visits.next().await;
    let busy = post(&app, "/orders/x?id=7").await;
    assert_eq!((busy.status, &*busy.text), (StatusCode::LOCKED, "busy"));
    assert_eq!(post(&app, "/orders/x").await.text, "invalid");
    locks.lose("order:7");
    assert_eq!(holder.await.unwrap().text, "lost");
}

#[tokio::test]
async fn a_listing_shows_the_owner_of_the_layer() {
    let locks = testing::install();
    let (app, mut visits) = gated(order_lock().owner("shipping"));
    start(&app, "/orders/7");
    let _visit = visits.next().await;
    let holders = locks.locker().holders("order:7").await.unwrap();
    assert_eq!(holders[0].owner, "shipping");
}
