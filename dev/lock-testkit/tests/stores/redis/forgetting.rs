//! Restarts, flushes, eviction and failovers, with no option in the URL.

use futures_util::future::try_join_all;
use lock_testkit::servers::redis::{cluster, sentinel};

use super::*;
use crate::forgetting::{Holder, survives, survives_eviction};

#[tokio::test]
async fn an_empty_restart_admits_no_second_holder() {
    let server = started!(servers::start(&[]));
    survives(&url(&server), || server.restart_empty()).await;
}

#[tokio::test]
async fn a_restart_from_an_older_snapshot_admits_no_second_holder() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    // The snapshot even has another holder.
    let earlier = take(&locker, "k").await;
    tell(&server, "SAVE");
    earlier.release().await.unwrap();
    survives(&url(&server), || server.restart()).await;
}

#[tokio::test]
async fn flushall_admits_no_second_holder() {
    let server = started!(servers::start(&[]));
    survives(&url(&server), || tell(&server, "FLUSHALL")).await;
}

#[tokio::test]
async fn a_user_who_may_not_call_info_notices_an_older_snapshot_too() {
    let user = [
        "--user", "app", "on", ">p", "~lock:*", "&lock:*", "+@all", "-info",
    ];
    let server = started!(servers::start(&user));
    let url = url(&server).replace("://", "://app:p@");
    pass_first_grace(&connect(&url).await).await;
    tell(&server, "SAVE");
    survives(&url, || server.restart()).await;
}

async fn evicts(policy: &str) {
    let server = started!(servers::start(&["--maxmemory-policy", policy]));
    survives_eviction(&url(&server), &server, policy).await;
}

#[tokio::test]
async fn a_cache_under_volatile_lru_admits_no_second_holder_and_goes_on_granting() {
    evicts("volatile-lru").await;
}

#[tokio::test]
async fn a_cache_under_allkeys_lru_admits_no_second_holder_and_goes_on_granting() {
    evicts("allkeys-lru").await;
}

#[tokio::test]
async fn a_restart_of_all_redlock_servers_admits_no_second_holder() {
    let group = started!((servers::REDLOCK.start)());
    survives(&group.url(), || {
        group.servers.iter().for_each(Server::restart_empty)
    })
    .await;
}

#[tokio::test]
async fn a_holder_that_leaves_in_the_grace_keeps_no_waiter_out_for_its_ttl() {
    let server = started!(servers::start(&[]));
    let (holder, rival) = (connect(&url(&server)).await, connect(&url(&server)).await);
    let guard = holder.lock("k").ttl(PATIENCE).acquire().await.unwrap();
    let waiter = queued(&rival).await;
    tell(&server, "FLUSHALL");
    guard.release().await.unwrap();
    within(RECOVERY, "it enters", waiter)
        .await
        .unwrap()
        .unwrap()
        .check()
        .unwrap();
}

#[tokio::test]
async fn a_min_hold_is_reclaimed_with_its_ticket() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let guard = locker.lock("k").min_hold(PATIENCE).acquire().await.unwrap();
    tell(&server, "FLUSHALL");
    pass_first_grace(&locker).await;
    guard.release().await.unwrap();
    assert_busy(&locker, "k").await;
}

#[tokio::test]
async fn ten_thousand_leases_come_back() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let acquire = |key: u32| locker.lock(key.to_string()).wait(PATIENCE).acquire();
    let guards = try_join_all((0..10_000).map(acquire)).await.unwrap();
    server.restart_empty();
    let rival = connect(&url(&server)).await;
    pass_first_grace(&rival).await;
    assert_eq!(rival.list("").await.unwrap().len(), guards.len());
    guards.iter().for_each(|guard| guard.check().unwrap());
}

#[tokio::test]
async fn with_best_effort_there_is_no_grace() {
    let server = started!(servers::start(&[]));
    let locker = connect(&format!("{}?best_effort=true", url(&server))).await;
    let first = take(&locker, "k").await;
    tell(&server, "FLUSHALL");
    assert!(assert_free(&locker, "k").await > first.token());
    assert_eq!(keys(&server), ["lock:%%mark"]);
}

#[tokio::test]
async fn a_sentinel_failover_to_a_lagging_replica_admits_no_second_holder() {
    let group = started!(sentinel::start(None));
    let (master, replica) = sentinel::master_and_replica(&group);
    pass_first_grace(&connect(&group.url()).await).await;
    servers::wait_until_followed(master);
    servers::cut_off(replica);
    survives(&group.url(), || sentinel::fail_over(&group)).await;
}

