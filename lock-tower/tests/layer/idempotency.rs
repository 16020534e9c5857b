//! `IdempotencyLayer`, on two replicas with real sockets.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use http::request::Parts;
use lock_testkit::Deployment;
use lock_testkit::servers::local::FILE;
use lock_tower::IdempotencyLayer;
use lock_tower::lock_core::{Lease, Locker, testing};
use tokio::sync::Semaphore;

use crate::support::{Client, serve, until};

struct Shop {
    runs: AtomicUsize,
    /// A handler that is told to `wait` needs a permit.
    gate: Semaphore,
}

/// The request's body says what to do.
async fn handler(State(shop): State<Arc<Shop>>, lease: Option<Lease>, order: String) -> Response {
    let run = format!("run {};", shop.runs.fetch_add(1, SeqCst) + 1);
    match &*order {
        "wait" => shop.gate.acquire().await.unwrap().forget(),
        "panic" if !lease.is_some_and(|it| it.interrupted()) => panic!("as the test has asked"),
        "stream" => {
            let parts = [run, "end".into()].map(Ok::<_, Infallible>);
            return Body::from_stream(futures_util::stream::iter(parts)).into_response();
        }
        "large" => return (run + &"x".repeat(200_000) + "end").into_response(),
        "quotes" => return (run + &"\"".repeat(100_000) + "end").into_response(),
        "binary" => return vec![0xff, 0, 0xfe].into_response(),
        "busy" => return testing::errors::busy("k").into_response(),
        _ => {}
    }
    let status = order.parse().unwrap_or(StatusCode::CREATED);
    (
        status,
        [("x-receipt", "r-1"), ("set-cookie", "session=private")],
        run,
    )
        .into_response()
}

struct Replicas {
    addresses: Vec<SocketAddr>,
    shop: Arc<Shop>,
    /// Requests go to each replica in turn.
    sent: AtomicUsize,
    store: Deployment,
}

const KEY: &str = "idempotency-key: k\r\nx-account: a\r\n";

impl Replicas {
    async fn start(layer: IdempotencyLayer) -> Self {
        let (store, mut addresses) = ((FILE.start)().unwrap(), Vec::new());
        let (runs, gate) = (0.into(), Semaphore::new(0));
        let shop = Arc::new(Shop { runs, gate });
        for _ in 0..2 {
            let layer = layer
                .clone()
                .locker(Locker::connect(&store.url()).await.unwrap());
            let routes = Router::new().route("/{path}", any(handler).layer(layer));
            let app = routes.clone().nest("/v2", routes).with_state(shop.clone());
            addresses.push(serve(app).await);
        }
        Self {
            addresses,
            shop,
            sent: 0.into(),
            store,
        }
    }

    async fn by_account() -> Self {
        Self::start(IdempotencyLayer::new("<header.x-account>")).await
    }

    fn runs(&self) -> usize {
        self.shop.runs.load(SeqCst)
    }

    async fn open(&self, line: &str, headers: &str, body: &str) -> Client {
        let mut client = Client::connect(self.addresses[self.sent.fetch_add(1, SeqCst) % 2]).await;
        let length = match headers.contains("content-length") || headers.contains("chunked") {
            true => String::new(),
            false => format!("content-length: {}\r\n", body.len()),
        };
        let head =
            format!("{line} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{length}{headers}");
        client.write(&format!("{head}\r\n{body}")).await;
        client
    }

    /// Asserts the status of the response, and that it has this text.
    async fn expect(&self, [line, headers, body]: [&str; 3], status: u16, text: &str) -> String {
        let response = self.open(line, headers, body).await.closed().await;
        let is_right =
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(text);
        assert!(is_right, "{line} {headers} {body:.20}: {response:.500}");
        response
    }
}

#[tokio::test]
async fn a_request_without_the_header_or_with_a_safe_method_passes_through() {
    let replicas = Replicas::by_account().await;
    for (run, line, headers) in [
        (1, "POST /a", ""),
        (2, "POST /a", ""),
        (3, "GET /a", KEY),
        (4, "GET /a", KEY),
    ] {
        replicas
            .expect([line, headers, ""], 201, &format!("run {run};"))
            .await;
    }
    let strict = Replicas::start(IdempotencyLayer::new("all").required()).await;
    strict
        .expect(
            ["POST /a", "", ""],
            400,
            "Idempotency-Key header is missing",
        )
        .await;
    strict.expect(["GET /a", "", ""], 201, "run 1;").await;
}

