//! Reaching a server, and opening or resuming a session on it.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::connection::Connection;
use super::timing;
use super::wire::{self, ANY_VERSION, Code, Hello, Reader, well_formed};
use lock_store::{CONNECT, Host, ROUND_TRIP, StoreError, StoreResult, StoreUrl, Tls, clock};

use lock_store::network::{self, Stream};
use lock_store::sync::Mutex;

/// A handshake's replies are a few dozen bytes.
const LONGEST_GREETING: u32 = 1024;

/// The servers, and what it takes to talk to them.
pub(crate) struct Ensemble {
    hosts: Vec<Host>,
    /// The host that last worked.
    last: AtomicUsize,
    tls: Option<Tls>,
    /// `user:password`.
    credentials: Option<String>,
}

impl Ensemble {
    pub(crate) fn new(url: &mut StoreUrl) -> StoreResult<Self> {
        let secure = match url.scheme.split_once('+') {
            Some((_, "tls")) => true,
            None => false,
            Some(_) => {
                return Err(StoreError::refused(
                    "unknown scheme: write zookeeper:// or zookeeper+tls://",
                ));
            }
        };
        let tls = Tls::take(url, secure, "zookeeper+tls")?;
        url.finish()?;
        let hosts = url.hosts(2181)?;
        if hosts.is_empty() {
            return Err(StoreError::refused(
                "the URL names no server: write zookeeper://host:2181",
            ));
        }
        if url.path.contains(',') && url.path.contains(':') {
            return Err(StoreError::refused(
                "write the chroot once, after the last server: zookeeper://a:2181,b:2181/chroot",
            ));
        }
        let credentials = match (&url.user, &url.password) {
            (Some(user), Some(password)) => Some(format!("{user}:{password}")),
            (None, None) => None,
            _ => {
                return Err(StoreError::refused(
                    "digest authentication needs user:password@",
                ));
            }
        };
        // Clients spread over the servers.
        let last = AtomicUsize::new(getrandom::u32().unwrap_or(0) as usize % hosts.len());
        Ok(Self {
            hosts,
            last,
            tls,
            credentials,
        })
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// Tries each server once, and updates `hello` to resume the session that it gets. `None` says
    /// that the session has expired. The user must be allowed to read `root`, if it exists.
    pub(crate) async fn dial(
        &self,
        hello: &Mutex<Hello>,
        root: &str,
    ) -> StoreResult<Option<(Connection, Stream)>> {
        // A session is resumed because its server failed, so that one is tried last.
        let first = self.last.load(Ordering::Relaxed) + usize::from(hello.lock().session != 0);
        let open = |turn| async move {
            let index = (first + turn) % self.hosts.len();
            let opened = self.open(&self.hosts[index], hello, root).await?;
            self.last.store(index, Ordering::Relaxed);
            Ok(opened)
        };
        // One at a time, because a second connection of a session evicts the first.
        let opened = network::first_to_answer(self.hosts.len(), None, open).await;
        opened.map_err(StoreError::before_sending)
    }

    async fn open(
        &self,
        host: &Host,
        hello: &Mutex<Hello>,
        root: &str,
    ) -> StoreResult<Option<(Connection, Stream)>> {
        let granted = |hello: &Hello| Duration::from_millis(hello.timeout_ms.max(0) as u64);
        let ours = hello.lock().clone();
        let limit = match ours.session {
            0 => (CONNECT / self.hosts.len() as u32).max(ROUND_TRIP),
            // Leases are running out.
            _ => timing::patience(granted(&ours)),
        };
        let sent = clock::now();
        let greeting = async {
            let mut stream = network::open(host, self.tls.as_ref()).await?;
            send(&mut stream, &ours.encode()).await?;
            Ok((
                wire::read_frame(&mut stream, LONGEST_GREETING).await?,
                stream,
            ))
        };
        let (frame, mut stream) = within(limit, greeting).await?;
        let reply = well_formed(Hello::decode(&frame))?;
        if reply.timeout_ms <= 0 {
            return Ok(None);
        }
        *hello.lock() = reply.clone();
        self.introduce(&mut stream, root, limit.max(ROUND_TRIP))
            .await?;
        Ok(Some((Connection::new(granted(&reply), sent), stream)))
    }

    /// Authenticates, and makes one write. That shows that the server has a quorum, and puts all later
    /// reads behind whatever the session's earlier connections have left unconfirmed.
    async fn introduce(&self, stream: &mut Stream, root: &str, limit: Duration) -> StoreResult<()> {
        let mut requests = Vec::new();
        if let Some(credentials) = &self.credentials {
            wire::digest_auth(credentials).write(wire::AUTH_XID, &mut requests);
        }
        wire::check([(root, ANY_VERSION)]).write(1, &mut requests);
        within(limit, send(stream, &requests)).await?;
        if self.has_credentials() {
            let frame = within(limit, wire::read_frame(stream, LONGEST_GREETING)).await?;
            well_formed(Reader(&frame).header())?
                .1
                .map_err(|code| code.at(root))?;
        }
        let frame = within(limit, wire::read_frame(stream, LONGEST_GREETING)).await?;
        let mut reader = Reader(&frame);
        well_formed(reader.header())?
            .1
            .map_err(|code| code.at(root))?;
        match well_formed(reader.multi_verdict())? {
            Ok(()) | Err(Code::NO_NODE) => Ok(()),
            Err(code) => Err(code.at(root)),
        }
    }

    /// Each server's reply to `srvr`, or `None` if it gives none.
    pub(crate) async fn statuses(&self) -> Vec<(&Host, Option<String>)> {
        let ask = async |host| {
            let (mut stream, mut text) =
                (network::open(host, self.tls.as_ref()).await?, Vec::new());
            send(&mut stream, b"srvr").await?;
            // The server may hang up without ending TLS properly.
            let _ = stream.take(4096).read_to_end(&mut text).await;
            Ok(String::from_utf8_lossy(&text).into_owned())
        };
        let mut asked = Vec::new();
        for host in &self.hosts {
            let reply = within(ROUND_TRIP / 2, ask(host));
            asked.push(async move { (host, reply.await.ok()) });
        }
        futures_util::future::join_all(asked).await
    }
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> StoreResult<T> {
    let late = |_| StoreError::not_applied(format!("no reply within {limit:?}"));
    timeout(limit, step)
        .await
        .map_err(late)?
        .map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                StoreError::not_applied(
                    "the server hung up: it has no quorum, has too many connections from this host \
             (maxClientCnxns), or differs from the URL on TLS or client certificates",
                )
            }
            _ => network::failure(error),
        })
}
