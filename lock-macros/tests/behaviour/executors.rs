//! Reentrancy outside Tokio's tasks.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::{LockError, Locker, distributed_lock};
use rayon::prelude::*;

use crate::support::{Outcome, assert_fails};

fn locker() -> Locker {
    pollster::block_on(Locker::connect("memory:")).unwrap()
}

#[test]
fn a_job_that_rayon_steals_into_a_locked_body_never_enters() {
    #[distributed_lock(key = "stolen", locker = locker, wait = "300ms")]
    async fn add(locker: &Locker, counter: &AtomicUsize) -> Outcome {
        let before = counter.load(SeqCst);
        // The thread takes other jobs while it waits for these.
        let work = |_| std::thread::sleep(Duration::from_millis(1));
        (0..8).into_par_iter().for_each(work);
        rayon::yield_now();
        counter.store(before + 1, SeqCst);
        Ok(())
    }
    let (locker, counter) = (locker(), AtomicUsize::new(0));
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(4)
        .build()
        .unwrap();
    let calls = (0..64).into_par_iter().with_max_len(1);
    let calls = calls.map(|_| pollster::block_on(add(&locker, &counter)));
    let outcomes: Vec<_> = pool.install(|| calls.collect());
    let entered = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    assert_eq!(counter.load(SeqCst), entered);
    let was_stolen = |outcome: &Outcome| matches!(outcome, Err(LockError::Conflict { .. }));
    assert!(entered > 0 && outcomes.iter().any(was_stolen));
}

#[test]
fn nested_calls_re_enter_on_any_executor() {
    #[distributed_lock(key = "nested", locker = locker, lease = lease)]
    async fn inner(locker: &Locker) -> Outcome<u64> {
        Ok(lease.token())
    }
    #[distributed_lock(key = "nested", locker = locker, lease = lease)]
    async fn outer(locker: &Locker) -> Outcome {
        assert_eq!(inner(locker).await?, lease.token());
        let mut calls: FuturesUnordered<_> = (0..50).map(|_| inner(locker)).collect();
        while let Some(token) = calls.next().await {
            assert_eq!(token?, lease.token());
        }
        Ok(())
    }
    let locker = locker();
    pollster::block_on(outer(&locker)).unwrap();
    rayon::scope(|_| pollster::block_on(outer(&locker))).unwrap();
}

#[test]
fn a_job_inside_a_body_cannot_reach_its_key_through_another_lock() {
    let locker = locker();
    let held = || locker.lock("held").wait(Duration::MAX);
    let enter = |_| held().run(async |_| Outcome::Ok(()));
    let job = async {
        let guard = locker.lock("by guard").acquire().await.unwrap();
        assert_fails!(guard.run(enter).await, Conflict);
        assert_fails!(locker.lock("by call").run(enter).await, Conflict);
        Outcome::Ok(())
    };
    pollster::block_on(held().run(async |_| pollster::block_on(job))).unwrap();
}