#[tokio::test]
async fn a_bad_header_is_a_400_and_quoted_and_bare_keys_are_one() {
    let replicas = Replicas::start(IdempotencyLayer::new("all")).await;
    let send = async |key: &str, status, text| {
        let header = format!("idempotency-key: {key}\r\n");
        replicas
            .expect(["POST /a", &header, ""], status, text)
            .await;
    };
    let (longest, too_long) = (":".repeat(255), "k".repeat(256));
    for (key, cause) in [
        ("", "is empty"),
        ("\"\"", "is empty"),
        ("a\r\nidempotency-key: a", "given twice"),
        ("a, b", "given twice"),
        ("\"a\", \"b\"", "not one string"),
        ("\"a", "not one string"),
        ("é", "ASCII"),
        (&too_long, "over 255"),
    ] {
        send(key, 400, cause).await;
    }
    for (key, run) in [
        ("7", "run 1;"),
        ("\"7\"", "run 1;"),
        ("007", "run 2;"),
        (&longest, "run 3;"),
    ] {
        send(key, 201, run).await;
    }
}

#[tokio::test]
async fn a_repeat_gets_the_same_response_marked_and_without_its_cookie() {
    let replicas = Replicas::by_account().await;
    let first = replicas
        .expect(["POST /a", KEY, "pay"], 201, "set-cookie")
        .await;
    assert!(!first.contains("replayed"));
    for text in [
        "run 1;",
        "x-receipt: r-1",
        "idempotent-replayed: true",
        "text/plain",
    ] {
        let repeat = replicas.expect(["POST /a", KEY, "pay"], 201, text).await;
        assert!(!repeat.contains("cookie"), "{repeat}");
    }
    for file in std::fs::read_dir(&replicas.store.url()["file://".len()..]).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap_or_default();
        assert!(!text.contains("private"), "{text}");
    }
}

#[tokio::test]
async fn every_status_is_kept_but_those_that_ask_for_another_try() {
    let replicas = Replicas::by_account().await;
    // A handler may meet a busy lock after it has done part of its work.
    let kept = ["200", "402", "409", "500", "busy"].map(|order| (order, 1));
    let repeated = ["401", "403", "429", "503"].map(|order| (order, 2));
    for (order, runs) in kept.into_iter().chain(repeated) {
        let (before, key) = (replicas.runs(), KEY.replace(": k", &format!(": {order}")));
        for _ in 0..2 {
            replicas
                .expect(["POST /a", &key, order], order.parse().unwrap_or(409), "")
                .await;
        }
        assert_eq!(replicas.runs() - before, runs, "{order}");
    }
}

#[tokio::test]
async fn the_first_runs_to_its_end_after_a_hang_up_and_repeats_wait_five_seconds() {
    let (replicas, request) = (Replicas::by_account().await, ["POST /a", KEY, "wait"]);
    let first = replicas.open("POST /a", KEY, "wait").await;
    until(async || replicas.runs() == 1).await;
    first.hang_up().await;
    replicas.open("POST /a", KEY, "wait").await.hang_up().await;
    replicas
        .expect(["POST /a", KEY, "other"], 422, "key-reused")
        .await;
    let began = std::time::Instant::now();
    replicas.expect(request, 409, "retry-after").await;
    assert!(began.elapsed() >= Duration::from_secs(5));
    let finish = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        replicas.shop.gate.add_permits(1);
    };
    let repeat = || replicas.expect(request, 201, "run 1;");
    tokio::join!(repeat(), repeat(), finish);
    assert_eq!(replicas.runs(), 1);
}

#[tokio::test]
async fn the_key_of_another_request_is_a_422() {
    let replicas = Replicas::by_account().await;
    let key = &format!("{KEY}authorization: alice\r\n");
    replicas
        .expect(["POST /a?q", key, "pay"], 201, "run 1;")
        .await;
    for other in [
        ["PUT /a?q", key, "pay"],
        ["POST /b?q", key, "pay"],
        ["POST /v2/a?q", key, "pay"],
        ["POST /a?r", key, "pay"],
        ["POST /a?q", key, "pay more"],
        ["POST /a?q", KEY, "pay"],
        ["POST /a?q", &key.replace("alice", "bob"), "pay"],
        ["POST /a?q", &format!("{key}cookie: a=b\r\n"), "pay"],
    ] {
        let response = replicas.expect(other, 422, "urn:lock:key-reused").await;
        assert!(!response.contains("r-1"), "{response}");
    }
    assert_eq!(replicas.runs(), 1);
}

#[tokio::test]
async fn one_scope_never_sees_the_response_of_another() {
    let user = |request: &Parts| Some(request.headers.get("x-account")?.to_str().ok()?.into());
    let by_user = Replicas::start(IdempotencyLayer::from_fn(user)).await;
    let by_account = Replicas::by_account().await;
    let headers = |account, key| format!("x-account: {account}\r\nidempotency-key: {key}\r\n");
    for replicas in [&by_user, &by_account] {
        let pairs = [
            ("a", "k"),
            ("b", "k"),
            ("a:b", "c"),
            ("a", "b:c"),
            ("a", "b%3Ac"),
            ("7", "k"),
        ];
        for (index, (account, key)) in pairs.into_iter().enumerate() {
            let run = format!("run {};", index + 1);
            replicas
                .expect(["POST /a", &headers(account, key), ""], 201, &run)
                .await;
        }
        replicas
            .expect(
                ["POST /a", "idempotency-key: k\r\n", ""],
                400,
                "invalid-key",
            )
            .await;
        replicas
            .expect(["POST /a", &headers("", "k"), ""], 400, "invalid-key")
            .await;
    }
    by_account
        .expect(["POST /a", &headers("007", "k"), ""], 422, "")
        .await;
    // The function vouches for the user, whose credentials may have been renewed.
    let renewed = format!("{KEY}authorization: new\r\n");
    by_user
        .expect(["POST /a", &renewed, ""], 201, "run 1;")
        .await;
}

