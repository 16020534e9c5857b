//! The network between etcd members.
//!
//! All peers dial a member at one address, so a plain proxy there cannot cut the connections that
//! the member itself opens. This relay reads the sender from a header of each Raft request.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

type Isolated = watch::Receiver<Option<usize>>;

/// A relay in front of each member's peer port. Its thread ends when this is dropped.
#[derive(Debug)]
pub(super) struct Peers {
    addrs: Vec<SocketAddr>,
    isolated: watch::Sender<Option<usize>>,
}

impl Peers {
    pub(super) fn start(targets: &[SocketAddr]) -> Peers {
        let listen = |&target| {
            (
                std::net::TcpListener::bind("127.0.0.1:0").expect("cannot listen"),
                target,
            )
        };
        let relays: Vec<_> = targets.iter().map(listen).collect();
        let addrs = relays
            .iter()
            .map(|(listener, _)| listener.local_addr().expect("cannot listen"));
        let addrs: Vec<_> = addrs.collect();
        let senders = addrs
            .iter()
            .map(|addr| format!("x-peerurls: http://{addr}\r"))
            .collect();
        let (isolated, watching) = watch::channel(None);
        std::thread::spawn(move || serve(relays, senders, watching));
        Peers { addrs, isolated }
    }

    /// The addresses that the members advertise.
    pub(super) fn addrs(&self) -> &[SocketAddr] {
        &self.addrs
    }

    pub(super) fn isolate(&self, member: Option<usize>) {
        self.isolated.send_replace(member);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(
    relays: Vec<(std::net::TcpListener, SocketAddr)>,
    senders: Arc<[String]>,
    mut isolated: Isolated,
) {
    for (to, (listener, target)) in relays.into_iter().enumerate() {
        listener.set_nonblocking(true).expect("cannot listen");
        let listener = TcpListener::from_std(listener).expect("cannot listen");
        let (senders, isolated) = (senders.clone(), isolated.clone());
        tokio::spawn(async move {
            loop {
                if let Ok((peer, _)) = listener.accept().await {
                    tokio::spawn(relay(peer, to, target, senders.clone(), isolated.clone()));
                }
            }
        });
    }
    while isolated.changed().await.is_ok() {}
}

async fn relay(
    mut peer: TcpStream,
    to: usize,
    target: SocketAddr,
    senders: Arc<[String]>,
    isolated: Isolated,
) -> std::io::Result<()> {
    let mut member = TcpStream::connect(target).await?;
    peer.set_nodelay(true)?;
    member.set_nodelay(true)?;
    let (mut request, mut reply, mut from) = (vec![0; 16384], vec![0; 16384], None);
    loop {
        let (socket, bytes) = tokio::select! {
            read = peer.read(&mut request) => {
                let bytes = &request[..read?];
                let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
                from = from.or_else(|| senders.iter().position(|header| text.contains(header)));
                (&mut member, bytes)
            }
            read = member.read(&mut reply) => (&mut peer, &reply[..read?]),
        };
        let is_cut = isolated
            .borrow()
            .is_some_and(|cut| cut == to || Some(cut) == from);
        if is_cut || bytes.is_empty() {
            return Ok(());
        }
        socket.write_all(bytes).await?;
    }
}
