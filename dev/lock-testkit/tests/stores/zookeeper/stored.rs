//! What is on the server: the format, the watches, the clean-up, and sharing it with Curator.

use futures_util::{StreamExt, stream};
use lock_core::Mode;

use super::*;

const NO_SERVER_SWEEP: &str = "-Dznode.container.checkIntervalMs=3600000";

#[tokio::test]
async fn curators_mutex_and_ours_contend_for_one_path_without_overlap() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let Some(mut curator) = Rival::start(&server) else {
        return;
    };
    let locker = connect(&format!("{}/shop", url(&server))).await.unwrap();
    let (key, path) = ("order:7", "/shop/app/order:7");

    for request in [
        locker.lock(key),
        locker.lock(key).shared(),
        locker.lock(key).permits(2),
    ] {
        let guard = request.clone().try_acquire().await.unwrap();
        assert_eq!(curator.call(&["try", path]), "false");
        guard.release().await.unwrap();
        assert_eq!(curator.call(&["try", path]), "true");
        assert_fails!(request.try_acquire().await, Busy);
        assert!(!locker.force_release(key).await.unwrap());
        assert_eq!(locker.list("").await.unwrap()[0].token, None);
        assert_eq!(curator.call(&["release", path]), "OK");
    }

    let file = server.site().write("turns", "");
    let name = file.to_str().unwrap().to_owned();
    // Ours start once Curator is in the queue, so that the two really contend.
    let gate = take(&locker, key).await;
    let theirs = tokio::task::spawn_blocking(move || curator.call(&["count", path, &name, "100"]));
    eventually("Curator waits", async || {
        locker.list(key).await.unwrap()[0].waiters == 1
    })
    .await;
    gate.release().await.unwrap();
    for _ in 0..100 {
        let append = async |_| {
            let before = std::fs::read_to_string(&file).unwrap();
            sleep(ms(2)).await;
            std::fs::write(&file, before + "r").unwrap();
            Ok::<_, LockError>(())
        };
        locker.lock(key).wait(PATIENCE).run(append).await.unwrap();
    }
    assert_eq!(theirs.await.unwrap(), "OK");
    let turns = std::fs::read_to_string(&file).unwrap();
    assert_eq!(
        ["j", "r"].map(|side| turns.matches(side).count()),
        [100, 100],
        "{turns}"
    );
    assert!(turns.matches("rj").count() >= 10, "{turns}");
}

#[tokio::test]
async fn format_1_is_written_and_read_and_a_newer_one_is_left_alone() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let Some(mut java) = Rival::start(&server) else {
        return;
    };
    let builder = Locker::builder()
        .url(url(&server))
        .namespace("app")
        .owner("web-1:42");
    let locker = builder.connect().await.unwrap();

    let guard = take(&locker, "a/b").await;
    assert_eq!(java.call(&["get", "/app/a%2Fb"]), "v1");
    let name = java.call(&["ls", "/app/a%2Fb"]);
    assert_eq!(
        (&name[..3], &name[19..]),
        ("v1-", ".0.1-exclusive-lock-0000000000")
    );
    let path = format!("/app/a%2Fb/{name}");
    assert_eq!(
        java.call(&["get", &path]),
        r#"{"owner":"web-1:42","revoked":false}"#
    );
    assert_eq!(java.call(&["czxid", &path]), guard.token().to_string());

    let sample = "/app/old/v1-0123456789abcdef.0.7-permits=2-lock-";
    let sample = java.call(&["enqueue", sample, r#"{"owner":"cron:7","revoked":false}"#]);
    let listed = locker.list("old").await.unwrap();
    assert_eq!(
        (listed[0].mode, &*listed[0].owner),
        (Mode::Permits(2), "cron:7")
    );
    let _second = locker.lock("old").permits(2).try_acquire().await.unwrap();
    assert_fails!(locker.lock("old").permits(2).try_acquire().await, Busy);
    assert!(locker.revoke("old").await.unwrap());
    assert_eq!(
        java.call(&["get", &sample]),
        r#"{"owner":"cron:7","revoked":true}"#
    );

    let newer = java.call(&[
        "enqueue",
        "/app/new/v2-0123456789abcdef.0.7-shared-lock-",
        "?",
    ]);
    assert_fails!(locker.lock("new").shared().try_acquire().await, Busy);
    assert!(!locker.revoke("new").await.unwrap() && !locker.force_release("new").await.unwrap());
    assert_eq!(java.call(&["get", &newer]), "?");
}

#[tokio::test]
async fn each_waiter_watches_only_the_node_that_blocks_it() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let holder = connect(&url(&server)).await.unwrap();
    let _guard = take(&holder, "k").await;
    let mut waiters = Vec::new();
    for shared in [false, true, true, false] {
        let request = connect(&url(&server))
            .await
            .unwrap()
            .lock("k")
            .wait(PATIENCE);
        waiters.push(tokio::spawn(
            if shared { request.shared() } else { request }.acquire(),
        ));
        let queued = async || holder.list("k").await.unwrap()[0].waiters == waiters.len();
        eventually("it is queued", queued).await;
    }
    let count = || ask(&server, "mntr").contains("zk_watch_count\t4\n");
    eventually("there are four watches", async || count()).await;
    // The last digit of each watched node, and how many sessions watch it.
    let report = ask(&server, "wchp");
    let watchers = |node: &str| {
        (
            node[node.find('\n').unwrap() - 1..][..1].to_owned(),
            node.matches("\t0x").count(),
        )
    };
    let mut watched: Vec<_> = report.split("/app/k/").skip(1).map(watchers).collect();
    watched.sort();
    assert_eq!(
        watched,
        [("0".into(), 1), ("1".into(), 2), ("3".into(), 1)],
        "{report}"
    );
}