#[tokio::test]
async fn a_body_over_the_limit_is_a_413_that_takes_no_key() {
    let replicas = Replicas::by_account().await;
    let declared = format!("{KEY}content-length: {}\r\n", (2 << 20) + 1);
    replicas
        .expect(["POST /a", &declared, ""], 413, "too-large")
        .await;
    let chunked = format!("{KEY}transfer-encoding: chunked\r\n");
    let chunk = format!("200001\r\n{}", "x".repeat((2 << 20) + 1));
    replicas
        .expect(["POST /a", &chunked, &chunk], 413, "too-large")
        .await;
    replicas
        .expect(["POST /a", KEY, &"x".repeat(2 << 20)], 201, "run 1;")
        .await;
}

#[tokio::test]
async fn a_response_that_cannot_be_kept_reaches_its_client_and_a_repeat_does_not_run() {
    let replicas = Replicas::start(IdempotencyLayer::new("all").rerun()).await;
    for (order, length) in [("stream", 0), ("large", 200_000), ("quotes", 100_000)] {
        let key = format!("idempotency-key: {order}\r\n");
        assert!(
            replicas
                .expect(["POST /a", &key, order], 200, "end")
                .await
                .len()
                > length
        );
        replicas
            .expect(["POST /a", &key, order], 500, "urn:lock:not-kept")
            .await;
    }
    assert_eq!(replicas.runs(), 3);
}

#[tokio::test]
async fn a_body_that_is_no_text_is_replayed_byte_for_byte_until_its_time_is_over() {
    use tower::ServiceExt;

    let (_locks, runs, gate) = (testing::install(), 0.into(), Semaphore::new(0));
    let shop = Arc::new(Shop { runs, gate });
    let layer = IdempotencyLayer::new("all").remember(Duration::from_secs(60));
    let app = Router::new()
        .route("/", any(handler).layer(layer))
        .with_state(shop.clone());
    tokio::time::pause();
    for runs in [1, 1, 2] {
        let request = http::Request::post("/").header("idempotency-key", "k");
        let response = app
            .clone()
            .oneshot(request.body(Body::from("binary")).unwrap());
        let body = axum::body::to_bytes(response.await.unwrap().into_body(), 9).await;
        assert_eq!(
            (&*body.unwrap(), shop.runs.load(SeqCst)),
            (&[0xff, 0, 0xfe][..], runs)
        );
        tokio::time::sleep(Duration::from_secs(40)).await;
    }
}

#[tokio::test]
async fn after_a_panic_a_repeat_is_interrupted_or_with_rerun_runs() {
    let layer = IdempotencyLayer::new("all");
    for (layer, status, text) in [
        (layer.clone(), 500, "urn:lock:interrupted"),
        (layer.rerun(), 201, "run 2;"),
    ] {
        let replicas = Replicas::start(layer).await;
        assert_eq!(
            replicas.open("POST /a", KEY, "panic").await.closed().await,
            ""
        );
        replicas
            .expect(["POST /a", KEY, "panic"], status, text)
            .await;
    }
}

#[tokio::test]
async fn a_request_that_its_own_lock_kept_from_running_runs_when_it_is_repeated() {
    use crate::support::{order_lock, send};

    #[lock_tower::lock_core::distributed_lock(key = "order:<id>", wait = "0s", on_error = teapot)]
    async fn pay(axum::extract::Path(id): axum::extract::Path<u64>) -> StatusCode {
        StatusCode::OK
    }
    fn teapot(_: lock_tower::lock_core::LockError) -> StatusCode {
        StatusCode::IM_A_TEAPOT
    }

    let locker = testing::install().locker();
    let app = Router::new()
        .route("/attribute/{id}", any(pay))
        .route("/layer/{id}", any(async || ()).layer(order_lock()))
        .route_layer(IdempotencyLayer::new("all"));
    for (path, refusal) in [("/attribute/7", 418), ("/layer/7", 409)] {
        let request = || http::Request::post(path).header("idempotency-key", path);
        let status = async || {
            send(&app, request().body(Body::empty()).unwrap())
                .await
                .status
        };
        let held = locker.lock("order:7").acquire().await.unwrap();
        assert_eq!(status().await, refusal);
        held.release().await.unwrap();
        assert_eq!(status().await, 200);
    }
}
