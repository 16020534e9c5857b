//! The connection that hears `NOTIFY`.

use std::sync::Arc;

use super::server::Server;
use lock_store::{Context, StoreError, StoreResult, Subscription};

pub(crate) fn subscription(server: Arc<Server>, context: &Context) -> Subscription {
    let shared = context.clone();
    let open = move || listen(server.clone(), shared.clone());
    Subscription::new(context, None, open)
}

async fn listen(
    server: Arc<Server>,
    context: Context,
) -> StoreResult<Option<impl Future<Output = ()> + Send>> {
    let sql = format!("LISTEN lock_{}", context.client);
    let session = server.connect(move |id| context.wakeups.wake(id)).await?;
    if !session.is_direct {
        // LISTEN would succeed, and then deliver to the pooler's other clients.
        return Ok(None);
    }
    let listened = session.client.batch_execute(&sql).await;
    listened.map_err(StoreError::unknown)?;
    Ok(Some(async move {
        let mut session = session;
        let _ = (&mut session.driver).await;
    }))
}
