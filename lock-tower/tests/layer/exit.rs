//! The key is free by the time a response ends or the server exits.
//!
//! The server reaches Redis through a slow link and the test directly, so a release that was left
//! to the background would lose the race.

use crate::support::*;
use axum::Router;
use axum::body::Body;
use axum::routing::any;
use futures_util::stream;
use lock_testkit::servers::redis::REDIS;
use lock_testkit::{Deployment, Direction, Route};
use lock_tower::LockLayer;
use lock_tower::lock_core::{self, Locker};
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Notify;

async fn slow_redis() -> Option<(Deployment, Route, Locker)> {
    let redis = (REDIS.start)()?;
    let slow = redis.route();
    slow.each(|proxy| proxy.delay(Direction::Requests, Duration::from_millis(100)));
    let direct = Locker::builder().url(redis.url()).namespace("exit");
    Some((redis, slow, direct.connect().await.unwrap()))
}

#[tokio::test]
async fn the_key_is_free_before_the_client_has_the_whole_response() {
    let Some((_redis, slow, direct)) = slow_redis().await else {
        return;
    };
    let locker = Locker::builder().url(&slow.url).namespace("exit");
    let lock = LockLayer::new("order:7").locker(locker.connect().await.unwrap());
    let chunks = || Body::from_stream(stream::iter([io::Result::Ok("done")]));
    let app = Router::new()
        .route("/whole", any(async || "done"))
        .route("/chunked", any(move || async move { chunks() }))
        .route(
            "/declared",
            any(move || async move { ([("content-length", "4")], chunks()) }),
        );
    for lock in [lock.clone(), lock.hold_for_body()] {
        let address = serve(app.clone().route_layer(lock)).await;
        for (path, end) in [
            ("/whole", "done"),
            ("/chunked", "\r\n0\r\n\r\n"),
            ("/declared", "done"),
        ] {
            Client::send(address, "GET", path).await.expect(end).await;
            assert!(is_free(&direct, "order:7").await, "{path}");
        }
    }
}

#[tokio::test]
async fn a_graceful_shutdown_answers_the_request_and_leaves_the_key_free() {
    shut_down_mid_request(false).await;
}

#[tokio::test]
async fn the_lockers_shutdown_waits_for_a_handler_whose_client_is_gone() {
    shut_down_mid_request(true).await;
}

async fn shut_down_mid_request(hang_up: bool) {
    if is_child() {
        return soon(serve_one_request(hang_up)).await;
    }
    let Some((_redis, slow, direct)) = slow_redis().await else {
        return;
    };
    let mut server = child(&slow.url)
        .env("LOCK_NAMESPACE", "exit")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stderr.take().unwrap()).lines();
    let mut line = async || soon(lines.next_line()).await.unwrap().unwrap();

    let mut client = Client::send(line().await.parse().unwrap(), "POST", "/").await;
    assert_eq!(line().await, "shutting down");
    assert!(!is_free(&direct, "order:7").await);
    if hang_up {
        client.hang_up().await;
        assert_eq!(line().await, "axum returned");
        drop(server.stdin.take());
    } else {
        drop(server.stdin.take());
        client.expect("200 OK").await;
    }
    assert_eq!(line().await, "handler finished");
    assert!(soon(server.wait()).await.unwrap().success());
    assert!(is_free(&direct, "order:7").await);
}

/// The request starts the shutdown, and its handler ends when standard input does.
async fn serve_one_request(shut_locker_down: bool) {
    let requested = Arc::new(Notify::new());
    let request = requested.clone();
    let handler = move || async move {
        request.notify_one();
        tokio::io::stdin()
            .read_to_end(&mut Vec::new())
            .await
            .unwrap();
        eprintln!("handler finished");
    };
    let app = Router::new().route("/", any(handler).layer(LockLayer::new("order:7")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    eprintln!("{}", listener.local_addr().unwrap());
    let signal = async move {
        requested.notified().await;
        eprintln!("shutting down");
    };
    axum::serve(listener, app)
        .with_graceful_shutdown(signal)
        .await
        .unwrap();
    eprintln!("axum returned");
    if shut_locker_down {
        lock_core::global().await.unwrap().shutdown(DEADLINE).await;
    }
}
