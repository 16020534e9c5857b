//! Listings and diagnoses.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use redis::{InfoDict, cmd};

use super::batching::Sending;
use super::script::{self, Request};
use super::server::Server;
use super::{Setup, Topology, subscriber};
use lock_store::{Diagnosis, Fault, LockInfo, StoreResult, Warning, report};

/// Each holder of each key under `prefix`, with its ticket's id.
pub(crate) async fn list(
    topology: &impl Topology,
    setup: &Setup,
    prefix: &str,
) -> StoreResult<Vec<(String, LockInfo)>> {
    let pattern = setup.names.pattern(prefix);
    let (mut seen, mut holders) = (HashSet::<Arc<str>>::new(), Vec::new());
    for node in topology.masters().await? {
        let mut cursor = 0;
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(&pattern)
                .arg("COUNT")
                .arg(1000);
            let (next, names): (u64, Vec<Vec<u8>>) = node.ask(&scan).await?;
            let keys = names
                .iter()
                .filter_map(|name| setup.names.key_of(str::from_utf8(name).ok()?))
                .map(Arc::<str>::from)
                .filter(|key| key.starts_with(prefix) && seen.insert(key.clone()));
            let page: Vec<_> = keys.map(|key| holders_of(topology, key)).collect();
            holders.extend(try_join_all(page).await?.into_iter().flatten());
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(holders)
}

/// Each holder of one key, with its ticket's id.
pub(crate) async fn holders_of(
    topology: &impl Topology,
    key: Arc<str>,
) -> StoreResult<Vec<(String, LockInfo)>> {
    let answer = topology.send(Request::Describe(key.clone()), Sending::PLAIN);
    script::holders(&key, &answer.await?)
}

/// Logs one warning if any of the servers may evict. Those that do not tell are passed over.
pub(crate) async fn warn_of_eviction(nodes: &[Server]) {
    let policies = nodes.iter().map(async |node| {
        let memory = node.ask(cmd("INFO").arg("memory")).await.ok()?;
        eviction(node, &memory)
    });
    if let Some(Warning { problem, fix }) = join_all(policies).await.into_iter().flatten().next() {
        report!(warn, "{problem}: {fix}");
    }
}

fn eviction(node: &Server, info: &InfoDict) -> Option<Warning> {
    let policy: String = info.get("maxmemory_policy")?;
    (policy != "noeviction" && info.get::<u64>("maxmemory") != Some(0)).then(|| Warning {
        problem: format!(
            "the server at {} may evict held locks, because its maxmemory-policy is {}",
            node.address(),
            policy.escape_debug()
        ),
        fix: "set maxmemory-policy to noeviction, or give the locks a server of their own".into(),
    })
}

/// The diagnosis of one server, and its run id.
pub(crate) async fn diagnose(
    node: &Server,
    setup: &Setup,
) -> StoreResult<(Diagnosis, Option<String>)> {
    let mut diagnosis = Diagnosis::default();
    let address = node.address();
    let mut warn = |problem: &str, fix: &str| {
        diagnosis.warn(format!("the server at {address} {problem}"), fix);
    };
    let (seconds, micros): (u64, u64) = match node.ask(&cmd("TIME")).await {
        Err(error) if error.fault == Fault::Unsupported => {
            warn(
                "is a proxy, so whether its servers evict, persist or fail over is unknown, and a key that it moves to another shard forgets its holder",
                "connect to one of the servers itself",
            );
            return Ok((diagnosis, None));
        }
        time => time?,
    };
    let clock_skew = Diagnosis::skew_of(seconds.saturating_mul(1_000_000).saturating_add(micros));
    let subscribed = subscriber::subscribe(node, setup).await;
    if subscribed.is_err_and(|error| error.fault == Fault::Refused) {
        warn(
            "refuses this user the wake-up channel, so waiters poll",
            &format!("allow +subscribe +publish &{}*", setup.names.channels),
        );
    }
    let info: InfoDict = match node.ask(&cmd("INFO")).await {
        Err(error) if error.fault == Fault::Refused => {
            warn(
                "does not show this user whether it evicts or persists",
                "allow +info",
            );
            InfoDict::new("")
        }
        info => info?,
    };
    let options = &setup.options;
    if options.restart_grace.is_zero() && !syncs_every_write(node, &info).await {
        warn(
            "can forget a holder when it restarts",
            "add restart_grace= with your longest ttl to the URL, or set appendonly yes and appendfsync always",
        );
    }
    match info.get::<u32>("connected_slaves") {
        Some(count) if count < options.replicas => warn(
            &format!(
                "has {count} replicas, so with replicas={} it grants nothing",
                options.replicas
            ),
            "bring the replicas back, or lower replicas=",
        ),
        Some(count) if count > options.replicas => warn(
            "can fail over to a replica that has not heard of a holder",
            &format!("add replicas={count} to the URL, or fence your writes with the token"),
        ),
        _ => {}
    }
    diagnosis.warnings.extend(eviction(node, &info));
    let version = |name, field| Some(format!("{name} {}", info.get::<String>(field)?));
    diagnosis.server = version("Valkey", "valkey_version").or(version("Redis", "redis_version"));
    diagnosis.clock_skew = clock_skew;
    Ok((diagnosis, info.get("run_id")))
}

async fn syncs_every_write(node: &Server, info: &InfoDict) -> bool {
    info.get("aof_enabled") == Some(1u8)
        && (node.ask(cmd("CONFIG").arg("GET").arg("appendfsync")).await)
            .is_ok_and(|(_, policy): (String, String)| policy == "always")
}

/// All the warnings, and the worst skew.
pub(crate) fn merge(mut all: Diagnosis, one: Diagnosis) -> Diagnosis {
    all.server = all.server.or(one.server);
    let skews = all.clock_skew.into_iter().chain(one.clock_skew);
    all.clock_skew = skews.max_by(|a, b| a.abs().total_cmp(&b.abs()));
    all.warnings.extend(one.warnings);
    all
}
