//! Reaching a server, and what a failure on the way means.

use std::collections::HashSet;
use std::error::Error;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{DEFAULT_TIMEOUT, Host, StoreError, StoreResult, Tls, TlsWords};

/// How long an address is tried before the next one is tried too.
pub const HEAD_START: Duration = Duration::from_millis(500);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub async fn open(host: &Host, tls: Option<&Tls>) -> StoreResult<Stream> {
    let connect = |address| TcpStream::connect(address).map_err(StoreError::not_applied);
    let stream = any_address(host, connect).await?;
    stream.set_nodelay(true).map_err(failure)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.secure(&host.name, stream).await.map_err(failure)?),
        None => Box::new(stream),
    })
}

/// Opens the first of a host's addresses that answers.
pub async fn any_address<T, F: Future<Output = StoreResult<T>>>(
    host: &Host,
    open: impl Fn(SocketAddr) -> F,
) -> StoreResult<T> {
    let unknown = |error| StoreError::not_applied(format!("the host name has no address: {error}"));
    let found = lookup_host((&*host.name, host.port)).await;
    let addresses: Vec<_> = found.map_err(unknown)?.collect();
    first_to_answer(addresses.len(), Some(HEAD_START), |index| {
        open(addresses[index])
    })
    .await
}

/// Tries `count` hosts in turn, and fails once each has failed.
///
/// With a `head_start`, a host that is silent for so long has the next tried beside it, and one that
/// failed is tried again meanwhile: hosts that fail during an election must not wait for a frozen one.
pub async fn first_to_answer<T, F: Future<Output = StoreResult<T>>>(
    count: usize,
    head_start: Option<Duration>,
    open: impl Fn(usize) -> F,
) -> StoreResult<T> {
    let attempt = |index, pause: Option<Duration>| {
        let opening = open(index);
        async move {
            if let Some(pause) = pause {
                sleep(pause).await;
            }
            (index, opening.await)
        }
    };
    let (mut untried, mut attempts, mut failed) =
        (0..count, FuturesUnordered::new(), HashSet::new());
    let (mut cause, mut deadline) = (StoreError::not_applied("no host answered"), None);
    while failed.len() < count {
        if let Some(index) = untried.next() {
            attempts.push(attempt(index, None));
            let next = head_start.filter(|_| !untried.is_empty());
            deadline = next.map(|next| Instant::now() + next);
        }
        if head_start.is_some() && !cause.is_transient() {
            // The next host's certificate may be good, but a frozen one must not hide a wrong password.
            deadline.get_or_insert(Instant::now() + DEFAULT_TIMEOUT);
        }
        let ended = match deadline {
            Some(deadline) => timeout_at(deadline, attempts.next()).await,
            None => Ok(attempts.next().await),
        };
        match ended {
            Ok(Some((_, Ok(opened)))) => return Ok(opened),
            Ok(Some((index, Err(error)))) => {
                let is_news = failed.insert(index) && failed.len() > 1;
                if error.is_transient() && head_start.is_some() {
                    attempts.push(attempt(index, head_start));
                }
                // A refusal says more than a host that is down.
                if cause.is_transient() && (failed.len() == 1 || !error.is_transient()) {
                    cause = error;
                } else if is_news
                    && cause.is_transient()
                    && !cause.to_string().contains(&error.to_string())
                {
                    cause = cause.and(format!("; {error}"));
                }
            }
            _ if untried.is_empty() => break,
            _ => {}
        }
    }
    Err(cause)
}

/// A failure of the network or of TLS.
pub fn failure(error: impl Display) -> StoreError {
    let text = error.to_string();
    (TlsWords::USUAL.explain(&text)).unwrap_or_else(|| StoreError::unknown(text))
}

/// A failure of an HTTP client, whose cause is the last of its sources. `authority` is the setting that
/// names the certificates to trust.
pub fn http_failure(error: &(dyn Error + 'static), authority: &str) -> StoreError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    let cause = causes.last().cloned().unwrap_or_default();
    if cause.contains("invalid peer certificate") {
        StoreError::refused(format!("{cause}: check {authority}"))
    } else if cause.contains("InvalidContentType") {
        StoreError::not_applied("the server does not speak TLS, so write http://")
    } else if causes
        .iter()
        .any(|text| text.contains("client error (Connect)"))
    {
        StoreError::not_applied(cause)
    } else {
        StoreError::unknown(cause)
    }
}

/// A server that disagrees about TLS hangs up or stays silent, so a first failure to connect is put to
/// the test. `schemes` are those without and with TLS.
pub async fn explain(
    error: StoreError,
    host: &Host,
    tls: Option<&Tls>,
    [plain, secure]: [&str; 2],
) -> StoreError {
    if !error.is_transient() {
        return error;
    }
    let Some(tls) = tls else {
        // The shortest greeting of TLS 1.2. Whatever a server makes of it, it answers in TLS.
        let start = b"\x16\x03\x01\0\x2d\x01\0\0\x29\x03\x03";
        let hello = [&start[..], &[0; 33], b"\0\x02\xc0\x2f\x01\0"].concat();
        return match first_reply(host, &hello).await {
            Some([0x15 | 0x16, 3]) => {
                error.and(format!("; the server speaks only TLS: write {secure}://"))
            }
            _ => error,
        };
    };
    let text = error.to_string().to_lowercase();
    let signs = ["reset", "broken pipe", "end of file", "closed", "hung up"];
    if tls.was_asked_for_a_certificate() && signs.iter().any(|sign| text.contains(sign)) {
        return error
            .and("; the server had asked for a client certificate: check `cert` and `key`");
    }
    match first_reply(host, b"PING\r\n").await {
        Some([b'+' | b'-', _]) => {
            error.and(format!("; the server does not speak TLS: write {plain}://"))
        }
        _ => error,
    }
}

/// The first two bytes, if they come soon.
async fn first_reply(host: &Host, request: &[u8]) -> Option<[u8; 2]> {
    let ask = async {
        let (mut stream, mut reply) = (open(host, None).await.ok()?, [0; 2]);
        stream.write_all(request).await.ok()?;
        stream.read_exact(&mut reply).await.ok().map(|_| reply)
    };
    timeout(HEAD_START, ask).await.ok()?
}
