//! A ticket takes the name of one that has left, and is never mistaken for it.

use std::collections::BTreeSet;

use lock_testkit::Proxy;
use tokio::sync::mpsc::unbounded_channel;

use super::*;

/// A read of the folder passes over each name that it has had since the last compaction.
#[tokio::test]
async fn a_holder_and_a_waiter_need_two_names_for_any_number_of_grants() {
    let _turn = TURN.acquire().await;
    let server = started!(etcd::start(&[]));
    let locker = connect(&url(&server)).await.unwrap();
    let (mut guard, mut names) = (take(&locker, "k").await, BTreeSet::new());
    for _ in 0..10 {
        assert_busy(&locker, "k").await;
        let waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).acquire());
        until_waiting(&locker, "k").await;
        names.extend(contents(&server).into_iter().map(|[name, _]| name));
        let token = guard.token();
        guard.release().await.unwrap();
        guard = waiter.await.unwrap().unwrap();
        assert!(guard.token() > token);
    }
    assert_eq!(names.len(), 2, "{names:?}");
}

#[tokio::test]
async fn a_min_hold_is_not_written_over_by_the_next_of_its_locker() {
    let _turn = TURN.acquire().await;
    let server = started!(etcd::start(&[]));
    let locker = connect(&url(&server)).await.unwrap();
    let permit = || locker.lock("k").permits(2).min_hold(PATIENCE).try_acquire();
    for _ in 0..2 {
        permit().await.unwrap().release().await.unwrap();
    }
    assert_fails!(permit().await, Busy);
}

#[tokio::test]
async fn a_ticket_that_a_restore_brings_back_is_not_taken_for_the_new_one() {
    let _turn = TURN.acquire().await;
    let server = started!(etcd::start(&[]));
    let locker = connect(&url(&server)).await.unwrap();
    let reader = locker.lock("k").shared().try_acquire().await.unwrap();
    let [name, value] = contents(&server).remove(0);
    reader.release().await.unwrap();
    let lease = call(&server, "lease/grant", json!({"TTL": 600}));
    let old = json!({"key": base64(&name), "value": base64(&value), "lease": lease["ID"]});
    call(&server, "kv/put", old);

    let writer = take(&locker, "k").await;
    assert_fails!(locker.lock("k").shared().try_acquire().await, Busy);
    writer.release().await.unwrap();
    assert_eq!(contents(&server).len(), 0);
}

#[tokio::test]
async fn a_late_revoke_spares_the_min_hold_of_the_next_ticket() {
    let _turn = TURN.acquire().await;
    let server = started!(etcd::start(&[]));
    let proxy = Proxy::start(server.addr());
    let builder = Locker::builder().url(etcd::url(&[proxy.addr()]));
    let operator = builder.namespace("app").timeout(ms(30_000)).connect();
    let operator = operator.await.unwrap();
    let locker = connect(&url(&server)).await.unwrap();
    let first = take(&locker, "k").await;
    // The write names the hold. It is stopped until `gate` is dropped.
    let (arrival, mut arrived) = unbounded_channel();
    let (gate, closed) = std::sync::mpsc::channel::<()>();
    let closed = std::sync::Mutex::new(closed);
    proxy.rewrite_requests(move |bytes| {
        if bytes.windows(5).any(|piece| piece == b".hold") {
            let _ = (arrival.send(()), closed.lock().unwrap().recv());
        }
        bytes
    });
    let take_over = async move {
        arrived.recv().await.unwrap();
        first.release().await.unwrap();
        let next = locker.lock("k").min_hold(PATIENCE).try_acquire().await;
        drop(gate);
        next.unwrap()
    };
    let (revoked, next) = tokio::join!(operator.revoke("k"), take_over);
    assert!(revoked.unwrap());
    next.release().await.unwrap();
    assert_busy(&operator, "k").await;
}
