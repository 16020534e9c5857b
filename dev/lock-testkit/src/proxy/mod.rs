//! A TCP proxy that injects network faults.

mod link;
mod rules;

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;

use self::rules::{Lane, Rules, Shared};

/// Which traffic a fault strikes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From client to server.
    Requests,
    /// From server to client.
    Replies,
    /// Requests and replies.
    Both,
}

/// A loopback proxy in front of one server.
///
/// It has its own thread, so it works while the test's runtime is blocked, and stops on drop.
pub struct Proxy {
    addr: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    /// Starts forwarding a free port to `target`.
    pub fn start(target: SocketAddr) -> Proxy {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("cannot listen");
        listener.set_nonblocking(true).expect("cannot listen");
        let addr = listener.local_addr().expect("cannot listen");
        let shared = Arc::new(Shared {
            rules: watch::Sender::new(Rules {
                target,
                requests: Lane::default(),
                replies: Lane::default(),
                cut: false,
                closed_below: 0,
                held_below: 0,
                rewrite: None,
                rewrite_requests: None,
                stopped: false,
            }),
            connections: AtomicU64::new(0),
            open: AtomicUsize::new(0),
            requests: AtomicUsize::new(0),
            recording: Mutex::new(None),
        });
        let thread = std::thread::spawn({
            let shared = shared.clone();
            move || serve(listener, shared)
        });
        Proxy {
            addr,
            shared,
            thread: Some(thread),
        }
    }

    /// The address for clients.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The server's address.
    pub fn target(&self) -> SocketAddr {
        self.shared.rules.borrow().target
    }

    /// Sends new connections to another server. Open ones stay until [`disconnect`](Self::disconnect).
    pub fn retarget(&self, target: SocketAddr) {
        self.change(|rules| rules.target = target);
    }

    /// Delays traffic that arrives from now on, keeping its order.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.change_lanes(direction, |lane| lane.delay = delay);
    }

    /// Discards traffic, delayed traffic included, and closes nothing.
    ///
    /// TCP has no gaps, so a connection that lost bytes stays silent that way even after `heal`.
    pub fn swallow(&self, direction: Direction) {
        self.change_lanes(direction, |lane| lane.swallow = true);
    }

    /// Keeps traffic back until `heal`, like a partition that TCP rides out.
    pub fn stall(&self, direction: Direction) {
        self.change_lanes(direction, |lane| lane.stall = true);
    }

    /// Closes the open connections. New ones work.
    pub fn disconnect(&self) {
        self.change(|rules| rules.closed_below = self.shared.connections.load(SeqCst));
    }

    /// Closes the open connections, and each new one until `heal`.
    pub fn cut(&self) {
        self.change(|rules| rules.cut = true);
        self.disconnect();
    }

    /// Ends every delay, swallow, stall and cut.
    pub fn heal(&self) {
        self.change(|rules| {
            (rules.requests, rules.replies) = Default::default();
            rules.cut = false;
        });
    }

    /// Holds back the requests of the connections that are open now. New connections work.
    pub fn hold_requests(&self) {
        self.change(|rules| rules.held_below = self.shared.connections.load(SeqCst));
    }

    /// Delivers what was held back, even if its client has hung up or was disconnected since.
    pub fn deliver_held(&self) {
        self.change(|rules| rules.held_below = 0);
    }

    /// Passes each piece of the clients' traffic through `rewrite`.
    pub fn rewrite_requests(&self, rewrite: impl Fn(Vec<u8>) -> Vec<u8> + Send + Sync + 'static) {
        self.change(|rules| rules.rewrite_requests = Some(Arc::new(rewrite)));
    }

    /// Passes each piece of the server's traffic through `rewrite`.
    pub fn rewrite_replies(&self, rewrite: impl Fn(Vec<u8>) -> Vec<u8> + Send + Sync + 'static) {
        self.change(|rules| rules.rewrite = Some(Arc::new(rewrite)));
    }

    /// For servers that name each other to clients: has each port in a reply, if the byte `end` follows it,
    /// become that of its proxy.
    pub fn rewrite_ports(proxies: &[Proxy], end: u8) {
        let swap = |proxy: &Proxy| (proxy.target().port(), proxy.addr().port());
        let swaps: Vec<_> = proxies.iter().map(swap).collect();
        let rewrite = move |mut bytes: Vec<u8>| {
            for start in 1..bytes.len().saturating_sub(5) {
                if b":\n".contains(&bytes[start - 1]) && bytes[start + 5] == end {
                    let digits = &mut bytes[start..start + 5];
                    let port = str::from_utf8(digits)
                        .ok()
                        .and_then(|port| port.parse().ok());
                    if let Some((_, to)) = swaps.iter().find(|(from, _)| Some(*from) == port) {
                        digits.copy_from_slice(format!("{to:05}").as_bytes());
                    }
                }
            }
            bytes
        };
        for proxy in proxies {
            proxy.rewrite_replies(rewrite.clone());
        }
    }

    /// How many requests clients have sent, whatever became of them.
    ///
    /// It knows no protocol: bytes that arrive together are one request. That is exact for a
    /// client that awaits each reply; for one that pipelines, use [`record`](Self::record).
    pub fn requests(&self) -> usize {
        self.shared.requests.load(SeqCst)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    /// Starts keeping requests, afresh.
    pub fn record(&self) {
        *self.shared.recording.lock().unwrap() = Some(Vec::new());
    }

    /// The requests since [`record`](Self::record).
    pub fn recorded(&self) -> Vec<Vec<u8>> {
        let recording = self.shared.recording.lock().unwrap().clone();
        recording.expect("call record first")
    }

    fn change(&self, change: impl FnOnce(&mut Rules)) {
        self.shared.rules.send_modify(change);
    }

    fn change_lanes(&self, direction: Direction, change: impl Fn(&mut Lane)) {
        self.change(|rules| {
            if direction != Direction::Replies {
                change(&mut rules.requests);
            }
            if direction != Direction::Requests {
                change(&mut rules.replies);
            }
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|rules| rules.stopped = true);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxy({} to {})", self.addr, self.target())
    }
}

impl Shared {
    async fn until(&self, condition: impl FnMut(&Rules) -> bool) {
        let _ = self.rules.subscribe().wait_for(condition).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(listener: std::net::TcpListener, shared: Arc<Shared>) {
    let listener = TcpListener::from_std(listener).expect("cannot listen");
    loop {
        tokio::select! {
            () = shared.until(|rules| rules.stopped) => return,
            accepted = listener.accept() => {
                let Ok((client, _)) = accepted else { continue };
                let number = shared.connections.fetch_add(1, SeqCst);
                if !shared.rules.borrow().cut {
                    tokio::spawn(link::forward(client, number, shared.clone()));
                }
            }
        }
    }
}
