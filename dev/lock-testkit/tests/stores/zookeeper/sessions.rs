//! The lease is the session, and a node lasts as long as its session.

use super::*;

/// A server whose sessions outlast each test, so that only a delete frees a key.
const LONG_SESSIONS: [&str; 2] = ["minSessionTimeout=300000", "maxSessionTimeout=300000"];

/// Longer than the engine tries to release a ticket with the ttl `BRIEF`.
const OUTAGE: Duration = ms(8000);
const BRIEF: Duration = ms(1000);

/// A locker behind a proxy, and one that goes straight to the server.
async fn lockers(server: &Server) -> (Proxy, Locker, Locker) {
    let proxy = Proxy::start(server.addr());
    let locker = connect(&zookeeper::url(&[proxy.addr()])).await.unwrap();
    (proxy, locker, connect(&url(server)).await.unwrap())
}

#[tokio::test]
async fn a_node_whose_delete_never_arrived_goes_when_its_session_is_back() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&LONG_SESSIONS) else {
        return;
    };
    let (proxy, locker, rival) = lockers(&server).await;
    let (kept, released) = (
        hold(&locker, "kept", BRIEF).await,
        hold(&locker, "k", BRIEF).await,
    );
    proxy.cut();
    assert_fails!(released.release().await, Unavailable);
    sleep(OUTAGE).await;
    assert_busy(&rival, "k").await;
    proxy.heal();
    assert_freed(&rival, "k").await;
    assert_kept(&kept, &rival, BRIEF).await;
}

#[tokio::test]
async fn a_node_whose_create_was_never_confirmed_goes_when_its_session_is_back() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&LONG_SESSIONS) else {
        return;
    };
    let (proxy, locker, rival) = lockers(&server).await;
    let kept = hold(&locker, "kept", BRIEF).await;
    proxy.swallow(Direction::Replies);
    let call = tokio::spawn(locker.lock("k").ttl(BRIEF).try_acquire());
    eventually("the node exists", async || {
        rival.list("").await.unwrap().len() == 2
    })
    .await;
    proxy.cut();
    assert_fails!(call.await.unwrap(), Unavailable);
    sleep(OUTAGE).await;
    assert_busy(&rival, "k").await;
    proxy.heal();
    assert_freed(&rival, "k").await;
    assert_kept(&kept, &rival, BRIEF).await;
}

#[tokio::test]
async fn a_node_that_we_may_not_delete_goes_with_its_session() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&LONG_SESSIONS) else {
        return;
    };
    let Some(mut admin) = Rival::start(&server) else {
        return;
    };
    admin.call(&["mkdir", "/app", "31"]);
    // Read, write and create.
    admin.call(&["mkdir", "/app/k", "7"]);
    let (_proxy, locker, operator) = lockers(&server).await;
    let kept = take(&locker, "other").await;
    let error = take(&locker, "k").await.release().await.unwrap_err();
    assert!(error.to_string().contains("no permission"), "{error}");
    assert_kept(&kept, &operator, ms(1500)).await;
    kept.release().await.unwrap();
    eventually("nothing is held", async || {
        operator.list("").await.unwrap().is_empty()
    })
    .await;
    assert_freed(&locker, "other").await;
}

#[tokio::test]
async fn a_lost_connection_keeps_the_lease_and_the_place_in_the_queue() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let (proxy, locker, rival) = lockers(&server).await;
    let (kept, blocker) = (take(&locker, "kept").await, take(&rival, "k").await);
    let mut waiters = Vec::new();
    for locker in [&locker, &rival] {
        waiters.push(tokio::spawn(locker.lock("k").wait(PATIENCE).run(token)));
        let queued = async || rival.list("").await.unwrap()[0].waiters == waiters.len();
        eventually("it is queued", queued).await;
    }
    proxy.cut();
    blocker.release().await.unwrap();
    assert_kept(&kept, &rival, ms(1000)).await;
    assert!(!waiters[1].is_finished());
    proxy.heal();
    let tokens = try_join_all(waiters).await.unwrap();
    assert!(tokens[0].as_ref().unwrap() < tokens[1].as_ref().unwrap());
    assert_kept(&kept, &rival, ms(500)).await;
}

