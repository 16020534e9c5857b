//! Requests for the same order take turns, across all replicas. `PORT` is 3000 by default.

use axum::{Router, extract::Path, routing::post};
use lock_core::Lease;
use lock_tower::LockLayer;
use std::time::Duration;

async fn ship(Path(id): Path<u64>, lease: Lease) -> String {
    format!("shipped order {id} under token {}\n", lease.token())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Optional: a bad LOCK_URL now fails at start-up, not at the first request.
    let locker = lock_core::global().await?;

    let lock = LockLayer::new("order:<id>");
    let app = Router::new().route("/orders/{id}/ship", post(ship).route_layer(lock));

    let port = std::env::var("PORT").unwrap_or("3000".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!(
        "try: curl -X POST http://{}/orders/7/ship",
        listener.local_addr()?
    );
    axum::serve(listener, app)
        .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.expect("no signal handler") })
        .await?;

    // Waits for handlers whose clients have hung up.
    locker.shutdown(Duration::from_secs(10)).await;
    Ok(())
}
