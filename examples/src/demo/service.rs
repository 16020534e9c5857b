//! The order service that each replica runs.

use crate::books::Books;
use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Router, routing::post};
use lock_core::Lease;
use lock_tower::{IdempotencyLayer, LockLayer};
use serde::Deserialize;
use std::sync::Barrier;
use std::time::Duration;
use std::{io, process, thread};
use tokio::net::TcpListener;

pub(crate) const TTL: Duration = Duration::from_secs(2);
const WAIT: Duration = Duration::from_secs(20);
const PAYMENT: Duration = Duration::from_millis(25);

pub(crate) const SOLD: StatusCode = StatusCode::OK;
pub(crate) const SOLD_OUT: StatusCode = StatusCode::GONE;
pub(crate) const FENCED_OFF: StatusCode = StatusCode::PRECONDITION_FAILED;

/// A stalled purchase goes on when a line arrives on standard input.
static RESUME: Barrier = Barrier::new(2);

pub(crate) async fn run(books: Books) -> Result<()> {
    // A paused replica cannot notice that the demo is gone. The hang-up that stopped orphans get
    // misses one whose SIGSTOP is still pending as the demo dies.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    thread::spawn(|| {
        for _ in io::stdin().lines().map_while(Result::ok) {
            RESUME.wait();
        }
        // The demo is gone, however it ended.
        process::exit(0);
    });
    // The error's text already has its cause.
    lock_core::global()
        .await
        .map_err(|error| anyhow::anyhow!("{error}"))?;

    let lock = LockLayer::new("demo:item:<item>").ttl(TTL).wait(WAIT);
    // The demo has one customer.
    let once = IdempotencyLayer::new("demo").remember(Duration::from_secs(60));
    let app = Router::new()
        .route("/unlocked/{item}", post(buy))
        .route("/locked/{item}", post(buy).route_layer(lock.clone()))
        .route(
            "/paid/{item}",
            post(buy).route_layer(lock).route_layer(once),
        )
        .with_state(books);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    stall: bool,
}

async fn buy(
    State(books): State<Books>,
    Path(item): Path<u64>,
    Query(options): Query<Options>,
    lease: Option<Lease>,
) -> (StatusCode, String) {
    // Without the lock all buyers have the same token, so the fence stops nobody.
    let token = lease.map_or(0, |lease| lease.token());
    match sell_one(&books, item, token, options.stall).await {
        Ok(status) => (status, token.to_string()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

async fn sell_one(books: &Books, item: u64, token: u64, stall: bool) -> Result<StatusCode> {
    let stock = match books.stamp(item, token)? {
        None => return Ok(FENCED_OFF),
        Some(0) => return Ok(SOLD_OUT),
        Some(stock) => stock,
    };
    tokio::time::sleep(PAYMENT).await;
    if stall {
        // The worst place for a pause: no `.await` is left where the layer could stop the handler.
        println!("{token}");
        RESUME.wait();
    }
    let written = books.sell(item, token, stock - 1)?;
    Ok(if written { SOLD } else { FENCED_OFF })
}
