//! The short programs do what their comments say.

use lock_testkit::servers::local::FILE;
use lock_testkit::{Deployment, Process};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::io::{BufRead, BufReader, Write, read_to_string};
use std::net::TcpStream;
use std::process::{Command, Stdio};

fn command(program: &str, store: &Deployment) -> Command {
    let mut command = Command::new(program);
    command.env("LOCK_URL", store.url()).env("LOCK_OWNER", "me");
    command
}

fn lines(program: &str, store: &Deployment) -> Vec<String> {
    let output = command(program, store).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout.lines().map(Result::unwrap).collect()
}

macro_rules! prints {
    ($($test:ident: $program:literal => $lines:expr,)*) => {$(
        #[test]
        fn $test() {
            let program = env!(concat!("CARGO_BIN_EXE_", $program));
            assert_eq!(lines(program, &(FILE.start)().unwrap()), $lines);
        }
    )*};
}

prints! {
    payments_take_turns: "attribute" =>
        ["paying order 7", "paid order 7", "paying order 7", "paid order 7"],
    a_guard_keeps_its_key: "guard" =>
        ["invoice:42 is busy", "writing page 1", "writing page 2"],
    readers_overlap_and_the_writer_waits: "shared" =>
        ["reading", "the writer has to wait", "writing"],
    the_third_export_gets_no_permit: "permits" =>
        ["exporting", "no permit is free"],
    opposite_transfers_take_turns: "several_keys" =>
        ["debit 10", "credit 10", "debit 10", "credit 10"],
    a_detached_charge_outlives_its_caller: "detach" =>
        ["the caller gives up", "charged order 7"],
    the_leader_runs_its_jobs: "lead" =>
        ["leading: job 1", "leading: job 2", "leading: job 3"],
    an_operator_lists_revokes_and_forces: "operate" => [
        "job:import is held by me",
        "the holder was told to stop",
        "the next holder has a larger token",
    ],
}

#[test]
fn the_report_is_sent_by_one_run_of_two() {
    let store = (FILE.start)().unwrap();
    let run = || lines(env!("CARGO_BIN_EXE_min_hold"), &store);
    assert_eq!(run(), ["sending the report"]);
    assert_eq!(run(), ["another run has it"]);
}

#[test]
fn the_server_ships_an_order_and_stops_on_an_interrupt() {
    let store = (FILE.start)().unwrap();
    let mut command = command(env!("CARGO_BIN_EXE_layer"), &store);
    let mut server = Process::spawn(command.env("PORT", "0").stdout(Stdio::piped()));
    let server = server.child();
    let mut hint = String::new();
    let mut output = BufReader::new(server.stdout.take().unwrap());
    output.read_line(&mut hint).unwrap();

    let mut socket = TcpStream::connect(hint.split('/').nth(2).unwrap()).unwrap();
    socket
        .write_all(b"POST /orders/7/ship HTTP/1.0\r\n\r\n")
        .unwrap();
    let response = read_to_string(socket).unwrap();
    assert!(
        response.contains("shipped order 7 under token"),
        "{response}"
    );

    kill_process(Pid::from_child(server), Signal::INT).unwrap();
    assert!(server.wait().unwrap().success());
}

#[test]
fn each_program_is_under_40_lines() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            let lines = fs::read_to_string(&path).unwrap().lines().count();
            assert!(lines < 40, "{path:?}");
        }
    }
}
