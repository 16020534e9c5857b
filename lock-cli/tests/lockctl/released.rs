//! Beside the `lockctl` of the last release, as in a rolling deploy. `scripts/test-released` runs these.

use std::process::Command;

use lock_testkit::{Store, answers, block_until, servers};

use crate::support::{HOLD, Host, LOCKCTL, Start};

macro_rules! stores {
    ($($name:ident: $store:expr,)*) => {$(
        #[test]
        #[ignore = "needs the released lockctl"]
        fn $name() { old_and_new_share($store) }
    )*};
}

stores! {
    etcd: servers::etcd::ETCD,
    file: servers::local::FILE,
    mariadb: servers::mysql::MARIADB,
    memcached: servers::memcached::MEMCACHED,
    pgbouncer: servers::postgres::PGBOUNCER,
    postgres: servers::postgres::POSTGRES,
    redis: servers::redis::REDIS,
    redis_cluster: servers::redis::CLUSTER,
    redis_sentinel: servers::redis::SENTINEL,
    redlock: servers::redis::REDLOCK,
    sqlite: servers::sqlite::SQLITE,
    zookeeper: servers::zookeeper::ZOOKEEPER,
}

fn old_and_new_share(store: Store) {
    let old = std::env::var("LOCK_TEST_RELEASED").expect("LOCK_TEST_RELEASED is not set");
    // Whichever goes first sets the store up.
    for programs in [[&*old, LOCKCTL], [LOCKCTL, &*old]] {
        let Some(host) = Host::on(store) else { return };
        let run = |turn: usize, wait: &str, script: &str| -> Command {
            let mut command = host.program(programs[turn % 2]);
            command.env("LOCK_OWNER", format!("turn-{turn}"));
            let script = format!("echo {turn} $LOCK_TOKEN >> grants; {script}");
            command.args(["run", "k", "--wait", wait, "--", "sh", "-c", &script]);
            command
        };
        let holder = run(0, "30s", HOLD).ready();
        run(1, "0s", "").exits(75);
        let queue = |turn| {
            let waiter = run(turn, "60s", "").start();
            block_until("it has its place", || waiters(&host, store, turn));
            waiter
        };
        let queued: Vec<_> = (1..=4).map(queue).collect();
        holder.finish();
        queued.into_iter().for_each(|waiter| drop(waiter.exits(0)));

        let grants = host.read("grants");
        let numbers = grants.split_whitespace().map(|n| n.parse().unwrap());
        let numbers: Vec<u64> = numbers.collect();
        let (turns, tokens): (Vec<_>, Vec<_>) = numbers.chunks(2).map(|n| (n[0], n[1])).unzip();
        assert_eq!(turns.len(), 5);
        assert!(turns.is_sorted() || !store.exceptions.fair, "{grants}");
        assert!(tokens.is_sorted_by(|a, b| a < b), "{grants}");
    }
}

#[test]
#[ignore = "needs the released lockctl"]
fn through_a_restart() {
    let old = std::env::var("LOCK_TEST_RELEASED").expect("LOCK_TEST_RELEASED is not set");
    for store in [
        servers::redis::REDIS,
        servers::postgres::POSTGRES,
        servers::mysql::MARIADB,
    ] {
        let Some(host) = Host::on(store) else { return };
        let server = &host.store.servers[0];
        let run = |program, wait, script| {
            let mut command = host.program(program);
            command.args(["run", "k", "--wait", wait, "--", "sh", "-c", script]);
            command
        };
        for [first, second] in [[&*old, LOCKCTL], [LOCKCTL, &*old]] {
            let holder = run(first, "30s", HOLD).ready();
            if store.name == "redis" {
                servers::redis::tell(server, "SAVE");
            }
            server.restart();
            run(second, "7s", "").exits(75);
            holder.finish();
            run(second, "7s", "").exits(0);
        }
        // Once a new holder has reclaimed its key, an old process finds it held.
        let holder = run(LOCKCTL, "30s", HOLD).ready();
        server.restart_empty();
        host.run("other --wait 7s", "true").exits(0);
        run(&old, "0s", "").exits(75);
        holder.finish();
    }
}

/// Whether `count` wait, or the store has no queue.
fn waiters(host: &Host, store: Store, count: usize) -> bool {
    match (store.exceptions.fair, store.exceptions.list) {
        (false, _) => true,
        (true, true) => host.holders()[0]["waiters"] == count,
        (true, false) => {
            let memcached = host.store.servers[0].addr();
            answers(memcached, "get lock:k\r\n", &format!("turn-{count}"))
        }
    }
}
