//! Remembered results under each eviction policy, and when the server forgets.

use lock_testkit::servers::redis::fill_with_cache;

use super::*;
use crate::results::{HOUR, assert_swept, loss, once, under_way};

fn results(server: &Server) -> usize {
    let names = keys(server).into_iter();
    names
        .filter(|name| name.starts_with("lock:%%result:"))
        .count()
}

#[tokio::test]
async fn a_server_that_never_evicts_ends_results_by_their_ttl() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    assert_swept(&locker, async || results(&server)).await;
    assert!(ask::<i64>(&server, &["TTL", "lock:%%result:lasting"]) > 3000);
    assert!(!has(&server, "lock:%%results"));
    assert!(loss(&locker).await.contains("appendonly yes"));
    tell(&server, "CONFIG SET appendonly yes");
    assert_eq!(loss(&locker).await, "");
}

#[tokio::test]
async fn a_cache_under_a_volatile_policy_evicts_no_result_and_lockers_sweep_them() {
    let server = started!(servers::start(&["--maxmemory-policy", "volatile-lru"]));
    let locker = connect(&url(&server)).await;
    assert_swept(&locker, async || results(&server)).await;
    assert_eq!(ask::<i64>(&server, &["TTL", "lock:%%result:lasting"]), -1);
    assert_eq!(ask::<i64>(&server, &["ZCARD", "lock:%%results"]), 1);
    fill_with_cache(&server, "volatile-lru");
    assert_eq!(once(locker.lock("lasting"), "").await.unwrap(), "kept");
}

#[tokio::test]
async fn lockers_sweep_the_results_of_every_master_of_a_cluster() {
    let cluster = started!((servers::CLUSTER.start)());
    let evict = |server| tell(server, "CONFIG SET maxmemory-policy volatile-lru");
    cluster.servers.iter().for_each(evict);
    let is_master = |server: &&Server| info(server, "role").as_deref() == Some("master");
    let stored = async || cluster.servers.iter().filter(is_master).map(results).sum();
    assert_swept(&connect(&cluster.url()).await, stored).await;
}

#[tokio::test]
async fn an_allkeys_policy_is_refused_before_the_body_unless_the_url_admits_it() {
    let server = started!(servers::start(&["--maxmemory-policy", "allkeys-lru"]));
    let locker = connect(&url(&server)).await;
    let error = locker.lock("k").run_once(HOUR, crate::suite::forbidden);
    let error = error.await.unwrap_err();
    assert!(matches!(&error, LockError::Config { reason, .. } if reason.contains("allkeys")));
    assert!(loss(&locker).await.contains("allkeys"));
    assert_free(&locker, "k").await;
    let admitted = connect(&format!("{}?best_effort=true", url(&server))).await;
    assert_eq!(once(admitted.lock("k"), "ran").await.unwrap(), "ran");
}

#[tokio::test]
async fn a_run_that_is_under_way_when_the_server_forgets_is_the_only_one() {
    let server = started!(servers::start(&[]));
    let (first, second) = (connect(&url(&server)).await, connect(&url(&server)).await);
    let (end, run) = under_way(first.lock("k")).await;
    tell(&server, "FLUSHALL");
    let waiter = tokio::spawn(once(second.lock("k"), "second"));
    sleep(RECOVERY).await;
    end.send(Ok("first".into())).unwrap();
    assert_eq!(run.await.unwrap().unwrap(), "first");
    assert_eq!(waiter.await.unwrap().unwrap(), "first");
}

#[tokio::test]
async fn a_stored_sample_is_replayed_in_one_request_and_a_newer_one_stays() {
    let server = started!(servers::start(&[]));
    let sample = r#"9000000000000000 9f.end {"by":null,"run":{"value":"old"}}"#;
    ask::<()>(&server, &["SET", "lock:%%result:k", sample]);
    ask::<()>(&server, &["SET", "lock:%%result:newer", "v2 other"]);
    ask::<()>(
        &server,
        &[
            "SET",
            "lock:%%result:ttl",
            &sample.replace("9000000000000000", "-"),
        ],
    );
    ask::<()>(
        &server,
        &[
            "SET",
            "lock:%%result:expired",
            &sample.replace("9000000000000000", "9"),
        ],
    );
    let proxy = Proxy::start(server.addr());
    let locker = connect(&format!("redis://{}", proxy.addr())).await;
    assert_free(&locker, "loads the script").await;
    // The first note without a ttl is read twice.
    for (key, requests) in [("ttl", 1), ("k", 2), ("k", 1), ("ttl", 1)] {
        let before = proxy.requests();
        assert_eq!(once(locker.lock(key), "").await.unwrap(), "old");
        assert_eq!(proxy.requests(), before + requests, "{key}");
    }
    assert_fails!(once(locker.lock("newer").rerun(), "").await, Conflict);
    let fresh = connect(&url(&server)).await;
    assert_eq!(once(fresh.lock("expired"), "new").await.unwrap(), "new");
}

#[tokio::test]
async fn a_forget_whose_reply_is_lost_spares_the_next_run() {
    let server = started!(servers::start(&[]));
    let (direct, proxy) = (connect(&url(&server)).await, Proxy::start(server.addr()));
    let patient = Locker::builder()
        .url(format!("redis://{}", proxy.addr()))
        .namespace("lock");
    let distant = patient.timeout(ms(30_000)).connect().await.unwrap();
    once(distant.lock("k"), "first").await.unwrap();
    proxy.delay(lock_testkit::Direction::Replies, ms(1500));
    let stored = || ask::<String>(&server, &["GET", "lock:%%result:k"]);
    let run_meanwhile = async {
        eventually("it is cleared", async || stored().contains("cleared")).await;
        once(direct.lock("k"), "second").await.unwrap();
        proxy.cut();
        proxy.heal();
    };
    assert!(tokio::join!(distant.forget("k"), run_meanwhile).0.unwrap());
    assert_eq!(once(direct.lock("k"), "third").await.unwrap(), "second");
}

#[tokio::test]
async fn a_holder_stores_its_result_over_a_snapshot_of_the_failed_run_before_it() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let (end, failing) = under_way(locker.lock("k")).await;
    let began: String = ask(&server, &["GET", "lock:%%result:k"]);
    end.send(Err(lock_core::testing::errors::config())).unwrap();
    failing.await.unwrap().unwrap_err();
    let (end, run) = under_way(locker.lock("k")).await;
    ask::<()>(&server, &["SET", "lock:%%result:k", &began]);
    end.send(Ok("second".into())).unwrap();
    run.await.unwrap().unwrap();
    assert_eq!(once(locker.lock("k"), "third").await.unwrap(), "second");
}
