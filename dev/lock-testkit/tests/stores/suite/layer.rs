//! The layer keeps the same promises as `run` and the attribute.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use axum::routing::{MethodRouter, get};
use lock_tower::LockLayer;
use tower::ServiceExt;

use super::reentrancy::annotated;
use super::*;

fn layer(locker: &Locker) -> LockLayer {
    let layer = LockLayer::new("order:<id>");
    layer.locker(locker.clone()).wait(ms(0))
}

/// Asks for order 7.
async fn call(layer: LockLayer, handler: MethodRouter) -> (StatusCode, String) {
    let router = Router::new().route("/{id}", handler.route_layer(layer));
    let request = Request::get("/007").body(Body::empty()).unwrap();
    let (head, body) = router.oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    (head.status, String::from_utf8(body.into()).unwrap())
}

pub(crate) async fn a_handler_reenters_and_is_reentered_with_one_token(case: &Case) {
    let [locker, rival] = case.lockers().await;
    let inner = locker.clone();
    let handler = get(async move |lease: Lease| {
        assert_eq!(inner.lock("order:7").run(token).await?, lease.token());
        assert_eq!(annotated(inner, 7).await?, lease.token());
        Ok::<_, LockError>(lease.token().to_string())
    });
    assert_eq!(call(layer(&locker), handler.clone()).await.0, 200);
    assert_free(&rival, "order:7").await;

    let outer = async |lease: Lease| {
        let response = call(layer(&locker), handler).await;
        assert_eq!(response, (StatusCode::OK, lease.token().to_string()));
        assert_busy(&rival, "order:7").await;
        lease.check()
    };
    locker.lock("order:7").run(outer).await.unwrap();
}

pub(crate) async fn a_held_key_is_409_and_a_store_out_of_reach_is_503(case: &Case) {
    let client = case.client().await;
    let _guard = take(&case.locker().await, "order:7").await;
    assert_eq!(call(layer(&client), get(forbidden)).await.0, 409);
    client.route.each(Proxy::cut);
    assert_eq!(call(layer(&client), get(forbidden)).await.0, 503);
}

#[lock_core::distributed_lock(key = "order:7", locker = locker, ttl = SHORT)]
async fn loses_its_key(locker: Locker) -> Result<(), LockError> {
    locker.force_release("order:7").await?;
    pending().await
}

pub(crate) async fn a_loss_drops_a_handler_and_an_annotated_body(case: &Case) {
    let locker = case.locker().await;
    let operator = locker.clone();
    let handler = get(async move || {
        operator.force_release("order:7").await.unwrap();
        pending::<()>().await
    });
    let response = call(layer(&locker).ttl(SHORT), handler);
    let (status, problem) = within(PROMPT, "the handler is dropped", response).await;
    assert!(status == 500 && problem.contains("unknown"), "{problem}");
    let result = within(PROMPT, "the body is dropped", loses_its_key(locker)).await;
    assert_fails!(result, Lost);
}
