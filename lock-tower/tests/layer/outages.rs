//! A store that is stopped or silent.

use crate::support::*;
use lock_testkit::servers::redis::REDIS;
use lock_testkit::{Direction, Process};
use lock_tower::lock_core::Locker;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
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

#[tokio::test]
async fn the_wait_of_the_layer_and_the_attribute_covers_the_first_connection() {
    #[lock_tower::lock_core::distributed_lock(key = "other", wait = "30s")]
    async fn annotated() -> Result<(), lock_tower::lock_core::LockError> {
        Ok(())
    }
    // The global locker belongs to a process.
    if std::env::var_os("LOCK_TEST_CHILD").is_some() {
        let app = echo(order_lock().wait(DEADLINE));
        println!("asking");
        let (reply, outcome) = tokio::join!(post(&app, URI), annotated());
        return assert_eq!((reply.status.as_u16(), outcome.ok()), (200, Some(())));
    }
    let Some(redis) = (REDIS.start)() else { return };
    redis.servers[0].kill();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
    ]);
    command
        .env("LOCK_TEST_CHILD", "1")
        .env("LOCK_URL", redis.url());
    let mut process = Process::spawn(command.stdout(Stdio::piped()));
    let output = BufReader::new(process.child().stdout.take().unwrap());
    let mut lines = output.lines().map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with("asking")));
    tokio::time::sleep(Duration::from_secs(1)).await;
    redis.servers[0].restart();
    assert!(lines.any(|line| line.contains("1 passed")));
}
