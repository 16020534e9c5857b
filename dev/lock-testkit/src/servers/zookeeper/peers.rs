//! The links between an ensemble's members.
//!
//! A plain proxy would not do. To vote, a member tells its peer an address to call back, which would
//! go round the proxy. And a follower that is accepted and then dropped, because the new leader does
//! not listen yet, starts another election, where one that is refused would try again.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A member's ports: for followers, and for votes.
type Ports = [SocketAddr; 2];

/// A bit for each member that is cut off.
type CutOff = u8;

/// Its thread ends when it is dropped.
#[derive(Debug)]
pub(super) struct Peers {
    /// For each member, the addresses at which it finds each member.
    views: Vec<Vec<Ports>>,
    cut_off: watch::Sender<CutOff>,
}

#[derive(Clone)]
struct Link {
    ends: CutOff,
    cut_off: watch::Receiver<CutOff>,
    target: SocketAddr,
    /// On a link for votes, where the target finds the caller.
    call_back: Option<SocketAddr>,
}

impl Peers {
    pub(super) fn start(members: &[Ports]) -> Peers {
        let mut views = vec![members.to_vec(); members.len()];
        let mut listeners = Vec::new();
        for (from, view) in views.iter_mut().enumerate() {
            for (to, ports) in view.iter_mut().enumerate().filter(|&(to, _)| to != from) {
                for (kind, port) in ports.iter_mut().enumerate() {
                    let listener =
                        std::net::TcpListener::bind("127.0.0.1:0").expect("cannot listen");
                    listener.set_nonblocking(true).expect("cannot listen");
                    *port = listener.local_addr().expect("cannot listen");
                    listeners.push((listener, from, to, kind));
                }
            }
        }
        let (cut_off, watching) = watch::channel(0);
        let link = |(listener, from, to, kind): (_, usize, usize, usize)| {
            let link = Link {
                ends: 1 << from | 1 << to,
                cut_off: watching.clone(),
                target: members[to][kind],
                call_back: (kind == 1).then(|| views[to][from][kind]),
            };
            (listener, link)
        };
        let links = listeners.into_iter().map(link).collect();
        std::thread::spawn(move || serve(links, watching));
        Peers { views, cut_off }
    }

    /// The `server.N` lines of a member's configuration.
    pub(super) fn server_lines(&self, member: usize) -> Vec<String> {
        let line =
            |(id, [quorum, votes]): (_, &Ports)| format!("server.{id}={quorum}:{}", votes.port());
        (1..).zip(&self.views[member]).map(line).collect()
    }

    pub(super) fn cut_off(&self, member: usize) {
        self.cut_off.send_modify(|members| *members |= 1 << member);
    }

    pub(super) fn is_cut_off(&self, member: usize) -> bool {
        *self.cut_off.borrow() & 1 << member != 0
    }

    pub(super) fn heal(&self) {
        self.cut_off.send_replace(0);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(links: Vec<(std::net::TcpListener, Link)>, mut peers: watch::Receiver<CutOff>) {
    for (listener, link) in links {
        let listener = TcpListener::from_std(listener).expect("cannot listen");
        tokio::spawn(async move {
            loop {
                if let Ok((caller, _)) = listener.accept().await {
                    tokio::spawn(link.clone().carry(caller));
                }
            }
        });
    }
    while peers.changed().await.is_ok() {}
}

impl Link {
    fn is_cut(&self) -> bool {
        *self.cut_off.borrow() & self.ends != 0
    }

    async fn carry(self, mut caller: TcpStream) -> io::Result<()> {
        if self.is_cut() {
            return Ok(());
        }
        let mut target = TcpStream::connect(self.target).await;
        for _ in 0..50 {
            if target.is_ok() || self.call_back.is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            target = TcpStream::connect(self.target).await;
        }
        let mut target = target?;
        caller.set_nodelay(true)?;
        target.set_nodelay(true)?;
        if let Some(address) = self.call_back {
            // The protocol's version and the caller's id, then its address with the length in front.
            let mut start = [0; 16];
            caller.read_exact(&mut start).await?;
            let length = caller.read_u32().await?;
            caller.read_exact(&mut vec![0; length as usize]).await?;
            let address = address.to_string();
            let length = (address.len() as u32).to_be_bytes();
            target
                .write_all(&[&start[..], &length, address.as_bytes()].concat())
                .await?;
        }
        let ((from_caller, to_caller), (from_target, to_target)) = (caller.split(), target.split());
        tokio::select! {
            ended = self.pump(from_caller, to_target) => ended,
            ended = self.pump(from_target, to_caller) => ended,
        }
    }

    async fn pump(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (mut buffer, mut cut_off) = (vec![0; 64 * 1024], self.cut_off.clone());
        loop {
            let read = from.read(&mut buffer).await.unwrap_or(0);
            // Not even the news of a close crosses a cut.
            let _ = cut_off.wait_for(|members| members & self.ends == 0).await;
            if read == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..read]).await?;
        }
    }
}
