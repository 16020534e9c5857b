//! A relay that delays requests, and counts Redis commands.
//!
//! The test kit's proxy does neither exactly: its timers make up to two milliseconds of one, and it
//! counts pipelined commands as one request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::stats::median;

pub(crate) const DELAY: Duration = Duration::from_millis(1);

/// It listens until the process ends.
#[derive(Debug)]
pub(crate) struct Relay {
    pub(crate) addr: SocketAddr,
    commands: Arc<AtomicUsize>,
}

impl Relay {
    pub(crate) fn start(target: SocketAddr, delay: Duration) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").expect("cannot listen");
        let addr = listener.local_addr().expect("cannot listen");
        let commands = Arc::new(AtomicUsize::new(0));
        let relay = Relay {
            addr,
            commands: commands.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let commands = commands.clone();
                thread::spawn(move || carry(&client, target, delay, &commands));
            }
        });
        relay
    }

    pub(crate) fn commands(&self) -> usize {
        self.commands.load(SeqCst)
    }
}

fn carry(
    client: &TcpStream,
    target: SocketAddr,
    delay: Duration,
    commands: &AtomicUsize,
) -> io::Result<()> {
    let server = &TcpStream::connect(target)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (queue, queued) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|threads| {
        threads.spawn(move || {
            let _ = io::copy(&mut { server }, &mut { client });
            client.shutdown(Shutdown::Both)
        });
        threads.spawn(move || {
            for (arrived, bytes) in queued {
                thread::sleep(delay.saturating_sub(arrived.elapsed()));
                { server }.write_all(&bytes)?;
            }
            server.shutdown(Shutdown::Both)
        });
        let mut requests = BufReader::with_capacity(64 * 1024, Tap { client, queue });
        while skip_command(&mut requests).is_some() {
            commands.fetch_add(1, SeqCst);
        }
        // Any other protocol is only carried.
        io::copy(&mut requests, &mut io::sink()).map(drop)
    })
}

/// Queues for the server whatever is read through it.
struct Tap<'a> {
    client: &'a TcpStream,
    queue: mpsc::Sender<(Instant, Vec<u8>)>,
}

impl Read for Tap<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.client.read(buffer)?;
        let _ = self.queue.send((Instant::now(), buffer[..read].to_vec()));
        Ok(read)
    }
}

fn skip_command(from: &mut impl BufRead) -> Option<()> {
    for _ in 0..length(from, '*')? {
        let argument = length(from, '$')? + 2;
        io::copy(&mut from.by_ref().take(argument), &mut io::sink()).ok()?;
    }
    Some(())
}

fn length(from: &mut impl BufRead, mark: char) -> Option<u64> {
    let mut line = String::new();
    from.read_line(&mut line).ok()?;
    line.strip_prefix(mark)?.trim_end().parse().ok()
}

/// What [`DELAY`] comes to, with the relay's own work and the kernel's slack.
pub(crate) fn added_seconds() -> f64 {
    let round_trip = |addr| {
        let mut stream = TcpStream::connect(addr).expect("cannot connect");
        let ping = |_| {
            let start = Instant::now();
            stream
                .write_all(b"?")
                .and_then(|()| stream.read_exact(&mut [0]))
                .expect("no echo");
            start.elapsed().as_secs_f64()
        };
        median(&(0..101).map(ping).collect::<Vec<_>>())
    };
    round_trip(Relay::start(echo(), DELAY).addr) - round_trip(echo())
}

/// A server for one connection.
fn echo() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("cannot listen");
    let addr = listener.local_addr().expect("cannot listen");
    thread::spawn(move || {
        let (stream, _) = listener.accept()?;
        io::copy(&mut &stream, &mut &stream)
    });
    addr
}

#[test]
fn commands_are_counted_however_they_are_split_or_joined() {
    let relay = Relay::start(echo(), DELAY);
    let mut stream = TcpStream::connect(relay.addr).unwrap();
    // The second command's argument looks like a command.
    let commands =
        b"*1\r\n$4\r\nPING\r\n*2\r\n$4\r\nECHO\r\n$11\r\n*1\r\n$1\r\nx\r\n\r\n".repeat(3);
    for piece in [&commands[..2], &commands[2..33], &commands[33..]] {
        let (start, mut echoed) = (Instant::now(), vec![0; piece.len()]);
        stream.write_all(piece).unwrap();
        stream.read_exact(&mut echoed).unwrap();
        assert_eq!(echoed, piece);
        assert!(start.elapsed() >= DELAY);
    }
    // The relay closes once it has read everything.
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(relay.commands(), 6);
}
