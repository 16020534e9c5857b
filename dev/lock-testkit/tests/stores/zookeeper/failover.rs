//! An ensemble of three loses a member.

use super::*;

const TTL: Duration = ms(10_000);

/// A locker that knows all members, and holds a key through the given one.
async fn holder_on(ensemble: &Ensemble, member: usize) -> (Guard, lock_testkit::Route) {
    let route = ensemble.deployment.route();
    route.each(Proxy::cut);
    route.proxies[member].heal();
    let locker = connect(&route.url).await.unwrap();
    let guard = hold(&locker, &format!("k{member}"), TTL).await;
    route.each(Proxy::heal);
    (guard, route)
}

/// Holds a key through each member while `fault` strikes.
async fn no_lock_is_lost(fault: impl FnOnce(&Ensemble)) {
    // A test of speed in part, so no other JVM starts meanwhile.
    let _turns = TURNS.acquire_many(2).await;
    let Some(ensemble) = Ensemble::start(&[]) else {
        return;
    };
    let holders =
        futures_util::future::join_all((0..3).map(|member| holder_on(&ensemble, member))).await;
    fault(&ensemble);
    let rival = connect(&ensemble.deployment.url()).await.unwrap();
    for (guard, _) in &holders {
        assert_kept(guard, &rival, TTL / 2).await;
    }
    for (guard, _route) in holders {
        let (key, old) = (guard.key().to_string(), guard.token());
        guard.check().unwrap();
        guard.release().await.unwrap();
        assert!(assert_free(&rival, &key).await > old);
    }
    assert_eq!(warnings(&rival).await.matches("is down").count(), 1);
}

#[tokio::test]
async fn killing_the_leader_mid_hold_loses_no_lock() {
    no_lock_is_lost(|ensemble| {
        ensemble.fail_over();
        let serves = |server: &Server| lock_testkit::answers(server.addr(), "srvr", "Mode:");
        let servers = &ensemble.deployment.servers;
        lock_testkit::block_until("two serve", || {
            servers.iter().filter(|server| serves(server)).count() == 2
        });
    })
    .await;
}

#[tokio::test]
async fn a_holder_leaves_a_frozen_follower_and_keeps_its_lock() {
    no_lock_is_lost(|ensemble| ensemble.server((ensemble.leader() + 1) % 3).pause()).await;
}

#[tokio::test]
async fn a_new_session_goes_to_the_server_that_is_known_to_work() {
    let _turn = TURNS.acquire().await;
    let Some(server) = zookeeper::start(&[]) else {
        return;
    };
    let frozen = Proxy::start(server.addr());
    frozen.stall(lock_testkit::Direction::Replies);
    let both = zookeeper::url(&[server.addr(), frozen.addr()]);
    let locker = connect(&both).await.unwrap();
    let tried = frozen.requests();
    for ttl in [4000, 10_000] {
        let request = locker.lock(ttl.to_string()).ttl(ms(ttl));
        drop(request.try_acquire().await.unwrap());
    }
    assert_eq!(frozen.requests(), tried);
}

/// The holder can reach one member only, and that one is cut off from the others.
async fn a_holder_in_the_minority_is_told_first(settings: &[&str], after_leader: usize) {
    let _turns = TURNS.acquire_many(2).await;
    let Some(ensemble) = Ensemble::start(settings) else {
        return;
    };
    let member = (ensemble.leader() + after_leader) % 3;
    let others = [1, 2].map(|step| ensemble.server((member + step) % 3).addr());
    let holder = connect(&url(ensemble.server(member))).await.unwrap();
    let rival = connect(&zookeeper::url(&others)).await.unwrap();
    let old = hold(&holder, "k", ms(4000)).await;
    assert_kept(&old, &rival, ms(3000)).await;

    ensemble.cut_off(member);
    let new = hold(&rival, "k", ms(30_000)).await;
    assert_fails!(old.check(), Lost);
    assert!(new.token() > old.token());
    assert_fails!(holder.lock("free").try_acquire().await, Unavailable);

    ensemble.heal();
    hold(&holder, "free", ms(30_000))
        .await
        .release()
        .await
        .unwrap();
    assert_busy(&holder, "k").await;
}

#[tokio::test]
async fn a_holder_on_a_cut_off_leader_is_told_before_a_rival_enters() {
    a_holder_in_the_minority_is_told_first(&[], 0).await;
}

#[tokio::test]
async fn a_holder_on_a_cut_off_follower_is_told_before_a_rival_enters() {
    // The usual tick, with which the follower goes on answering for longer than the session lasts.
    a_holder_in_the_minority_is_told_first(&["tickTime=2000", "syncLimit=5"], 1).await;
}
