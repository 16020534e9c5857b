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

#[test]
fn a_script_that_was_told_to_end_or_whose_step_was_killed_is_interrupted_too() {
    let host = Host::new();
    let mut told = host
        .run(ONCE, "trap 'exit 1' TERM; echo ready; sleep 300 & wait")
        .ready();
    told.signal(Signal::TERM);
    told.exits(1);
    host.run(ONCE, "true").exits(76).says("--rerun");
    host.lockctl("forget k").exits(0);
    host.run(ONCE, "sh -c 'kill -9 $$'; exit $?").exits(137);
    host.run(ONCE, "true").exits(76);
}

#[test]
fn forgetting_a_run_that_is_under_way_names_its_holder() {
    let host = Host::new();
    let running = host.hold(ONCE);
    host.lockctl("forget k").exits(0).says("holds the key");
    running.finish();
}

#[test]
fn a_success_during_an_outage_is_stored_before_lockctl_exits() {
    let Some(host) = Host::on(REDIS) else { return };
    let route = host.store.route();
    let mut job = host.run(ONCE, HOLD).env("LOCK_URL", &route.url).ready();
    route.each(lock_testkit::Proxy::cut);
    job.send("\n");
    std::thread::sleep(std::time::Duration::from_secs(7));
    route.each(lock_testkit::Proxy::heal);
    job.exits(0);
    host.run(ONCE, "false").exits(0).says("skipped");
}
