//! Signals that are sent to `lockctl run`.

use std::os::unix::process::ExitStatusExt;

use lock_testkit::block_until;
use rustix::process::Signal;

use crate::support::{HOLD, Host, LOCKCTL, STUBBORN_FAMILY, Start, state};

#[test]
fn signals_reach_the_command_which_keeps_the_key() {
    let host = Host::new();
    let script = r#"for name in HUP INT QUIT TERM USR1 USR2 ALRM WINCH; do trap "echo $name" $name; done
        sleep 300 & echo ready; while :; do wait; done"#;
    let mut job = host.run("k", script).ready();
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::TERM, "TERM"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::ALARM, "ALRM"),
        (Signal::WINCH, "WINCH"),
    ] {
        job.signal(signal);
        job.expect(name);
    }
    assert_eq!(
        job.out(),
        "ready\nHUP\nINT\nQUIT\nTERM\nUSR1\nUSR2\nALRM\nWINCH\n"
    );
    host.run("k --wait 0s", "true").exits(75);
}

#[test]
fn lockctl_dies_of_the_signal_that_killed_the_command() {
    let host = Host::new();
    for signal in [Signal::INT, Signal::TERM, Signal::PIPE, Signal::KILL] {
        let mut job = host
            .run("k --wait 0s", &format!("kill -{} $$", signal.as_raw()))
            .start();
        assert_eq!(job.wait().signal(), Some(signal.as_raw()));
        assert_eq!(job.err(), "");
    }
    assert!(host.holders().is_empty());
}

#[test]
fn the_children_of_a_killed_command_end_before_the_key_is_free() {
    let host = Host::new();
    let mut job = host.run("k", STUBBORN_FAMILY).ready();
    job.signal(Signal::USR1);
    block_until("the key is free", || host.holders().is_empty());
    assert_eq!(host.family(), []);
    assert_eq!(job.wait().signal(), Some(Signal::USR1.as_raw()));
}

#[test]
fn the_command_inherits_the_blocked_and_ignored_signals() {
    let host = Host::new();
    let mut command = host.program("env");
    command.args([
        "--ignore-signal=HUP",
        "--block-signal=USR1",
        LOCKCTL,
        "run",
        "k",
        "--",
    ]);
    let job = command
        .args(["env", "--list-signal-handling", "true"])
        .exits(0);
    assert_eq!(
        job.err(),
        "HUP        ( 1): IGNORE\nUSR1       (10): BLOCK\n"
    );
}

#[test]
fn a_signal_ends_the_wait_and_withdraws_the_ticket() {
    let host = Host::new();
    let _holder = host.hold("k");
    let mut waiter = host.run("k --wait forever", "echo ran").start();
    host.await_waiters(1);
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.wait().signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(
        (&host.holders()[0]["waiters"], &*waiter.out()),
        (&0.into(), "")
    );
}

#[test]
fn under_nohup_a_hang_up_does_not_end_the_wait() {
    let host = Host::new();
    let holder = host.hold("k");
    let mut waiter = host
        .bash(r#"exec nohup "$LOCKCTL" run k --wait forever -- true"#)
        .start();
    host.await_waiters(1);
    waiter.signal(Signal::HUP);
    holder.finish();
    waiter.exits(0);
}

#[test]
fn a_suspended_waiter_lets_others_pass_and_goes_on_when_resumed() {
    let host = Host::new();
    let holder = host.hold("k");
    let mut waiter = host.run("k --wait forever", HOLD).start();
    host.await_waiters(1);
    waiter.signal(Signal::TSTP);
    block_until("it has stopped", || state(waiter.pid()) == Some('T'));
    holder.finish();
    host.run("k --wait forever", "true").exits(0);
    assert_eq!(waiter.out(), "");
    waiter.signal(Signal::CONT);
    waiter.expect("ready");
    waiter.finish();
}

#[test]
fn a_command_that_exits_on_sigterm_keeps_its_status_and_leaves_no_child() {
    let host = Host::new();
    let script = "trap 'exit 3' TERM; sleep 300 & echo $! > child; echo ready; wait";
    let mut job = host.run("k", script).ready();
    job.signal(Signal::TERM);
    let _job = job.exits(3);
    assert_eq!(state(host.pids("child")[0]), None);
}

#[test]
fn a_sigterm_from_a_descendant_reaches_the_command() {
    let host = Host::new();
    for script in [
        r#"(until [ -e up ]; do sleep 0.1; done; kill $$; sleep 1) &
            exec "$LOCKCTL" run k -- sh -c 'touch up; exec sleep 300'"#,
        r#"exec "$LOCKCTL" run k -- sh -c "kill $$; exec sleep 300""#,
    ] {
        let signal = host.bash(script).start().wait().signal();
        assert_eq!(signal, Some(Signal::TERM.as_raw()));
    }
}

#[test]
fn what_the_command_sends_to_its_group_reaches_it_once() {
    let host = Host::new();
    let script = "trap 'echo got' USR1 USR2
        kill -USR1 0; kill -USR2 0; sleep 0.5; kill -USR1 0; sleep 0.5";
    let mut command = host.program("setsid");
    command.args(["--wait", LOCKCTL, "run", "k", "--", "sh", "-c", script]);
    assert_eq!(command.exits(0).out(), "got\ngot\ngot\n");
}
