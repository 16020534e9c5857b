//! `blocking` and `reentrant`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lock_core::{LockError, Locker, distributed_lock, testing};
use rayon::prelude::*;

use crate::support::{Outcome, assert_fails, rival};

fn locker(namespace: &str) -> Locker {
    let builder = Locker::builder().url("memory:").namespace(namespace);
    builder.lazy().unwrap()
}

#[distributed_lock(key = "n", blocking, wait = "1s", locker = locker)]
fn add(locker: &Locker, count: &AtomicU64) -> Outcome {
    let before = count.load(Relaxed);
    (0..64)
        .into_par_iter()
        .for_each(|_| std::thread::yield_now());
    count.store(before + 1, Relaxed);
    Ok(())
}

#[test]
fn sixteen_rayon_workers_with_nested_loops_lose_no_update() {
    let (locker, count) = (locker("rayon"), AtomicU64::new(0));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(16).build();
    let is_done = |_: &u32| match add(&locker, &count) {
        Ok(()) => true,
        // The holder's own thread has stolen it, or one that runs a piece of the holder's loop.
        Err(LockError::Conflict { .. } | LockError::Busy { .. }) => false,
        Err(error) => panic!("{error}"),
    };
    let mut jobs: Vec<_> = (0..400).collect();
    pool.unwrap().install(|| {
        while !jobs.is_empty() {
            jobs = jobs
                .par_iter()
                .copied()
                .filter(|job| !is_done(job))
                .collect();
        }
    });
    assert_eq!(count.into_inner(), 400);
}

#[test]
fn a_job_that_the_holder_waits_for_on_another_thread_is_busy_after_its_wait() {
    let (locker, count) = (locker("piece"), AtomicU64::new(0));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let piece = |_| pool.unwrap().install(|| add(&locker, &count));
    assert_fails!(locker.lock("n").blocking_run(piece), Busy);
    add(&locker, &count).unwrap();
    assert_eq!(count.into_inner(), 1);
}

struct Shop(Locker, Vec<u64>);

impl Shop {
    #[distributed_lock(key = "shop", blocking, locker = self.0, lease = lease)]
    fn open(&mut self) -> Outcome<&mut Vec<u64>> {
        assert_fails!(self.count(), Conflict);
        assert_fails!(pollster::block_on(self.later()), Conflict);
        assert_eq!(self.token()?, lease.token());
        Ok(&mut self.1)
    }

    #[distributed_lock(key = "shop", blocking, locker = self.0)]
    fn count(&self) -> Outcome<usize> {
        Ok(self.1.len())
    }

    #[distributed_lock(key = "shop", blocking, reentrant, locker = self.0, lease = lease)]
    fn token(&self) -> Outcome<u64> {
        Ok(lease.token())
    }

    #[distributed_lock(key = "shop", locker = self.0, lease = lease)]
    async fn later(&self) -> Outcome<bool> {
        assert_fails!(self.count(), Conflict);
        Ok(self.token()? == lease.token())
    }
}

#[test]
fn only_a_reentrant_function_enters_a_key_that_its_thread_holds() {
    let mut shop = Shop(locker("shop"), Vec::new());
    shop.open().unwrap().push(1);
    assert_eq!(shop.count().unwrap(), 1);
    assert!(pollster::block_on(shop.later()).unwrap());
}

#[distributed_lock(key = "order:<id>", blocking, wait = "20ms", on_error = |_| None)]
fn pay(id: u64) -> Option<u64> {
    Some(id)
}

#[tokio::test]
async fn a_test_reaches_blocking_code_through_spawn_blocking() {
    let locks = testing::install();
    let _rival = rival("order:7").await;
    let paid = tokio::task::spawn_blocking(|| [pay(7), pay(8)]);
    assert_eq!(paid.await.unwrap(), [None, Some(8)]);
    let request = locks.locker().lock("k").reentrant();
    assert_fails!(request.acquire().await, Config);
}

#[tokio::test]
async fn a_task_that_has_used_up_its_budget_can_block() {
    let locker = locker("budget");
    let held = locker.lock("k").acquire().await.unwrap();
    for _ in 0..300 {
        let request = locker.lock("k").wait(std::time::Duration::from_micros(100));
        assert_fails!(request.blocking_acquire(), Busy);
    }
    held.blocking_release().unwrap();
}
