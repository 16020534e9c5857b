//! `lockctl run`: its options, and what the command gets.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use lock_testkit::block_until;
use lock_testkit::servers::{local::FILE, redis::REDIS};
use rustix::process::{Signal, kill_process};

use crate::support::{HOLD, Host, Start, state};

#[test]
fn the_status_is_the_commands_own_and_the_key_is_free_afterwards() {
    let host = Host::new();
    for status in [0, 1, 42, 255] {
        let job = host
            .run("k --wait 0s", &format!("exit {status}"))
            .exits(status);
        assert_eq!(job.out() + &job.err(), "");
    }
    assert!(host.holders().is_empty());
}

#[test]
fn the_command_gets_the_key_and_a_growing_token() {
    let host = Host::new();
    let token = || {
        let job = host
            .run("a:b/ü", &format!("echo $LOCK_KEY $LOCK_TOKEN; {HOLD}"))
            .ready();
        let token = host.holders()[0]["token"].as_u64().unwrap();
        assert_eq!(job.finish().out(), format!("a:b/ü {token}\nready\n"));
        token
    };
    assert!(token() < token());
}

#[test]
fn arguments_reach_the_command_byte_for_byte() {
    let host = Host::new();
    let mut command = host.run("k", r#"printf '%s|' "$@" > arguments"#);
    command.args(["sh", "--ttl", "", "a b", "$(x)", "--"]);
    command.arg(OsStr::from_bytes(b"\xff")).exits(0);
    assert_eq!(
        fs::read(host.path("arguments")).unwrap(),
        b"--ttl||a b|$(x)|--|\xff|"
    );
}

#[test]
fn the_command_has_the_streams_and_no_other_descriptor() {
    let host = Host::new();
    let mut job = host
        .run("k", "read -r line; echo out $line; echo err >&2")
        .start();
    job.send("in\n");
    let job = job.exits(0);
    assert_eq!((&*job.out(), &*job.err()), ("out in\n", "err\n"));

    let alone = host.program("ls").arg("/proc/self/fd").exits(0);
    assert_eq!(
        host.lockctl("run k -- ls /proc/self/fd").exits(0).out(),
        alone.out()
    );
}

#[test]
fn a_pipe_closes_when_the_command_closes_it() {
    let script = r#""$LOCKCTL" run k -- sh -c 'exec >&-; read -r _' | { cat; echo ready; }"#;
    let host = Host::new();
    host.bash(script).ready().finish();
}

#[test]
fn a_held_key_exits_75_without_running_the_command() {
    let host = Host::new();
    let _holder = host.hold("k");
    for wait in ["0", "300ms"] {
        let job = host.run(&format!("k --wait {wait}"), "echo ran").exits(75);
        let job = job.says("key \"k\" is held");
        // Off a terminal there is no word about the wait.
        assert_eq!((&*job.out(), job.err().lines().count()), ("", 1));
    }
    host.run("other --wait 0s", "true").exits(0);
}

#[test]
fn a_missing_command_exits_127_and_one_that_cannot_run_126() {
    let host = Host::new();
    fs::write(host.path("plain"), "true").unwrap();
    for (program, status) in [
        ("no-such-program", 127),
        ("./none", 127),
        ("./plain", 126),
        ("/", 126),
    ] {
        host.lockctl("run k --wait 0s --")
            .arg(program)
            .exits(status)
            .says(program);
    }
    assert!(host.holders().is_empty());
}

#[test]
fn waiters_run_in_order_of_arrival() {
    let host = Host::new();
    let holder = host.hold("k");
    let waiters = [1, 2, 3].map(|place| {
        let waiter = host
            .run("k --wait forever", &format!("echo {place} >> order"))
            .start();
        host.await_waiters(place);
        waiter
    });
    assert_eq!(host.read("order"), "");
    holder.finish();
    drop(waiters.map(|waiter| waiter.exits(0)));
    assert_eq!(host.read("order"), "1\n2\n3\n");
}

#[test]
fn contending_commands_lose_no_update() {
    for host in [FILE, REDIS].into_iter().filter_map(Host::on) {
        fs::write(host.path("count"), "0").unwrap();
        let add = "n=$(cat count); sleep 0.02; echo $((n + 1)) > count";
        let jobs = [(); 10].map(|()| host.run("k --wait forever", add).start());
        drop(jobs.map(|job| job.exits(0)));
        assert_eq!(host.read("count"), "10\n");
    }
}

#[test]
fn of_ten_processes_with_min_hold_one_runs_the_command() {
    for host in [FILE, REDIS].into_iter().filter_map(Host::on) {
        // Longer than a loaded machine can take to start all ten.
        let jobs = [(); 10].map(|()| {
            host.run("nightly --min-hold 5m", "echo ran >> runs")
                .start()
        });
        let mut statuses = jobs.map(|mut job| job.wait().code().unwrap());
        statuses.sort();
        assert_eq!(statuses, [0, 75, 75, 75, 75, 75, 75, 75, 75, 75]);
        assert_eq!(host.read("runs"), "ran\n");
        host.run("nightly --wait 0s", "true").exits(75);
    }
}

#[test]
fn min_hold_does_not_bind_if_the_command_cannot_start() {
    let host = Host::new();
    host.lockctl("run k --min-hold 5m -- /no/such/program")
        .exits(127);
    host.run("k --min-hold 5m", "true").exits(0);
}

#[test]
fn a_key_is_free_again_after_its_min_hold() {
    let host = Host::new();
    let start = std::time::Instant::now();
    host.run("k --min-hold 1s", "true").exits(0);
    host.run("k --wait forever", "true").exits(0);
    assert!(start.elapsed().as_secs() >= 1);
}

#[test]
fn shared_holders_admit_each_other_and_no_writer() {
    let host = Host::new();
    let readers = [(); 2].map(|()| host.hold("k --shared"));
    host.run("k --wait 0s", "true").exits(75);
    drop(readers.map(|reader| reader.finish()));
    host.run("k --wait 0s", "true").exits(0);
}

#[test]
fn permits_admit_that_many() {
    let host = Host::new();
    let [first, _second] = [(); 2].map(|()| host.hold("k --permits 2"));
    host.run("k --permits 2 --wait 0s", "true").exits(75);
    host.run("k --permits 3 --wait 0s", "true").exits(0);
    first.finish();
    host.run("k --permits 2 --wait 0s", "true").exits(0);
}

#[test]
fn a_command_keeps_the_key_for_longer_than_the_ttl() {
    let host = Host::new();
    let holder = host.hold("k --ttl 4s");
    assert!(host.holders()[0]["time_left_ms"].as_u64().unwrap() <= 4000);
    host.run("k --wait 5s", "true").exits(75);
    holder.finish();
}

#[test]
fn what_a_finished_command_left_in_the_background_runs_on_without_the_key() {
    let host = Host::new();
    let _job = host.run("k", "sleep 300 & echo $! > daemon").exits(0);
    let daemon = host.pids("daemon")[0];
    assert!(host.holders().is_empty() && state(daemon).is_some());
    kill_process(daemon, Signal::KILL).unwrap();
    block_until("it has ended", || state(daemon).is_none());
}
