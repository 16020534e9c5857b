//! Remembered results, through kills and lost replies.

use lock_suite::cases::remembering::{once, under_way};

use super::*;

pub(crate) async fn a_killed_run_is_interrupted_and_one_that_exits_is_remembered(case: &Case) {
    let locker = case.locker().await;
    if !case.exceptions.results {
        return assert_fails!(once(locker.lock("k"), "").await, Unsupported);
    }
    let [mut killed, mut ended] = ["killed", "ended"].map(|key| {
        let (key, ttl) = (key.into(), SHORT);
        case.worker(&Job::Once { key, ttl })
    });
    killed.number_after("running").await;
    drop(killed);
    ended.number_after("running").await;
    ended.finish().await;
    assert_eq!(once(locker.lock("ended"), "again").await.unwrap(), "worker");
    assert_fails!(once(locker.lock("killed"), "again").await, Interrupted);
    let rerun = once(locker.lock("killed").rerun(), "again");
    assert_eq!(rerun.await.unwrap(), "again");
}

pub(crate) async fn a_result_is_stored_after_an_outage_and_waiters_get_it(case: &Case) {
    let (client, rival) = (case.client().await, case.locker().await);
    if !case.exceptions.results {
        return assert_fails!(once(rival.lock("k"), "").await, Unsupported);
    }
    let (end, run) = under_way(client.lock("k")).await;
    let waiter = tokio::spawn(once(rival.lock("k"), "second"));
    client.route.each(Proxy::cut);
    end.send(Ok("first".into())).unwrap();
    assert_eq!(run.await.unwrap().unwrap(), "first");
    client.route.each(Proxy::heal);
    assert_eq!(waiter.await.unwrap().unwrap(), "first");
    drop(take(&rival, "k").await);
}
