//! A tonic server and its client. A busy key is `ABORTED`, from the layer and from the attribute.

mod proto;
mod shop;

use lock_tower::LockLayer;
use std::time::Duration;
use tonic::transport::{Server, server::TcpIncoming};

use self::proto::{Order, orders_client::OrdersClient, orders_server::OrdersServer};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let address = format!("http://{}", incoming.local_addr()?);
    let unless_closed = LockLayer::new("shop").shared().wait(Duration::ZERO);
    let server = Server::builder().layer(unless_closed);
    tokio::spawn(server.serve_with_incoming(OrdersServer::new(shop::Shop), incoming));

    let (locker, mut client) = (
        lock_core::global().await?,
        OrdersClient::connect(address).await?,
    );
    for held in ["shop", "order:7", "order:8"] {
        let guard = locker.lock(held).acquire().await?;
        match client.pay(Order { id: 7 }).await {
            Ok(_) => println!("while {held} is held: paid"),
            Err(status) => println!("while {held} is held: {:?}", status.code()),
        }
        guard.release().await?;
    }
    Ok(())
}
