//! The attribute on a handler of actix-web. A busy order is a 409. `PORT` is 3000 by default.

use actix_web::{App, HttpServer, Result, web};
use lock_core::distributed_lock;

#[distributed_lock(key = "order:<id>", wait = "0s")]
async fn ship(id: web::Path<u64>) -> Result<String> {
    Ok(format!("shipped order {id}\n"))
}

fn main() -> std::io::Result<()> {
    let app = || App::new().route("/orders/{id}/ship", web::post().to(ship));
    let port = std::env::var("PORT").unwrap_or("3000".into());
    let server = HttpServer::new(app).bind(format!("127.0.0.1:{port}"))?;
    println!(
        "try: curl -X POST http://{}/orders/7/ship",
        server.addrs()[0]
    );
    actix_web::rt::System::new().block_on(async { server.run().await })
}
