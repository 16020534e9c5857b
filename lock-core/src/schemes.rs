//! The stores, and the schemes that choose them.

use std::sync::Arc;

use lock_store::{Context, Store, StoreError, StoreResult, StoreUrl};

const SCHEMES: &str = "memory, file, redis, rediss, redis+unix, valkey, redis+sentinel, \
    redis+cluster, redlock, postgres, mysql, mariadb, sqlite, zookeeper, etcd and memcached (best effort)";

/// Connects to the store that the URL names, and fails if it cannot be reached.
pub(crate) async fn connect(url: StoreUrl, context: Context) -> StoreResult<Arc<dyn Store>> {
    match family(&url.scheme) {
        Some("memory") => lock_store_local::memory::connect(url, context),
        Some("file") => lock_store_local::file::connect(url, context).await,
        #[cfg(feature = "etcd")]
        Some("etcd") => lock_store_etcd::connect(url, context).await,
        #[cfg(feature = "mysql")]
        Some("mysql") => lock_store_mysql::connect(url, context).await,
        #[cfg(feature = "postgres")]
        Some("postgres") => lock_store_postgres::connect(url, context).await,
        #[cfg(feature = "sqlite")]
        Some("sqlite") => lock_store_sqlite::connect(url, context).await,
        #[cfg(feature = "memcached")]
        Some("memcached") => lock_store_memcached::connect(url, context).await,
        #[cfg(feature = "redis")]
        Some("redis") => lock_store_redis::connect(url, context).await,
        #[cfg(feature = "zookeeper")]
        Some("zookeeper") => lock_store_zookeeper::connect(url, context).await,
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
        "postgres" | "postgresql" => "postgres",
        "mysql" | "mariadb" => "mysql",
        "sqlite" => "sqlite",
        "zookeeper" | "zk" => "zookeeper",
        "etcd" | "etcds" => "etcd",
        "memcached" | "memcache" => "memcached",
        _ => return None,
    })
}
