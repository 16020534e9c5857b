//! What must hold when a store loses its data, with no option set.

use std::time::Duration;

use lock_core::{Guard, Locker};
use lock_testkit::servers::pair::Pair;
use lock_testkit::servers::redis::{ask, fill_with_cache};
use lock_testkit::{Deployment, PATIENCE, Proxy, Server, Store, block_until, eventually};
use tokio::time::{Instant, sleep};

use crate::suite::{SOON, assert_busy, assert_free, assert_kept, ms, take, token, within};

/// How soon after a server's return it grants again.
pub(crate) const RECOVERY: Duration = Duration::from_secs(7);

pub(crate) async fn connect(url: &str) -> Locker {
    let connect = || Locker::builder().url(url).namespace("lock").connect();
    connect().await.unwrap()
}

/// Takes a store's first lock.
pub(crate) async fn pass_first_grace(locker: &Locker) {
    let request = locker.lock(format!("first-{}", fastrand::u64(..)));
    request.wait(PATIENCE).run(token).await.unwrap();
}

/// Holds `k`, two permits of `pool` and a share of `shared`.
pub(crate) struct Holder {
    locker: Locker,
    guards: [Guard; 4],
}

impl Holder {
    pub(crate) async fn start(url: &str) -> Self {
        let locker = connect(url).await;
        let lock = |key| locker.lock(key).wait(PATIENCE);
        // Redlock has no permits.
        let pool = || match url.starts_with("redlock") {
            true => lock("pool").shared(),
            false => lock("pool").permits(2),
        };
        let requests = [lock("k"), pool(), pool(), lock("shared").shared()];
        let guards = futures_util::future::try_join_all(requests.map(|it| it.acquire()));
        let guards = guards.await.unwrap().try_into().unwrap();
        Self { locker, guards }
    }

    /// The server is back. A rival that knows nothing of the past stays out, and gets other keys in time.
    pub(crate) async fn keeps_its_locks(self, url: &str) {
        self.comes_back_within(SOON, url).await;
    }

    async fn comes_back_within(self, span: Duration, url: &str) {
        let (back, rival) = (Instant::now(), connect(url).await);
        let wait = |key| tokio::spawn(rival.lock(key).wait(PATIENCE).run(token));
        let waiting = ["k", "pool", "shared"].map(wait);
        // In a cluster it has the slot of `k`.
        let other = wait("{lock:k}other").await.unwrap().unwrap();
        let took = back.elapsed();
        assert!(took < RECOVERY, "another key was granted after {took:?}");
        let first = self.guards[0].token();
        assert!(other > first);

        assert_kept(&self.guards[0], &rival, span).await;
        assert_eq!(
            self.locker.holders("k").await.unwrap()[0].token,
            Some(first)
        );
        assert!(!waiting.iter().any(|task| task.is_finished()));
        for guard in self.guards {
            guard.check().unwrap();
            guard.release().await.unwrap();
        }
        // An evicted key stays closed for the ttl unless it fills up again, as one with several holders may not.
        for (task, limit) in waiting.into_iter().zip([SOON, PATIENCE, PATIENCE]) {
            assert!(within(limit, "it enters", task).await.unwrap().unwrap() > first);
        }
    }
}

pub(crate) async fn survives(url: &str, fault: impl FnOnce()) {
    let holder = Holder::start(url).await;
    fault();
    holder.keeps_its_locks(url).await;
}

/// An eviction starts no grace, and the heartbeat may renew another lease. So `k` is back by its next renewal.
pub(crate) async fn survives_eviction(url: &str, server: &Server, policy: &str) {
    let holder = Holder::start(url).await;
    block_until("the lock is evicted", || {
        fill_with_cache(server, policy);
        !ask::<bool>(server, &["EXISTS", "lock:k"])
    });
    let renewal = Duration::from_secs(10);
    holder.comes_back_within(renewal + SOON, url).await;
}

pub(crate) async fn survives_promotion(pair: &Pair) {
    pass_first_grace(&connect(&pair.url()).await).await;
    // So the standby has the table and the epoch, and lacks only the grants.
    pair.replace_standby();
    pair.replication.cut();
    survives(&pair.url(), || pair.fail_over()).await;
}

