//! A replica's process, as the demo controls it.

use anyhow::{Context, Result, bail};
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::task::JoinHandle;

pub(crate) struct Replica {
    pub(crate) name: char,
    address: String,
    pid: Pid,
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// The token, or the error.
    pub(crate) text: String,
}

impl Replica {
    pub(crate) async fn start(name: char, url: &OsStr, books: &Path) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .arg("replica")
            .arg(books)
            .env("LOCK_URL", url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // If the demo is killed, a replica exits as its input ends. A paused one cannot, but
            // the system hangs up on a stopped process whose group has lost its parent.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let mut output = BufReader::new(child.stdout.take().context("no output")?).lines();
        let Some(address) = output.next_line().await? else {
            bail!("replica {name} did not start ({})", child.wait().await?);
        };
        let pid = pid.context("no process id")?;
        Ok(Self {
            name,
            address,
            pid,
            child,
            output,
        })
    }

    pub(crate) fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    pub(crate) fn post(&self, path: &str) -> impl Future<Output = Result<Reply>> + use<> {
        let request = Request::post(format!("http://{}{path}", self.address));
        // Only the route that pays looks at it.
        let request = request.header("idempotency-key", path).body(Body::empty());
        async move {
            let client = Client::builder(TokioExecutor::new()).build_http();
            let response = client.request(request?).await?;
            let status = response.status();
            let text = to_bytes(Body::new(response.into_body()), usize::MAX).await?;
            let text = String::from_utf8(text.into())?;
            Ok(Reply { status, text })
        }
    }

    /// Starts a purchase that stalls just before its write. Returns its token and its later reply.
    pub(crate) async fn stall(
        &mut self,
        route: &str,
        item: u64,
    ) -> Result<(u64, JoinHandle<Result<Reply>>)> {
        let mut reply = tokio::spawn(self.post(&format!("/{route}/{item}?stall=true")));
        tokio::select! {
            line = self.output.next_line() => Ok((line?.context("the replica died")?.parse()?, reply)),
            early = &mut reply => bail!("replica {} did not get the lock: {:?}", self.name, early??),
        }
    }

    pub(crate) fn pause(&self) -> Result<()> {
        Ok(kill_process(self.pid, Signal::STOP)?)
    }

    /// Ends the pause and the stall.
    pub(crate) async fn resume(&mut self) -> Result<()> {
        kill_process(self.pid, Signal::CONT)?;
        let input = self.child.stdin.as_mut().context("no input")?;
        Ok(input.write_all(b"\n").await?)
    }

    pub(crate) async fn kill(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            self.child.kill().await?;
        }
        Ok(())
    }
}
