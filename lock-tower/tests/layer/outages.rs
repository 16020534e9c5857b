//! A store that is stopped or silent.

use crate::support::*;
use lock_testkit::Direction;
use lock_testkit::servers::redis::REDIS;
use lock_tower::lock_core::Locker;
use std::time::Duration;

#[tokio::test]
async fn a_stopped_server_does_not_look_like_a_held_key() {
    let Some(redis) = (REDIS.start)() else { return };
    let locker = Locker::connect(&redis.url()).await.unwrap();
    let _held = locker.lock(KEY).acquire().await.unwrap();
    let (app, visits) = gated(order_lock().locker(locker));
    assert_problem(&post(&app, URI).await, 409, "busy");

    redis.servers[0].kill();
    assert_problem(&post(&app, URI).await, 503, "unavailable");
    assert!(visits.is_empty());
}

#[tokio::test]
async fn on_a_silent_network_the_handler_is_dropped_before_a_rival_enters() {
    let Some(redis) = (REDIS.start)() else { return };
    let route = redis.route();
    let locker = Locker::connect(&route.url).await.unwrap();
    let lock = order_lock().wait(DEADLINE).locker(locker);
    let (app, mut visits) = gated(lock.clone().ttl(Duration::from_secs(3)));
    let reply = start(&app, URI);
    let visit = visits.next().await;

    route.each(|proxy| proxy.swallow(Direction::Requests));
    let rival = Locker::connect(&redis.url()).await.unwrap();
    let rival = rival.lock(KEY).wait(DEADLINE).acquire().await.unwrap();
    assert!(visit.lease.check().is_err());
    visit.dropped().await;
    assert_problem(&reply.await.unwrap(), 500, "lost");

    rival.release().await.unwrap();
    route.each(|proxy| proxy.heal());
    assert_eq!(post(&echo(lock), URI).await.status, 200);
}
