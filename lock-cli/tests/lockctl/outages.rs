//! `lockctl run` on a store that is down, busy or read-only.

use std::process::Command;

use lock_testkit::servers::redis::{REDIS, tell, try_ask};
use lock_testkit::{Process, Proxy, block_until};

use crate::support::{HOLD, Host, Job, Start};

fn assert_tells_of_the_outage(waiter: Job, cause: &str, end_it: impl FnOnce()) {
    block_until("it warns", || waiter.err().contains("has been failing"));
    end_it();
    let waiter = waiter.says(cause);
    block_until("it says so", || waiter.err().contains("works again"));
    assert_eq!(waiter.finish().err().lines().count(), 2);
}

#[test]
fn the_wait_covers_a_store_that_is_down_at_the_start() {
    let Some(host) = Host::on(REDIS) else { return };
    let server = &host.store.servers[0];
    server.kill();
    let waiter = host.run("k --wait 30s", HOLD).start();
    assert_tells_of_the_outage(waiter, "refused", || server.restart());
}

#[test]
fn the_wait_covers_a_store_that_is_busy_at_the_start() {
    let Some(host) = Host::on(REDIS) else { return };
    let server = &host.store.servers[0];
    tell(server, "CONFIG SET lua-time-limit 10");
    let (mut cli, port) = (Command::new("redis-cli"), server.addr().port().to_string());
    let _script = Process::spawn(cli.args(["-p", &port, "EVAL", "while true do end", "0"]));
    block_until("it is busy", || {
        try_ask::<String>(server, &["PING"]).is_err()
    });
    let waiter = host.run("k --wait 30s", HOLD).start();
    assert_tells_of_the_outage(waiter, "BUSY", || tell(server, "SCRIPT KILL"));
}

#[test]
fn an_endless_wait_tells_of_a_store_that_refuses_writes() {
    let Some(host) = Host::on(REDIS) else { return };
    let server = &host.store.servers[0];
    // A snapshot cannot be renamed over a folder.
    std::fs::create_dir(server.site().dir().join("dump.rdb")).unwrap();
    try_ask::<()>(server, &["CONFIG", "SET", "save", "3600 1"]).unwrap();
    tell(server, "BGSAVE");
    block_until("it refuses", || {
        try_ask::<()>(server, &["SET", "a", "b"]).is_err()
    });
    let waiter = host.run("k --wait forever", HOLD).start();
    let accept = || tell(server, "CONFIG SET stop-writes-on-bgsave-error no");
    assert_tells_of_the_outage(waiter, "MISCONF", accept);
}

#[test]
fn the_key_is_free_at_the_exit_although_the_network_forgot_the_connection() {
    let Some(host) = Host::on(REDIS) else { return };
    let route = host.store.route();
    let job = host.hold(&format!("k --url {}", route.url));
    route.each(Proxy::hold_requests);
    assert_eq!(job.finish().err(), "");
    assert!(host.holders().is_empty());
}
