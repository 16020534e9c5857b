//! The stores, and the schemes that choose them.

pub(crate) mod memory;

#[cfg(feature = "etcd")]
mod etcd;
mod file;
#[cfg(feature = "memcached")]
mod memcached;
#[cfg(feature = "redis")]
mod redis;

#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod sql;

#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

use crate::store::{Context, Store, StoreError, StoreResult, StoreUrl};

const SCHEMES: &str = "memory, file, redis, rediss, redis+unix, valkey, redis+sentinel, \
    redis+cluster, redlock, postgres, mysql, mariadb, sqlite, zookeeper, etcd and memcached (best effort)";

/// Connects to the store that the URL names, and fails if it cannot be reached.
pub(crate) async fn connect(url: StoreUrl, context: Context) -> StoreResult<Arc<dyn Store>> {
    match family(&url.scheme) {
        Some("memory") => memory::connect(url, context),
        Some("file") => file::connect(url, context).await,
        #[cfg(feature = "etcd")]
        Some("etcd") => etcd::connect(url, context).await,

        #[cfg(feature = "mysql")]
        Some("mysql") => sql::mysql::connect(url, context).await,
        #[cfg(feature = "postgres")]
        Some("postgres") => sql::postgres::connect(url, context).await,
        #[cfg(feature = "sqlite")]
        Some("sqlite") => sql::sqlite::connect(url, context).await,
        #[cfg(feature = "memcached")]
        Some("memcached") => memcached::connect(url, context).await,

        #[cfg(feature = "redis")]
        Some("redis") => redis::connect(url, context).await,

        #[cfg(feature = "zookeeper")]
        Some("zookeeper") => zookeeper::connect(url, context).await,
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
