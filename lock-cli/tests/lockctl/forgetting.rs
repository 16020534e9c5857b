//! A command keeps its key when the store loses its data.

use lock_testkit::servers::redis::REDIS;

use crate::support::{Host, Start};

#[test]
fn a_restart_lets_no_second_command_run_and_stops_none() {
    let Some(host) = Host::on(REDIS) else { return };
    let holder = host.hold("k");
    let token = host.holders()[0]["token"].clone();
    host.store.servers[0].restart_empty();
    host.run("other --wait 7s", "true").exits(0);
    host.run("k --wait 0s", "true").exits(75);
    assert_eq!(host.holders()[0]["token"], token);
    holder.finish();
}
