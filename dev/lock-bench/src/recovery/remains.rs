//! What a store keeps: its held keys, and its bytes. `None` if it does not answer.

use std::future::ready;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use futures_util::{StreamExt, stream};
use lock_core::Locker;
use lock_testkit::servers::redis::{info, try_ask};
use lock_testkit::servers::{etcd, postgres};
use lock_testkit::{Deployment, PATIENCE, Store, program_in};

const RECORDS: &str = "SELECT coalesce(sum(length(record)), 0) FROM distributed_locks";

#[tokio::main(flavor = "current_thread")]
pub(super) async fn held(kind: Store, store: &Deployment) -> Option<usize> {
    let locker = Locker::connect(&store.url()).await.ok()?;
    if kind.exceptions.list {
        return Some(locker.list("").await.ok()?.len());
    }
    // memcached has no listing, so each key that it has an item for is tried.
    let items = ask(store, "lru_crawler metadump hash\r\n")?;
    let keys = items
        .iter()
        .filter_map(|item| item.split(' ').next()?.split_once("%3A"));
    let is_held = async |(_, key)| locker.lock(key).try_acquire().await.is_err();
    let tries = stream::iter(keys).map(is_held).buffer_unordered(64);
    Some(tries.filter(|&held| ready(held)).count().await)
}

pub(super) fn in_redis(store: &Deployment) -> Option<f64> {
    let servers = store.servers.iter();
    let masters = servers.filter(|server| info(server, "role").as_deref() == Some("master"));
    let sizes = masters.map(|master| {
        let mut sizes = redis::pipe();
        sizes.cmd("PING").ignore();
        for key in try_ask::<Vec<Vec<u8>>>(master, &["KEYS", "*"]).ok()? {
            sizes.cmd("MEMORY").arg(("USAGE", key, "SAMPLES", 0));
        }
        let mut client = redis::Client::open(format!("redis://{}", master.addr())).ok()?;
        let sizes: Vec<Option<f64>> = sizes.query(&mut client).ok()?;
        Some(sizes.iter().flatten().sum::<f64>())
    });
    sizes.sum()
}

pub(super) fn in_postgres(store: &Deployment) -> Option<f64> {
    postgres::psql(&store.servers[0], RECORDS).parse().ok()
}

pub(super) fn in_mysql(store: &Deployment) -> Option<f64> {
    let site = store.servers[0].site();
    let mut client = site.command(program_in(&["mariadb", "mysql"], &[], "mariadb-client")?);
    client.args([
        "--no-defaults",
        "-h127.0.0.1",
        "-ulock",
        "-Dapp",
        "-Ne",
        RECORDS,
    ]);
    let port = format!("-P{}", site.addr().port());
    site.run(client.arg(port)).trim().parse().ok()
}

pub(super) fn in_zookeeper(store: &Deployment) -> Option<f64> {
    statistic(store, "mntr", "zk_approximate_data_size\t")
}

/// The length of a listing of all keys and values.
pub(super) fn in_etcd(store: &Deployment) -> Option<f64> {
    let all = r#"{"key":"AA==","range_end":"AA=="}"#;
    let listing = etcd::http(store.servers[0].addr(), "POST /v3/kv/range", all);
    Some(listing[listing.find(r#"{"header""#)?..].len() as f64)
}

pub(super) fn in_memcached(store: &Deployment) -> Option<f64> {
    statistic(store, "stats\r\n", "STAT bytes ")
}

fn statistic(store: &Deployment, request: &str, label: &str) -> Option<f64> {
    let lines = ask(store, request)?;
    lines
        .iter()
        .find_map(|line| line.strip_prefix(label)?.parse().ok())
}

/// The lines of a reply that ends with `END`, or with the connection.
fn ask(store: &Deployment, request: &str) -> Option<Vec<String>> {
    let mut stream = TcpStream::connect(store.servers[0].addr()).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let lines = BufReader::new(stream).lines().map(Result::ok);
    lines
        .take_while(|line| line.as_deref() != Some("END"))
        .collect()
}
