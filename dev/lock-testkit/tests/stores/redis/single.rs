//! One server: what goes over the wire, and what the server may do to us.

use std::process::Command;

use futures_util::future::try_join_all;
use lock_testkit::{Direction, Job, Worker};

use super::*;

async fn proxied(server: &Server) -> (Locker, Proxy) {
    let proxy = Proxy::start(server.addr());
    (connect(&format!("redis://{}", proxy.addr())).await, proxy)
}

fn script_calls(proxy: &Proxy) -> usize {
    let sent = proxy.recorded().concat();
    String::from_utf8_lossy(&sent).matches("EVALSHA").count()
}

fn subscriptions(server: &Server) -> usize {
    ask::<Vec<String>>(server, &["PUBSUB", "CHANNELS"]).len()
}

#[tokio::test]
async fn a_free_lock_costs_one_request_to_take_and_one_to_release() {
    let server = started!(servers::start(&[]));
    let (locker, proxy) = proxied(&server).await;
    pass_first_grace(&locker).await;
    let before = proxy.requests();
    proxy.record();
    let guard = take(&locker, "k").await;
    assert_eq!((proxy.requests() - before, script_calls(&proxy)), (1, 1));
    guard.release().await.unwrap();
    assert_eq!((proxy.requests() - before, script_calls(&proxy)), (2, 2));
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
async fn a_free_cycle_allocates_no_more_than_it_must() {
    let server = started!(servers::start(&[]));
    for (url, limit) in [("memory:".into(), 24), (url(&server), 53)] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command.env("LOCK_URL", &url);
        let mut worker = Worker::spawn(command, &Job::Cycle);
        let count = worker.number_after("allocations").await;
        assert!((1..=limit).contains(&count), "{count} on {url}");
    }
}

#[tokio::test]
async fn a_try_does_not_overtake_the_release_of_a_guard_that_was_just_dropped() {
    let server = started!(servers::start(&[]));
    for url in ["memory:".into(), url(&server)] {
        let request = connect(&url).await.lock("dropped").wait(Duration::ZERO);
        for _ in 0..200 {
            drop(request.clone().acquire().await.unwrap());
        }
    }
}

#[tokio::test]
async fn a_release_and_the_same_lockers_next_waiter_share_one_request() {
    let server = started!(servers::start(&[]));
    let (locker, proxy) = proxied(&server).await;
    let guard = take(&locker, "k").await;
    proxy.record();
    let waiter = queued(&locker).await;
    // It asks once more when it has subscribed, and then not for a second.
    let asks = |sent: &[u8]| String::from_utf8_lossy(sent).matches("\nenter\r").count();
    eventually("it waits", async || asks(&proxy.recorded().concat()) >= 2).await;
    locker.holders("k").await.unwrap();
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().check().unwrap();
    let sent = String::from_utf8_lossy(&proxy.recorded().concat()).into_owned();
    let release = sent.split("EVALSHA").find(|call| call.contains("withdraw"));
    assert_eq!(asks(release.unwrap().as_bytes()), 1, "{sent}");
}

#[tokio::test]
async fn renewals_that_are_due_together_share_script_calls() {
    let server = started!(servers::start(&[]));
    let (locker, proxy) = proxied(&server).await;
    let acquire = |key: u32| {
        locker
            .lock(key.to_string())
            .ttl(3 * SHORT)
            .wait(PATIENCE)
            .acquire()
    };
    let guards = try_join_all((0..2000).map(acquire)).await.unwrap();
    proxy.record();
    sleep(3 * SHORT).await;
    guards.iter().for_each(|guard| guard.check().unwrap());
    let calls = script_calls(&proxy);
    assert!(
        (16..200).contains(&calls),
        "{calls} calls for 6,000 renewals"
    );
}

#[tokio::test]
async fn a_release_wakes_only_the_next_waiter_and_waiters_do_not_poll() {
    let server = started!(servers::start(&[]));
    let wake_ups = count_wake_ups(&server);
    let guard = take(&connect(&url(&server)).await, "k").await;
    let (locker, proxy) = proxied(&server).await;
    let first = queued(&locker).await;
    let second = tokio::spawn(locker.lock("k").wait(PATIENCE).acquire());
    eventually("it subscribes", async || subscriptions(&server) == 1).await;
    proxy.record();
    let since = Instant::now();
    sleep(SHORT).await;
    let refreshes = 2 * (since.elapsed().as_secs() as usize + 3);
    assert!(
        script_calls(&proxy) <= refreshes,
        "{}",
        script_calls(&proxy)
    );
    guard.release().await.unwrap();
    let _guard = first.await.unwrap().unwrap();
    assert_eq!(wake_ups(), 1);
    second.abort();
}

#[tokio::test]
async fn a_lost_subscription_comes_back_and_ends_with_its_locker() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let guard = take(&locker, "k").await;
    let waiter = queued(&locker).await;
    for _ in 0..2 {
        eventually("it subscribes", async || subscriptions(&server) == 1).await;
        tell(&server, "CLIENT KILL TYPE pubsub");
    }
    guard.release().await.unwrap();
    drop(within(SOON, "it enters", waiter).await.unwrap().unwrap());
    drop(locker);
    let alone = async || info(&server, "connected_clients").unwrap() == "1";
    eventually("the connections close", alone).await;
}

