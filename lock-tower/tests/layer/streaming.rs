//! Streaming bodies, over a real socket.

use crate::support::*;
use axum::Router;
use axum::body::Body;
use axum::routing::any;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Full};
use lock_tower::LockLayer;
use lock_tower::lock_core::{LockError, OnLost, testing};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tower::ServiceExt;

const LAST_CHUNK: &str = "\r\n0\r\n\r\n";

type Chunks = mpsc::UnboundedSender<io::Result<&'static str>>;

/// Answers one request with the chunks that the test sends.
fn streamer(layer: LockLayer) -> (Router, Chunks) {
    let (chunks, mut receiver) = mpsc::unbounded_channel();
    let body = Body::from_stream(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    (answer_once(layer, body), chunks)
}

fn answer_once(layer: LockLayer, body: Body) -> Router {
    let body = Arc::new(Mutex::new(Some(body)));
    let handler = move || async move { body.lock().unwrap().take().unwrap() };
    Router::new().route("/orders/{id}", any(handler).layer(layer))
}

/// A response whose first chunk has reached the client.
async fn under_way(layer: LockLayer) -> (Client, Chunks) {
    let (app, chunks) = streamer(layer);
    let mut client = Client::send(serve(app).await, "GET", "/orders/7").await;
    chunks.send(Ok("first")).unwrap();
    client.expect("first").await;
    (client, chunks)
}

#[tokio::test]
async fn by_default_the_key_is_free_while_the_body_streams() {
    let locks = testing::install();
    let (mut client, chunks) = under_way(order_lock()).await;
    assert!(is_free(&locks.locker(), "order:7").await);
    chunks.send(Ok("second")).unwrap();
    client.expect("second").await;
}

#[tokio::test]
async fn hold_for_body_keeps_the_key_until_the_last_chunk() {
    let locks = testing::install();
    let (mut client, chunks) = under_way(order_lock().hold_for_body()).await;
    assert!(!is_free(&locks.locker(), "order:7").await);
    drop(chunks);
    client.expect(LAST_CHUNK).await;
    assert!(is_free(&locks.locker(), "order:7").await);
}

#[tokio::test]
async fn a_lost_lease_cuts_the_body_short() {
    let locks = testing::install();
    let (client, chunks) = under_way(order_lock().hold_for_body()).await;
    locks.lose("order:7");
    assert!(!client.closed().await.contains(LAST_CHUNK));
    assert!(chunks.is_closed());
}

#[tokio::test]
async fn losing_the_key_of_an_outer_layer_cuts_the_body_short() {
    let locks = testing::install();
    let (app, chunks) = streamer(order_lock().hold_for_body());
    let app = app.layer(LockLayer::new("shop"));
    let mut client = Client::send(serve(app).await, "GET", "/orders/7").await;
    chunks.send(Ok("first")).unwrap();
    client.expect("first").await;
    locks.lose("shop");
    assert!(!client.closed().await.contains(LAST_CHUNK));
}

#[tokio::test]
async fn on_lost_continue_lets_the_body_end() {
    let locks = testing::install();
    let layer = order_lock().hold_for_body().on_lost(OnLost::Continue);
    let (mut client, chunks) = under_way(layer).await;
    locks.lose("order:7");
    chunks.send(Ok("second")).unwrap();
    drop(chunks);
    assert!(client.expect(LAST_CHUNK).await.contains("second"));
}

#[tokio::test]
async fn a_client_that_hangs_up_ends_the_body_and_frees_the_key() {
    let locks = testing::install();
    let (client, chunks) = under_way(order_lock().hold_for_body()).await;
    client.hang_up().await;
    soon(chunks.closed()).await;
    until(async || is_free(&locks.locker(), "order:7").await).await;
}

#[tokio::test]
async fn a_body_that_fails_frees_the_key() {
    let locks = testing::install();
    let (client, chunks) = under_way(order_lock().hold_for_body()).await;
    chunks.send(Err(io::Error::other("disk"))).unwrap();
    assert!(!client.closed().await.contains(LAST_CHUNK));
    assert!(is_free(&locks.locker(), "order:7").await);
}

#[tokio::test]
async fn a_response_to_head_holds_nothing() {
    let locks = testing::install();
    let (app, _chunks) = streamer(order_lock().hold_for_body());
    let mut client = Client::send(serve(app).await, "HEAD", "/orders/7").await;
    client.expect("200 OK").await;
    assert!(is_free(&locks.locker(), "order:7").await);
}

#[tokio::test]
async fn a_held_body_keeps_its_length() {
    let _locks = testing::install();
    let app = echo(order_lock().hold_for_body());
    let mut client = Client::send(serve(app).await, "GET", "/orders/7").await;
    assert!(client.expect("order:7").await.contains("content-length: 7"));
}

#[tokio::test]
async fn a_body_of_known_length_frees_the_key_with_its_last_byte_and_keeps_its_trailers() {
    let locks = testing::install();
    let trailers = HeaderMap::from_iter([(http::header::ETAG, HeaderValue::from(1))]);
    let body =
        Full::new(Bytes::from("all")).with_trailers(std::future::ready(Some(Ok(trailers.clone()))));
    let app = answer_once(order_lock().hold_for_body(), Body::new(body));
    let response: Response<Body> = app.oneshot(request("/orders/7")).await.unwrap();
    assert!(!is_free(&locks.locker(), "order:7").await);

    let mut body = response.into_body();
    let frame = body.frame().await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), "all");
    assert!(is_free(&locks.locker(), "order:7").await);
    assert_eq!(body.collect().await.unwrap().trailers(), Some(&trailers));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_nobody_reads_keeps_the_key_for_max_hold_and_at_most_a_ttl() {
    let locks = testing::install();
    let (app, chunks) = streamer(order_lock().hold_for_body());
    chunks.send(Ok("stale")).unwrap();
    let response = app.oneshot(request("/orders/7")).await.unwrap();
    sleep(Duration::from_secs(299)).await;
    assert!(!is_free(&locks.locker(), "order:7").await);
    sleep(Duration::from_secs(32)).await;
    assert!(is_free(&locks.locker(), "order:7").await);

    let error = response.into_body().frame().await.unwrap().unwrap_err();
    assert!(error.to_string().contains("was lost"), "{error}");
}

#[tokio::test]
async fn a_held_body_re_enters_its_key() {
    let inner = testing::install().locker().lock("order:7");
    let chunk = inner
        .wait(Duration::ZERO)
        .run(async |_| Ok::<_, LockError>("inside"));
    let body = Body::from_stream(stream::once(chunk));
    let app = answer_once(order_lock().hold_for_body(), body);
    assert_eq!(post(&app, "/orders/7").await.text, "inside");
}

#[tokio::test]
async fn a_held_body_keeps_the_keys_of_the_layers_around_it() {
    let locks = testing::install();
    let (app, chunks) = streamer(order_lock().hold_for_body());
    let app = app.route_layer(LockLayer::new("shop"));
    let mut client = Client::send(serve(app).await, "GET", "/orders/7").await;
    client.expect("200 OK").await;
    assert!(!is_free(&locks.locker(), "shop").await);
    drop(chunks);
    client.expect(LAST_CHUNK).await;
    assert!(locks.locker().list("").await.unwrap().is_empty());
}
