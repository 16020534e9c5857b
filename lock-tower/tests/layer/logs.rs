//! What the operator sees.

use crate::support::*;
use axum::Router;
use axum::routing::any;
use futures_util::FutureExt;
use tokio::task::yield_now;
use tower::ServiceExt;
use tracing::Instrument;

/// The output of `test`, from a process of its own, since the subscriber and the locker are global.
/// In that process it is `None`.
async fn log_of(url: &str, test: impl Future<Output = ()>) -> Option<String> {
    if is_child() {
        tracing_subscriber::fmt().init();
        soon(test).await;
        return None;
    }
    let run = soon(child(url).output()).await.unwrap();
    assert!(run.status.success(), "{run:?}");
    Some(String::from_utf8(run.stdout).unwrap())
}

#[tokio::test]
async fn a_bad_lock_url_is_500_and_only_the_log_has_the_cause() {
    let test = async {
        let (app, visits) = gated(order_lock());
        let reply = post(&app, URI).await;
        assert_problem(&reply, 500, "internal");
        assert!(!reply.text.contains("rediz"), "{reply:?}");
        assert!(visits.is_empty());
    };
    if let Some(log) = log_of("rediz://app:hunter2@127.0.0.1:1", test).await {
        assert!(log.contains("ERROR") && log.contains("rediz"), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn under_axum_0_7_the_log_names_the_version() {
    let test = async {
        let route = axum_07::routing::post(async || "done").route_layer(order_lock());
        let app = axum_07::Router::new().route("/orders/:id", route);
        assert_eq!(app.oneshot(request(URI)).await.unwrap().status(), 500);
    };
    if let Some(log) = log_of("memory:", test).await {
        assert!(log.contains("axum 0.8 and no other version"), "{log}");
    }
}

#[tokio::test]
async fn a_handler_that_moved_to_its_own_task_keeps_its_span() {
    let test = async {
        let (events, mut seen) = tokio::sync::mpsc::unbounded_channel();
        let handler = move || async move {
            events.send(()).unwrap();
            // The test itself is no task.
            while tokio::task::try_id().is_none() {
                yield_now().await;
            }
            tracing::info!("has moved");
            events.send(()).unwrap();
        };
        let app = Router::new().route("/orders/{id}", any(handler).layer(order_lock()));
        let call = app.oneshot(request(URI));
        tokio::select! {
            _ = seen.recv() => (),
            () = call.instrument(tracing::info_span!("client_request")).map(drop) => panic!("the handler cannot end here"),
        }
        seen.recv().await.unwrap();
    };
    if let Some(log) = log_of("memory:", test).await {
        let line = log.lines().find(|line| line.contains("has moved"));
        assert!(line.unwrap().contains("client_request"), "{log}");
    }
}
