//! The deployments that the checker knows: which faults strike their servers, and what each voids.

use std::time::Duration;

use super::history::Voids::{self, *};
use super::kind::Kind::{self, *};
use super::redis_groups::{Cluster, Sentinel};
use super::servers::Servers;
use crate::servers::{
    etcd, kubernetes, local, memcached, minio, mongodb, mysql, postgres, redis, sqlite, zookeeper,
};
use crate::{Deployment, Store, other_version};

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) name: &'static str,
    pub(super) store: Store,
    pub(super) start: fn(Store) -> Option<Box<dyn Servers>>,
    /// Added to the clients' URL.
    pub(super) options: &'static str,
    pub(super) ttl: Duration,
    pub(super) faults: &'static [(Kind, Voids)],
    /// Whether it must serve while one member is out.
    pub(super) spares_one: bool,
}

impl Target {
    pub(super) fn voided_by(&self, kind: Kind) -> Voids {
        let fault = self.faults.iter().find(|(other, _)| *other == kind);
        fault.map_or(Nothing, |&(_, voids)| voids)
    }
}

/// One server that keeps what it has confirmed, and an epoch.
const fn with_epoch(store: Store) -> Target {
    Target {
        faults: &[
            (PauseServer, Nothing),
            (RestartServer, Nothing),
            (WipeServer, CutOffHolders),
        ],
        ..durable(store)
    }
}

/// The same without an epoch.
const fn durable(store: Store) -> Target {
    Target {
        name: store.name,
        store,
        start: |store| boxed((store.start)()),
        options: "",
        spares_one: false,
        ttl: Duration::from_secs(1),
        faults: match store.exceptions.tokens_survive_data_loss {
            true => &[
                (PauseServer, Nothing),
                (RestartServer, Nothing),
                (WipeServer, Holders),
            ],
            false => &[
                (PauseServer, Nothing),
                (RestartServer, Nothing),
                (WipeServer, Tokens),
            ],
        },
    }
}

const CONSENSUS: &[(Kind, Voids)] = &[
    (PauseServer, Nothing),
    (RestartServer, Nothing),
    (KillLeader, Nothing),
    (IsolateMember, Nothing),
];

const KEEPS_ITS_DATA: &[(Kind, Voids)] = &[(PauseServer, Nothing), (RestartServer, Nothing)];

/// These servers save nothing, and any fault of a master can end in a failover.
const ASYNCHRONOUS: &[(Kind, Voids)] = &[
    (PauseServer, CutOffHolders),
    (WipeServer, CutOffHolders),
    (Flush, CutOffHolders),
    (KillLeader, CutOffHolders),
    (PromoteLagging, CutOffHolders),
];

/// Where the URL's options protect even a holder that is cut off.
const GUARDED: &[(Kind, Voids)] = &[
    (PauseServer, Nothing),
    (WipeServer, Nothing),
    (KillLeader, Nothing),
];

const FORGETFUL: &[(Kind, Voids)] = &[
    (PauseServer, Nothing),
    (WipeServer, CutOffHolders),
    (Flush, CutOffHolders),
];

const PROMOTION: &[(Kind, Voids)] = &[(PromoteLagging, CutOffHolders)];

const CONFIRMED: &str = "?replicas=1&restart_grace=2s";

/// Makes Redis keep what it has confirmed.
const APPEND: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];

/// Makes it evict, and restart from a snapshot that is some seconds old.
const CACHE: &[&str] = &["--maxmemory-policy", "volatile-lru", "--save", "5", "1"];

