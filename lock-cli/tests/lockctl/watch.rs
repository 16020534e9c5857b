//! `lockctl watch`.

use lock_testkit::block_until;
use lock_testkit::servers::redis::REDIS;

use crate::support::{HOLD, Host, Start};

#[test]
fn it_prints_each_change_of_one_key() {
    let host = Host::new();
    let _longer = host.hold("k2");
    let (plain, json) = (
        host.lockctl("watch k").start(),
        host.lockctl("watch k --json").start(),
    );
    let shown = |lines| {
        block_until("both have printed", || {
            [&plain, &json]
                .iter()
                .all(|job| job.out().lines().count() == lines)
        });
    };
    shown(1);
    let holder = host.run("k", HOLD).env("LOCK_OWNER", "web\x1b1").ready();
    shown(2);
    let token = host.holders()[0]["token"].clone();
    holder.finish();
    shown(3);
    let expected = format!("free\nheld by web\\u{{1b}}1 (exclusive, token {token})\nfree\n");
    assert_eq!(plain.out(), expected);
    assert!(json.out().starts_with("[]\n[{") && json.out().contains(&token.to_string()));
    host.lockctl("watch").arg("").exits(2);
}

#[test]
fn it_tells_of_an_outage_and_goes_on() {
    let Some(host) = Host::on(REDIS) else { return };
    host.store.servers[0].kill();
    let watcher = host.lockctl("watch k").start();
    block_until("it warns", || watcher.err().contains("has been failing"));
    assert_eq!(watcher.out(), "");
    host.store.servers[0].restart();
    block_until("it goes on", || watcher.out() == "free\n");
}
