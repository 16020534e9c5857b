//! Leases that end while the command runs, and `lockctl revoke`.

use lock_testkit::servers::redis::REDIS;
use lock_testkit::{Direction, block_until};
use rustix::process::{Signal, kill_process};

use crate::support::{HOLD, Host, STUBBORN_FAMILY, Start, state};

/// Fails if any member of a `STUBBORN_FAMILY` is alive.
const FAMILY_IS_GONE: &str = "for pid in $(cat family); do ! test -e /proc/$pid || exit 1; done";

#[test]
fn on_loss_the_command_and_its_children_get_sigterm() {
    let host = Host::new();
    let script = r#"trap 'echo command; exit' TERM
        sh -c 'trap "echo child; exit" TERM; sleep 300 & echo ready; wait' & wait"#;
    let job = host.run("k --ttl 10s", script).ready();
    host.lockctl("revoke k").exits(0);
    let out = job.exits(76).says("it was revoked").out();
    assert!(out.contains("command") && out.contains("child"), "{out}");
}

#[test]
fn those_who_ignore_sigterm_are_killed_before_the_next_holder_starts() {
    let host = Host::new();
    let job = host.run("k --ttl 6s", STUBBORN_FAMILY).ready();
    let next = host.run("k --wait forever", FAMILY_IS_GONE).start();
    host.await_waiters(1);
    assert_eq!(host.family().len(), 3);
    assert!(
        host.lockctl("revoke k")
            .exits(0)
            .out()
            .contains("is revoked")
    );
    job.exits(76);
    next.exits(0);
}

#[test]
fn a_holder_cut_off_from_the_store_is_gone_before_the_next_starts() {
    let Some(host) = Host::on(REDIS) else { return };
    let route = host.store.route();
    let job = host
        .run("k --ttl 10s", STUBBORN_FAMILY)
        .env("LOCK_URL", &route.url)
        .ready();
    let next = host.run("k --wait forever", FAMILY_IS_GONE).start();
    host.await_waiters(1);
    route.each(|proxy| proxy.swallow(Direction::Requests));
    next.exits(0);
    job.exits(76).says("no renewal");
}

#[test]
fn a_command_that_has_ended_keeps_its_status_if_the_release_fails() {
    let Some(host) = Host::on(REDIS) else { return };
    let job = host.hold("k --ttl 5m");
    host.store.servers[0].kill();
    job.finish().says("the command has ended, but");
}

#[test]
fn max_hold_stops_the_command_and_frees_the_key() {
    let host = Host::new();
    host.run("k --max-hold 1s", HOLD).exits(76).says("max_hold");
    assert!(host.holders().is_empty());
}

#[test]
fn a_suspended_command_is_stopped_on_loss_too() {
    let host = Host::new();
    let mut job = host
        .run("k --ttl 6s", "kill -TSTP $$; echo resumed; read -r _")
        .start();
    let lockctl = job.pid();
    block_until("lockctl has stopped", || state(lockctl) == Some('T'));
    host.lockctl("revoke k").exits(0);
    assert_eq!(job.exits(76).out(), "");
}

#[test]
fn revoke_leaves_the_key_taken_until_the_holder_knows_and_force_frees_it() {
    let host = Host::new();
    // It does not renew during the test, so it never learns.
    let _holder = host.hold("k --ttl 1h");
    host.lockctl("revoke k").exits(0);
    host.run("k --wait 0s", "true").exits(75);
    assert!(
        host.lockctl("revoke k --force")
            .exits(0)
            .out()
            .contains("is free")
    );
    host.run("k --wait 0s", "true").exits(0);
}

#[test]
fn a_forced_release_stops_the_command_at_its_next_renewal() {
    let host = Host::new();
    let holder = host.hold("k --ttl 6s");
    host.lockctl("revoke --force k").exits(0);
    holder.exits(76).says("no longer has its ticket");
}

#[test]
fn revoke_ends_a_min_hold() {
    let host = Host::new();
    host.run("k --min-hold 1h", "true").exits(0);
    host.lockctl("revoke k").exits(0);
    host.run("k --wait 0s", "true").exits(0);
}

#[test]
fn revoking_a_free_key_exits_1() {
    let host = Host::new();
    for words in ["revoke k", "revoke k --force"] {
        host.lockctl(words).exits(1).says("no lease to revoke");
    }
}

#[test]
fn killing_lockctl_kills_the_family_and_then_frees_the_key() {
    let host = Host::new();
    let mut job = host.run("k --ttl 1h", STUBBORN_FAMILY).ready();
    let next = host.run("k --wait forever", FAMILY_IS_GONE).start();
    host.await_waiters(1);
    job.signal(Signal::KILL);
    next.exits(0);
}

#[test]
fn killing_the_keeper_kills_the_family_and_exits_76() {
    let host = Host::new();
    let job = host.run("k", STUBBORN_FAMILY).ready();
    kill_process(host.pids("keeper")[0], Signal::KILL).unwrap();
    let _job = job.exits(76).says("got signal 9");
    assert_eq!(host.family(), []);
}

#[test]
fn killing_both_processes_still_kills_the_command() {
    let host = Host::new();
    let mut job = host
        .run("k", "echo $$ $PPID > pids; echo ready; exec sleep 300")
        .ready();
    let pids = host.pids("pids");
    // Frozen, so that neither can act on the other's death.
    job.signal(Signal::STOP);
    kill_process(pids[1], Signal::KILL).unwrap();
    job.signal(Signal::KILL);
    block_until("the command has ended", || state(pids[0]).is_none());
}

#[test]
fn a_killed_waiter_leaves_the_queue_and_never_runs_its_command() {
    let host = Host::new();
    let holder = host.hold("k");
    let mut waiter = host.run("k --wait forever", "echo ran").start();
    host.await_waiters(1);
    waiter.signal(Signal::KILL);
    host.await_waiters(0);
    holder.finish();
    host.run("k --wait 0s", "true").exits(0);
    assert_eq!(waiter.out(), "");
}