#[tokio::test]
async fn forgotten_scripts_fail_no_acquire_renewal_or_release() {
    for store in [servers::REDIS, servers::CLUSTER, servers::REDLOCK] {
        let group = started!((store.start)());
        let (locker, rival) = (connect(&group.url()).await, connect(&group.url()).await);
        let flush = |server| tell(server, "SCRIPT FLUSH");
        assert_free(&locker, "k").await;
        group.servers.iter().for_each(flush);
        let guard = locker.lock("k").ttl(SHORT).try_acquire().await.unwrap();
        group.servers.iter().for_each(flush);
        sleep(SHORT).await;
        guard.check().unwrap();
        group.servers.iter().for_each(flush);
        guard.release().await.unwrap();
        assert_free(&rival, "k").await;
    }
}

#[tokio::test]
async fn a_full_server_refuses_a_new_lock_but_renews_and_releases() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let (alone, awaited) = (
        take_short(&locker, "j").await,
        take_short(&locker, "k").await,
    );
    let waiter = queued(&locker).await;
    // A locker of its own, because a request that travels with a renewal is let through.
    let newcomer = connect(&url(&server)).await;
    tell(&server, "CONFIG SET maxmemory 1");
    let result = newcomer.lock("new").wait(SHORT + ms(500)).acquire().await;
    assert_unavailable(result, "OOM");
    for guard in [alone, awaited] {
        guard.check().unwrap();
        guard.release().await.unwrap();
    }
    waiter.await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(keys(&server), ["lock:%%epoch", "lock:%%mark"]);
}

#[tokio::test]
async fn nothing_stays_behind_a_key() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    for round in 0..50 {
        let acquire = |key| {
            locker
                .lock(format!("{round}-{key}"))
                .wait(PATIENCE)
                .acquire()
        };
        let guards = try_join_all((0..100).map(acquire)).await.unwrap();
        assert_eq!(locker.list("").await.unwrap().len(), 100);
        try_join_all(guards.into_iter().map(Guard::release))
            .await
            .unwrap();
    }
    assert_eq!(keys(&server), ["lock:%%epoch", "lock:%%mark"]);
}

#[tokio::test]
async fn a_name_that_moves_to_a_new_master_is_followed() {
    let (old, new) = (started!(servers::start(&[])), started!(servers::start(&[])));
    let (locker, proxy) = proxied(&old).await;
    assert_free(&locker, "k").await;
    servers::replicate(&old, &new, new.addr());
    assert_unavailable(try_connect(&url(&old)).await, "replica");
    proxy.retarget(new.addr());
    let _guard = take(&locker, "k").await;
    assert!(has(&new, "lock:k"));
}

#[tokio::test]
async fn the_doctor_names_each_weakness_and_none_on_a_sound_server() {
    let cache = ["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"];
    let server = started!(servers::start(&cache));
    let locker = connect(&url(&server)).await;
    assert_eq!(warnings(&locker).await, "[]");
    let diagnosis = lock_core::__private::diagnose(&locker).await.unwrap();
    assert!(diagnosis.server.is_some() && diagnosis.clock_skew.unwrap().abs() < 2.0);
    let strict = connect(&format!("{}?replicas=1", url(&server))).await;
    assert!(warnings(&strict).await.contains("grants nothing"));

    tell(&server, "ACL SETUSER default resetchannels");
    assert!(warnings(&locker).await.contains("&lock:%%wake:*"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_of_tries_on_a_held_key_is_busy_on_a_slow_link() {
    let server = started!(servers::start(&[]));
    let proxy = Proxy::start(server.addr());
    let locker = connect(&format!("redis://{}", proxy.addr())).await;
    let _held = take(&locker, "k").await;
    proxy.delay(lock_testkit::Direction::Replies, ms(200));
    let tries = (0..1000).map(|_| locker.lock("k").try_acquire());
    for outcome in futures_util::future::join_all(tries).await {
        assert_fails!(outcome, Busy);
    }
}

#[tokio::test]
async fn a_candidate_whose_replies_all_come_too_late_does_not_keep_the_key() {
    let server = started!(servers::start(&[]));
    let ((deaf, proxy), rival) = (proxied(&server).await, connect(&url(&server)).await);
    pass_first_grace(&deaf).await;
    proxy.delay(Direction::Replies, ms(2100));
    let candidate = tokio::spawn(deaf.lock("k").wait(Duration::MAX).acquire());
    let is_taken = async || !rival.holders("k").await.unwrap().is_empty();
    eventually("the store grants it", is_taken).await;
    // Less than its ttl.
    let taken = rival.lock("k").wait(ms(25_000)).acquire().await.unwrap();
    proxy.heal();
    taken.release().await.unwrap();
    candidate.await.unwrap().unwrap().check().unwrap();
}
