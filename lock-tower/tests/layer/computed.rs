//! Keys that an async function gives.

use crate::support::*;
use axum::RequestPartsExt;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, request::Parts};
use lock_tower::LockLayer;
use lock_tower::lock_core::{Key, key, testing};
use std::time::Duration;

/// Signs in whoever the query names, and locks each item of the route for that user.
async fn keys(mut request: Parts) -> Result<Vec<Key>, Response> {
    let Path(items): Path<String> = request
        .extract()
        .await
        .map_err(IntoResponse::into_response)?;
    tokio::task::yield_now().await;
    let user = request.uri.query();
    let user = user.ok_or_else(|| StatusCode::UNAUTHORIZED.into_response())?;
    let items = items.split(',').filter(|item| !item.is_empty());
    Ok(items.map(|item| key!("<user>:<item>")).collect())
}

#[tokio::test]
async fn all_the_keys_are_locked_or_the_request_is_rejected() {
    let locker = testing::install().locker();
    let (app, mut visits) = gated(LockLayer::from_async_fn(keys).wait(Duration::ZERO));
    let first = start(&app, "/orders/1,2?ann");
    let visit = visits.next().await;
    assert!(!is_free(&locker, "ann:1").await && is_free(&locker, "bob:1").await);
    assert_problem(&post(&app, "/orders/3,2?ann").await, 409, "busy");
    assert_eq!(post(&app, "/orders/3").await.status, 401);
    assert_problem(&post(&app, "/orders/,?ann").await, 400, "invalid-key");
    assert!(visits.is_empty());
    visit.finish();
    assert_eq!(first.await.unwrap().text, "done");
}

#[tokio::test]
async fn a_closure_can_own_its_state_and_none_does_not_skip_the_lock() {
    let _locks = testing::install();
    let shop = String::from("shop");
    let layer = LockLayer::from_async_fn(async move |request: Parts| {
        Ok::<_, Response>(request.uri.query().map(|_| shop))
    });
    let app = echo(layer);
    assert_eq!(post(&app, "/orders/1?x").await.text, "shop");
    assert_problem(&post(&app, "/orders/1").await, 400, "invalid-key");
}
