//! An axum handler runs to its end when its client hangs up.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{Extension, FromRef, FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use lock_core::{LockError, distributed_lock, testing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Gate, Outcome, assert_fails, in_time, is_held, list, until, until_waiting};

/// The application's own error, so this needs no feature of `lock-core`.
struct AppError;

impl From<LockError> for AppError {
    fn from(_: LockError) -> Self {
        Self
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        StatusCode::CONFLICT.into_response()
    }
}

#[derive(Default)]
struct Shop {
    provider: Gate,
    charges: AtomicUsize,
    paid: Mutex<HashSet<u64>>,
}

/// A server that tells how many requests it is serving.
struct Server(SocketAddr, Arc<()>);

impl Server {
    async fn start(app: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self(listener.local_addr().unwrap(), Arc::new(()));
        let requests = Arc::downgrade(&server.1);
        let count = move |request: Request, next: Next| {
            let counted = requests.upgrade();
            async move { (next.run(request).await, counted).0 }
        };
        tokio::spawn(axum::serve(listener, app.layer(from_fn(count))).into_future());
        server
    }

    async fn post(&self, id: impl Display) -> TcpStream {
        let mut client = TcpStream::connect(self.0).await.unwrap();
        let request = format!("POST /{id} HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        client
    }

    async fn until_serving(&self, requests: usize) {
        until(async || Arc::strong_count(&self.1) == requests + 1).await;
    }
}

async fn succeeds(mut client: TcpStream) {
    let mut response = String::new();
    in_time(client.read_to_string(&mut response)).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
}

#[tokio::test]
async fn twenty_orders_whose_clients_hang_up_and_retry_are_charged_once() {
    #[distributed_lock(key = "order:<id>")]
    async fn pay(State(shop): State<Arc<Shop>>, Path(id): Path<u64>) -> Result<(), AppError> {
        if !shop.paid.lock().unwrap().contains(&id) {
            shop.charges.fetch_add(1, SeqCst);
            shop.provider.pass().await;
            shop.paid.lock().unwrap().insert(id);
        }
        Ok(())
    }
    let (_locks, shop) = (testing::install(), Arc::<Shop>::default());
    let app = Router::new().route("/{id}", post(pay));
    let server = Server::start(app.with_state(shop.clone())).await;
    for id in 0..20 {
        let _hangs_up = server.post(id).await;
        shop.provider.reached_by(id + 1).await;
    }
    server.until_serving(0).await;
    shop.provider.open();
    for id in 0..20 {
        succeeds(server.post(id).await).await;
    }
    assert_eq!(shop.charges.load(SeqCst), 20);
    assert_eq!(list("").await, []);
}

#[tokio::test]
async fn three_permits_run_three_jobs_however_many_clients_hang_up() {
    #[distributed_lock(key = "jobs", permits = 3)]
    async fn job(State(gate): State<Gate>) -> Result<(), AppError> {
        // As with a remote call, the job does not stop with the future that awaits it.
        let job = tokio::spawn(async move { gate.pass().await });
        job.await.map_err(|_| AppError)
    }
    let (_locks, gate) = (testing::install(), Gate::default());
    let app = Router::new().route("/{id}", post(job));
    let server = Server::start(app.with_state(gate.clone())).await;
    for id in 0..30 {
        let client = server.post(id).await;
        server.until_serving(1).await;
        drop(client);
        server.until_serving(0).await;
    }
    let patient = server.post(30).await;
    until_waiting("jobs", 1).await;
    // Longer than a body that is dropped keeps its key.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert_eq!(gate.arrivals(), 3);
    gate.open();
    succeeds(patient).await;
    assert_eq!(gate.arrivals(), 4);
}

#[tokio::test]
async fn with_cancel_a_hang_up_drops_the_handler() {
    #[distributed_lock(key = "order:<id>", cancel)]
    async fn pay(State(shop): State<Arc<Shop>>, Path(id): Path<u64>) -> Result<(), AppError> {
        shop.provider.pass().await;
        shop.paid.lock().unwrap().insert(id);
        Ok(())
    }
    let (_locks, shop) = (testing::install(), Arc::<Shop>::default());
    let app = Router::new().route("/{id}", post(pay));
    let server = Server::start(app.with_state(shop.clone())).await;
    let client = server.post(7).await;
    shop.provider.reached_by(1).await;
    drop(client);
    until(async || !is_held("order:7").await).await;
    assert!(shop.paid.lock().unwrap().is_empty());
}

tokio::task_local!(static GATE: Gate);

/// Passes the gate twice, so that its arrivals show whether the body went on.
async fn work() -> Outcome {
    let gate = GATE.get();
    gate.pass().await;
    gate.pass().await;
    Ok(())
}

async fn outlives_its_caller(call: impl Future<Output = Outcome>) -> bool {
    let gate = Gate::default();
    tokio::select! {
        outcome = GATE.scope(gate.clone(), call) => panic!("passed a closed gate: {outcome:?}"),
        () = gate.reached_by(1) => gate.open(),
    }
    until(async || !is_held("k").await).await;
    gate.arrivals() == 2
}

/// An extractor for some states only.
struct User;

impl<S: Sync> FromRequestParts<S> for User
where
    Gate: FromRef<S>,
{
    type Rejection = ();

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, ()> {
        Ok(Self)
    }
}

#[tokio::test(start_paused = true)]
async fn any_extractor_makes_a_handler() {
    type Shared = State<Arc<dyn Display + Send + Sync>>;
    struct Api;
    impl Api {
        #[distributed_lock(key = "k")]
        async fn associated(_: State<Arc<Self>>) -> Outcome {
            work().await
        }
    }
    #[distributed_lock(key = "k")]
    async fn aliased(_: Shared) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn head(_: User, #[cfg(false)] absent: Missing, _: HeaderMap, _: String) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn body(_: Request) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn generic<R: Clone + Send + Sync + 'static, T>(_: State<R>, _: Extension<T>) -> Outcome
    where
        T: 'static,
    {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn constant(_: State<&'static str>) -> Outcome {
        work().await
    }
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let _locks = testing::install();
    assert!(outlives_its_caller(Api::associated(State(Arc::new(Api)))).await);
    assert!(outlives_its_caller(sendable(aliased(State(Arc::new(7))))).await);
    assert!(outlives_its_caller(head(User, HeaderMap::new(), String::new())).await);
    assert!(outlives_its_caller(body(Request::new(Body::empty()))).await);
    assert!(outlives_its_caller(generic(State(1), Extension(2))).await);
    assert!(outlives_its_caller(constant(State("shop"))).await);
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_call_itself() {
    #[distributed_lock(key = "k")]
    async fn direct(Path(depth): Path<u8>) -> Outcome {
        match depth {
            0 => work().await,
            _ => Box::pin(direct(Path(depth - 1))).await,
        }
    }
    #[distributed_lock(key = "k")]
    async fn mutual(Path(depth): Path<u8>) -> Outcome {
        helper(depth).await
    }
    async fn helper(depth: u8) -> Outcome {
        match depth {
            0 => work().await,
            _ => Box::pin(mutual(Path(depth - 1))).await,
        }
    }
    let _locks = testing::install();
    assert!(outlives_its_caller(direct(Path(2))).await);
    assert!(outlives_its_caller(mutual(Path(2))).await);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_a_handler_compiles_and_is_dropped_with_its_caller() {
    struct Api<T>(T);
    impl<T> Api<T> {
        #[distributed_lock(key = "k")]
        async fn method(self, _: HeaderMap) -> Outcome {
            work().await
        }
        #[distributed_lock(key = "k")]
        async fn associated(_: HeaderMap, _: T) -> Outcome {
            work().await
        }
    }
    #[distributed_lock(key = "k")]
    async fn text(_: String, _: Bytes, _: u64) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn borrows(_: HeaderMap, _: &str) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "<id>", lease = lease)]
    async fn by_ref(Path(ref id): Path<String>) -> Outcome {
        assert_eq!(lease.key().as_str(), id);
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn generic<Name: Display>(_: HeaderMap, _: Name) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn opaque(_: HeaderMap, _: impl Display) -> Outcome {
        work().await
    }
    #[distributed_lock(key = "k")]
    async fn local(_: HeaderMap) -> Outcome {
        let _not_send = Rc::new(());
        work().await
    }
    let (_locks, name, head) = (testing::install(), String::from("k"), HeaderMap::new);
    assert!(!outlives_its_caller(Api(&name).method(head())).await);
    assert!(!outlives_its_caller(Api::associated(head(), &name)).await);
    assert!(!outlives_its_caller(text(name.clone(), Bytes::new(), 7)).await);
    assert!(!outlives_its_caller(borrows(head(), &name)).await);
    assert!(!outlives_its_caller(by_ref(Path(name.clone()))).await);
    assert!(!outlives_its_caller(generic(head(), &name)).await);
    assert!(!outlives_its_caller(opaque(head(), &name)).await);
    assert!(!outlives_its_caller(local(head())).await);
}

#[tokio::test(start_paused = true)]
async fn a_handler_stops_when_its_own_lease_or_one_around_it_is_lost() {
    #[distributed_lock(key = "inner")]
    async fn handler(State(gate): State<Gate>) -> Outcome {
        gate.pass().await;
        gate.pass().await;
        Ok(())
    }
    #[distributed_lock(key = "outer")]
    async fn around(gate: Gate) -> Outcome {
        handler(State(gate)).await
    }
    let locks = testing::install();
    for key in ["inner", "outer"] {
        let gate = Gate::default();
        let call = tokio::spawn(around(gate.clone()));
        gate.reached_by(1).await;
        locks.lose(key);
        assert_fails!(call.await.unwrap(), Lost);
        gate.open();
        until(async || !is_held("inner").await).await;
        assert_eq!(gate.arrivals(), 1);
    }
}
