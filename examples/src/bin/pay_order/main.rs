//! axum, sqlx and Redis: an order is paid once, even if its holder is paused past its ttl.
//!
//! `DATABASE_URL` names a PostgreSQL database, in which this makes the table `demo_orders`. `LOCK_URL`
//! names the store of the leases. `PORT` is 3000 by default.

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Result};
use axum::{Router, routing::post};
use lock_core::Lease;
use lock_tower::LockLayer;
use sqlx::PgPool;

async fn pay(State(db): State<PgPool>, Path(id): Path<i64>, lease: Lease) -> Result<&'static str> {
    // Slow work goes here, with no transaction open: a call to the payment provider, with the order's
    // id as its idempotency key.

    let mut tx = db.begin().await.map_err(failed)?;
    lock_sqlx::fence(&mut tx, &lease).await?;
    let paid = sqlx::query("SELECT FROM demo_orders WHERE id = $1").bind(id);
    if paid
        .fetch_optional(&mut *tx)
        .await
        .map_err(failed)?
        .is_some()
    {
        return Ok("already paid\n");
    }
    let pay = sqlx::query("INSERT INTO demo_orders VALUES ($1, now())").bind(id);
    pay.execute(&mut *tx).await.map_err(failed)?;
    tx.commit().await.map_err(failed)?;
    Ok("paid\n")
}

fn failed(error: sqlx::Error) -> impl IntoResponse {
    eprintln!("{error}");
    StatusCode::INTERNAL_SERVER_ERROR
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL").context("set DATABASE_URL to a postgres:// URL")?;
    let db = PgPool::connect(&url).await?;
    lock_sqlx::setup(&db).await?;
    let orders = "CREATE TABLE IF NOT EXISTS demo_orders (id bigint, paid_at timestamptz)";
    sqlx::query(orders).execute(&db).await?;

    let pay = post(pay).route_layer(LockLayer::new("order:<id>"));
    let app = Router::new().route("/orders/{id}/pay", pay).with_state(db);
    let port = std::env::var("PORT").unwrap_or("3000".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!(
        "try: curl -X POST http://{}/orders/7/pay",
        listener.local_addr()?
    );
    Ok(axum::serve(listener, app).await?)
}
