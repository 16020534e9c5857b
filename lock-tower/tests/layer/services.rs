//! The layer around plain Tower services, with no router.

use crate::support::{DEADLINE, is_free, soon, until};
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use lock_tower::LockLayer;
use lock_tower::lock_core::{Lease, LockError, testing};
use std::convert::Infallible;
use std::future::{Ready, pending, ready};
use std::time::Duration;
use tokio::sync::mpsc;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

type Outcome<E = Infallible> = Result<Response<String>, E>;

fn job_lock() -> LockLayer {
    LockLayer::new("job:<query.name>").wait(DEADLINE)
}

fn job() -> Request<()> {
    Request::post("/?name=mail").body(()).unwrap()
}

fn answer(text: impl ToString) -> Outcome {
    Ok(Response::new(text.to_string()))
}

#[tokio::test]
async fn a_plain_service_finds_the_lease_in_the_extensions() {
    let _locks = testing::install();
    let service = service_fn(|request: Request<()>| {
        ready(answer(request.extensions().get::<Lease>().unwrap().key()))
    });
    let response = job_lock().layer(service).oneshot(job()).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "job:mail");
}

#[tokio::test]
async fn a_route_parameter_without_a_router_is_500() {
    let _locks = testing::install();
    let service = LockLayer::new("job:<name>").layer(service_fn(|_| ready(answer("ran"))));
    assert_eq!(service.oneshot(job()).await.unwrap().status(), 500);
}

#[tokio::test]
async fn the_inner_services_error_passes_through_and_frees_the_key() {
    let locks = testing::install();
    let service = job_lock().layer(service_fn(|_| ready(Outcome::Err("broken"))));
    assert_eq!(service.oneshot(job()).await.unwrap_err(), "broken");
    assert!(is_free(&locks.locker(), "job:mail").await);
}

#[tokio::test]
async fn a_panic_reaches_the_caller_and_frees_the_key() {
    let locks = testing::install();
    let service = job_lock().layer(service_fn(|_| -> Ready<Outcome> { panic!("on purpose") }));
    let outcome = tokio::spawn(service.oneshot(job())).await;
    assert!(outcome.unwrap_err().is_panic());
    until(async || is_free(&locks.locker(), "job:mail").await).await;
}

#[tokio::test]
async fn the_service_that_was_polled_ready_takes_the_request() {
    let _locks = testing::install();
    // This limit panics if a clone that holds no permit is called.
    let service = ServiceBuilder::new()
        .layer(job_lock())
        .concurrency_limit(1)
        .service_fn(|_| ready(answer("ran")));
    assert_eq!(service.oneshot(job()).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_timeout_inside_stops_the_handler_and_frees_the_key() {
    let locks = testing::install();
    let service = ServiceBuilder::new()
        .layer(job_lock())
        .timeout(Duration::from_millis(10))
        .service_fn(|_| pending::<Outcome>());
    assert!(soon(service.oneshot(job())).await.is_err());
    assert!(is_free(&locks.locker(), "job:mail").await);
}

#[tokio::test]
async fn the_handler_runs_on_the_callers_task() {
    let _locks = testing::install();
    let service = job_lock().layer(service_fn(|_| async {
        tokio::task::yield_now().await;
        answer(tokio::task::id())
    }));
    let caller = tokio::spawn(service.oneshot(job()));
    let id = caller.id().to_string();
    let body = caller.await.unwrap().unwrap().collect().await.unwrap();
    assert_eq!(body.to_bytes(), id);
}

#[tokio::test]
async fn a_handler_that_moved_to_its_own_task_still_re_enters() {
    let locks = testing::install();
    let locker = locks.locker().clone();
    let (events, mut seen) = mpsc::unbounded_channel();
    let service = job_lock().layer(service_fn(move |request: Request<()>| {
        let (locker, events) = (locker.clone(), events.clone());
        async move {
            let first_task = tokio::task::try_id();
            events
                .send(request.extensions().get::<Lease>().unwrap().token())
                .unwrap();
            while tokio::task::try_id() == first_task {
                tokio::task::yield_now().await;
            }
            let inner = locker.lock("job:mail").wait(Duration::ZERO);
            let token = inner.run(async |lease| Ok::<_, LockError>(lease.token()));
            events.send(token.await.unwrap()).unwrap();
            answer("ran")
        }
    }));
    let outer = tokio::select! {
        token = seen.recv() => token,
        () = service.oneshot(job()).map(drop) => panic!("the handler cannot end on this task"),
    };
    assert_eq!(soon(seen.recv()).await, outer);
}
