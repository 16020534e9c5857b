//! Other libraries that lock the same key.

use std::process::Command;

use lock_testkit::{Process, skip};

use super::*;

const KEY: &str = "order:7";
const ROUNDS: u64 = 50;

async fn without_namespace(url: &str) -> Locker {
    let builder = Locker::builder().url(url).namespace("");
    let locker = builder.connect().await.unwrap();
    pass_first_grace(&locker).await;
    locker
}

fn counter(server: &Server) -> u64 {
    ask(server, &["INCRBY", "counter", "0"])
}

/// An increment that is lost if two overlap.
async fn increment(server: &Server) -> Result<(), LockError> {
    let value = counter(server);
    sleep(ms(2)).await;
    tell(server, &format!("SET counter {}", value + 1));
    Ok(())
}

/// Increments under our lock until the other side is done. Returns how often.
async fn increment_until(locker: &Locker, server: &Server, mut done: impl FnMut() -> bool) -> u64 {
    let (mut rounds, start) = (0, Instant::now());
    while !done() {
        assert!(start.elapsed() < PATIENCE, "the other library starves");
        let request = locker.lock(KEY).wait(PATIENCE);
        request.run(|_| increment(server)).await.unwrap();
        rounds += 1;
        sleep(ms(3)).await;
    }
    assert!(rounds > 1, "the two did not contend");
    rounds
}

#[tokio::test]
async fn our_lock_makes_a_plain_set_nx_fail_until_it_is_released() {
    let server = started!(servers::start(&[]));
    let guard = take(&without_namespace(&url(&server)).await, KEY).await;
    let set_nx = || ask::<bool>(&server, &["SET", KEY, "theirs", "NX"]);
    assert!(!set_nx());
    guard.release().await.unwrap();
    assert!(set_nx());
}

#[tokio::test]
async fn redis_py_and_we_never_overlap() {
    let server = started!(servers::start(&[]));
    let has_redis = |python: &&str| {
        let output = Command::new(python)
            .args(["-I", "-c", "import redis"])
            .output();
        output.is_ok_and(|output| output.status.success())
    };
    let python = ["/usr/bin/python3", "python3"].into_iter().find(has_redis);
    let mut command = Command::new(started!(
        python.or_else(|| skip("redis-py", "python3-redis"))
    ));
    command.args(["-I", "-c", include_str!("contend.py")]);
    command.args([server.addr().port().to_string(), ROUNDS.to_string()]);
    let mut python = Process::spawn(&mut command);
    block_until("Python has started", || has(&server, "ready"));
    let locker = without_namespace(&url(&server)).await;
    let ours = increment_until(&locker, &server, || {
        python.child().try_wait().unwrap().is_some()
    })
    .await;
    assert!(python.child().wait().unwrap().success());
    assert_eq!(counter(&server), ours + ROUNDS);
}

#[tokio::test]
async fn rslock_and_we_never_overlap_on_one_server_or_on_three() {
    for store in [servers::REDIS, servers::REDLOCK] {
        let deployment = started!((store.start)());
        let server = &deployment.servers[0];
        let mut manager = rslock::LockManager::new(deployment.servers.iter().map(url).collect());
        manager.set_retry(u32::MAX, ms(4));
        let done = std::cell::Cell::new(false);
        let theirs = async {
            for _ in 0..ROUNDS {
                let lock = manager.lock(KEY.as_bytes(), PATIENCE).await.unwrap();
                increment(server).await.unwrap();
                manager.unlock(&lock).await;
                sleep(ms(3)).await;
            }
            done.set(true);
        };
        let locker = without_namespace(&deployment.url()).await;
        let (ours, ()) = tokio::join!(increment_until(&locker, server, || done.get()), theirs);
        assert_eq!(counter(server), ours + ROUNDS);
    }
}
