//! The kit's own parts do what the other tests rely on.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lock_testkit::servers::redis;
use lock_testkit::{
    Certs, Direction, PATIENCE, Process, Proxy, Site, answers, block_until, program,
};

fn serves(addr: SocketAddr) -> bool {
    answers(addr, "PING\r\n", "+PONG")
}

#[test]
fn a_server_pauses_resumes_and_restarts_with_or_without_its_data() {
    let args = ["--appendonly", "yes", "--appendfsync", "always"];
    let Some(server) = redis::start(&args) else {
        return;
    };
    assert!(answers(server.addr(), "SET a 1\r\n", "+OK"));
    server.pause();
    assert!(!serves(server.addr()));
    server.resume();
    server.wait_ready();
    server.restart();
    assert!(answers(server.addr(), "EXISTS a\r\n", ":1"));
    server.restart_empty();
    assert!(answers(server.addr(), "EXISTS a\r\n", ":0"));
    server.kill();
    assert!(!serves(server.addr()));
}

/// This test binary again, running one test with `KIT_CHILD` set.
fn rerun(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command.env("KIT_CHILD", "1");
    command
}

#[test]
fn a_paused_server_and_its_folder_go_when_the_test_process_is_killed() {
    let Some(server) = redis::start(&[]) else {
        return;
    };
    if std::env::var_os("KIT_CHILD").is_some() {
        server.pause();
        eprintln!("{} {}", server.addr(), server.site().dir().display());
        return std::thread::sleep(PATIENCE);
    }
    let mut command = rerun("a_paused_server_and_its_folder_go_when_the_test_process_is_killed");
    let mut test = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()));
    let mut lines = BufReader::new(test.child().stderr.take().unwrap()).lines();
    let line = lines.next().unwrap().unwrap();
    let (addr, folder) = line.split_once(' ').unwrap();
    assert!(TcpListener::bind(addr).is_err());
    test.child().kill().unwrap();
    block_until("the port is free", || TcpListener::bind(addr).is_ok());
    assert!(!std::path::Path::new(folder).exists());
}

#[test]
fn a_missing_program_is_a_visible_skip_and_in_ci_a_failure() {
    if std::env::var_os("KIT_CHILD").is_some() {
        return assert!(program("no-such-server", "its-package").is_none());
    }
    for (ci, passes) in [("", true), ("true", false)] {
        let mut command = rerun("a_missing_program_is_a_visible_skip_and_in_ci_a_failure");
        let output = command.env("CI", ci).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), passes, "{said}");
        assert_eq!(said.contains("SKIPPED"), passes, "{said}");
        assert!(said.contains("its-package"), "{said}");
    }
}

#[test]
fn an_unprivileged_site_is_not_root_and_can_write_its_data() {
    let site = Site::unprivileged();
    let user = site.run(site.command("sh").args(["-c", "touch file && id -u"]));
    assert_ne!(user.trim(), "0");
    assert!(!site.is_empty());
}

#[test]
fn certificates_pass_a_mutual_handshake_only_under_their_own_authority() {
    let Some(cli) = program("redis-cli", "redis-tools") else {
        return;
    };
    let (certs, mut site) = (Certs::loopback(), Site::new());
    let port = site.extra_port().port().to_string();
    let args = [
        ["--tls-port", &port],
        ["--tls-ca-cert-file", certs.ca.to_str().unwrap()],
        ["--tls-cert-file", certs.server_cert.to_str().unwrap()],
        ["--tls-key-file", certs.server_key.to_str().unwrap()],
    ];
    let Some(_server) = redis::start_at(site, args.as_flattened()) else {
        return;
    };
    for (trusted, reply) in [(&certs, "PONG\n"), (&Certs::loopback(), "")] {
        let mut command = Command::new(&cli);
        command.args(["--tls", "-p", &port]);
        command.arg("--cacert").arg(&trusted.ca);
        command.arg("--cert").arg(&certs.client_cert);
        command.arg("--key").arg(&certs.client_key);
        assert_eq!(
            command.arg("PING").output().unwrap().stdout,
            reply.as_bytes()
        );
    }
}