#[tokio::test]
async fn ten_thousand_keys_are_listed_and_leave_no_parent_nodes() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[NO_SERVER_SWEEP]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let with_namespace = nodes(&server) + 1;
    let key = |n| format!("k{n}");
    let acquire = |n| locker.lock(key(n)).wait(PATIENCE).acquire();
    let guards: Vec<_> = stream::iter(0..10_000)
        .map(acquire)
        .buffered(64)
        .map(Result::unwrap)
        .collect()
        .await;
    assert_eq!(locker.list("").await.unwrap().len(), 10_000);

    let tokens: Vec<_> = guards.iter().map(|guard| guard.token()).collect();
    let releases = stream::iter(guards).map(Guard::release).buffered(64);
    releases.for_each(async |released| released.unwrap()).await;
    for (n, old) in tokens.into_iter().enumerate().step_by(50) {
        assert!(locker.lock(key(n)).wait(PATIENCE).run(token).await.unwrap() > old);
    }
    eventually("only the namespace is left", async || {
        nodes(&server) == with_namespace
    })
    .await;
}

#[tokio::test]
async fn a_parent_whose_create_went_unanswered_is_removed_and_an_operators_stays() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[NO_SERVER_SWEEP]) else {
        return;
    };
    let Some(mut admin) = Rival::start(&server) else {
        return;
    };
    admin.call(&["mkdir", "/app", "31"]);
    admin.call(&["mkdir", "/app/theirs", "31"]);
    let proxy = Proxy::start(server.addr());
    let locker = connect(&zookeeper::url(&[proxy.addr()])).await.unwrap();
    assert_free(&locker, "theirs").await;

    proxy.swallow(Direction::Replies);
    let call = tokio::spawn(locker.lock("ours").wait(PATIENCE).run(token));
    let mut parents = || admin.call(&["ls", "/app"]);
    eventually("it is made", async || parents() == "ours theirs").await;
    proxy.heal();
    proxy.disconnect();
    call.await.unwrap().unwrap();
    eventually("only ours is removed", async || parents() == "theirs").await;
}

#[tokio::test]
async fn the_server_removes_the_parent_of_a_holder_that_vanished() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&["-Dznode.container.checkIntervalMs=200"]) else {
        return;
    };
    let (proxy, with_namespace) = (Proxy::start(server.addr()), nodes(&server) + 1);
    let locker = connect(&zookeeper::url(&[proxy.addr()])).await.unwrap();
    let _guard = hold(&locker, "k", ms(1000)).await;
    assert_eq!(nodes(&server), with_namespace + 2);
    proxy.cut();
    eventually("only the namespace is left", async || {
        nodes(&server) == with_namespace
    })
    .await;
}

#[tokio::test]
async fn a_cycle_takes_two_writes_and_renewals_share_theirs() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&["minSessionTimeout=30000"]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    assert_free(&locker, "k").await;
    let before = writes(&server);
    for _ in 0..100 {
        assert_free(&locker, "k").await;
    }
    // After a pause of a second, the folder is deleted and made again.
    assert!((200..220).contains(&(writes(&server) - before)));

    let keys = (0..256).map(|n| format!("k{n}"));
    let guard = locker
        .lock_all(keys)
        .ttl(ms(3000))
        .wait(PATIENCE)
        .acquire()
        .await
        .unwrap();
    let before = writes(&server);
    sleep(ms(2000)).await;
    guard.check().unwrap();
    let renewals = writes(&server) - before;
    assert!((1..128).contains(&renewals), "{renewals}");
}

#[tokio::test]
async fn results_are_swept_and_kept_through_a_restart() {
    let _turn = TURNS.acquire().await;
    let server = started!(zookeeper::start(&[]));
    let locker = connect(&url(&server)).await.unwrap();
    let rival = std::cell::RefCell::new(started!(Rival::start(&server)));
    let children = |path: &str| {
        let names = rival.borrow_mut().call(&["ls", path]);
        let names = names.split(|c: char| !c.is_ascii_alphanumeric());
        let names = names.filter(|name| [2, 32].contains(&name.len()));
        Vec::from_iter(names.map(|name| format!("{path}/{name}")))
    };
    let stored = async || {
        children("/app/%results")
            .iter()
            .flat_map(|it| children(it))
            .count()
    };
    crate::results::assert_swept(&locker, stored).await;
    server.restart();
    let again = crate::results::once(locker.lock("lasting"), "");
    assert_eq!(again.await.unwrap(), "kept");
}
