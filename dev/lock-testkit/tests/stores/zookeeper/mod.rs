//! What only ZooKeeper needs tested.

mod access;
mod failover;
mod sessions;
mod stored;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdout, Stdio};
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::{Guard, LockError, Locker};
use lock_testkit::servers::zookeeper::{self, Ensemble, Java};
use lock_testkit::{Direction, PATIENCE, Process, Proxy, Server, eventually};
use tokio::time::sleep;

use crate::suite::{
    assert_busy, assert_free, assert_freed, assert_kept, assert_told, ms, take, token, within,
};

/// Each test has JVMs of its own, and two tests' at a time are enough for a small machine.
static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

fn url(server: &Server) -> String {
    zookeeper::url(&[server.addr()])
}

async fn connect(url: &str) -> Result<Locker, LockError> {
    Locker::builder().url(url).namespace("app").connect().await
}

async fn hold(locker: &Locker, key: &str, ttl: Duration) -> Guard {
    locker
        .lock(key)
        .ttl(ttl)
        .wait(PATIENCE)
        .acquire()
        .await
        .unwrap()
}

/// The reply to a four-letter command.
fn ask(server: &Server, command: &str) -> String {
    let mut stream = TcpStream::connect(server.addr()).unwrap();
    stream.write_all(command.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn status(server: &Server, field: &str) -> String {
    let reply = ask(server, "srvr");
    reply
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap()
        .into()
}

fn nodes(server: &Server) -> usize {
    status(server, "Node count: ").parse().unwrap()
}

fn writes(server: &Server) -> usize {
    usize::from_str_radix(&status(server, "Zxid: 0x"), 16).unwrap()
}

/// The problems that `lockctl doctor` would print.
async fn warnings(locker: &Locker) -> String {
    let diagnosis = lock_core::__private::diagnose(locker).await.unwrap();
    assert!(diagnosis.server.unwrap().starts_with("ZooKeeper 3."));
    diagnosis
        .warnings
        .into_iter()
        .map(|warning| warning.problem + "\n")
        .collect()
}

/// `Rival.java`: a Curator client without credentials.
struct Rival {
    process: Process,
    replies: BufReader<ChildStdout>,
}

impl Rival {
    fn start(server: &Server) -> Option<Rival> {
        let mut command = Java::curator()?.command(server.site());
        command.arg(
            server
                .site()
                .write("Rival.java", include_str!("Rival.java")),
        );
        command.arg(server.addr().to_string());
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let replies = BufReader::new(process.child().stdout.take().unwrap());
        let mut rival = Rival { process, replies };
        assert!(rival.call(&["ls", "/"]).contains("zookeeper"));
        Some(rival)
    }

    fn call(&mut self, words: &[&str]) -> String {
        let input = self.process.child().stdin.as_mut().unwrap();
        writeln!(input, "{}", words.join("\t")).unwrap();
        let mut reply = String::new();
        assert_ne!(
            self.replies.read_line(&mut reply).unwrap(),
            0,
            "the JVM has ended"
        );
        reply.trim_end().into()
    }
}