pub(super) const TARGETS: &[Target] = &[
    Target {
        faults: &[],
        ..durable(local::FILE)
    },
    Target {
        faults: &[],
        ..durable(sqlite::SQLITE)
    },
    Target {
        start: |_| one_redis(APPEND),
        faults: &[
            (PauseServer, Nothing),
            (RestartServer, Nothing),
            (WipeServer, CutOffHolders),
            (Flush, CutOffHolders),
        ],
        ..durable(redis::REDIS)
    },
    Target {
        name: "redis_cache",
        start: |_| one_redis(CACHE),
        faults: &[
            (RestartServer, CutOffHolders),
            (WipeServer, CutOffHolders),
            (Flush, CutOffHolders),
            (Evict, CutOffHolders),
        ],
        ..durable(redis::REDIS)
    },
    Target {
        start: |_| boxed(Sentinel::start()),
        faults: ASYNCHRONOUS,
        spares_one: true,
        ..durable(redis::SENTINEL)
    },
    Target {
        name: "redis_sentinel_replicas",
        start: |_| boxed(Sentinel::start()),
        options: CONFIRMED,
        faults: GUARDED,
        ..durable(redis::SENTINEL)
    },
    Target {
        start: |_| boxed(Cluster::start()),
        faults: ASYNCHRONOUS,
        spares_one: true,
        ..durable(redis::CLUSTER)
    },
    Target {
        name: "redis_cluster_replicas",
        start: |_| boxed(Cluster::start()),
        options: CONFIRMED,
        faults: GUARDED,
        ..durable(redis::CLUSTER)
    },
    Target {
        faults: &[
            (PauseServer, Nothing),
            (WipeServer, CutOffHolders),
            (Flush, CutOffHolders),
            (KillLeader, CutOffHolders),
        ],
        spares_one: true,
        ..durable(redis::REDLOCK)
    },
    with_epoch(postgres::POSTGRES),
    with_epoch(postgres::PGBOUNCER),
    with_epoch(mysql::MARIADB),
    Target {
        name: "postgres_pair",
        start: |_| boxed(postgres::pair(false)),
        faults: PROMOTION,
        spares_one: true,
        ..durable(postgres::POSTGRES)
    },
    Target {
        name: "mariadb_pair",
        start: |_| boxed(mysql::pair(mysql::installed()?)),
        faults: PROMOTION,
        spares_one: true,
        ..durable(mysql::MARIADB)
    },
    Target {
        name: "mysql_pair",
        start: |_| boxed(mysql::pair(other_version("mysql-8.4", "mysqld")?)),
        faults: PROMOTION,
        spares_one: true,
        ..durable(mysql::MARIADB)
    },
    Target {
        ttl: Duration::from_secs(4),
        ..durable(zookeeper::ZOOKEEPER)
    },
    Target {
        start: |_| boxed(zookeeper::Ensemble::start(&[])),
        ttl: Duration::from_secs(4),
        faults: CONSENSUS,
        spares_one: true,
        ..durable(zookeeper::ENSEMBLE)
    },
    Target {
        ttl: Duration::from_secs(2),
        ..durable(etcd::ETCD)
    },
    Target {
        start: |_| boxed(etcd::Cluster::start()),
        ttl: Duration::from_secs(2),
        faults: CONSENSUS,
        spares_one: true,
        ..durable(etcd::ETCD_CLUSTER)
    },
    Target {
        faults: FORGETFUL,
        ..durable(memcached::MEMCACHED)
    },
    Target {
        ttl: Duration::from_secs(2),
        faults: KEEPS_ITS_DATA,
        ..durable(kubernetes::KUBERNETES)
    },
    Target {
        start: |_| boxed(mongodb::ReplicaSet::start()),
        ttl: Duration::from_secs(2),
        faults: &[
            (PauseServer, Nothing),
            (RestartServer, Nothing),
            (KillLeader, Nothing),
        ],
        spares_one: true,
        ..durable(mongodb::MONGODB)
    },
    Target {
        ttl: Duration::from_secs(2),
        faults: KEEPS_ITS_DATA,
        ..durable(minio::MINIO)
    },
];

fn one_redis(args: &[&str]) -> Option<Box<dyn Servers>> {
    let url = |addrs: &[_]| format!("redis://{}", addrs[0]);
    boxed(Some(Deployment::new(vec![redis::start(args)?], url)))
}

fn boxed(servers: Option<impl Servers + 'static>) -> Option<Box<dyn Servers>> {
    Some(Box::new(servers?))
}
