//! What persistence, `restart_grace` and `replicas` add to the grace.

use lock_testkit::servers::redis::{cluster, sentinel};

use super::*;

/// Long enough that no renewal tells the first holder while a test looks.
const LONG: Duration = Duration::from_secs(600);

/// The holder is cut off and nobody waits, so that only `restart_grace` protects it.
async fn admits_no_second_holder(deployment: &Deployment, restart: impl FnOnce()) {
    let route = deployment.route();
    let first = connect(&format!("{}?restart_grace=4s", route.url)).await;
    let second = connect(&format!("{}?restart_grace=4s", deployment.url())).await;
    let request = first.lock("k").ttl(ms(4000)).wait(PATIENCE);
    let first = request.acquire().await.unwrap();
    route.each(Proxy::cut);
    restart();
    second.lock("k").try_acquire().await.unwrap_err();
    let second = second.lock("k").wait(PATIENCE).acquire().await.unwrap();
    first.check().unwrap_err();
    assert!(second.token() > first.token());
}

#[tokio::test]
async fn with_restart_grace_a_restart_admits_no_second_holder() {
    let deployment = started!((servers::REDIS.start)());
    admits_no_second_holder(&deployment, || deployment.servers[0].restart_empty()).await;
    let patient = connect(&format!("{}?restart_grace=1h", deployment.url())).await;
    assert_unavailable(patient.lock("j").try_acquire().await, "restart_grace");
}

#[tokio::test]
async fn a_server_that_syncs_every_write_keeps_its_holder_through_a_restart() {
    let durable = ["--appendonly", "yes", "--appendfsync", "always"];
    let server = started!(servers::start(&durable));
    let (locker, rival) = (connect(&url(&server)).await, connect(&url(&server)).await);
    let guard = locker.lock("k").ttl(3 * SHORT).acquire().await.unwrap();
    server.restart();
    assert_kept(&guard, &rival, 3 * SHORT).await;
}

#[tokio::test]
async fn with_restart_grace_redlock_admits_no_second_holder_when_all_restart() {
    let group = started!((servers::REDLOCK.start)());
    let restart = || group.servers.iter().for_each(Server::restart_empty);
    admits_no_second_holder(&group, restart).await;
}

/// `early` is confirmed, then the replica lags and `k` is not, then the replica is promoted.
async fn with_replicas(url: &str, early: &str, replica: &Server, fail_over: impl FnOnce()) {
    let locker = connect(&format!("{url}?replicas=1")).await;
    let early = locker
        .lock(early)
        .ttl(LONG)
        .wait(PATIENCE)
        .acquire()
        .await
        .unwrap();
    servers::cut_off(replica);
    let unconfirmed = locker.lock("k").ttl(LONG).try_acquire().await;
    assert_unavailable(unconfirmed, "replicas=1");
    fail_over();
    // This rival needs no replica, so only a holder can keep it out.
    let rival = connect(url).await;
    let _only_holder = rival.lock("k").wait(PATIENCE).acquire().await.unwrap();
    assert!(has(replica, "lock:k"));
    assert_busy(&rival, early.key().as_str()).await;
}

#[tokio::test]
async fn with_replicas_a_failover_to_a_lagging_replica_admits_no_second_holder() {
    let group = started!(sentinel::start(None));
    let (_, replica) = sentinel::master_and_replica(&group);
    with_replicas(&group.url(), "early", replica, || {
        sentinel::fail_over(&group)
    })
    .await;
}

#[tokio::test]
async fn with_replicas_a_cluster_failover_admits_no_second_holder() {
    let group = started!(cluster::start(None));
    let (master, replica) = cluster::shard_of(&group, "lock:k");
    with_replicas(&group.url(), "{lock:k}early", replica, || {
        master.kill();
        cluster::promote(replica);
    })
    .await;
}

#[tokio::test]
async fn what_replicas_do_not_confirm_does_not_count_and_stalls_no_other_key() {
    let pair = started!((servers::REPLICATED.start)());
    let (master, replica) = (&pair.servers[0], &pair.behind[0]);
    let locker = connect(&pair.url()).await;
    let (short, other) = (
        take_short(&locker, "short").await,
        take(&locker, "other").await,
    );
    servers::cut_off(replica);
    let stuck = tokio::spawn(locker.lock("k").wait(PATIENCE).acquire());
    eventually("the grant awaits its replica", async || {
        has(master, "lock:k")
    })
    .await;
    // Behind a WAIT on their connection, these would take half a second each.
    let refusals = async {
        for _ in 0..40 {
            assert_busy(&locker, "other").await;
        }
        other.release().await.unwrap();
    };
    within(PROMPT, "other keys are served", refusals).await;
    assert_told(&short).await;
    assert!(!stuck.is_finished());
    stuck.abort();
    let withdrawn = eventually("the grant is withdrawn", async || !has(master, "lock:k"));
    within(PROMPT, "the grant is withdrawn", withdrawn).await;
    servers::heal(replica);
    locker.lock("k").wait(PATIENCE).run(token).await.unwrap();
}

/// The replica has the grant of `k` and misses its release.
async fn frees_a_released_key(url: &str, replica: &Server, fail_over: impl FnOnce()) {
    let locker = connect(url).await;
    let guard = locker.lock("k").ttl(LONG).acquire().await.unwrap();
    block_until("the replica has the grant", || has(replica, "lock:k"));
    servers::cut_off(replica);
    guard.release().await.unwrap();
    assert!(has(replica, "lock:k"));
    fail_over();
    locker.lock("k").wait(PATIENCE).run(token).await.unwrap();
    eventually("the new master frees it", async || !has(replica, "lock:k")).await;
}

#[tokio::test]
async fn a_release_that_a_promoted_replica_missed_is_repeated() {
    let group = started!(sentinel::start(None));
    let (_, replica) = sentinel::master_and_replica(&group);
    frees_a_released_key(&group.url(), replica, || sentinel::fail_over(&group)).await;
}

#[tokio::test]
async fn a_release_that_a_promoted_cluster_replica_missed_is_repeated() {
    let group = started!(cluster::start(None));
    let (master, replica) = cluster::shard_of(&group, "lock:k");
    frees_a_released_key(&group.url(), replica, || {
        master.kill();
        cluster::promote(replica);
    })
    .await;
}
