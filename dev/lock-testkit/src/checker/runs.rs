//! A client's calls that remember. Each half second has two keys, and calls on one of them have `rerun`.

use std::time::Duration;

use fastrand::Rng;
use lock_core::{Lease, LockError, Locker, OnLost};
use tokio::time::sleep;

use super::history::{Event, KEY_IN_USE, now};
use super::orders::{Orders, REST, STORM, report, report_result};

const REMEMBER: Duration = Duration::from_secs(600);

pub(super) async fn run(orders: Orders, locker: Locker, pause: Duration, mut rng: Rng) {
    let mut calls = tokio::task::JoinSet::new();
    while !orders.folder.join(REST).exists() {
        while calls.try_join_next().is_some() {}
        if calls.len() < 4 {
            calls.spawn(call(orders.clone(), locker.clone(), rng.fork()));
        }
        sleep(pause.mul_f64(rng.f64())).await;
    }
}

async fn call(orders: Orders, locker: Locker, mut rng: Rng) {
    let (asked, rerun) = (now(), rng.bool());
    let slot = asked.as_millis() / 500 - rng.u128(..KEY_IN_USE.as_millis() / 500);
    let key = format!("{}:{slot}", if rerun { "again" } else { "once" });
    let request = locker
        .lock(&key)
        .ttl(orders.ttl)
        .wait(Duration::from_millis(200));
    let request = request.on_lost([OnLost::Cancel, OnLost::Continue][usize::from(rng.u8(..4) > 0)]);
    let (own, fails) = (rng.u64(..), rng.u8(..4) == 0);
    let is_stormy = orders.folder.join(STORM).exists();
    let stay = Duration::from_millis(rng.u64(..if is_stormy { 800 } else { 20 }));
    let body = async |lease: Lease| {
        if fails {
            return Err(lock_core::testing::errors::busy(&key));
        }
        let (key, is_rerun) = (key.clone(), rerun && lease.interrupted());
        report(Event::Ran {
            key,
            asked,
            is_rerun,
        });
        sleep(stay).await;
        Ok(own)
    };
    let request = if rerun { request.rerun() } else { request };
    let outcome = match orders.fences_results {
        true => request.run_once(REMEMBER, body).await,
        false => unfenced(&orders, &locker, &key, own, stay).await,
    };
    match outcome {
        // With `rerun`, a run that has lost its lease still returns its own value.
        Ok(value) if value == own && rerun => {}
        Ok(value) => report(Event::Got { key, asked, value }),
        Err(LockError::Interrupted { .. }) if !rerun => {}
        // An eviction has left the server with such a policy.
        Err(LockError::Config { reason, .. }) if reason.contains("allkeys-") => {}
        Err(error) => report_result(Err(error)),
    }
}

/// What is written by hand: under the lock it looks for a result, runs, and stores its own with a plain `SET`.
async fn unfenced(
    orders: &Orders,
    locker: &Locker,
    key: &str,
    own: u64,
    stay: Duration,
) -> Result<u64, LockError> {
    let ask = async |command: &mut redis::Cmd| {
        let client = redis::Client::open(&*orders.url)?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        command.query_async::<redis::Value>(&mut connection).await
    };
    let (name, outage) = (format!("result:{key}"), |_| {
        lock_core::testing::errors::unavailable()
    });
    let body = async |_| {
        let stored = ask(redis::cmd("GET").arg(&name)).await.map_err(outage)?;
        if let Ok(value) = redis::from_redis_value(stored) {
            return Ok(value);
        }
        sleep(stay).await;
        ask(redis::cmd("SET").arg(&name).arg(own))
            .await
            .map_err(outage)?;
        Ok(own)
    };
    let request = locker.lock(key).ttl(orders.ttl).on_lost(OnLost::Continue);
    match request.wait(Duration::from_millis(200)).run(body).await {
        // Only what others are given is judged, as with `rerun`.
        Ok(value) if value == own => Err(lock_core::testing::errors::busy(key)),
        outcome => outcome,
    }
}