/// The holder is cut off and a waiter is not. It has the key only once the holder has been stopped.
pub(crate) async fn a_waiter_waits_out_the_holder(store: &Deployment, forget: impl FnOnce()) {
    let route = store.route();
    let (holder, rival) = (connect(&route.url).await, connect(&store.url()).await);
    let guard = holder.lock("k").ttl(ms(12_000)).acquire().await.unwrap();
    let waiting = tokio::spawn(rival.lock("k").wait(PATIENCE).acquire());
    let is_queued = async || rival.holders("k").await.unwrap()[0].waiters > 0;
    match store.url().starts_with("redlock") {
        true => sleep(ms(500)).await,
        false => eventually("it waits", is_queued).await,
    }
    route.each(Proxy::cut);
    forget();
    let newcomer = connect(&store.url()).await;
    within(
        RECOVERY,
        "other keys are granted",
        pass_first_grace(&newcomer),
    )
    .await;
    guard.check().unwrap();
    assert_busy(&newcomer, "k").await;
    let shown = newcomer.holders("k").await.unwrap().remove(0);
    assert_eq!((&*shown.owner, shown.token), ("(a forgotten holder)", None));
    let next = waiting.await.unwrap().unwrap();
    assert_fails!(guard.check(), Lost);
    assert!(next.token() > guard.token());
}

async fn a_first_try_succeeds(store: Store) {
    let store = started!((store.start)());
    let locker = connect(&store.url()).await;
    within(ms(3000), "it is granted", assert_free(&locker, "k")).await;
}

/// A holder that the store has forgotten can still hand over. A pass that it has forgotten is lost.
async fn hands_over_through_a_loss(store: Store) {
    let store = started!((store.start)());
    let locker = connect(&store.url()).await;
    let [a, b] = [take(&locker, "a").await, take(&locker, "b").await];
    let forgotten = a.hand_over(PATIENCE).await.unwrap();
    forget_all(&store);
    let (kept, lost) = tokio::join!(b.hand_over(PATIENCE), locker.resume(&forgotten));
    assert_fails!(lost, Lost);
    assert_busy(&locker, "b").await;
    drop(locker.resume(&kept.unwrap()).await.unwrap());
}

#[tokio::test]
async fn on_redis_and_postgres_a_lock_is_handed_over_through_a_loss_of_data() {
    use lock_testkit::servers::{postgres::POSTGRES, redis::REDIS};
    hands_over_through_a_loss(REDIS).await;
    hands_over_through_a_loss(POSTGRES).await;
}

macro_rules! on_each_store {
    ($($name:ident: $store:expr,)*) => {$(
        mod $name {
            use super::*;
            use lock_testkit::servers::*;

            #[tokio::test]
            async fn the_first_try_on_a_new_server_succeeds_within_3s() {
                a_first_try_succeeds($store).await;
            }

            #[tokio::test]
            async fn a_waiter_keeps_a_key_closed_for_a_holder_that_is_cut_off() {
                let store = started!(($store.start)());
                let forget = || forget_all(&store);
                a_waiter_waits_out_the_holder(&store, forget).await;
            }
        }
    )*};
}

fn forget_all(store: &Deployment) {
    use lock_testkit::servers::{mysql, postgres, redis};
    let (url, server) = (store.url(), &store.servers[0]);
    match url.split_once(':').unwrap().0 {
        "postgres" => drop(postgres::psql(server, "TRUNCATE distributed_locks")),
        "mysql" => drop(mysql::sql(server, "TRUNCATE app.distributed_locks")),
        "redis+cluster" => store.servers[..3]
            .iter()
            .for_each(|it| redis::tell(it, "FLUSHALL")),
        "redis+sentinel" => redis::tell(&store.servers[3], "FLUSHALL"),
        _ => store.servers.iter().for_each(|it| it.restart_empty()),
    }
}

on_each_store! {
    on_mariadb: mysql::MARIADB,
    on_memcached: memcached::MEMCACHED,
    on_postgres: postgres::POSTGRES,
    on_redis: redis::REDIS,
    on_redis_cluster: redis::CLUSTER,
    on_redis_sentinel: redis::SENTINEL,
    on_redlock: redis::REDLOCK,
}
