//! A payment that is retried with the same `Idempotency-Key` is charged once. `PORT` is 3000 by default.

use axum::http::{StatusCode, header::AUTHORIZATION, request::Parts};
use axum::{Extension, Router, extract::Request, middleware::map_request, routing::post};
use lock_tower::IdempotencyLayer;

#[derive(Clone)]
struct User(u64);

/// Stands for your own authentication, which must be outside the layer.
async fn log_in(mut request: Request) -> Result<Request, StatusCode> {
    let user = match request.headers().get(AUTHORIZATION) {
        Some(token) if token == "Bearer demo" => User(7),
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().insert(user);
    Ok(request)
}

async fn pay(Extension(User(id)): Extension<User>) -> String {
    let receipt = getrandom::u32().unwrap_or_default();
    format!("charged user {id}, receipt {receipt}\n")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let user = |request: &Parts| Some(request.extensions.get::<User>()?.0.to_string().into());
    let once = IdempotencyLayer::from_fn(user).required();
    let app = Router::new().route("/payments", post(pay).route_layer(once));

    let port = std::env::var("PORT").unwrap_or("3000".into());
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    let (address, headers) = (listener.local_addr()?, "-H 'Authorization: Bearer demo'");
    println!("try twice: curl -d '' {headers} -H 'Idempotency-Key: 1' http://{address}/payments");
    axum::serve(listener, app.layer(map_request(log_in))).await
}
