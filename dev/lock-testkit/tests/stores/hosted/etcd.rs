//! etcd behind its own proxy, and with a guarded `Status`.

use axum::extract::Request;
use axum::response::IntoResponse;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lock_testkit::program;

use super::*;

#[tokio::test]
async fn leases_are_renewed_through_the_grpc_proxy() {
    let (program, server) = started!(program("etcd", "etcd-server").zip(servers::etcd::start(&[])));
    let behind = server.addr();
    let command = move |site: &Site| {
        let mut command = site.command(&program);
        command.args(["grpc-proxy", "start", &format!("--endpoints={behind}")]);
        command.arg(format!("--listen-addr={}", site.addr()));
        command
    };
    let ready = |site: &Site| servers::etcd::http(site.addr(), "GET /health", "").contains("true");
    let proxy = Server::start(Site::new(), command, ready);
    let url = format!("etcd://{}", proxy.addr());
    let (locker, rival) = (
        connect(&url).await,
        connect(&format!("etcd://{behind}")).await,
    );
    let guards = hold_all(&locker, 20, 2 * SHORT).await;
    let guard = locker.lock("k").ttl(2 * SHORT).acquire().await.unwrap();
    assert_kept(&guard, &rival, 4 * SHORT).await;
    guards.iter().for_each(|guard| guard.check().unwrap());
    guard.release().await.unwrap();
    let guard = take(&rival, "k").await;
    let waiter = tokio::spawn(locker.lock("k").wait(PATIENCE).run(token));
    sleep(ms(500)).await;
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn the_doctor_works_where_only_administrators_may_ask_for_the_status() {
    let server = started!(servers::etcd::start(&[]));
    let client = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let behind = server.addr();
    let relay = async move |mut request: Request| {
        if request.uri().path().ends_with("/Status") {
            let denied = [("grpc-status", "7"), ("content-type", "application/grpc")];
            return denied.into_response();
        }
        *request.uri_mut() = format!("http://{behind}{}", request.uri().path())
            .parse()
            .unwrap();
        client.request(request).await.unwrap().into_response()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("etcd://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future());
    assert_problems(&connect(&url).await, &["1 member"]).await;
}
