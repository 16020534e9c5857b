//! A key with more calls than it can serve, on a paused clock.

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::tests::settings;
use super::*;
use crate::Locker;
use lock_store::swap::{self, Page, Row, Seen, Step, Table};
use lock_store::sync::Mutex;
use lock_store::{Diagnosis, LockInfo, Op, Reply};
use lock_store_local::memory::Memory;

/// A store that takes 2 ms for each operation, one after another.
struct Slow(Arc<dyn Store>, tokio::sync::Mutex<()>);

impl Store for Slow {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        Box::pin(async move {
            let _turn = self.1.lock().await;
            sleep(Duration::from_millis(2)).await;
            self.0.apply(op, patience).await
        })
    }

    fn holders<'a>(&'a self, key: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.holders(key)
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.list(prefix)
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_more_calls_than_it_can_serve_keeps_its_rate_of_grants() {
    let (driver, context) = (Driver::of_test(), Context::new("lock", 0));
    let store = Slow(
        Memory::new(driver.now).store(context.clone()),
        <_>::default(),
    );
    let locker = Locker(Engine::new(Arc::new(store), settings(context), driver));
    let (grants, mut each_second) = (Arc::new(AtomicU64::new(0)), Vec::new());
    for _ in 0..20 {
        for _ in 0..500 {
            let (request, grants) = (locker.lock("k"), grants.clone());
            tokio::spawn(
                request
                    .run(async move |_| Ok::<_, LockError>(grants.fetch_add(1, Ordering::Relaxed))),
            );
            sleep(Duration::from_millis(2)).await;
        }
        each_second.push(grants.swap(0, Ordering::Relaxed));
    }
    // No wait has run out in the first five seconds.
    let (early, late): (u64, u64) = (
        each_second[..5].iter().sum(),
        each_second[15..].iter().sum(),
    );
    assert!(late * 10 >= early * 8, "{each_second:?}");
}

/// One row with its `free_at`, 14 ms away and back.
#[derive(Clone)]
struct FarRow(Arc<Mutex<Option<(Row, i64)>>>, Instant);

impl Table for FarRow {
    async fn exchange(&self, step: Step, _: bool, _: Duration) -> StoreResult<Option<Seen>> {
        sleep(Duration::from_millis(7)).await;
        let seen = {
            let (mut stored, now) = (self.0.lock(), self.clock().unwrap());
            let (version, free_at) = stored.as_ref().map_or((0, 0), |it| (it.0.version, it.1));
            let write = step.write.filter(|it| it.fits(now, version, || free_at));
            let written = write.is_some();
            if let Some(write) = write {
                let (version, record) = (write.version, write.record);
                *stored = Some((Row::new(version, record), write.free_at));
            }
            let row = stored.clone().map(|(row, _)| row);
            Seen {
                now,
                written,
                row,
                is_unsure: false,
                stamp: None,
            }
        };
        sleep(Duration::from_millis(7)).await;
        Ok(Some(seen))
    }

    fn clock(&self) -> Option<i64> {
        Some(1_000_000 + self.1.elapsed().as_micros() as i64)
    }

    async fn page(&self, _: &str, _: Option<String>) -> StoreResult<(Page, Option<String>)> {
        unreachable!("nobody lists, and no sweep is due")
    }

    async fn delete(&self, _: Vec<String>, _: i64) -> StoreResult<()> {
        unreachable!("no sweep is due")
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        unreachable!("nobody asks")
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_waiters_keep_busy_is_still_granted_after_a_stall() {
    let table = FarRow(Arc::default(), Instant::now());
    let lockers = [1, 2, 3, 4, 5].map(|client| {
        let context = Context::new("lock", client);
        let store = swap::store(table.clone(), context.clone(), Duration::from_secs(3600));
        Locker(Engine::new(store, settings(context), Driver::of_test()))
    });
    let mut stall = Some(lockers[0].lock("k").acquire().await.unwrap());
    let (grants, mut rng) = (Arc::new(AtomicU64::new(0)), fastrand::Rng::with_seed(1));
    // 25 calls a second, for a minute.
    for (call, locker) in lockers.iter().cycle().take(1500).enumerate() {
        stall.take_if(|_| call == 25);
        let (request, grants) = (locker.lock("k"), grants.clone());
        let count = async move |_| Ok::<_, LockError>(grants.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(request.wait(Duration::from_millis(500)).run(count));
        sleep(Duration::from_millis(rng.u64(..80))).await;
    }
    let grants = grants.load(Ordering::Relaxed);
    // If waiters joined the queue regardless, it would be about 450.
    assert!(grants > 1000, "{grants} grants");
}

/// A store that is this far away, and as far back.
struct Far(Arc<dyn Store>, Duration);

impl Store for Far {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        Box::pin(async move {
            sleep(self.1).await;
            let reply = self.0.apply(op, patience).await;
            sleep(self.1).await;
            reply
        })
    }

    fn holders<'a>(&'a self, key: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.holders(key)
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        self.0.list(prefix)
    }
}

/// The grants of each of three seconds, in which each locker has a call every 2 ms.
async fn flood(lockers: u64, distance: Duration, stalled_seconds: usize) -> [u64; 3] {
    let memory = Memory::new(Driver::of_test().now);
    let locker = |client| {
        let context = Context::new("lock", client);
        let store = Arc::new(Far(memory.store(context.clone()), distance));
        Locker(Engine::new(store, settings(context), Driver::of_test()))
    };
    let lockers: Vec<_> = (1..=lockers).map(locker).collect();
    let mut stall = Some(lockers[0].lock("k").acquire().await.unwrap());
    let (grants, mut each_second) = (Arc::new(AtomicU64::new(0)), [0; 3]);
    for (second, granted) in each_second.iter_mut().enumerate() {
        stall.take_if(|_| second == stalled_seconds);
        for _ in 0..500 {
            for locker in &lockers {
                let (request, grants) = (locker.lock("k"), grants.clone());
                let count =
                    async move |_| Ok::<_, LockError>(grants.fetch_add(1, Ordering::Relaxed));
                tokio::spawn(request.wait(Duration::from_millis(500)).run(count));
            }
            sleep(Duration::from_millis(2)).await;
        }
        *granted = grants.swap(0, Ordering::Relaxed);
    }
    each_second
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_waits_end_less_than_a_round_trip_apart_is_still_granted() {
    for (lockers, millis, stalled_seconds) in [(1, 2, 1), (3, 5, 0), (3, 5, 1)] {
        let each_second = flood(lockers, Duration::from_millis(millis), stalled_seconds).await;
        // A handoff is a release, a request and its reply.
        let most = 1000 / (3 * millis);
        assert!(each_second[2] * 10 >= most * 8, "{each_second:?}");
    }
}
