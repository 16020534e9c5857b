//! A tonic service with the attribute on its methods.

use futures_util::stream::{self, BoxStream, StreamExt};
use lock_core::{Key, distributed_lock, key};
use tonic::{Request, Response, Status};

use crate::proto::{Order, Receipt, orders_server::Orders};

pub(crate) struct Shop;

fn key_of(order: &Order) -> Key {
    key!("order:<order.id>")
}

#[tonic::async_trait]
impl Orders for Shop {
    type ExportStream = BoxStream<'static, Result<Receipt, Status>>;

    #[distributed_lock(key = key_of(request.get_ref()), wait = "0s", lease = lease)]
    async fn pay(&self, request: Request<Order>) -> Result<Response<Receipt>, Status> {
        lease.check()?;
        let token = lease.token();
        Ok(Response::new(Receipt { token }))
    }

    /// Sends a receipt, and stays open for more.
    async fn export(&self, _: Request<Order>) -> Result<Response<Self::ExportStream>, Status> {
        let receipts = stream::iter([Ok(Receipt::default())]).chain(stream::pending());
        Ok(Response::new(receipts.boxed()))
    }
}
