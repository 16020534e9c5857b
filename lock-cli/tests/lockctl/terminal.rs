//! `lockctl` under an interactive shell, on a pseudo-terminal that `script` provides.

use std::fs;

use lock_testkit::{block_until, program};
use rustix::process::{Signal, kill_process};

use crate::support::{HOLD, Host, Job, STUBBORN_FAMILY, Start, state};

const PROMPT: &str = "prompt> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Types `line` at a new shell, where `sh job` runs `script`.
fn shell(host: &Host, line: &str, script: &str) -> Option<Job> {
    let program = program("script", "bsdutils")?;
    fs::write(host.path("job"), script).unwrap();
    let bash = format!("PS1='{PROMPT}' HISTFILE= exec bash --norc --noprofile --noediting -i");
    let mut command = host.program(program.to_str().unwrap());
    let mut shell = command
        .args(["-qfc", &bash, "/dev/null"])
        .env("SHELL", "/bin/sh")
        .start();
    shell.expect(PROMPT);
    shell.send(&format!("{line}\n"));
    Some(shell)
}

#[track_caller]
fn expect_status(shell: &mut Job, status: u8) {
    shell.expect(PROMPT);
    shell.send("echo status=$?.\n");
    shell.expect(&format!("status={status}."));
    shell.expect(PROMPT);
}

#[test]
fn the_command_reads_the_terminal_and_sees_it_resized() {
    let host = Host::new();
    let script = r#"test -t 0 && test -t 1 && test -t 2 || exit 1
        trap 'stty size' WINCH; stty rows 11 cols 77
        read -r line < /dev/tty; echo "got $line"; exit 3"#;
    let Some(mut shell) = shell(&host, "$LOCKCTL run k -- sh job", script) else {
        return;
    };
    shell.expect("11 77");
    shell.send("hello\n");
    shell.expect("got hello");
    expect_status(&mut shell, 3);
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let host = Host::new();
    let script = "trap 'echo interrupted' INT; trap 'echo marker' WINCH
        echo $(cut -d ' ' -f 4 /proc/$PPID/stat) $PPID > pids
        sleep 300 & echo ready; while :; do wait; done";
    let Some(mut shell) = shell(&host, "$LOCKCTL run k -- sh job", script) else {
        return;
    };
    shell.expect("ready");
    let [lockctl, keeper] = host.pids("pids")[..] else {
        panic!("no process ids")
    };
    // Frozen, so that a second SIGINT could not merge with the terminal's.
    kill_process(keeper, Signal::STOP).unwrap();
    block_until("the keeper has stopped", || state(keeper) == Some('T'));
    shell.send(CTRL_C);
    shell.expect("interrupted");
    kill_process(keeper, Signal::CONT).unwrap();
    // Signals are passed on in order, so the marker comes after any second SIGINT.
    kill_process(lockctl, Signal::WINCH).unwrap();
    shell.expect("marker");
    assert_eq!(shell.out().matches("interrupted").count(), 1);
}

#[test]
fn ctrl_c_ends_a_loop_of_commands_and_frees_the_key() {
    let host = Host::new();
    let line = "bash -c 'while :; do $LOCKCTL run k -- sh job; done'";
    let Some(mut shell) = shell(&host, line, HOLD) else {
        return;
    };
    shell.expect("ready");
    shell.send(CTRL_C);
    expect_status(&mut shell, 130);
    assert!(host.holders().is_empty());
}

#[test]
fn ctrl_z_suspends_the_job_which_keeps_the_key_until_it_is_resumed() {
    let host = Host::new();
    let script = "echo $$ > pid; echo ready; read -r line; echo \"got $line\"";
    let Some(mut shell) = shell(&host, "$LOCKCTL run k --ttl 4s -- sh job", script) else {
        return;
    };
    shell.expect("ready");
    shell.send(CTRL_Z);
    expect_status(&mut shell, 148);
    assert_eq!(state(host.pids("pid")[0]), Some('T'));
    host.run("k --wait 5s", "true").exits(75);
    shell.send("fg\nhello\n");
    shell.expect("got hello");
    expect_status(&mut shell, 0);
}

#[test]
fn a_background_job_that_reads_the_terminal_stops_until_it_is_in_front() {
    let host = Host::new();
    let line = "set -b; $LOCKCTL run k -- sh job &";
    let Some(mut shell) = shell(&host, line, "read -r line; echo \"got $line\"") else {
        return;
    };
    shell.expect("Stopped");
    shell.send("fg\nhello\n");
    shell.expect("got hello");
    expect_status(&mut shell, 0);
}

#[test]
fn closing_the_terminal_ends_the_command_and_frees_the_key() {
    // With `exec`, lockctl leads the session, as it does under `ssh -t`.
    for before in ["", "exec"] {
        let host = Host::new();
        let line = format!("{before} $LOCKCTL run k --ttl 1h -- sh job");
        let script = "echo $$ > pid; echo ready; exec sleep 300";
        let Some(mut shell) = shell(&host, &line, script) else {
            return;
        };
        shell.expect("ready");
        shell.signal(Signal::KILL);
        block_until("the key is free", || host.holders().is_empty());
        assert_eq!(state(host.pids("pid")[0]), None);
    }
}

#[test]
fn killing_the_whole_job_kills_those_who_left_it_too() {
    let host = Host::new();
    let line = "$LOCKCTL run k --ttl 1h -- sh job &";
    let Some(mut shell) = shell(&host, line, STUBBORN_FAMILY) else {
        return;
    };
    shell.expect("ready");
    shell.send("kill -9 %1\n");
    block_until("the key is free", || host.holders().is_empty());
    assert_eq!(host.family(), []);
}

#[test]
fn a_waiter_shows_who_holds_the_key_and_ctrl_c_ends_the_wait() {
    let host = Host::new();
    let _holder = host.run("k", HOLD).env("LOCK_OWNER", "web\x1b[2J1").ready();
    let _neighbour = host.hold("k2");
    let Some(mut shell) = shell(&host, "$LOCKCTL run k --wait forever -- true", "") else {
        return;
    };
    shell.expect("lockctl: waiting for key \"k\", held by web\\u{1b}[2J1\r\n");
    shell.send(CTRL_C);
    expect_status(&mut shell, 130);
    assert_eq!(host.holders()[0]["waiters"], 0);
}

#[test]
fn watch_redraws_the_screen() {
    let host = Host::new();
    let Some(mut shell) = shell(&host, "$LOCKCTL list --watch", "") else {
        return;
    };
    shell.expect("\x1b[2JKEY");
    let _holder = host.hold("newcomer");
    shell.expect("newcomer");
    shell.expect("\x1b[2JKEY");
    shell.send(CTRL_C);
    expect_status(&mut shell, 130);
}
