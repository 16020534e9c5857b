//! What is in etcd: the stored format, other clients' locks, and what stays behind.

use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::Mode;
use tokio::time::Instant;

use super::*;

fn put(server: &Server, key: &str, value: &str) {
    call(
        server,
        "kv/put",
        json!({"key": base64(key), "value": base64(value)}),
    );
}

#[tokio::test]
async fn format_1_is_read_and_written() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let builder = Locker::builder()
        .url(url(&server))
        .namespace("app")
        .owner("me");
    let locker = builder.connect().await.unwrap();
    let guard = take(&locker, "a/100%").await;
    let [[key, value]] = &contents(&server)[..] else {
        panic!("not one key")
    };
    assert!(key.starts_with("app:a%2F100%25/"), "{key}");
    let written = r#"{"format":1,"owner":"me","mode":"exclusive","since":"#;
    assert!(value.starts_with(written), "{value}");
    let revision = guard.token();
    guard.release().await.unwrap();

    for [key, value] in [
        [
            "app:job/a1.hold",
            r#"{"format":1,"owner":"cron","mode":"exclusive","since":1,"token":2}"#,
        ],
        [
            "app:pool/b1",
            r#"{"format":1,"owner":"web","mode":{"permits":2},"since":1,"revoked":true}"#,
        ],
        [
            "app:read/c1",
            r#"{"format":1,"owner":"web","mode":"shared","since":1}"#,
        ],
        [
            "app:read/c0",
            r#"{"format":1,"owner":"web","mode":"exclusive"}"#,
        ],
        // Lost a race for its turn, and has yet to write that down.
        [
            "app:read/c2",
            r#"{"format":1,"owner":"web","mode":"shared","since":1}"#,
        ],
    ] {
        put(&server, key, value);
    }
    let listed = locker.list("").await.unwrap();
    let listed = listed.iter().map(|info| {
        (
            &*info.key,
            &*info.owner,
            info.mode,
            info.token,
            info.waiters,
        )
    });
    let expected = [
        ("job", "cron", Mode::Exclusive, Some(2), 0),
        ("pool", "web", Mode::Permits(2), Some(revision + 3), 0),
        ("read", "web", Mode::Shared, Some(revision + 4), 2),
    ];
    assert_eq!(listed.collect::<Vec<_>>(), expected);
    assert_busy(&locker, "job").await;
    assert_fails!(locker.lock("read").shared().try_acquire().await, Busy);
    let permit = || locker.lock("pool").permits(2).try_acquire();
    let _second = permit().await.unwrap();
    assert_fails!(permit().await, Busy);
}

#[tokio::test]
async fn a_newer_format_counts_as_held_and_is_never_changed() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let newer = [
        "app:k/1",
        r#"{"format":2,"owner":"web","mode":"shared","since":1}"#,
    ];
    put(&server, newer[0], newer[1]);
    let locker = connect(&url(&server)).await.unwrap();
    assert_fails!(
        locker.lock("k").shared().wait(ms(300)).acquire().await,
        Busy
    );
    assert!(!locker.force_release("k").await.unwrap());
    assert_eq!(locker.list("").await.unwrap()[0].token, None);
    eventually("only it is left", async || contents(&server) == [newer]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn etcds_own_lock_and_ours_queue_behind_each_other() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let guard = take(&locker, "k").await;
    let lease = call(&server, "lease/grant", json!({"TTL": 600}));
    let request = json!({"name": base64("app:k"), "lease": lease["ID"]}).to_string();
    let addr = server.addr();
    let theirs = std::thread::spawn(move || etcd::http(addr, "POST /v3/lock/lock", &request));
    until_waiting(&locker, "k").await;
    assert_kept(&guard, &locker, ms(500)).await;
    assert!(!theirs.is_finished());
    guard.release().await.unwrap();
    assert!(theirs.join().unwrap().contains(r#""key":"#));

    let ours = tokio::spawn(locker.lock("k").wait(PATIENCE).run(token));
    until_waiting(&locker, "k").await;
    assert!(!ours.is_finished());
    call(&server, "lease/revoke", json!({"ID": lease["ID"]}));
    ours.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_release_wakes_the_waiter_before_its_refresh_even_after_a_compaction() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let (mut guard, mut delays) = (take(&locker, "k").await, Vec::new());
    for _ in 0..9 {
        let start = Instant::now();
        let waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).acquire());
        until_waiting(&locker, "k").await;
        let now = call(&server, "kv/put", json!({"key": base64("other")}));
        call(
            &server,
            "kv/compaction",
            json!({"revision": now["header"]["revision"]}),
        );
        guard.release().await.unwrap();
        guard = waiter.await.unwrap().unwrap();
        delays.push(start.elapsed());
    }
    // Left alone, a waiter first asks again after a second.
    assert!(delays.iter().any(|&delay| delay < ms(1000)), "{delays:?}");
}