#[tokio::test]
async fn after_its_session_expires_a_locker_goes_on_with_a_new_one() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let (proxy, locker, rival) = lockers(&server).await;
    let (old, blocker) = (
        hold(&locker, "k", BRIEF).await,
        take(&rival, "awaited").await,
    );
    let waiter = tokio::spawn(locker.lock("awaited").ttl(BRIEF).wait(PATIENCE).run(token));
    eventually("it is queued", async || {
        rival.list("awaited").await.unwrap()[0].waiters == 1
    })
    .await;
    proxy.cut();
    let between = rival.lock("k").wait(PATIENCE).run(token).await.unwrap();
    assert_fails!(old.check(), Lost);
    proxy.heal();

    let new = hold(&locker, "k", BRIEF).await;
    assert!(old.token() < between && between < new.token());
    drop((old, blocker));
    waiter.await.unwrap().unwrap();
    assert_kept(&new, &rival, ms(5000)).await;
}

#[tokio::test]
async fn a_restart_keeps_a_lease_and_a_restart_without_data_ends_it() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let (_proxy, locker, rival) = lockers(&server).await;
    let guard = take(&locker, "k").await;
    server.restart();
    // A starting server may never answer a connection (ZOOKEEPER-5051), which the session leaves after 3.75 s.
    take(&rival, "other").await.release().await.unwrap();
    // Past a renewal.
    assert_kept(&guard, &rival, ms(10_000)).await;

    server.restart_empty();
    assert_told(&guard).await;
    let message = guard.check().unwrap_err().to_string();
    assert!(message.contains("no longer has its ticket"), "{message}");
    assert_freed(&locker, "k").await;
}

#[tokio::test]
async fn a_session_that_was_given_up_is_closed_when_its_server_is_back() {
    let _turn = TURNS.acquire().await;
    // The second kind of server is the one that TLS needs.
    let factories = ["NIO", "Netty"].map(async |factory| {
        let factory =
            format!("serverCnxnFactory=org.apache.zookeeper.server.{factory}ServerCnxnFactory");
        let server = zookeeper::start(&["minSessionTimeout=15000", &factory])?;
        let locker = connect(&url(&server)).await.unwrap();
        let guard = hold(&locker, "k", BRIEF).await;
        server.kill();
        assert_told(&guard).await;
        sleep(ms(4000)).await;
        // It gives each session that it had a whole timeout from now.
        server.restart();
        let rival = connect(&url(&server)).await.unwrap();
        Some(take(&rival, "k").await)
    });
    futures_util::future::join_all(factories).await;
}

#[tokio::test]
async fn the_loss_deadline_follows_a_timeout_that_the_server_has_cut_short() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&["maxSessionTimeout=4000"]) else {
        return;
    };
    let (proxy, locker, rival) = lockers(&server).await;
    assert!(warnings(&rival).await.contains("at most 4s"));
    let guard = hold(&locker, "k", ms(3_600_000)).await;
    assert_kept(&guard, &rival, ms(5000)).await;
    proxy.swallow(Direction::Both);
    let _next = hold(&rival, "k", BRIEF).await;
    assert_fails!(guard.check(), Lost);
}

#[tokio::test]
async fn ttls_share_a_few_sessions_which_end_with_their_locker() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let sessions = || ask(&server, "cons").matches("sid=").count();
    let (locker, with_namespace) = (connect(&url(&server)).await.unwrap(), nodes(&server) + 1);
    for seconds in 1..=30 {
        hold(&locker, "k", Duration::from_secs(seconds))
            .await
            .release()
            .await
            .unwrap();
    }
    assert_eq!(sessions(), 3);
    drop(locker);
    let closed = async || ask(&server, "mntr").contains("zk_global_sessions\t0\n");
    within(
        ms(20_000),
        "they are closed",
        eventually("no session is left", closed),
    )
    .await;
    assert_eq!(nodes(&server), with_namespace);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_session_has_more_paths_than_its_closing_can_carry() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let keys: Vec<_> = (0..1500).map(|n| format!("{n:01000}")).collect();
    let mut guards = Vec::new();
    for keys in keys.chunks(50) {
        let holds = keys.iter().map(|key| hold(&locker, key, ms(30_000)));
        guards.extend(futures_util::future::join_all(holds).await);
    }
    // It lists each session, and under it the paths of its nodes.
    let dump = ask(&server, "dump");
    let (_, ephemerals) = dump.split_once("Sessions with Ephemerals").unwrap();
    let bytes: Vec<_> = ephemerals.split("\n0x").skip(1).map(str::len).collect();
    assert!(bytes.iter().sum::<usize>() > 1 << 20, "{bytes:?}");
    assert!(bytes.iter().all(|&bytes| bytes < 1 << 19), "{bytes:?}");
    for guard in guards {
        guard.check().unwrap();
        guard.release().await.unwrap();
    }
    assert_free(&locker, &keys[1499]).await;
}