#[tokio::test]
async fn a_cluster_failover_to_a_lagging_replica_admits_no_second_holder() {
    let group = started!(cluster::start(None));
    let (master, replica) = cluster::shard_of(&group, "lock:k");
    assert_free(&connect(&group.url()).await, "k").await;
    block_until("the replica has the epochs", || {
        keys(replica) == keys(master)
    });
    servers::cut_off(replica);
    survives(&group.url(), || {
        master.kill();
        cluster::promote(replica);
    })
    .await;
}

#[tokio::test]
async fn a_flush_of_a_cluster_admits_no_second_holder() {
    let group = started!(cluster::start(None));
    let holder = Holder::start(&group.url()).await;
    group.servers[..3]
        .iter()
        .for_each(|node| tell(node, "FLUSHALL"));
    holder.keeps_its_locks(&group.url()).await;
}

/// A holder reaches only its master, and the rest of the group replaces that master.
async fn is_stopped_with_its_master(group: &Deployment, master: &Server, replace: impl FnOnce()) {
    let (theirs, others) = (group.route(), group.route());
    let holder = connect(&theirs.url).await;
    let guard = holder.lock("k").ttl(2 * SHORT).acquire().await.unwrap();
    for (proxy, other) in theirs.proxies.iter().zip(&others.proxies) {
        match proxy.target() == master.addr() {
            true => other.cut(),
            false => proxy.cut(),
        }
    }
    replace();
    let rival = connect(&others.url).await;
    let next = rival.lock("k").wait(PATIENCE).acquire().await.unwrap();
    assert_fails!(guard.check(), Lost);
    assert!(next.token() > guard.token());
    assert_fails!(holder.lock("{lock:k}2").try_acquire().await, Unavailable);
}

#[tokio::test]
async fn a_master_that_the_sentinels_have_replaced_stops_its_clients() {
    let group = started!(sentinel::start(None));
    let (master, replica) = sentinel::master_and_replica(&group);
    is_stopped_with_its_master(&group, master, || {
        servers::cut_off(replica);
        // So that the sentinels cannot demote it either.
        tell(master, "ACL SETUSER default -slaveof -replicaof");
        sentinel::fail_over(&group);
    })
    .await;
}

#[tokio::test]
async fn a_cluster_master_that_is_cut_off_with_its_clients_stops_them() {
    let group = started!(cluster::start(None));
    let (master, replica) = cluster::shard_of(&group, "lock:k");
    is_stopped_with_its_master(&group, master, || {
        servers::cut_off(replica);
        // It then hears nothing that the new master says.
        tell(master, &format!("CLUSTER FORGET {}", cluster::id(replica)));
        cluster::promote(replica);
    })
    .await;
}

#[tokio::test]
async fn a_thousand_new_keys_on_a_new_cluster_are_granted_within_5s() {
    let group = started!(cluster::start(None));
    let locker = connect(&group.url()).await;
    let take = |key: u32| locker.lock(key.to_string()).try_acquire();
    let at_once = async { try_join_all((0..1000).map(take)).await.unwrap().len() };
    assert_eq!(within(PROMPT, "all are granted", at_once).await, 1000);
    let in_turn = async {
        for key in 1000..1050 {
            take(key).await.unwrap().release().await.unwrap();
        }
    };
    within(PROMPT, "a new slot has no grace of its own", in_turn).await;
}

#[tokio::test]
async fn releases_do_not_prolong_a_grace() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let acquire = |key: u32| locker.lock(key.to_string()).wait(PATIENCE).acquire();
    let guards = try_join_all((0..100).map(acquire)).await.unwrap();
    tell(&server, "FLUSHALL");
    let _releasing = tokio::spawn(async {
        for guard in guards {
            sleep(ms(200)).await;
            guard.release().await.unwrap();
        }
    });
    within(RECOVERY, "it grants again", pass_first_grace(&locker)).await;
}

#[tokio::test]
async fn a_permit_that_was_released_since_the_snapshot_displaces_no_live_one() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    let permit = async || locker.lock("k").permits(2).acquire().await.unwrap();
    let (first, left) = (permit().await, permit().await);
    tell(&server, "SAVE");
    left.release().await.unwrap();
    let last = permit().await;
    server.restart();
    pass_first_grace(&locker).await;
    let holders = locker.holders("k").await.unwrap();
    let mut tokens = Vec::from_iter(holders.iter().filter_map(|it| it.token));
    tokens.sort_unstable();
    assert_eq!(tokens, [first.token(), last.token()]);
    first.check().and(last.check()).unwrap();
}

#[tokio::test]
async fn the_try_that_is_first_to_find_a_loss_succeeds() {
    let server = started!(servers::start(&[]));
    let locker = connect(&url(&server)).await;
    assert_free(&locker, "k").await;
    tell(&server, "DEL lock:%%epoch");
    assert_free(&locker, "k").await;
}
