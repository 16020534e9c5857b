//! One editor for each document. The layer's call ends at the upgrade, so the socket keeps the key.

use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::{Router, response::Response, routing::get};
use lock_core::{Lease, LockError};
use lock_tower::LockLayer;
use std::time::Duration;

async fn open(lease: Lease, upgrade: WebSocketUpgrade) -> Result<Response, LockError> {
    let guard = lease.keep()?;
    // If the lease is lost, `run` drops the socket.
    Ok(upgrade.on_upgrade(async |socket| drop(guard.run(|_| echo(socket)).await)))
}

async fn echo(mut socket: WebSocket) -> anyhow::Result<()> {
    while let Some(message) = socket.recv().await {
        socket.send(message?).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The layer's `max_hold`, five minutes by default, ends the session too.
    let lock = LockLayer::new("document:<id>").max_hold(Duration::from_secs(8 * 3600));
    let app = Router::new().route("/{id}", get(open).route_layer(lock.wait(Duration::ZERO)));
    let port = std::env::var("PORT").unwrap_or("3000".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!("connect to ws://{}/7", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