#[tokio::test]
async fn a_waiter_is_granted_its_full_ttl_whether_its_first_lease_is_half_spent_or_over() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let trial = async |(key, waited)| {
        let guard = take(&locker, key).await;
        let proxy = lock_testkit::Proxy::start(server.addr());
        let waiter = connect(&etcd::url(&[proxy.addr()])).await.unwrap();
        let waiter = tokio::spawn(waiter.lock(key).ttl(ms(6000)).wait(PATIENCE).acquire());
        until_waiting(&locker, key).await;
        tokio::time::sleep(waited).await;
        let released = Instant::now();
        guard.release().await.unwrap();
        let silenced = waiter.await.unwrap().unwrap();
        proxy.cut();
        let _next = locker.lock(key).wait(PATIENCE).acquire().await.unwrap();
        assert!(released.elapsed() >= ms(6000));
        assert_fails!(silenced.check(), Lost);
    };
    tokio::join!(trial(("half spent", ms(3000))), trial(("over", ms(7000))));
}

#[tokio::test]
async fn many_locks_are_renewed_and_listed_and_leave_no_key_lease_or_watch() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    // More than one renewal's batch.
    let short = |n| {
        locker
            .lock(format!("short-{n}"))
            .ttl(ms(6000))
            .wait(PATIENCE)
            .acquire()
    };
    let renewed = try_join_all((0..150).map(short)).await.unwrap();
    tokio::time::sleep(ms(6000)).await;
    renewed.iter().for_each(|guard| guard.check().unwrap());
    try_join_all(renewed.into_iter().map(|guard| guard.release()))
        .await
        .unwrap();

    // More than one page of a listing. No lease here ends by itself during the test.
    let request = |key| locker.lock(key).ttl(10 * PATIENCE).wait(PATIENCE);
    let requests = stream::iter(0..2100).map(|n| request(format!("k{n:04}")).acquire());
    let guards: Vec<_> = requests.buffered(64).try_collect().await.unwrap();
    let listed = locker.list("").await.unwrap();
    let tokens = guards.iter().map(|guard| Some(guard.token()));
    assert!(listed.iter().map(|info| info.token).eq(tokens));
    assert_busy(&locker, "k0000").await;
    let old = guards[0].token();
    let waiters = try_join_all((0..8).map(|_| request("k0000".into()).run(token)));
    let releases = stream::iter(guards).map(|guard| guard.release());
    let releases = releases.buffered(64).try_collect::<()>();
    let (tokens, ()) = tokio::try_join!(waiters, releases).unwrap();
    assert!(tokens.iter().all(|&token| token > old));

    assert_eq!(contents(&server).len(), 0);
    let no_leases = async || call(&server, "lease/leases", json!({}))["leases"].is_null();
    eventually("no lease is left", no_leases).await;
    let metrics = || etcd::http(server.addr(), "GET /metrics", "");
    eventually("no watch is left", async || {
        metrics().contains("mvcc_watcher_total 0\n")
    })
    .await;
}

#[tokio::test]
async fn a_full_database_is_named_and_a_holder_can_still_release() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&["--quota-backend-bytes=500000"]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let guard = take(&locker, "k").await;
    let big = json!({"key": base64("big"), "value": base64(&"x".repeat(600_000))});
    etcd::http(server.addr(), "POST /v3/kv/put", &big.to_string());
    assert!(warnings(&locker).await.contains("NOSPACE"));
    let error = locker.lock("other").try_acquire().await.unwrap_err();
    assert!(error.to_string().contains("space exceeded"), "{error}");
    guard.release().await.unwrap();
    assert_eq!(contents(&server).len(), 0);
}

#[tokio::test]
async fn a_result_goes_with_its_lease_and_leaves_no_other() {
    let _turn = TURN.acquire().await;
    let server = started!(etcd::start(&[]));
    let locker = connect(&url(&server)).await.unwrap();
    let range = json!({"key": base64("app:%%result:"), "range_end": base64("app:%%result;")});
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);
    let stored = async || count(&call(&server, "kv/range", range.clone())["kvs"]);
    crate::results::assert_swept(&locker, stored).await;
    let leases = async || count(&call(&server, "lease/leases", json!({}))["leases"]) == 1;
    eventually("only the result has a lease", leases).await;
}
