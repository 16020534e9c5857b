//! The stores, and the schemes that choose them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lock_store::{
    Connecting, Context, ROUND_TRIP, Store, StoreError, StoreResult, StoreUrl, no_connection,
    report,
};

const SCHEMES: &str = "memory, file, redis, rediss, redis+unix, valkey, redis+sentinel, \
    redis+cluster, redlock, postgres, mysql, mariadb, sqlite, zookeeper, etcd and memcached (best effort)";

/// Checks the URL, and reads the files that it names. The future connects.
pub(crate) fn prepare(url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    let (store, connecting) = (url.to_string(), choose(url, context.clone())?);
    let limit = context.timeouts.connect() + context.timeouts.request.max(ROUND_TRIP);
    Ok(Box::pin(async move {
        let connected = tokio::time::timeout(limit, connecting).await;
        let connected: Arc<dyn Store> = connected.map_err(|_| no_connection(limit))??;
        context.has_connected.store(true, Relaxed);
        report!(debug, store, "connected to the lock store");
        Ok(connected)
    }))
}

fn choose(url: StoreUrl, context: Context) -> StoreResult<Connecting> {
    match family(&url.scheme) {
        Some("memory") => lock_store_local::memory::prepare(url, context),
        Some("file") => lock_store_local::file::prepare(url, context),
        #[cfg(feature = "etcd")]
        Some("etcd") => lock_store_etcd::prepare(url, context),
        #[cfg(feature = "mysql")]
        Some("mysql") => lock_store_mysql::prepare(url, context),
        #[cfg(feature = "postgres")]
        Some("postgres") => lock_store_postgres::prepare(url, context),
        #[cfg(feature = "sqlite")]
        Some("sqlite") => lock_store_sqlite::prepare(url, context),
        #[cfg(feature = "memcached")]
        Some("memcached") => lock_store_memcached::prepare(url, context),
        #[cfg(feature = "redis")]
        Some("redis") => lock_store_redis::prepare(url, context),
        #[cfg(feature = "zookeeper")]
        Some("zookeeper") => lock_store_zookeeper::prepare(url, context),
        Some(feature) => Err(StoreError::refused(format!(
            "this store is not compiled in: turn on the `{feature}` feature of lock-core"
        ))),
        None => Err(StoreError::refused(format!(
            "unknown scheme: the known ones are {SCHEMES}"
        ))),
    }
}

/// The store, and so the feature, that serves a scheme.
fn family(scheme: &str) -> Option<&'static str> {
    Some(match scheme.split('+').next()? {
        "memory" => "memory",
        "file" => "file",
        "redis" | "rediss" | "valkey" | "valkeys" | "redlock" | "redlocks" | "unix" => "redis",
        "postgres" | "postgresql" | "postgis" | "pgsql" => "postgres",
        "mysql" | "mariadb" | "mysql2" | "trilogy" => "mysql",
        "sqlite" | "sqlite3" => "sqlite",
        "zookeeper" | "zk" => "zookeeper",
        "etcd" | "etcds" => "etcd",
        "memcached" | "memcache" => "memcached",
        _ => return None,
    })
}
