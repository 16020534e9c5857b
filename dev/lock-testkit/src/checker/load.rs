//! A client's background load: calls at a steady rate, none of which waits for an earlier one.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lock_core::Locker;
use tokio::time::{interval, sleep, timeout};

use super::broken::{BrokenLock, Flaw};
use super::history::{CLIENTS, Event, HOT, PREFIX, now};
use super::orders::{Orders, REST, report, report_grant, report_result};

/// While this file exists, calls have [`LONG_TTL`].
pub(super) const FREEZE: &str = "freeze";
/// Long enough to tell a key that was given back from one that expired.
pub(super) const LONG_TTL: Duration = Duration::from_secs(6);
const WAIT: Duration = Duration::from_millis(500);

/// Without a locker, it calls the broken lock.
pub(super) async fn run(orders: Orders, locker: Option<Locker>, mut rng: Rng) {
    let orders = Arc::new(orders);
    let period = Duration::from_secs(CLIENTS as u64) / orders.load;
    sleep(period.mul_f64(2.0 * rng.f64())).await;
    let mut ticks = interval(period);
    for hot in [true, false].into_iter().cycle() {
        ticks.tick().await;
        if orders.folder.join(REST).exists() {
            return;
        }
        let key = match hot {
            true => HOT.into(),
            false => format!("{PREFIX}{:x}", rng.u64(..)),
        };
        tokio::spawn(call(orders.clone(), locker.clone(), key));
    }
}

async fn call(orders: Arc<Orders>, locker: Option<Locker>, key: String) {
    let (asked, long) = (now(), orders.folder.join(FREEZE).exists());
    let ttl = if long { LONG_TTL } else { orders.ttl };
    let visit = async |token, is_valid: &(dyn Fn() -> bool + Sync)| {
        let from = now();
        if is_valid() {
            let lease = report_grant(&orders, &key, token, asked, from);
            sleep(Duration::from_millis(1)).await;
            let at = now();
            if is_valid() {
                report(Event::Valid { lease, at });
            }
        }
    };
    match (locker, orders.flaw) {
        (Some(locker), _) => {
            let held = async {
                let guard = locker.lock(&key).ttl(ttl).wait(WAIT).acquire().await?;
                visit(guard.token(), &|| guard.check().is_ok()).await;
                guard.release().await
            };
            report_result(held.await);
        }
        (None, Some(flaw @ (Flaw::AbandonedRequest | Flaw::LoggingRenewal))) => {
            let tried = BrokenLock::acquire(&orders.url, &key, ttl, flaw, 1);
            if let Ok(Some(lock)) = timeout(WAIT, tried).await {
                visit(lock.token, &|| lock.is_valid()).await;
                lock.release().await;
            }
        }
        (None, _) => {}
    }
    if long && key != HOT {
        report(Event::Returned(key));
    }
}
