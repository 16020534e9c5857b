//! Members that die, freeze or are cut off.

use std::sync::{Arc, Mutex};

use lock_core::Lease;
use lock_testkit::servers::etcd::Cluster;
use lock_testkit::{Proxy, Route};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::*;
use crate::suite::Room;

const ALL: [usize; 3] = [0, 1, 2];

fn all_but(member: usize) -> Vec<usize> {
    ALL.into_iter().filter(|&other| other != member).collect()
}

/// A locker that knows every member, and is connected to this one.
async fn connected_to(cluster: &Cluster, member: usize) -> (Locker, Route) {
    let route = cluster.deployment.route();
    route.each(Proxy::cut);
    route.proxies[member].heal();
    let locker = connect(&route.url).await.unwrap();
    route.each(Proxy::heal);
    (locker, route)
}

/// A client on each member contends for one key and holds another, while `fault` strikes the leader.
async fn fails_over(fault: fn(&Cluster, usize)) {
    let _turn = TURN.acquire().await;
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let (room, grants) = (Arc::new(Room::default()), Arc::new(Mutex::new(Vec::new())));
    let (mut clients, mut contenders) = (Vec::new(), JoinSet::new());
    for member in ALL {
        let (locker, route) = connected_to(&cluster, member).await;
        let request = locker.lock(format!("held-{member}")).ttl(ms(12_000));
        clients.push((request.acquire().await.unwrap(), route));
        for _ in 0..2 {
            let (locker, room, grants) = (locker.clone(), room.clone(), grants.clone());
            contenders.spawn(async move {
                loop {
                    let body = |lease: Lease| {
                        grants
                            .lock()
                            .unwrap()
                            .push((member, lease.token(), Instant::now()));
                        room.visit(ms(5))
                    };
                    locker.lock("hot").wait(PATIENCE).run(body).await.unwrap();
                }
            });
        }
    }
    // How long after `since` every client has had a grant.
    let all_granted = async |since: Instant| {
        let first = |client| {
            let grants = grants.lock().unwrap();
            let grant = grants
                .iter()
                .find(|&&(member, _, at)| member == client && at > since);
            grant.map(|&(_, _, at)| at - since)
        };
        eventually("each client is granted", async || {
            !ALL.map(first).contains(&None)
        })
        .await;
        ALL.map(first).into_iter().flatten().max().unwrap()
    };
    all_granted(Instant::now()).await;

    let leader = cluster.leader_among(&ALL);
    fault(&cluster, leader);
    let struck = Instant::now();
    cluster.leader_among(&all_but(leader));
    let election = struck.elapsed();
    let recovery = all_granted(Instant::now()).await;
    println!("elected after {election:?}, every client granted {recovery:?} later");
    assert!(recovery < ms(5000));

    assert!(
        contenders.try_join_next().is_none(),
        "a caller saw an error"
    );
    contenders.shutdown().await;
    assert_eq!(room.most(), 1);
    assert!(grants.lock().unwrap().is_sorted_by(|a, b| a.1 < b.1));
    // By now only a renewal under the new leader can have kept these.
    tokio::time::sleep_until(struck + ms(12_000)).await;
    let rival = connect(&cluster.deployment.url()).await.unwrap();
    for (guard, _) in &clients {
        assert_kept(guard, &rival, ms(1)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn grants_resume_and_leases_last_when_the_leader_is_killed() {
    fails_over(|cluster, leader| cluster.deployment.servers[leader].kill()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn grants_resume_and_leases_last_when_the_leader_freezes() {
    fails_over(|cluster, leader| cluster.deployment.servers[leader].pause()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn grants_resume_and_leases_last_when_the_leader_is_cut_off() {
    fails_over(Cluster::isolate).await;
}

#[tokio::test]
async fn a_holder_on_a_cut_off_member_is_told_before_a_rival_enters() {
    let _turn = TURN.acquire().await;
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let rival = connect(&cluster.deployment.url()).await.unwrap();
    for (key, after_leader) in [("on the leader", 0), ("on a follower", 1)] {
        let member = (cluster.leader_among(&ALL) + after_leader) % 3;
        let server = &cluster.deployment.servers[member];
        let holder = connect(&url(server)).await.unwrap();
        assert!(warnings(&holder).await.contains("names one of 3 members"));
        let old = holder.lock(key).ttl(ms(4000)).acquire().await.unwrap();
        cluster.isolate(member);
        let new = rival.lock(key).wait(PATIENCE).acquire().await.unwrap();
        assert_fails!(old.check(), Lost);
        assert!(new.token() > old.token());
        assert_fails!(holder.lock("free").try_acquire().await, Unavailable);
        cluster.heal();
        holder.lock("free").wait(PATIENCE).run(token).await.unwrap();
    }
}

#[tokio::test]
async fn a_minority_grants_nothing_and_a_majority_does() {
    let _turn = TURN.acquire().await;
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let [frozen, killed] = all_but(cluster.leader_among(&ALL))[..] else {
        unreachable!()
    };
    let servers = &cluster.deployment.servers;
    servers[frozen].pause();
    let locker = connect(&cluster.deployment.url()).await.unwrap();
    let old = take(&locker, "k").await.token();
    servers[killed].kill();
    assert_fails!(locker.lock("free").try_acquire().await, Unavailable);
    servers[frozen].resume();
    assert!(locker.lock("k").wait(PATIENCE).run(token).await.unwrap() > old);
}

#[tokio::test]
async fn a_leader_that_wakes_up_deposed_ends_no_lease_unless_doctor_warns_of_it() {
    let _turn = TURN.acquire().await;
    let Some(cluster) = Cluster::start() else {
        return;
    };
    let leader = cluster.leader_among(&ALL);
    let (locker, _route) = connected_to(&cluster, all_but(leader)[0]).await;
    let warned = warnings(&locker).await.contains("a leader that stalls");
    let ttl = ms(10_000);
    let guard = locker.lock("k").ttl(ttl).acquire().await.unwrap();
    cluster.deployment.servers[leader].pause();
    sleep(ttl + ms(1000)).await;
    guard.check().unwrap();
    cluster.deployment.servers[leader].resume();
    match locker.lock("k").wait(ms(3000)).acquire().await {
        Ok(second) => {
            println!(
                "etcd ended the lease, and its holder sees {:?}",
                guard.check()
            );
            assert!(warned && second.token() > guard.token());
            assert_told(&guard).await;
        }
        busy => {
            assert_fails!(busy, Busy);
            guard.check().unwrap();
        }
    }
}

#[tokio::test]
async fn an_acquire_that_times_out_on_a_slow_link_finishes_on_the_same_connection() {
    let _turn = TURN.acquire().await;
    // The link is the one slow part. With a stalled disk on top, the connection counts as silent.
    let Some(server) = etcd::start(&["--unsafe-no-fsync"]) else {
        return;
    };
    let (holder, proxy) = (
        connect(&url(&server)).await.unwrap(),
        Proxy::start(server.addr()),
    );
    let slow = connect(&etcd::url(&[proxy.addr()])).await.unwrap();
    let guard = take(&holder, "k").await;
    // Joining a queue takes four round trips, and the engine's two seconds allow three.
    proxy.delay(lock_testkit::Direction::Replies, ms(520));
    proxy.record();
    let waiter = tokio::spawn(slow.lock("k").wait(PATIENCE).acquire());
    let waits = async || holder.list("k").await.unwrap()[0].waiters == 1;
    eventually("the waiter is listed", waits).await;
    sleep(ms(1000)).await;
    guard.release().await.unwrap();
    let _guard = waiter.await.unwrap().unwrap();
    let opens_http2 = |request: &Vec<u8>| request.starts_with(b"PRI * HTTP/2.0");
    assert!(!proxy.recorded().iter().any(opens_http2));
}

#[tokio::test]
async fn a_restart_keeps_a_holder_and_a_loss_of_the_data_does_not() {
    let _turn = TURN.acquire().await;
    let Some(server) = etcd::start(&[]) else {
        return;
    };
    let locker = connect(&url(&server)).await.unwrap();
    let (ttl, start) = (ms(15_000), Instant::now());
    let guard = locker.lock("k").ttl(ttl).acquire().await.unwrap();
    let before = assert_free(&locker, "other").await;
    server.restart();
    assert_kept(&guard, &locker, ttl.saturating_sub(start.elapsed())).await;
    assert!(assert_free(&locker, "other").await > before);

    server.restart_empty();
    let second = take(&locker, "k").await;
    assert!(second.token() <= guard.token(), "tokens start again");
    assert_told(&guard).await;
    drop(guard);
    assert_kept(&second, &locker, ms(500)).await;
}
