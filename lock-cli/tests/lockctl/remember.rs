//! `lockctl run --remember`, and `lockctl forget`.

use lock_testkit::servers::redis::REDIS;
use rustix::process::Signal;

use crate::support::{HOLD, Host, Start};

const ONCE: &str = "k --remember 24h";

#[test]
fn a_command_is_skipped_once_it_has_succeeded_until_it_is_forgotten() {
    let host = Host::new();
    host.run(ONCE, "exit 3").exits(3);
    host.lockctl(&format!("run {ONCE} -- ./missing")).exits(127);
    assert_eq!(host.run(ONCE, "echo first").exits(0).out(), "first\n");
    let skipped = host.run(ONCE, "echo second").exits(0).says("skipped");
    assert_eq!((&*skipped.out(), host.holders().len()), ("", 0));
    host.lockctl("forget k").exits(0);
    host.lockctl("forget k").exits(1).says("no run to forget");
    assert_eq!(host.run(ONCE, "echo third").exits(0).out(), "third\n");
}

#[test]
fn a_command_that_waits_for_the_first_is_skipped() {
    let host = Host::new();
    let first = host.hold(ONCE);
    let second = host.run(ONCE, "echo second").start();
    host.await_waiters(1);
    first.finish();
    assert_eq!(second.exits(0).says("skipped").out(), "");
}

#[test]
fn after_a_killed_command_the_next_exits_with_76_unless_it_may_rerun() {
    for signal in [Signal::TERM, Signal::KILL] {
        let host = Host::new();
        let mut killed = host.run(ONCE, HOLD).ready();
        killed.signal(signal);
        killed.wait();
        host.run(ONCE, "true").exits(76).says("was interrupted");
        let mut rerun = host.run(&format!("{ONCE} --rerun"), "echo $LOCK_INTERRUPTED");
        assert_eq!(rerun.exits(0).out(), "1\n");
        host.run(ONCE, "false").exits(0).says("skipped");
    }
}

#[test]
fn options_that_do_not_fit_are_usage_errors() {
    let host = Host::new();
    for (words, cause) in [
        ("--remember 1h --shared", "--shared"),
        ("--remember 1h --permits 2", "--permits"),
        ("--rerun", "--remember"),
        ("--remember 0s", "use 1ms to"),
    ] {
        host.run(&format!("k {words}"), "true").exits(2).says(cause);
    }
}

#[test]
fn the_doctor_says_when_a_restart_would_lose_results() {
    let report = |host: Host| host.lockctl("doctor").exits(0).out();
    assert!(!report(Host::new()).contains("results:"));
    let Some(host) = Host::on(REDIS) else { return };
    let report = report(host);
    assert!(
        report.contains("results:") && report.contains("appendonly yes"),
        "{report}"
    );
}
