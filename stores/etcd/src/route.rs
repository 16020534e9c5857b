//! The connection in use, which is replaced when it fails or falls silent, but not for being slow.

use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::endpoints::Endpoints;
use lock_store::sync::Mutex;
use lock_store::{Context, SharedConnection, StoreResult};

/// The connection of an operation that ran out of time.
type Overdue = Mutex<Option<Arc<Connection>>>;

pub(crate) struct Route {
    link: SharedConnection<Arc<Connection>>,
    overdue: Arc<Overdue>,
}

impl Route {
    pub(crate) fn new(endpoints: Arc<Endpoints>, context: &Context) -> Self {
        let (overdue, recent) = (Arc::<Overdue>::default(), context.timeouts.request / 2);
        let last = overdue.clone();
        let link = SharedConnection::new(context, move || {
            // An operation takes several round trips, so it can time out on a connection that works.
            // Connecting anew would only make the next try slower still.
            let last = last.lock().take();
            let answering = last.filter(|last| last.silent_for() < recent);
            let endpoints = endpoints.clone();
            async move {
                match answering {
                    Some(connection) => Ok(connection),
                    None => endpoints.connect().await.map(Arc::new),
                }
            }
        });
        Self { link, overdue }
    }

    /// As [`SharedConnection::call_within`].
    pub(crate) async fn call<T, F: Future<Output = StoreResult<T>>>(
        &self,
        patience: Duration,
        request: impl FnOnce(Arc<Connection>) -> F,
    ) -> StoreResult<T> {
        let call = |connection: Arc<Arc<Connection>>| async move {
            let connection = Arc::unwrap_or_clone(connection);
            let mut unfinished = Unfinished(Some(connection.clone()), &self.overdue);
            let reply = request(connection).await;
            unfinished.0 = None;
            reply
        };
        self.link.call_within(patience, call).await
    }
}

struct Unfinished<'a>(Option<Arc<Connection>>, &'a Overdue);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            *self.1.lock() = Some(connection);
        }
    }
}
