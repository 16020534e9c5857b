//! Reaching a server, and what a failure on the way means.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{CONNECT, Host, ROUND_TRIP, StoreError, StoreResult, Tls};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub async fn open(host: &Host, tls: Option<&Tls>) -> io::Result<Stream> {
    let stream = TcpStream::connect((&*host.name, host.port)).await?;
    stream.set_nodelay(true)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.secure(&host.name, stream).await?),
        None => Box::new(stream),
    })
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
    let (mut cause, mut deadline) = (StoreError::not_applied("no host answered"), Instant::now());
    while failed.len() < count {
        if let Some(index) = untried.next() {
            attempts.push(attempt(index, None));
            deadline = Instant::now()
                + head_start
                    .filter(|_| !untried.is_empty())
                    .unwrap_or(CONNECT);
        }
        if head_start.is_some() && !cause.is_transient() {
            // The next host's certificate may be good, but a frozen one must not hide a wrong password.
            deadline = deadline.min(Instant::now() + ROUND_TRIP);
        }
        let ended = match head_start {
            Some(_) => timeout_at(deadline, attempts.next()).await,
            None => Ok(attempts.next().await),
        };
        match ended {
            Ok(Some((_, Ok(opened)))) => return Ok(opened),
            Ok(Some((index, Err(error)))) => {
                failed.insert(index);
                if error.is_transient() && head_start.is_some() {
                    attempts.push(attempt(index, head_start));
                }
                // A refusal says more than a host that is down.
                if cause.is_transient() {
                    cause = error;
                }
            }
            _ if untried.is_empty() => break,
            _ => {}
        }
    }
    Err(cause)
}

/// A failure of the network or of TLS. Client crates hand on the errors of rustls only as text.
pub fn failure(error: impl Display) -> StoreError {
    let text = error.to_string();
    let signs = [
        "peer certificate",
        "fatal alert",
        "corrupt message",
        "peer is incompatible",
    ];
    match signs.iter().any(|sign| text.contains(sign)) {
        true => StoreError::refused(format!(
            "TLS failed ({text}): check that the server speaks TLS, the host name, and the options `cacert`, `cert` and `key`"
        )),
        false => StoreError::unknown(text),
    }
}

/// A server that disagrees about TLS may hang up on the first request without a word.
pub fn explain_hang_up(error: StoreError, uses_tls: bool, tls_scheme: &str) -> StoreError {
    let text = error.to_string().to_lowercase();
    let signs = [
        "reset",
        "broken pipe",
        "end of file",
        "eof",
        "closed",
        "terminated",
        "hung up",
    ];
    if !error.is_transient() || !signs.iter().any(|sign| text.contains(sign)) {
        return error;
    }
    StoreError::not_applied(match uses_tls {
        true => {
            format!("{error}; if the server wants a client certificate, check `cert` and `key`")
        }
        false => format!("{error}; if the server speaks only TLS, write {tls_scheme}://"),
    })
}
