//! Following the sentinels.

use lock_testkit::servers::redis::sentinel::{
    fail_over, hasten, master_and_replica, sentinels, start,
};

use super::*;

/// Under contention `fault` brings about a failover. A confirmed holder keeps its key through it.
async fn fails_over(fault: impl FnOnce(&Deployment)) {
    let group = started!(start(None));
    let (master, replica) = master_and_replica(&group);
    let (locker, rival) = (connect(&group.url()).await, connect(&group.url()).await);
    let guard = locker.lock("k").ttl(PATIENCE).acquire().await.unwrap();
    servers::wait_until_followed(master);
    let mut contention = Contention::start(&group.url()).await;
    fault(&group);
    let promoted = || master_and_replica(&group).0.addr() == replica.addr();
    block_until("the sentinels name the replica", promoted);
    // A master that lives on goes on granting, so only grants by the new one count.
    let mark = || ask::<u64>(replica, &["GET", "lock:%%mark"]);
    let (since, old_mark) = (Instant::now(), mark());
    eventually("the new master grants", async || mark() > old_mark).await;
    contention
        .all_are_granted_within(RECOVERY.saturating_sub(since.elapsed()))
        .await;

    let _moved = take(&rival, "moved").await;
    assert!(has(replica, "lock:moved"));
    assert_busy(&rival, "k").await;
    guard.check().unwrap();
    guard.release().await.unwrap();
    assert_free(&rival, "k").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn grants_resume_within_7s_of_a_failover_from_a_dead_master() {
    fails_over(|group| {
        hasten(group);
        group.servers[3].kill();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn grants_resume_within_7s_of_a_failover_from_a_frozen_master() {
    fails_over(|group| {
        hasten(group);
        group.servers[3].pause();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn clients_leave_a_demoted_master_that_still_takes_writes() {
    fails_over(fail_over).await;
}

#[tokio::test]
async fn one_live_sentinel_is_enough_and_a_locker_outlives_all() {
    let group = started!(start(None));
    let [dead, frozen, live] = sentinels(&group) else {
        unreachable!()
    };
    dead.kill();
    frozen.pause();
    let locker = connect(&group.url()).await;
    assert_free(&locker, "k").await;
    frozen.kill();
    live.kill();
    assert_unavailable(try_connect(&group.url()).await, "sentinels");
    let guard = take_short(&locker, "k").await;
    assert_kept(&guard, &locker, SHORT).await;
}

#[tokio::test]
async fn the_sentinels_have_credentials_of_their_own() {
    let group = started!(start(None));
    assert_refused(&url(&group.servers[0]), "is a sentinel").await;
    assert_refused(
        &group.url().replace("/main", "/other"),
        "no master of that name",
    )
    .await;
    tell(&group.servers[3], "ACL SETUSER app on >data ~* &* +@all");
    for sentinel in sentinels(&group) {
        tell(
            sentinel,
            &format!("ACL SETUSER watcher on >{SECRET} +sentinel"),
        );
        tell(sentinel, "ACL SETUSER default resetpass >admin");
    }
    let url = group.url().replace("://", "://app:data@") + "/2";
    let watcher = format!("{url}?sentinel_user=watcher&sentinel_password={SECRET}");
    assert_refused(&url, "sentinel_password").await;
    assert_refused(&format!("{watcher}x"), "sentinel_password").await;
    assert_refused(
        &watcher.replace(":data@", ":other@"),
        "refused the user name",
    )
    .await;
    let _guard = take(&connect(&watcher).await, "k").await;
    assert!(info(&group.servers[3], "db2").is_some());
}
