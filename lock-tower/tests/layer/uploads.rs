//! A request's body is read before its key is taken.

use crate::support::*;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::map_request;
use axum::routing::post;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Limited, StreamBody};
use lock_tower::LockLayer;
use lock_tower::lock_core::testing;
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::ServiceBuilder;

const MIB: usize = 1 << 20;

/// Answers with the length of the body.
fn measure() -> Router {
    let length = post(async |body: Bytes| body.len().to_string());
    let route = length.route_layer(LockLayer::new("order:<id>"));
    Router::new().route("/orders/{id}", route)
}

/// A request whose body is still open.
struct Upload {
    frames: mpsc::UnboundedSender<Frame<Bytes>>,
    reply: JoinHandle<Reply>,
}

impl Upload {
    fn start(app: &Router, id: usize, kind: &str) -> Self {
        let (frames, mut sent) = mpsc::unbounded_channel();
        let body = futures_util::stream::poll_fn(move |cx| {
            sent.poll_recv(cx).map(|it| it.map(Ok::<_, Infallible>))
        });
        let request = Request::post(format!("/orders/{id}")).header("content-type", kind);
        let request = request.body(Body::new(StreamBody::new(body))).unwrap();
        let app = app.clone();
        let reply = tokio::spawn(async move { send(&app, request).await });
        Self { frames, reply }
    }

    /// On a paused clock, it returns once the layer has done all that it can.
    async fn write(self, bytes: usize) -> Self {
        let data = Frame::data(vec![b'x'; bytes].into());
        self.frames.send(data).unwrap();
        sleep(Duration::from_millis(1)).await;
        self
    }

    async fn finish(self) -> Reply {
        drop(self.frames);
        self.reply.await.unwrap()
    }
}

#[tokio::test]
async fn a_client_that_sends_half_a_body_holds_no_key() {
    let (_locks, app) = (testing::install(), measure());
    let address = serve(app.clone()).await;
    for (framing, half, rest) in [
        ("content-length: 6", "par", "cel"),
        ("transfer-encoding: chunked", "6\r\npar", "cel\r\n0\r\n\r\n"),
    ] {
        let mut client = Client::connect(address).await;
        let head = "POST /orders/7 HTTP/1.1\r\nhost: test\r\nexpect: 100-continue";
        client.write(&format!("{head}\r\n{framing}\r\n\r\n")).await;
        // The server says this once something reads the body.
        client.expect("100 Continue").await;
        client.write(half).await;
        assert_eq!(send(&app, request("/orders/7")).await.status, 200);
        client.write(rest).await;
        assert!(client.expect("\r\n\r\n6").await.contains("200 OK"));
    }
}

#[tokio::test(start_paused = true)]
async fn what_follows_the_first_two_mib_streams_under_the_lock() {
    let locker = testing::install().locker();
    let app = measure().layer(DefaultBodyLimit::disable());
    let upload = Upload::start(&app, 7, "text/plain");
    let upload = upload.write(MIB).await.write(MIB).await;
    assert!(is_free(&locker, "order:7").await);
    let upload = upload.write(1).await;
    assert!(!is_free(&locker, "order:7").await);
    let reply = upload.write(5).await.finish().await;
    assert_eq!(reply.text, (2 * MIB + 6).to_string());
}

#[tokio::test(start_paused = true)]
async fn a_body_over_a_limit_gets_its_413_without_being_finished() {
    let _locks = testing::install();
    let limit = async |request: Request| request.map(|body| Body::new(Limited::new(body, 10)));
    for (app, most) in [
        (measure(), 2 * MIB),
        (measure().layer(map_request(limit)), 10),
    ] {
        let upload = Upload::start(&app, 7, "text/plain").write(most).await;
        let upload = upload.write(1).await;
        assert_eq!(upload.reply.await.unwrap().status, 413);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_keeps_64_mib_and_gets_them_back_however_a_request_ends() {
    let (locker, app) = (testing::install().locker(), measure());
    for hangs_up in [true, false, true] {
        let mut uploads = Vec::new();
        for id in 0..32 {
            uploads.push(Upload::start(&app, id, "text/plain").write(2 * MIB).await);
        }
        assert!(locker.list("").await.unwrap().is_empty());
        let streamed = Upload::start(&app, 32, "text/plain").write(1).await;
        assert!(!is_free(&locker, "order:32").await);
        assert_eq!(streamed.finish().await.text, "1");
        for upload in uploads {
            if hangs_up {
                upload.reply.abort();
                upload.reply.await.unwrap_err();
            } else {
                assert_eq!(upload.finish().await.text, (2 * MIB).to_string());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_and_a_body_of_another_type_stream_under_the_lock() {
    let locker = testing::install().locker();
    let streaming = ServiceBuilder::new()
        .map_request(|request: Request| request.map(Box::pin))
        .layer(LockLayer::new("order:<id>"));
    let route = post(async |body: Bytes| body.len().to_string()).route_layer(streaming);
    for (app, kind) in [
        (measure(), "application/grpc+proto"),
        (Router::new().route("/orders/{id}", route), "text/plain"),
    ] {
        let upload = Upload::start(&app, 7, kind).write(3).await;
        assert!(!is_free(&locker, "order:7").await);
        assert_eq!(upload.finish().await.text, "3");
    }
}

#[tokio::test(start_paused = true)]
async fn the_handler_gets_the_bytes_in_order_with_their_size_and_trailers() {
    let _locks = testing::install();
    let describe = async |body: Body| {
        let size = body.size_hint().lower();
        let body = body.collect().await.unwrap();
        format!(
            "{size} {:?} {:?}",
            body.trailers().cloned(),
            body.to_bytes()
        )
    };
    let app = Router::new().route("/orders/{id}", post(describe).route_layer(order_lock()));
    let upload = Upload::start(&app, 7, "text/plain");
    let trailers = HeaderMap::from_iter([(http::header::ETAG, 1.into())]);
    let data = ["par", "", "cel"].map(|text| Frame::data(text.into()));
    for frame in data.into_iter().chain([Frame::trailers(trailers)]) {
        upload.frames.send(frame).unwrap();
    }
    let text = upload.finish().await.text;
    assert_eq!(text, r#"6 Some({"etag": "1"}) b"parcel""#);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_fails_after_five_minutes() {
    let _locks = testing::install();
    let body = Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>());
    let (request, began) = (
        Request::post("/orders/7").body(body),
        tokio::time::Instant::now(),
    );
    let response = tower::ServiceExt::oneshot(measure(), request.unwrap()).await;
    assert_eq!(response.unwrap().status(), 400);
    assert_eq!(began.elapsed().as_secs(), 300);
}
