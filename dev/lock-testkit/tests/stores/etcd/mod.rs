//! What only etcd needs tested.

mod access;
mod failover;
mod names;
mod places;
mod stored;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::try_join_all;
use lock_core::{LockError, Locker};
use lock_testkit::servers::etcd;
use lock_testkit::{PATIENCE, Server, eventually};
use serde_json::{Value, json};

use crate::suite::{assert_busy, assert_free, assert_kept, assert_told, ms, take, token, within};

/// Each test has servers of its own, and two tests' at a time are enough for a small machine.
static TURN: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

fn url(server: &Server) -> String {
    etcd::url(&[server.addr()])
}

async fn connect(url: &str) -> Result<Locker, LockError> {
    Locker::builder().url(url).namespace("app").connect().await
}

/// Calls etcd's JSON gateway, which takes keys and values in [`base64`].
fn call(server: &Server, method: &str, body: Value) -> Value {
    let request = format!("POST /v3/{method}");
    let response = etcd::http(server.addr(), &request, &body.to_string());
    assert!(response.starts_with("HTTP/1.0 200"), "{method}: {response}");
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// Every key with its value, in order of key.
fn contents(server: &Server) -> Vec<[String; 2]> {
    let all = call(
        server,
        "kv/range",
        json!({"key": base64("\0"), "range_end": base64("\0")}),
    );
    let text = |field: &Value| {
        let bytes = BASE64_STANDARD.decode(field.as_str().unwrap_or_default());
        String::from_utf8(bytes.unwrap()).unwrap()
    };
    let kvs = all["kvs"].as_array().into_iter().flatten();
    kvs.map(|kv| [text(&kv["key"]), text(&kv["value"])])
        .collect()
}

async fn until_waiting(locker: &Locker, key: &str) {
    let waits = async || locker.list(key).await.unwrap()[0].waiters == 1;
    eventually("the waiter is listed", waits).await;
}

/// The problems that `lockctl doctor` would print.
async fn warnings(locker: &Locker) -> String {
    let diagnosis = lock_core::__private::diagnose(locker).await.unwrap();
    assert!(diagnosis.server.unwrap().starts_with("etcd 3."));
    let problems = diagnosis.warnings.into_iter();
    problems.map(|warning| warning.problem + "\n").collect()
}