struct Wire {
    listener: TcpListener,
    proxy: Proxy,
}

impl Wire {
    fn new() -> Wire {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(listener.local_addr().unwrap());
        Wire { listener, proxy }
    }

    /// The client's end and the server's.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.proxy.addr()).unwrap();
        (client, self.listener.accept().unwrap().0)
    }
}

/// What arrives next; nothing if the connection is closed.
fn receive(stream: &mut TcpStream) -> Vec<u8> {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut buffer = [0; 64];
    let read = stream.read(&mut buffer).unwrap();
    buffer[..read].to_vec()
}

fn passes(from: &mut TcpStream, to: &mut TcpStream) -> bool {
    from.write_all(b"hello").unwrap();
    receive(to) == b"hello"
}

fn is_silent(stream: &mut TcpStream) -> bool {
    let window = Duration::from_millis(300);
    stream.set_read_timeout(Some(window)).unwrap();
    let read = stream.read(&mut [0]);
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn the_proxy_delays_counts_and_records() {
    let wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    let delay = Duration::from_millis(200);
    wire.proxy.record();
    wire.proxy.delay(Direction::Requests, delay);
    let start = Instant::now();
    assert!(passes(&mut client, &mut server) && passes(&mut client, &mut server));
    assert!(start.elapsed() >= 2 * delay);
    assert!(passes(&mut server, &mut client));
    assert_eq!((wire.proxy.requests(), wire.proxy.connections()), (2, 1));
    assert_eq!(wire.proxy.recorded(), [b"hello"; 2]);
}

#[test]
fn the_proxy_swallows_one_direction_and_leaves_no_gap_in_a_stream() {
    let wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    wire.proxy.swallow(Direction::Replies);
    server.write_all(b"lost").unwrap();
    assert!(passes(&mut client, &mut server) && is_silent(&mut client));
    wire.proxy.heal();
    server.write_all(b"after a gap").unwrap();
    assert!(is_silent(&mut client));
    let (mut client, mut server) = wire.connect();
    assert!(passes(&mut server, &mut client));
}

#[test]
fn the_proxy_delivers_stalled_traffic_when_healed() {
    let wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    wire.proxy.stall(Direction::Both);
    client.write_all(b"kept").unwrap();
    assert!(is_silent(&mut server));
    wire.proxy.heal();
    assert_eq!(receive(&mut server), b"kept");
}

#[test]
fn the_proxy_cuts_old_and_new_connections_and_can_be_retargeted() {
    let mut wire = Wire::new();
    let (mut client, mut server) = wire.connect();
    wire.proxy.cut();
    let mut refused = TcpStream::connect(wire.proxy.addr()).unwrap();
    for end in [&mut client, &mut server, &mut refused] {
        assert_eq!(receive(end), b"");
    }
    wire.listener = TcpListener::bind("127.0.0.1:0").unwrap();
    wire.proxy.retarget(wire.listener.local_addr().unwrap());
    wire.proxy.heal();
    let (mut client, mut server) = wire.connect();
    assert!(passes(&mut client, &mut server));
}

#[test]
fn the_proxy_delivers_a_held_request_after_its_client_has_moved_on() {
    let wire = Wire::new();
    let (mut old_client, mut old_server) = wire.connect();
    wire.proxy.hold_requests();
    old_client.write_all(b"late").unwrap();
    block_until("the request is held", || wire.proxy.requests() == 1);
    wire.proxy.disconnect();
    assert_eq!(receive(&mut old_client), b"");
    let (mut client, mut server) = wire.connect();
    assert!(passes(&mut client, &mut server) && is_silent(&mut old_server));
    wire.proxy.deliver_held();
    assert_eq!(receive(&mut old_server), b"late");
}
