//! A pipelined connection in memcached's text protocol.
//!
//! The client crates await each `cas` before they send the next, which would renew one lease per
//! round trip.

use std::collections::HashMap;
use std::io;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
    BufWriter,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use lock_store::{Host, StoreError, StoreResult, network, report};

const LONGEST_LINE: u64 = 4096;
/// By default a server keeps no item above 1 MiB.
const LONGEST_RESPONSE: u64 = 32 << 20;
const MOST_STATS: usize = 1000;
const UNAUTHENTICATED: &str = "CLIENT_ERROR unauthenticated";

type Asker = oneshot::Sender<Response>;

pub(crate) struct Connection {
    requests: mpsc::UnboundedSender<(Vec<u8>, Asker)>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) struct Item {
    pub(crate) version: u64,
    pub(crate) data: Vec<u8>,
}

#[derive(Default)]
struct Response {
    item: Option<Item>,
    stats: HashMap<String, String>,
    /// The line that ends it.
    status: String,
}

impl Connection {
    pub(crate) async fn open(host: &Host) -> StoreResult<Self> {
        let stream = network::open(host, None).await?;
        let (reader, writer) = tokio::io::split(stream);
        let (requests, unsent) = mpsc::unbounded_channel();
        let (sent, unanswered) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let ended = tokio::try_join!(send(writer, unsent, sent), receive(reader, unanswered));
            if let Err(error) = ended {
                report!(debug, %error, "a memcached connection ended");
            }
        });
        Ok(Self {
            requests,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// A server that runs with `--auth-file` takes the first `set` as a login.
    pub(crate) async fn log_in(&self, credentials: &str) -> StoreResult<()> {
        // Any other server would store the password as an item.
        match &*self.exchange("version\r\n".into()).await?.status {
            UNAUTHENTICATED => {}
            status if status.starts_with("VERSION") => {
                return Err(StoreError::refused(
                    "the server asks for no password: take it out of the URL, or start memcached with --auth-file",
                ));
            }
            status => return Err(failure(status)),
        }
        let request = format!("set login 0 0 {}\r\n{credentials}\r\n", credentials.len());
        match &*self.exchange(request).await?.status {
            "STORED" => Ok(()),
            _ => Err(StoreError::refused(
                "the server refused the user or the password",
            )),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> StoreResult<Option<Item>> {
        Ok(self.fetch(format!("gets {name}\r\n")).await?.item)
    }

    /// `group` is empty for the general figures.
    pub(crate) async fn stats(&self, group: &str) -> StoreResult<HashMap<String, String>> {
        Ok(self.fetch(format!("stats {group}\r\n")).await?.stats)
    }

    /// Writes an item if it still has `version`, or is still missing. Returns whether it did.
    pub(crate) async fn swap(
        &self,
        name: &str,
        version: Option<u64>,
        seconds: u64,
        data: &str,
    ) -> StoreResult<bool> {
        let item = format!("{name} 0 {seconds} {}", data.len());
        let request = match version {
            Some(version) => format!("cas {item} {version}\r\n{data}\r\n"),
            None => format!("add {item}\r\n{data}\r\n"),
        };
        match &*self.exchange(request).await?.status {
            "STORED" => Ok(true),
            "NOT_STORED" | "EXISTS" | "NOT_FOUND" => Ok(false),
            status => Err(failure(status)),
        }
    }

    async fn fetch(&self, request: String) -> StoreResult<Response> {
        let response = self.exchange(request).await?;
        match &*response.status {
            "END" => Ok(response),
            status => Err(failure(status)),
        }
    }

    async fn exchange(&self, request: String) -> StoreResult<Response> {
        let (asker, response) = oneshot::channel();
        let sent = self.requests.send((request.into(), asker));
        sent.map_err(|_| StoreError::not_applied("the connection was closed"))?;
        response
            .await
            .map_err(|_| StoreError::unknown("the connection was closed before the reply"))
    }
}

fn failure(status: &str) -> StoreError {
    match status {
        UNAUTHENTICATED => StoreError::refused(
            "the server wants a user and a password: write memcached://user:password@host",
        ),
        _ => StoreError::unknown(format!("the server answered {status:?}")),
    }
}

async fn send(
    writer: impl AsyncWrite + Unpin,
    mut unsent: mpsc::UnboundedReceiver<(Vec<u8>, Asker)>,
    sent: mpsc::UnboundedSender<Asker>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some((request, asker)) = unsent.recv().await {
        sent.send(asker).map_err(io::Error::other)?;
        writer.write_all(&request).await?;
        if unsent.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}

async fn receive(
    reader: impl AsyncRead + Unpin,
    mut unanswered: mpsc::UnboundedReceiver<Asker>,
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let response = read_response(&mut reader).await?;
        // After a write that it could not parse, the server reads the data as another command.
        let out_of_step =
            response.status == "ERROR" || response.status.starts_with("CLIENT_ERROR bad");
        let _ = unanswered
            .try_recv()
            .map_err(io::Error::other)?
            .send(response);
        if out_of_step {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
}

async fn read_response(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Response> {
    let (mut response, reader) = (Response::default(), &mut reader.take(LONGEST_RESPONSE));
    loop {
        let mut line = String::new();
        (&mut *reader)
            .take(LONGEST_LINE)
            .read_line(&mut line)
            .await?;
        let line = line
            .strip_suffix("\r\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["VALUE", _, _, length, version] => {
                let length: u32 = length.parse().map_err(io::Error::other)?;
                let version = version.parse().map_err(io::Error::other)?;
                let mut data = Vec::new();
                (&mut *reader)
                    .take(length.into())
                    .read_to_end(&mut data)
                    .await?;
                reader.read_exact(&mut [0; 2]).await?;
                response.item = Some(Item { version, data });
            }
            ["STAT", name, value, ..] if response.stats.len() < MOST_STATS => {
                drop(response.stats.insert(name.into(), value.into()))
            }
            ["STAT", ..] => {}
            _ => {
                response.status = line.into();
                return Ok(response);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn fuzz() {
        let samples = [
            "VALUE lock:a 0 2 7\r\n{}\r\nEND\r\n",
            "STAT time 1700000000\r\nSTAT evictions on\r\nEND\r\n",
            "STORED\r\n",
        ];
        lock_fuzz::fuzz(&samples, |mut input| {
            read_response(&mut input).now_or_never()?.ok()
        });
    }

    #[test]
    fn a_response_without_an_end_is_refused() {
        let start = &b"VALUE lock:a 0 4294967295 7\r\n"[..];
        let mut endless = BufReader::new(start.chain(tokio::io::repeat(b'x')));
        assert!(read_response(&mut endless).now_or_never().unwrap().is_err());
    }
}
