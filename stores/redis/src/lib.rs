//! Redis and Valkey: one server, Sentinel, Cluster and Redlock. All run `script.lua`.

#[cfg(test)]
mod agreement;
mod batching;
mod cluster;
mod connection;
mod errors;
mod inspect;
mod names;
mod options;
mod proxy;
mod redlock;
mod releases;
mod script;
mod sentinel;
mod server;
mod setup;
mod subscriber;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::BoxStream;
use tokio::runtime::Handle;

use self::batching::Sending;
use self::names::Names;
use self::options::{Layout, Options};
use self::releases::Releases;
use self::script::Request;
use self::server::{Server, Topology};
use self::setup::Setup;
use self::subscriber::Subscriber;
use lock_store::errands::Errands;
use lock_store::{
    Connecting, Context, Diagnosis, LockInfo, Op, Reply, Store, StoreResult, StoreUrl, Ticket,
    network,
};

/// Checks the URL. The future connects to the store that it names.
pub fn prepare(url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    let (layout, options) = options::parse(url, &context)?;
    Ok(Box::pin(async move {
        let (host, tls) = (layout.first_host().cloned(), options.tls.clone());
        match (start(layout, options, context).await, host) {
            (Err(error), Some(host)) => {
                Err(network::explain(error, &host, tls.as_ref(), ["redis", "rediss"]).await)
            }
            (started, _) => started,
        }
    }))
}

async fn start(layout: Layout, options: Options, context: Context) -> StoreResult<Arc<dyn Store>> {
    let cluster = matches!(layout, Layout::Cluster(_));
    let setup = Arc::new(Setup {
        options,
        names: Names::new(&context, cluster),
        context,
        cluster,
        releases: Releases::limit(&layout),
        errands: Errands::new(Handle::current()),
    });
    let node = match layout {
        Layout::Single(host) => Server::at(&host, &setup),
        Layout::Socket(path) => Server::new(connection::Address::Socket(path), &setup),
        Layout::Sentinel {
            sentinels,
            master,
            login,
        } => {
            let sentinel = sentinel::connect(&sentinels, master, &login, &setup).await?;
            return RedisStore::start(sentinel, setup).await;
        }
        Layout::Cluster(seeds) => {
            return RedisStore::start(cluster::connect(seeds, &setup).await?, setup).await;
        }
        Layout::Redlock(hosts) => return redlock::connect(&hosts, setup).await,
    };
    node.connect().await?;
    RedisStore::start(node, setup).await
}

/// A store in which each key lives on one server.
struct RedisStore<T> {
    topology: Arc<T>,
    subscriber: Subscriber,
    setup: Arc<Setup>,
}

impl<T: Topology> RedisStore<T> {
    async fn start(topology: T, setup: Arc<Setup>) -> StoreResult<Arc<dyn Store>> {
        inspect::warn_of_eviction(&topology.masters().await?).await;
        let topology = Arc::new(topology);
        Ok(Arc::new(Self {
            subscriber: Subscriber::new(topology.clone(), setup.clone()),
            topology,
            setup,
        }))
    }
}

impl<T: Topology> Store for RedisStore<T> {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        let answer = (self.topology).send(Request::Apply(op.clone()), Sending::within(patience));
        Box::pin(answer.map(move |answer| {
            let mut reply = script::reply(&op, &answer?)?;
            if let (Reply::Blocked { pushed, .. }, Op::Enter { queue, .. }) = (&mut reply, op) {
                *pushed = *pushed && queue && self.subscriber.listen();
            }
            Ok(reply)
        }))
    }

    fn renew(
        &self,
        tickets: Vec<Arc<Ticket>>,
        patience: Duration,
    ) -> BoxStream<'_, (usize, StoreResult<Reply>)> {
        match self.topology.only_master() {
            Some(master) => master.renew(tickets, Sending::within(patience)),
            None => lock_store::renew_each(self, tickets, patience),
        }
    }

    fn folds(&self) -> bool {
        true
    }

    fn server_of(&self, key: &str) -> u64 {
        self.topology.server_of(key)
    }

    fn holders<'a>(&'a self, key: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        async move {
            let holders = inspect::holders_of(&*self.topology, key.into()).await?;
            Ok(holders.into_iter().map(|(_, info)| info).collect())
        }
        .boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        async move {
            let holders = inspect::list(&*self.topology, &self.setup, prefix).await?;
            Ok(holders.into_iter().map(|(_, info)| info).collect())
        }
        .boxed()
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        async move {
            let masters = self.topology.masters().await?;
            let each = masters
                .iter()
                .map(|node| inspect::diagnose(node, &self.setup));
            let each = try_join_all(each).await?.into_iter().map(|(one, _)| one);
            Ok(each.fold(Diagnosis::default(), inspect::merge))
        }
        .boxed()
    }
}
