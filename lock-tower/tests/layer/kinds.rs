//! Shared locks, permits, several keys and `min_hold`.

use crate::support::*;
use lock_tower::LockLayer;
use lock_tower::lock_core::testing;
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test]
async fn shared_requests_overlap_and_keep_a_writer_out() {
    let _locks = testing::install();
    let (readers, mut visits) = gated(order_lock().shared());
    let writer = echo(order_lock());
    let replies = [start(&readers, "/orders/7"), start(&readers, "/orders/7")];
    let both = [visits.next().await, visits.next().await];
    assert_eq!(post(&writer, "/orders/7").await.status, 409);

    both.into_iter().for_each(Visit::finish);
    for reply in replies {
        assert_eq!(reply.await.unwrap().text, "done");
    }
    assert_eq!(post(&writer, "/orders/7").await.status, 200);
}

#[tokio::test]
async fn permits_cap_the_requests_in_flight() {
    let _locks = testing::install();
    let (app, mut visits) = gated(order_lock().permits(2));
    let first_reply = start(&app, "/orders/7");
    let first = visits.next().await;
    start(&app, "/orders/7");
    let _second = visits.next().await;
    assert_eq!(post(&app, "/orders/7").await.status, 429);

    first.finish();
    first_reply.await.unwrap();
    start(&app, "/orders/7");
    assert!(visits.next().await.lease.check().is_ok());
}

fn transfer_lock() -> LockLayer {
    LockLayer::all(["account:<query.from>", "account:<query.to>"]).wait(Duration::ZERO)
}

#[tokio::test]
async fn several_templates_take_all_keys_or_none() {
    let locks = testing::install();
    let (app, mut visits) = gated(transfer_lock());
    start(&app, "/orders/1?from=c&to=b");
    let visit = visits.next().await;
    assert!(visit.lease.token_for("account:b").is_some());
    assert!(visit.lease.token_for("account:c").is_some());

    assert_eq!(post(&app, "/orders/1?from=a&to=c").await.status, 409);
    assert_eq!(post(&app, "/orders/1?from=a").await.status, 400);
    assert!(is_free(&locks.locker(), "account:a").await);
}

#[tokio::test]
async fn two_templates_may_give_the_same_key() {
    let _locks = testing::install();
    let reply = post(&echo(transfer_lock()), "/orders/1?from=7&to=07").await;
    assert_eq!(reply.text, "account:7");
}

#[test]
fn a_layer_needs_between_1_and_256_templates() {
    let layer = |count| LockLayer::try_all((0..count).map(|n| format!("key:{n}")));
    assert!(layer(256).is_ok());
    for count in [0, 257] {
        assert!(layer(count).unwrap_err().to_string().contains("1 to 256"));
    }
}

#[tokio::test(start_paused = true)]
async fn min_hold_refuses_a_repeat_until_its_time_is_over() {
    let _locks = testing::install();
    let app = echo(LockLayer::new("order:<id>").min_hold(Duration::from_secs(60)));
    assert_eq!(post(&app, "/orders/7").await.status, 200);
    sleep(Duration::from_secs(59)).await;
    assert_eq!(post(&app, "/orders/7").await.status, 409);
    assert_eq!(post(&app, "/orders/8").await.status, 200);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(post(&app, "/orders/7").await.status, 200);
}
