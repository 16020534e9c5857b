//! Handlers that a test steers, and clients for them.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::any;
use http::{HeaderMap, Request, StatusCode};
use lock_tower::LockLayer;
use lock_tower::lock_core::{Lease, LockError, Locker};
use serde_json::Value;
use std::net::SocketAddr;
use std::time::Duration;
use std::{env, thread};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tower::ServiceExt;

/// Shorter than the default ttl, so that expiry never passes for a release.
pub(crate) const DEADLINE: Duration = Duration::from_secs(20);

/// A route and its key, which no problem response may show.
pub(crate) const URI: &str = "/orders/private";
pub(crate) const KEY: &str = "order:private";

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(DEADLINE, future).await;
    outcome.expect("the deadline passed")
}

pub(crate) async fn until(condition: impl AsyncFn() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub(crate) async fn is_free(locker: &Locker, key: &str) -> bool {
    match locker.lock(key).try_acquire().await {
        Ok(guard) => guard.release().await.map(|()| true).unwrap(),
        Err(LockError::Busy { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}

pub(crate) async fn waiters(locker: &Locker, key: &str) -> usize {
    locker.list(key).await.unwrap()[0].waiters
}

/// Locks the order of `/orders/{id}`, and tries once.
pub(crate) fn order_lock() -> LockLayer {
    LockLayer::new("order:<id>").wait(Duration::ZERO)
}

/// Answers on `route` with the key that it holds.
pub(crate) fn echo_at(route: &str, layer: LockLayer) -> Router {
    let key = async |lease: Lease| lease.key().to_string();
    Router::new().route(route, any(key).layer(layer))
}

pub(crate) fn echo(layer: LockLayer) -> Router {
    echo_at("/orders/{id}", layer)
}

/// A handler that has started and waits for the test.
pub(crate) struct Visit {
    pub(crate) lease: Lease,
    finish: oneshot::Sender<()>,
}

impl Visit {
    pub(crate) fn finish(self) {
        self.finish.send(()).expect("the handler was dropped");
    }

    pub(crate) async fn dropped(mut self) {
        soon(self.finish.closed()).await;
    }
}

pub(crate) struct Visits(mpsc::UnboundedReceiver<Visit>);

impl Visits {
    pub(crate) async fn next(&mut self) -> Visit {
        soon(self.0.recv()).await.unwrap()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Serves `/orders/{id}` with a handler that answers `done` when its visit is finished.
pub(crate) fn gated(layer: LockLayer) -> (Router, Visits) {
    let (started, visits) = mpsc::unbounded_channel();
    let handler = move |lease: Lease| async move {
        let (finish, finished) = oneshot::channel();
        assert!(started.send(Visit { lease, finish }).is_ok());
        finished.await.map_or("abandoned", |()| "done")
    };
    let app = Router::new().route("/orders/{id}", any(handler).layer(layer));
    (app, Visits(visits))
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

pub(crate) fn request(uri: &str) -> Request<Body> {
    Request::post(uri).body(Body::empty()).unwrap()
}

pub(crate) async fn send(app: &Router, request: Request<Body>) -> Reply {
    let response = soon(app.clone().oneshot(request)).await.unwrap();
    let (head, body) = response.into_parts();
    let body = soon(to_bytes(body, usize::MAX)).await.unwrap();
    Reply {
        status: head.status,
        headers: head.headers,
        text: String::from_utf8(body.into()).unwrap(),
    }
}

pub(crate) async fn post(app: &Router, uri: &str) -> Reply {
    send(app, request(uri)).await
}

/// Posts from a task of its own.
pub(crate) fn start(app: &Router, uri: &str) -> JoinHandle<Reply> {
    let (app, request) = (app.clone(), request(uri));
    tokio::spawn(async move { send(&app, request).await })
}

pub(crate) async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// One request on a bare socket, so that a test sees the framing and chooses when to hang up.
pub(crate) struct Client {
    socket: TcpStream,
    received: String,
}

impl Client {
    pub(crate) async fn send(address: SocketAddr, method: &str, path: &str) -> Self {
        let mut client = Self::connect(address).await;
        client
            .write(&format!("{method} {path} HTTP/1.1\r\nhost: test\r\n\r\n"))
            .await;
        client
    }

    pub(crate) async fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        let received = String::new();
        Self { socket, received }
    }

    pub(crate) async fn write(&mut self, text: &str) {
        self.socket.write_all(text.as_bytes()).await.unwrap();
    }

    /// Reads until `text` has arrived, and returns all that has.
    pub(crate) async fn expect(&mut self, text: &str) -> &str {
        while !self.received.contains(text) {
            assert!(self.read().await, "no {text:?} in {:?}", self.received);
        }
        &self.received
    }

    /// Reads until the server closes the connection.
    pub(crate) async fn closed(mut self) -> String {
        while self.read().await {}
        self.received
    }

    /// Hangs up, and waits until the server has noticed.
    pub(crate) async fn hang_up(mut self) -> String {
        self.socket.shutdown().await.unwrap();
        self.closed().await
    }

    async fn read(&mut self) -> bool {
        let mut bytes = Vec::new();
        soon(self.socket.read_buf(&mut bytes)).await.unwrap();
        self.received += str::from_utf8(&bytes).unwrap();
        !bytes.is_empty()
    }
}

/// Checks what all problem responses have in common, and returns the body.
#[track_caller]
pub(crate) fn assert_problem(reply: &Reply, status: u16, kind: &str) -> Value {
    assert_eq!(reply.status, status, "{reply:?}");
    assert_eq!(reply.headers["content-type"], "application/problem+json");
    if matches!(status, 409 | 429) {
        let seconds = reply.headers["retry-after"].to_str().unwrap();
        assert!(seconds.parse::<u32>().unwrap() > 0);
    }
    let owner = format!(":{}", std::process::id());
    for secret in ["private", "memory", "127.0.0.1", &owner] {
        assert!(!reply.text.contains(secret), "{}", reply.text);
    }
    let problem: Value = serde_json::from_str(&reply.text).unwrap();
    assert_eq!(problem["status"], status);
    assert_eq!(problem["type"], format!("urn:lock:{kind}"));
    problem
}

const CHILD: &str = "LOCK_TEST_CHILD";

/// Runs the current test again in a process of its own, whose global locker comes from `url`.
pub(crate) fn child(url: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .envs([(CHILD, "1"), ("LOCK_URL", url)])
        .kill_on_drop(true);
    command
}

pub(crate) fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}
