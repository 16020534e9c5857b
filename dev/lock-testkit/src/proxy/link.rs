//! One connection through the proxy.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::rules::{Lane, Rules, Shared};

/// Bytes on their way, and when they are due. No bytes is the end of the stream.
type Piece = (Instant, Vec<u8>);

pub(super) async fn forward(client: TcpStream, number: u64, shared: Arc<Shared>) {
    let target = shared.rules.borrow().target;
    let Ok(server) = TcpStream::connect(target).await else {
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    let (requests, queued_requests) = unbounded_channel();
    let (replies, queued_replies) = unbounded_channel();
    let shared = &*shared;
    let flow = |upstream| Flow {
        shared,
        number,
        upstream,
    };
    let (up, down) = (flow(true), flow(false));

    // The sides end apart, because held requests outlive their client.
    let client_side = async {
        shared.open.fetch_add(1, SeqCst);
        tokio::select! {
            biased;
            () = shared.until(|rules| number < rules.closed_below) => {}
            _ = async {
                tokio::join!(up.read(from_client, requests), down.write(queued_replies, to_client))
            } => {}
        }
        shared.open.fetch_sub(1, SeqCst);
    };
    let server_side = async {
        tokio::join!(
            up.write(queued_requests, to_server),
            down.read(from_server, replies)
        )
    };
    tokio::join!(client_side, server_side);
}

/// One direction of one connection.
struct Flow<'a> {
    shared: &'a Shared,
    number: u64,
    upstream: bool,
}

impl Flow<'_> {
    fn lane(&self, rules: &Rules) -> Lane {
        match self.upstream {
            true => rules.requests,
            false => rules.replies,
        }
    }

    async fn read(&self, mut from: OwnedReadHalf, queue: UnboundedSender<Piece>) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = from.read(&mut buffer).await.unwrap_or(0);
            let mut bytes = buffer[..read].to_vec();
            let rules = self.shared.rules.borrow();
            if read > 0 && self.upstream {
                if let Some(recording) = &mut *self.shared.recording.lock().unwrap() {
                    recording.push(bytes.clone());
                }
                self.shared.requests.fetch_add(1, SeqCst);
                if let Some(rewrite) = &rules.rewrite_requests {
                    bytes = rewrite(bytes);
                }
            } else if let (1.., Some(rewrite)) = (read, &rules.rewrite) {
                bytes = rewrite(bytes);
            }
            let _ = queue.send((Instant::now() + self.lane(&rules).delay, bytes));
            if read == 0 {
                return;
            }
        }
    }

    /// Returning closes this direction.
    async fn write(&self, mut queue: UnboundedReceiver<Piece>, mut to: OwnedWriteHalf) {
        let mut broken = false;
        while let Some((due, bytes)) = queue.recv().await {
            // A timer would round every piece up to the next millisecond.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let passes = |rules: &Rules| {
                let held = self.upstream && self.number < rules.held_below;
                !held && !self.lane(rules).stall
            };
            self.shared.until(passes).await;
            broken |= self.lane(&self.shared.rules.borrow()).swallow;
            if bytes.is_empty() || (!broken && to.write_all(&bytes).await.is_err()) {
                break;
            }
        }
        // A silent network does not carry the news of a close either.
        self.shared.until(|rules| !self.lane(rules).swallow).await;
    }
}
