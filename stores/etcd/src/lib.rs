//! `etcd://`: each ticket is an etcd key under a lease of its own, and its token is the revision
//! that created it.

mod connection;
mod endpoints;
mod entering;
mod inspect;
mod ops;
mod parts;
mod queue;
mod renewal;
mod route;
mod tickets;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};

use self::connection::Connection;
use self::endpoints::Endpoints;
use self::parts::Ops;
use self::route::Route;
use self::tickets::Tickets;
use lock_store::{
    CONNECT, Context, Diagnosis, LockInfo, Op, Reply, Store, StoreResult, StoreUrl, Ticket,
};

/// No lease is shorter than a second, whatever its ticket asked for, so a renewal can wait this long
/// before it takes a connection to be dead.
const LEAST_PATIENCE: Duration = Duration::from_millis(300);

struct EtcdStore {
    route: Route,
    endpoints: usize,
    context: Context,
    tickets: Tickets,
}

/// Connects to the store that the URL names.
pub async fn connect(url: StoreUrl, context: Context) -> StoreResult<Arc<dyn Store>> {
    let endpoints = Endpoints::parse(url, &context)?;
    let store = EtcdStore {
        endpoints: endpoints.count(),
        route: Route::new(endpoints),
        context,
        tickets: Tickets::default(),
    };
    store.route.call(CONNECT, |_| async { Ok(()) }).await?;
    Ok(Arc::new(store))
}

impl EtcdStore {
    fn on(&self, connection: Arc<Connection>) -> Ops<'_> {
        Ops {
            connection,
            context: &self.context,
            tickets: &self.tickets,
        }
    }

    async fn renew_batch(
        &self,
        first: usize,
        batch: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> Vec<(usize, StoreResult<Reply>)> {
        let batch = &batch;
        let renew = |connection| async move { renewal::renew(&self.on(connection), batch).await };
        let replies = match self.route.call(patience, renew).await {
            Ok(renewed) => renewed.into_iter().map(|(reply, _)| Ok(reply)).collect(),
            Err(error) => vec![Err(error); batch.len()],
        };
        (first..).zip(replies).collect()
    }
}

impl Store for EtcdStore {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        self.route
            .call(patience, |connection| self.on(connection).apply(op))
            .boxed()
    }

    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        let patience = patience.max(LEAST_PATIENCE);
        let batches = FuturesUnordered::new();
        for (index, batch) in tickets.chunks(renewal::BATCH).enumerate() {
            batches.push(self.renew_batch(index * renewal::BATCH, batch.to_vec(), patience));
        }
        batches.flat_map(stream::iter).boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.holders(prefix).boxed()
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        self.weaknesses().boxed()
    }
}
